"""How many draws, conditions and prompts a study needs, by simulating our own tests."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import polars as pl

from tidycircuits.design import edge_rows, group_keys, matching, outcome_view, view
from tidycircuits.frames import Frame, Names, Row, check_level, groups, key_types, result
from tidycircuits.function.advantage import (
    EQUIVALENCE_LEVEL,
    advantage_fit,
    least_margin,
    worst_bound,
)
from tidycircuits.function.cube import cube_of
from tidycircuits.inference.resampling import ALPHA, t_interval, wilson_interval
from tidycircuits.inference.verbs import check_resamples
from tidycircuits.planning.formula import by_formula, pair_spread
from tidycircuits.planning.noise import (
    Noise,
    function_noise,
    simulate_results,
    simulate_similarity,
    structure_noise,
)
from tidycircuits.structure.gap import within_draw_test
from tidycircuits_schemas.errors import InputError

_DESIGN = dict.fromkeys(["n_conditions", "n_draws", "n_prompts"], pl.Int64)
_STRUCTURE = ("gap", "pair_sd")
_FUNCTION = ("advantage", "cell_sd", "circuit_sd", "condition_sd", "disagreement")
_EXTRA = {"enough": pl.Boolean, "formula_draws": pl.Int64} | dict.fromkeys(
    ["formula_power", "formula_d", "formula_cles", "margin", *_STRUCTURE, *_FUNCTION], pl.Float64
)
_MAX_CIRCUITS = 1_000


def power(
    edges: Frame | None = None,
    metrics: Frame | None = None,
    outcomes: Frame | None = None,
    *,
    by: Names = None,
    n_conditions: Sequence[int] | None = None,
    n_draws: Sequence[int] = (2, 3, 5, 8),
    n_prompts: Sequence[int] = (100, 225, 1000),
    margin: float = 0.05,
    gap: float | None = None,
    pair_sd: float | None = None,
    advantage: float | None = None,
    cell_sd: float | None = None,
    circuit_sd: float | None = None,
    condition_sd: float | None = None,
    disagreement: float | None = None,
    target: float = 0.8,
    n_simulations: int = 200,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """Per design, the chance of detecting a gap (`structure`) and of showing `equivalence`.

    `enough` marks a power of at least `target`. The unit is the simulated study. The truth and its
    noise come from the pilot tables, and each can be stated instead:

    gap, pair_sd      the Jaccard gap, and the SD of a pair's index beyond its circuits' effects
    advantage         the own-condition advantage, and condition_sd its SD over conditions
    circuit_sd        the SD of a circuit's overall accuracy
    cell_sd           that of its accuracy on one test set, beyond the noise of the prompts
    disagreement      the share of prompts on which two circuits differ; test prompts matter only
                      when this is known

    A pilot's own gap is a noisy guide, so state the smallest that would matter. The `formula_`
    columns are the paper's formula, which takes pairs of circuits for independent.
    """
    check_level(conf_level)
    check_resamples(n_simulations)
    given = (gap, pair_sd, advantage, cell_sd, circuit_sd, condition_sd, disagreement)
    stated = {
        name: x for name, x in zip(_STRUCTURE + _FUNCTION, given, strict=True) if x is not None
    }
    _check(stated | {"margin": margin}, n_conditions or [5], n_draws, n_prompts)

    pilots, found = list(_pilots(edges, metrics, outcomes, by)), []
    for key, _, k, pilot, spread in pilots:
        noise = pilot | stated
        if spread and gap is not None:  # otherwise the formula gets the gap as the paper defines it
            spread = (gap, *spread[1:])
        for design in product(n_conditions or [k], n_draws):
            rows = [_structure(noise, spread, *design, n_simulations, seed)]
            for prompts in n_prompts if "disagreement" in noise else [None]:
                rows.append(_equivalence(noise, margin, *design, prompts, n_simulations, seed))
            shared = key | dict(zip(_DESIGN, design, strict=False)) | {"conf_level": conf_level}
            found += [shared | row | _share(row, n_simulations, target, conf_level) for row in rows]
    return result(found, (pilots[0][1] if pilots else {}) | _DESIGN, _EXTRA)


def _check(
    stated: Noise, ks: Sequence[int], n_draws: Sequence[int], n_prompts: Sequence[int]
) -> None:
    for name, value in stated.items():
        if not (-1 if name in ("gap", "advantage") else 0) <= value <= 1:
            raise InputError(f"{name} is {value}, but must be a fraction such as 0.02")
    if min(*ks, *n_draws) < 2 or min(n_prompts) < 1 or max(ks) * max(n_draws) > _MAX_CIRCUITS:
        raise InputError(
            "a design needs 2 conditions, 2 draws and 1 prompt, and has at most "
            f"{_MAX_CIRCUITS} circuits"
        )


Pilot = tuple[Row, dict[str, object], int, Noise, tuple[float, float, float] | None]


def _pilots(
    edges: Frame | None, metrics: Frame | None, outcomes: Frame | None, by: Names
) -> Iterator[Pilot]:
    """Per group: its key, the key's types, its conditions, its noise and the paper's pair SDs."""
    kept = None if edges is None else edge_rows(edges, None, "discovered")
    source = outcomes if metrics is None else metrics
    rows = (
        None
        if source is None
        else view(source, "accuracy", "resample", "edge", "test").filter(kind="discovered")
    )
    answers = None if outcomes is None else outcome_view(outcomes, "resample", "edge", "test")
    if not (frames := [frame for frame in (kept, rows) if frame is not None]):
        yield {}, {}, 5, {}, None
        return
    keys = group_keys(by, *frames)
    cells = pl.concat(
        [f.select(*keys, "condition").unique() for f in frames], how="vertical_relaxed"
    )
    for key, conditions in groups(cells, keys):
        noise, spread = {}, None
        if kept is not None and len(part := matching(kept, key)):
            noise, spread = structure_noise(part), pair_spread(part)
        if rows is not None and len(part := matching(rows, key)):
            values = cube_of(part, part, key).complete_draws().values
            noise |= function_noise(values, None if answers is None else matching(answers, key))
        yield key, key_types(cells, keys), max(2, conditions["condition"].n_unique()), noise, spread


def _structure(
    noise: Noise, spread: tuple[float, float, float] | None, k: int, n_draws: int, n: int, seed: int
) -> Row:
    row: Row = {"term": "structure"} | {name: noise.get(name) for name in _STRUCTURE}
    if None in row.values():
        return row | {
            "reason": "needs gap and pair_sd, or a pilot's edges in two conditions and draws"
        }
    random, (draw, condition) = np.random.default_rng(seed), np.divmod(np.arange(k * n_draws), k)
    tests = [
        within_draw_test(
            simulate_similarity(noise, k, n_draws, random), condition, draw, seed + i, quick=True
        )
        for i in range(n)
    ]
    hits = sum(p <= ALPHA and least <= ALPHA for p, least in tests)
    row["reason"] = "untestable: the design has too few labellings" if tests[0][1] > ALPHA else None
    spread = spread or (noise["gap"], noise["pair_sd"], noise["pair_sd"])
    return row | {"hits": hits} | by_formula(*spread, k, n_draws)


def _equivalence(
    noise: Noise, margin: float, k: int, n_draws: int, prompts: int | None, n: int, seed: int
) -> Row:
    row: Row = {"term": "equivalence", "n_prompts": prompts, "margin": margin}
    if not {"cell_sd", "disagreement"} & noise.keys():
        return row | {
            "reason": "needs cell_sd or disagreement, or a pilot with results in two draws"
        }
    noise, random, hits = dict.fromkeys(_FUNCTION, 0.0) | noise, np.random.default_rng(seed), 0
    for _ in range(n):
        values = simulate_results(noise, k, n_draws, prompts, random)
        interval = t_interval(*advantage_fit(values), EQUIVALENCE_LEVEL)
        hits += least_margin(interval, worst_bound(values)[1]) < margin
    return row | {"hits": hits} | {name: noise[name] for name in _FUNCTION}


def _share(row: Row, n: int, target: float, conf_level: float) -> Row:
    if "hits" not in row:
        return {}
    return wilson_interval(int(row["hits"]), n, conf_level) | {
        "enough": bool(row["hits"] / n >= target),
        "unit": "simulated study",
        "method": "simulation, Wilson interval",
    }
