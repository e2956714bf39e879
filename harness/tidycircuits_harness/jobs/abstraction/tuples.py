"""Interchange interventions: which prompts are paired, and in which split."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from tidycircuits_harness.jobs.abstraction.task import Task
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import LEAST_UNITS, Ints, sha, swapped

Words = NDArray[np.str_]
ENOUGH_UNITS = 2 * LEAST_UNITS  # since half are then held out for testing

_N_TUPLES = {"val": 100, "test": 400, "shift": 400}  # per variable; a test may have more
_MOST_ENUMERATED = 50_000  # per variable
_HELD_OUT = 6 / 28  # the share of units in each of val and test, of a closed set or of too few
_FOR_VALIDATION = 1 / 7  # the share of enough units


@dataclass(frozen=True)
class Tuples:
    """Tuple `i` runs prompt `base[i]` with `variable[i]` taken from prompt `source[i]`."""

    group_id: Words
    split: Words
    variable: Ints
    base: Ints
    source: Ints

    def where(self, split: str, v: int) -> Ints:
        return np.flatnonzero((self.split == split) & (self.variable == v))

    def pairs(self, split: str, v: int) -> tuple[Ints, Ints]:
        rows = self.where(split, v)
        return self.base[rows], self.source[rows]

    def readout_counts(self, split: str, task: Task) -> Ints:
        """[V, n]: how often a readout sees each prompt: the source of its swaps, else the base."""
        read = (
            np.where(self.variable == v, self.source, self.base) for v in range(len(task.sizes))
        )
        n = len(task.prompts)
        return np.array([np.bincount(ids[self.split == split], minlength=n) for ids in read])


def minimal_pairs(task: Task) -> Tuples:
    """The tuples of `locked`: all IOI pairs that differ in one variable, split by hash."""
    names = list(task.variables)
    tuples = []
    spelt = [f"{n1},{n2},{r + 1}" for n1, n2, r in task.values.T]
    for shift, family in ((False, "canonical"), (True, "shift")):
        rows = []
        for base, source in product(np.flatnonzero(task.shift == shift), repeat=2):
            differing = np.flatnonzero(task.values[:, base] != task.values[:, source])
            if len(differing) == 1:
                ends = f"base:{spelt[base]}", f"source:{spelt[source]}"
                v = differing[0]
                rows.append((sha(task.name, family, *ends, names[v]), v, base, source))
        n_train = len(rows) * 3 // 5
        n_val = len(rows) // 5
        for i, (group_id, *rest) in enumerate(sorted(rows, key=lambda row: sha(row[0]))):
            if shift:
                split = "shift"
            elif i < n_train:
                split = "train"
            else:
                split = "val" if i < n_train + n_val else "test"
            tuples.append((group_id, split, *rest))
    return Tuples(*map(np.array, zip(*tuples, strict=True)))


def shuffled(tuples: Tuples, seed: int) -> Tuples:
    """Sources permuted within each variable's train and val tuples, never by the identity."""
    random = np.random.default_rng(seed)
    source = tuples.source.copy()
    for split, v in product(("train", "val"), np.unique(tuples.variable)):
        rows = order = tuples.where(split, v)
        while len(rows) > 1 and (order == rows).all():
            order = random.permutation(rows)
        source[rows] = tuples.source[order]
    return replace(tuples, source=source)


def split_prompts(task: Task, seed: int) -> Words:
    """Each prompt's split under `calibrated`. Train shows every value of every variable."""
    n_units = len(set(task.units[~task.shift]))
    n_val = n_test = round(n_units * _HELD_OUT)
    if n_test < 1:
        raise InputError(f"the prompts form {n_units} units, too few for train, val and test")
    if n_units >= ENOUGH_UNITS and not task.closed:
        n_val, n_test = round(n_units * _FOR_VALIDATION), n_units // 2
    labels = np.repeat(["val", "test", "train"], [n_val, n_test, n_units - n_val - n_test])
    units = np.where(task.shift, 0, task.units)
    random = np.random.default_rng([seed, 0])
    for _ in range(1000):
        splits = np.where(task.shift, "shift", random.permutation(labels)[units])
        unseen = [
            f"{name} = {value!r}"
            for (name, values), shown in zip(task.variables.items(), task.values, strict=True)
            for i, value in enumerate(values)
            if i not in shown[splits == "train"]
        ]
        if not unseen:
            return splits
    raise InputError(
        f"no split of the prompts shows every value in training, such as {unseen[0]}; "
        "give each value prompts in several units"
    )


def free_pairs(task: Task, splits: Words, seed: int) -> Tuples:
    """The tuples of `calibrated`. A source may differ from its base in every variable.

    Validation and shift draw any two of their prompts. The test of a closed set has all such pairs.
    """
    random = np.random.default_rng([seed, 1])
    parts = []
    for (split, n), (v, name) in product(_N_TUPLES.items(), enumerate(task.variables)):
        members = np.flatnonzero(splits == split)
        if split == "test" and not task.closed:
            units, base, source = _with_known_partners(task, splits, v, random).T
            ids = [f"unit {unit:04}" for unit in units]
        else:
            pairs = possible_pairs(task, v, members, members)
            base, source = (_all_of(pairs) if split == "test" else random.choice(pairs, n)).T
            ids = [f"{split}:{name}:{i:03}" for i in range(len(base))]
        if not ids:
            raise InputError(f"no two prompts can swap {name} in the {split} split; add prompts")
        parts.append((ids, [split] * len(ids), [v] * len(ids), base, source))
    return Tuples(*map(np.concatenate, zip(*parts, strict=True)))


def possible_pairs(task: Task, v: int, bases: Ints, sources: Ints) -> Ints:
    """[pairs, 2]: each base and source whose swap gives values that some prompt shows."""
    base, source = np.repeat(bases, len(sources)), np.tile(sources, len(bases))
    result = swapped(task.values, task.strides, v, base, source)
    pairs: Ints = np.stack([base, source], 1)[np.isin(result, task.strides @ task.values)]
    return pairs


def _all_of(pairs: Ints) -> Ints:
    if len(pairs) > _MOST_ENUMERATED:
        raise InputError(
            f"the closed set has {len(pairs):,} held-out tuples for a variable, and the limit is "
            f"{_MOST_ENUMERATED:,}; give fewer prompts, or leave out closed=True"
        )
    distinct: Ints = pairs[pairs[:, 0] != pairs[:, 1]]
    return distinct


def _with_known_partners(task: Task, splits: Words, v: int, random: np.random.Generator) -> Ints:
    """Rows of a held-out unit, a base and a source, one of which is from train or val.

    If held-out units met each other, one bad unit would spoil the tuples of all, and they would not
    be independent. Each has equally many swaps as base and as source, of equal and unequal values.
    """
    known = np.flatnonzero(np.isin(splits, ["train", "val"]))
    held_out = np.unique(task.units[splits == "test"])
    n_each = max(2, -(-_N_TUPLES["test"] // (4 * len(held_out))))
    rows = []
    for unit in held_out:
        own = np.flatnonzero((task.units == unit) & (splits == "test"))
        for pairs in (possible_pairs(task, v, own, known), possible_pairs(task, v, known, own)):
            differs = task.values[v, pairs[:, 0]] != task.values[v, pairs[:, 1]]
            for alike in filter(len, (pairs[differs], pairs[~differs])):
                rows += [(unit, *pair) for pair in random.choice(alike, n_each)]
    return np.array(rows, int).reshape(-1, 3)
