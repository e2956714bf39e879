"""What both halves must agree on about abstractions: the grid, its code, and the constants."""

import hashlib
from math import ceil, comb, log, log2
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]

MAPS = {  # from a map's hyperparameter label to its family
    "default_dense": "linear_dense",
    **{f"lambda={penalty}": "linear_sparse_l1" for penalty in (0.0001, 0.001, 0.01)},
    **{f"rank={rank}": "linear_lowrank" for rank in (4, 8, 16)},
    **{f"width={width}": "mlp1_relu" for width in (32, 64, 128)},
}
BUDGETS = (1, 2, 4)
CODEBOOKS = ("primary", "quantized")
NULL_FAMILIES = {
    "locked": ("random_site", "shuffled_pair", "untrained_model"),
    "calibrated": ("unwired_model", "permuted_answer"),
}
OWN_ARMS = ("candidate", "declared")  # every other arm is a null family
SCORED_SPLITS = ("val", "test", "shift")

# The constants of `calibrated`. Its error rates were measured at these values.
FIDELITY = 0.9  # the least hit rate of a stratum
ALPHA = 0.05
N_NULLS = 19  # of each null family, so that 1 / (1 + N_NULLS) is ALPHA
MARGIN = 0.1  # bits per tuple
# The lower bound of n hits in n is ALPHA ** (1 / n), so with fewer units it is under FIDELITY.
LEAST_UNITS = ceil(log(ALPHA) / log(FIDELITY))
COPY_RATE = 0.75  # halfway between guessing one of two values and knowing it
OF_NEW_UNITS = "new units"  # what a claim covers
OF_CLOSED_SET = "closed set"

_QUANTIZED_BITS = 16  # per parameter


def sha(*parts: object) -> str:
    return hashlib.sha256("||".join(map(str, parts)).encode()).hexdigest()


def swapped(values: Ints, strides: Ints, v: int | Ints, base: Ints, source: Ints) -> Ints:
    """The combinations of `values` [variables, prompts] at `base`, with `v` taken from `source`."""
    change = (values[v, source] - values[v, base]) * strides[v]
    combinations: Ints = (strides @ values)[base] + change
    return combinations


def is_input_copy(target: Ints, swapping: Ints, reading: Ints) -> bool:
    """Whether the embeddings of a variable's tokens do what its sites are claimed to do.

    Each argument has an answer for each tuple whose swap should change it: the right one, the
    model's when those embeddings are swapped, and the hypothesis's when they are read.
    """
    return any((found == target).mean() >= COPY_RATE for found in (swapping, reading))


def is_output_copy(target: Ints, of_base: Ints, of_source: Ints, patched: Ints) -> bool:
    """Whether a variable's sites cannot be told from sites that hold the answer.

    Only tuples whose right answer is not the source's own can tell them apart. A hypothesis in
    which one variable decides the answer has none. Where the base has the source's answer too, a
    patch that does nothing would seem to copy it, so the other tuples must show it as well.
    """
    tells = target != of_source
    follows = patched == of_source
    sets = (tells, tells & (of_base != of_source))
    return all(follows[rows].mean() >= COPY_RATE for rows in sets if rows.any())


def hyper_value(hyper: str) -> float:
    """The penalty, rank or width in a map's label; 0 for the dense map."""
    return float(hyper.partition("=")[2] or 0)


def n_parameters(hyper: str, in_dim: int, n_classes: int, nnz: int | None) -> int:
    """The parameters of one readout. `nnz` counts the non-zero weights of a sparse one."""
    family = MAPS[hyper]
    inner = int(hyper_value(hyper))  # the rank, or the hidden width
    if family == "linear_lowrank":
        return inner * (in_dim + n_classes) + n_classes
    if family == "mlp1_relu":
        return (in_dim + 1) * inner + (inner + 1) * n_classes
    return (in_dim * n_classes if nnz is None else nnz) + n_classes


def n_subspace_parameters(rank: int | None, width: int) -> int:
    """What it takes to name one site's subspace, whichever basis it is given in."""
    return rank * (width - rank) if rank else 0


def structural_bits(
    hyper: str,
    budget: int,
    parameters: int,
    *,
    n_hypotheses: int,
    n_variables: int,
    n_sites: int,
    n_train: int,
    codebook: str = "primary",
    share_sites: bool = False,
) -> float:
    """The bits that name an abstraction: its hypothesis, map, budget, sites and parameters."""
    families = list(MAPS.values())
    choices = n_hypotheses * len(BUDGETS) * len(set(families)) * families.count(MAPS[hyper])
    n_taken = 0 if share_sites else budget
    sites = sum(log2(comb(n_sites - i * n_taken, budget)) for i in range(n_variables))
    # Half of log2(n) is the usual price of a parameter in a two-part code, as in BIC.
    per_parameter = log2(n_train) / 2 if codebook == "primary" else _QUANTIZED_BITS
    return log2(choices) + sites + per_parameter * parameters


def n_derangements(n_answers: int) -> int:
    """The replicates of `permuted_answer`: under five answers have fewer ways to move them all."""
    return {2: 1, 3: 2, 4: 9}.get(n_answers, N_NULLS)
