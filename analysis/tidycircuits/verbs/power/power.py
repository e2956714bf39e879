"""How many draws, conditions and prompts a study needs, by simulating our own tests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import polars as pl

from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names, check_level, check_resamples
from tidycircuits.core.groups import Group
from tidycircuits.core.result import Result, Undefined, attempt, need
from tidycircuits.stats.arrays import SHARE
from tidycircuits.stats.intervals import wilson_interval
from tidycircuits.verbs.power.formula import PairSpread, formula_columns, pair_spread
from tidycircuits.verbs.power.noise import Noise, Truth, pilot_truth, structure_noise
from tidycircuits.verbs.power.simulated import FINDINGS, Simulations, count_findings, count_gaps
from tidycircuits.verbs.verdict.criteria import Criteria, case_of, checked_criteria
from tidycircuits.verbs.verdict.tables import CircuitGroup, VerdictTables
from tidycircuits_schemas.errors import InputError, option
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
_ONE_GROUP = pl.DataFrame({"pilot": [None]})  # what is grouped where there are no tables
_MAX_CIRCUITS = 1_000
_HUGE = 1e6  # no stated effect or noise can be larger
_USUAL_CONDITIONS = 5
_USUAL_DRAWS = (2, 3, 5, 8)


@dataclass(frozen=True)
class Pilot:
    """What one group of the pilot tables shows. Without tables, that is nothing."""

    scale: Metric
    margin: float | None
    n_conditions: int = _USUAL_CONDITIONS
    truth: Truth = field(default_factory=lambda: Truth({}))
    structure: Noise = field(default_factory=dict)
    pair_spread: PairSpread | None = None  # for the paper's formula


@dataclass(frozen=True)
class PowerGoal:
    """How a count of findings becomes a row."""

    target: float
    conf_level: float

    def row(self, hits: int, n_simulations: int) -> Result:
        row = Result(n=n_simulations, method="simulation, Wilson interval", unit="simulated study")
        row = row.with_interval(wilson_interval(hits, n_simulations, self.conf_level))
        return row.with_columns(enough=bool(hits / n_simulations >= self.target))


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
    """The chance of each finding: a row per group, design and term.

    structure     a gap is detected
    equivalence   `verdict` finds all conditions equivalent
    genuine       `verdict` finds specialisation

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

    >>> designs = tc.power(cell_sd=0.03, n_conditions=[3], n_draws=[3, 8])
    >>> designs.filter(term="equivalence").select("n_draws", "enough").rows()
    [(3, False), (8, True)]
    """
    check_level(conf_level)
    check_resamples(n_simulations)
    parts = {
        "gap": gap,
        "pair_sd": pair_sd,
        "advantage": advantage,
        "cell_sd": cell_sd,
        "circuit_sd": circuit_sd,
        "condition_sd": condition_sd,
        "disagreement": disagreement,
    }
    stated = {name: value for name, value in parts.items() if value is not None}
    criteria = checked_criteria(metric, margin, chance, rule, looks)
    if criteria.looks and tuple(n_draws) not in (_USUAL_DRAWS, criteria.looks):
        raise InputError(f"looks are the numbers of draws, so leave out {option('n_draws')}")
    n_draws = criteria.looks or n_draws
    _check_stated(stated, criteria.metric)
    _check_designs(n_conditions or [_USUAL_CONDITIONS], n_draws, n_prompts)
    goal = PowerGoal(target, conf_level)

    results = outcomes if metrics is None else metrics
    tables = None
    if edges is not None or results is not None:
        tables = VerdictTables(edges, results, outcomes, prompts, by=by)

    def designs(cells: Group) -> Iterator[Result]:
        pilot = Pilot(criteria.metric, criteria.margin)
        if tables:
            pilot = _pilot(CircuitGroup(tables, cells), criteria, has_results=results is not None)
        for k, draws in product(n_conditions or [pilot.n_conditions], n_draws):
            studies = Simulations(n_simulations, seed, k, draws)
            structure = _structure(pilot, stated, studies, goal)
            function = _function(pilot, stated, criteria, studies, n_prompts, goal)
            for row in (structure, *function):
                yield row.with_columns(n_conditions=k, n_draws=draws)

    cells = tables.cells if tables else _ONE_GROUP
    keys = tables.keys if tables else []
    defaults = Result(conf_level=conf_level)
    return per_group(cells, keys, designs, defaults, inner=_DESIGN, extra=_EXTRA)


def _check_stated(stated: Noise, metric: Metric) -> None:
    for name, value in stated.items():
        is_fraction = name in _STRUCTURE or metric.limits == SHARE
        most = 1 if is_fraction else _HUGE
        least = -most if name in ("gap", "advantage") else 0
        if not least <= value <= most:
            kind = "a fraction" if is_fraction else f"an amount of {metric.label},"
            raise InputError(f"{name} is {value}, but must be {kind} such as 0.02")


def _check_designs(
    n_conditions: Sequence[int], n_draws: Sequence[int], n_prompts: Sequence[int]
) -> None:
    too_small = min(*n_conditions, *n_draws) < 2 or min(n_prompts) < 1
    if too_small or max(n_conditions) * max(n_draws) > _MAX_CIRCUITS:
        raise InputError(
            "a design needs 2 conditions, 2 draws and 1 prompt, and has at most "
            f"{_MAX_CIRCUITS} circuits"
        )


def _pilot(group: CircuitGroup, criteria: Criteria, *, has_results: bool) -> Pilot:
    pilot = Pilot(criteria.metric, criteria.margin, max(2, len(group.conditions)))
    if group.edges is not None and len(group.edges):
        pilot = replace(
            pilot, structure=structure_noise(group.edges), pair_spread=pair_spread(group.edges)
        )
    case = case_of(group, criteria) if has_results else None
    if case is None:
        return pilot
    return replace(
        pilot,
        n_conditions=max(2, len(case.evidence.conditions)),
        scale=case.evidence.metric,
        margin=case.margin,
        truth=pilot_truth(case),
    )


def _structure(pilot: Pilot, stated: Noise, studies: Simulations, goal: PowerGoal) -> Result:
    noise = pilot.structure | stated

    def simulated() -> Result:
        need(
            all(name in noise for name in _STRUCTURE),
            "needs gap and pair_sd, or a pilot's edges in two conditions and draws",
        )
        n_detected, testable = count_gaps(noise, studies)
        row = goal.row(n_detected, studies.n)
        if not testable:
            row = row.noted("untestable: the design has too few labellings")
        spread = pilot.pair_spread or PairSpread(noise["gap"], noise["pair_sd"], noise["pair_sd"])
        if "gap" in stated:  # otherwise the formula gets the gap as the paper defines it
            spread = spread._replace(gap=stated["gap"])
        return row.with_columns(**formula_columns(spread, studies.n_conditions, studies.n_draws))

    row = replace(attempt(simulated), term="structure")
    return row.with_columns(**{name: noise.get(name) for name in _STRUCTURE})


def _function(
    pilot: Pilot,
    stated: Noise,
    criteria: Criteria,
    studies: Simulations,
    n_prompts: Sequence[int],
    goal: PowerGoal,
) -> list[Result]:
    """A row for each finding and, if the noise of the prompts is known, each number of them."""
    known = pilot.truth.noise | stated
    margin = pilot.margin
    try:
        if margin is None:
            raise Undefined(f"needs a margin, of which {criteria.metric.label} has no natural one")
        need(
            "cell_sd" in known or "disagreement" in known,
            "needs cell_sd or disagreement, or a pilot whose results vary over two draws",
        )
    except Undefined as undefined:
        return [replace(undefined.row, term=term).with_columns(margin=margin) for term in FINDINGS]

    truth = _stated_truth(pilot.truth, stated, studies.n_conditions)
    notes = _departures(pilot.truth, truth, criteria)
    assumed = {name: truth.noise[name] for name in _FUNCTION}
    rows = []
    for per_set in n_prompts if "disagreement" in known else [None]:
        counts = count_findings(truth, criteria, margin, replace(studies, n_prompts=per_set))
        for term in FINDINGS:
            row = replace(goal.row(counts[term], studies.n), term=term).noted(*notes)
            row = row.with_columns(n_prompts=per_set, margin=margin, scale=pilot.scale.name)
            rows.append(row.with_columns(**assumed))
    return rows


def _departures(as_found: Truth, simulated: Truth, criteria: Criteria) -> list[str]:
    """What a reader must know of how the simulated studies relate to the pilot."""
    if as_found.pilot is None:
        return []
    notes = []
    if simulated.pilot is None:
        notes.append(
            "the pilot has another number of conditions, so their effects are drawn at random"
        )
    if not as_found.hold_spread:
        notes.append("the pilot's draws share test prompts, but each simulated draw has its own")
    if criteria.rule == "pairwise" and any(simulated.unable):
        notes.append("some of the pilot's conditions can have no verdict; its `verdict` says why")
    return notes


def _stated_truth(truth: Truth, stated: Noise, k: int) -> Truth:
    """A pilot's truth, with what is stated in its place. Its results fit only its own `k`."""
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
