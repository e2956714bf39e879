"""How many draws, conditions and prompts a study needs, by simulating our own tests."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from tidycircuits.core.frames import Frame, Names, Row, check_level, reasons, result
from tidycircuits.stats.arrays import SHARE
from tidycircuits.stats.gap import within_draw_test
from tidycircuits.stats.resampling import wilson_interval
from tidycircuits.verbs.general.samples import check_resamples
from tidycircuits.verbs.power.formula import by_formula, pair_spread
from tidycircuits.verbs.power.noise import (
    Noise,
    Truth,
    pilot_truth,
    simulate_similarity,
    structure_noise,
)
from tidycircuits.verbs.power.simulated import FINDINGS, count_findings
from tidycircuits.verbs.verdict.criteria import Criteria, case_of, checked_criteria
from tidycircuits.verbs.verdict.tables import Group, Tables
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.design_limits import ALPHA
from tidycircuits_schemas.kinds.metrics import Metric

_DESIGN = dict.fromkeys(["n_conditions", "n_draws", "n_prompts"], pl.Int64)
_STRUCTURE = ("gap", "pair_sd")
_FUNCTION = ("advantage", "cell_sd", "circuit_sd", "condition_sd", "disagreement")
_EXTRA = {
    "enough": pl.Boolean,
    "formula_draws": pl.Int64,
    **dict.fromkeys(["formula_power", "formula_d", "formula_cles", "margin"], pl.Float64),
    **dict.fromkeys([*_STRUCTURE, *_FUNCTION], pl.Float64),
    "scale": pl.String,
}
_MAX_CIRCUITS = 1_000
_HUGE = 1e6
_USUAL_CONDITIONS = 5
_USUAL_DRAWS = (2, 3, 5, 8)


class Pilot(NamedTuple):
    """What one group of the pilot tables shows."""

    key: Row
    n_conditions: int
    scale: Metric
    margin: float | None
    truth: Truth
    structure: Noise
    pair_spread: tuple[float, float, float] | None = None  # for the paper's formula


def power(
    edges: Frame | None = None,
    metrics: Frame | None = None,
    outcomes: Frame | None = None,
    *,
    by: Names = None,
    n_conditions: Sequence[int] | None = None,
    n_draws: Sequence[int] = _USUAL_DRAWS,
    n_prompts: Sequence[int] = (100, 225, 1000),
    prompts: Frame | None = None,
    metric: str = "accuracy",
    rule: str = "pairwise",
    margin: float | None = None,
    chance: float | None = None,
    looks: Sequence[int] | None = None,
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
    """Per design, the chance of detecting a gap (`structure`), and of each finding of `verdict`:
    the `equivalence` of all conditions, and `genuine` specialisation.

    `enough` marks a power of at least `target`. The unit is the simulated study. With `looks`
    in place of `n_draws`, a row has the chance of having stopped with its finding by that look.

    The truth and its noise come from the pilot tables: each circuit's mean on each condition is
    held as the pilot found it. Each part can be stated instead:

    gap, pair_sd      the Jaccard gap, and the SD of a pair's index beyond its circuits' effects
    advantage         the own-condition advantage, which is the mean crossover
    condition_sd      its SD over conditions, which are then drawn anew for each study
    circuit_sd        the SD of a circuit's overall accuracy
    cell_sd           that of its accuracy on one test set, beyond the noise of the prompts
    disagreement      the share of prompts on which two circuits differ, or in another metric the
                      variance of their difference; test prompts matter only when this is known

    A small pilot's effects are a noisy guide, so state the smallest that would matter. The
    `formula_` columns are the paper's formula, which takes pairs of circuits for independent.
    """
    check_level(conf_level)
    check_resamples(n_simulations)
    given = (gap, pair_sd, advantage, cell_sd, circuit_sd, condition_sd, disagreement)
    stated = {
        name: x for name, x in zip(_STRUCTURE + _FUNCTION, given, strict=True) if x is not None
    }
    criteria = checked_criteria(metric, margin, chance, rule, looks)
    if criteria.looks and tuple(n_draws) not in (_USUAL_DRAWS, criteria.looks):
        raise InputError("looks are the numbers of draws, so leave out n_draws")
    n_draws = criteria.looks or n_draws
    _check(stated, criteria.metric, n_conditions or [_USUAL_CONDITIONS], n_draws, n_prompts)

    results = outcomes if metrics is None else metrics
    usual_margin = criteria.margin or criteria.metric.margin
    pilots = [Pilot({}, _USUAL_CONDITIONS, criteria.metric, usual_margin, Truth({}), {})]
    key_types = {}
    if edges is not None or results is not None:
        tables = Tables(edges, results, outcomes, prompts, by=by)
        pilots = [_pilot(group, criteria, results is not None) for group in tables.groups()]
        key_types = tables.key_types

    found = []
    for pilot in pilots:
        spread = pilot.pair_spread
        if spread and gap is not None:  # otherwise the formula gets the gap as the paper defines it
            spread = (gap, *spread[1:])
        for k, draws in product(n_conditions or [pilot.n_conditions], n_draws):
            rows = [_structure(pilot.structure | stated, spread, k, draws, n_simulations, seed)]
            rows += _function(pilot, stated, criteria, k, draws, n_prompts, n_simulations, seed)
            keys = pilot.key | {"n_conditions": k, "n_draws": draws, "conf_level": conf_level}
            found += [row | _share(row, n_simulations, target, conf_level) | keys for row in rows]
    extra = {name: dtype for name, dtype in _EXTRA.items() if name not in key_types}
    return result(found, key_types | _DESIGN, extra)


def _check(
    stated: Noise,
    metric: Metric,
    ks: Sequence[int],
    n_draws: Sequence[int],
    n_prompts: Sequence[int],
) -> None:
    for name, value in stated.items():
        is_fraction = name in _STRUCTURE or metric.limits == SHARE
        most = 1 if is_fraction else _HUGE
        if not (-most if name in ("gap", "advantage") else 0) <= value <= most:
            kind = "a fraction" if is_fraction else f"an amount of {metric.label},"
            raise InputError(f"{name} is {value}, but must be {kind} such as 0.02")
    if min(*ks, *n_draws) < 2 or min(n_prompts) < 1 or max(ks) * max(n_draws) > _MAX_CIRCUITS:
        raise InputError(
            "a design needs 2 conditions, 2 draws and 1 prompt, and has at most "
            f"{_MAX_CIRCUITS} circuits"
        )


def _pilot(group: Group, criteria: Criteria, has_results: bool) -> Pilot:
    margin = criteria.margin or criteria.metric.margin
    pilot = Pilot(group.key, max(2, len(group.conditions)), criteria.metric, margin, Truth({}), {})
    if group.edges is not None and len(group.edges):
        pilot = pilot._replace(
            structure=structure_noise(group.edges), pair_spread=pair_spread(group.edges)
        )
    if has_results and (case := case_of(group, criteria)):
        evidence = case.evidence
        pilot = pilot._replace(
            n_conditions=max(2, len(evidence.conditions)),
            scale=evidence.metric,
            margin=case.margin,
            truth=pilot_truth(case),
        )
    return pilot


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


def _function(
    pilot: Pilot,
    stated: Noise,
    criteria: Criteria,
    k: int,
    n_draws: int,
    n_prompts: Sequence[int],
    n_simulations: int,
    seed: int,
) -> Iterator[Row]:
    known = pilot.truth.noise | stated
    if pilot.margin is None or not {"cell_sd", "disagreement"} & known.keys():
        reason = "needs cell_sd or disagreement, or a pilot whose results vary over two draws"
        if pilot.margin is None:
            reason = f"needs a margin, of which {criteria.metric.label} has no natural one"
        yield from ({"term": term, "margin": pilot.margin, "reason": reason} for term in FINDINGS)
        return

    truth = _stated_truth(pilot.truth, stated, k)
    notes = {
        "the pilot has another number of conditions, so their effects are drawn at random": (
            pilot.truth.pilot is not None and truth.pilot is None
        ),
        "the pilot's draws share test prompts, but each simulated draw has its own": (
            pilot.truth.pilot is not None and not pilot.truth.hold_spread
        ),
        "some of the pilot's conditions can have no verdict; its `verdict` says why": (
            criteria.rule == "pairwise" and any(truth.unable)
        ),
    }
    shared = {"scale": pilot.scale.name, **{name: truth.noise[name] for name in _FUNCTION}}
    for prompts in n_prompts if "disagreement" in known else [None]:
        counts = count_findings(
            truth,
            criteria,
            pilot.margin,
            k=k,
            n_draws=n_draws,
            prompts=prompts,
            n_simulations=n_simulations,
            seed=seed,
        )
        for term in FINDINGS:
            row = {"term": term, "n_prompts": prompts, "hits": counts[term], "margin": pilot.margin}
            yield row | shared | {"reason": reasons(notes)}


def _stated_truth(truth: Truth, stated: Noise, k: int) -> Truth:
    """A pilot's truth, with what is stated in its place. Its cells fit only its own `k`."""
    noise = dict.fromkeys(_FUNCTION, 0.0) | truth.noise | stated
    if truth.pilot is None or truth.pilot.shape[1] != k:
        return Truth(noise, pilot_prompts=truth.pilot_prompts, span=truth.span)
    states_spread = stated.keys() & {"cell_sd", "circuit_sd", "disagreement"}
    return replace(
        truth,
        noise=noise,
        hold_effects="condition_sd" not in stated,
        hold_spread=truth.hold_spread and not states_spread,
    )


def _share(row: Row, n: int, target: float, conf_level: float) -> Row:
    if "hits" not in row:
        return {}
    return wilson_interval(int(row["hits"]), n, conf_level) | {
        "enough": bool(row["hits"] / n >= target),
        "unit": "simulated study",
        "method": "simulation, Wilson interval",
    }
