"""One group's verdict under each rule, as result rows.

A row's `reason` is its verdict in words. Where no rule can be applied the row is `Undefined`, and
its verdict is inconclusive.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tidycircuits.core.result import Result, Undefined, attempt, need
from tidycircuits.stats.advantage import Bounds, least_margin, worst_bound
from tidycircuits.stats.arrays import TIE
from tidycircuits.verbs.function.transfer import advantage_row
from tidycircuits.verbs.structure.jaccard import Gap
from tidycircuits.verbs.verdict.criteria import Case, Criteria, case_of, inability
from tidycircuits.verbs.verdict.evidence import Evidence
from tidycircuits.verbs.verdict.pairs import (
    SHARED_WITHOUT_OUTCOMES,
    Bar,
    JudgedPair,
    bar_of,
    contrast_row,
    interchangeable,
    judge_pairs,
)
from tidycircuits.verbs.verdict.tables import CircuitGroup
from tidycircuits.verbs.verdict.wording import PairWording, effect, paragraph, structure
from tidycircuits_schemas.kinds.design_limits import ALPHA

_OVER_DRAWS = "t interval over draws, widened for the test prompts and near a limit"
_UNEVALUATED = (
    "The circuits have not been evaluated under this ablation, granularity and split, and "
    "structure alone does not show a different mechanism."
)


def study_row(
    group: CircuitGroup, criteria: Criteria, gap: Gap, seed: int, *, as_published: bool = False
) -> Result:
    """The group's advantage and `gap`, with the verdict of the criteria's rule."""
    case = case_of(group, criteria)

    def judged() -> Result:
        if case is None:
            edges_alone = None if gap.row.p_value is None else structure(gap.row)
            raise Undefined(paragraph(_UNEVALUATED, edges_alone, gap.caveat))
        _need_design(case.evidence)
        advantage = attempt(_advantage, case.evidence, criteria, seed, as_published)
        return _BY_RULE[criteria.rule](advantage, group, case, criteria, gap)

    row = _labelled(attempt(judged), criteria, case)
    return row.with_columns(
        rule=criteria.rule, gap_p_value=gap.row.p_value, **_as_columns("gap", gap.row)
    )


def pair_rows(group: CircuitGroup, criteria: Criteria, seed: int) -> list[Result]:
    """A row for each pair, with its own test of structure; or one row if there are no pairs."""
    case = case_of(group, criteria)
    try:
        if case is None:
            raise Undefined(_UNEVALUATED)
        if len(case.evidence.conditions) < 2:  # with any other fault, each pair names its own
            _need_design(case.evidence)
    except Undefined as undefined:
        return [_labelled(undefined.row, criteria, case)]
    pairs = judge_pairs(case, criteria)
    rows = [_pair_row(pair, group, case, criteria, seed) for pair in pairs]
    return [_labelled(row, criteria, case) for row in rows]


def _labelled(row: Result, criteria: Criteria, case: Case | None) -> Result:
    """With the columns that say what was judged, and by what."""
    verdict = row.columns.get("verdict", "inconclusive")
    row = row.with_columns(verdict=verdict, metric=criteria.metric.name)
    if case is None:
        return row.with_columns(margin=criteria.margin)
    return row.with_columns(margin=case.margin, scale=case.evidence.metric.name)


def _need_design(evidence: Evidence) -> None:
    """What every rule needs."""
    undefined = [condition.undefined for condition in evidence.conditions if condition.undefined]
    if undefined and np.isnan(evidence.values).all():
        raise Undefined(f"There is no verdict in this metric, since {undefined[0]}.")
    need(len(evidence.conditions) > 1, "There is only one condition with evaluated circuits.")
    need(
        len(evidence.cube.draws) > 1,
        "There is one draw, and two are needed to tell conditions from discovery noise.",
    )


def _advantage(evidence: Evidence, criteria: Criteria, seed: int, as_published: bool) -> Result:
    """That of `transfer`, which is the mean crossover, on the complete draws.

    Its interval rests on the spread of the draws alone. Where they share their prompts or do not
    vary, it gives way to the interval that a crossover has.
    """
    if evidence.mean_crossover is None:
        raise Undefined("under two draws are complete")
    values = evidence.values[evidence.complete_draws(range(len(evidence.conditions)))]
    limits = evidence.metric.difference_limits
    row = advantage_row(values, criteria.conf_level, seed, as_published, limits)
    draws_vary = row.std_error is not None and row.std_error >= TIE
    if as_published or (draws_vary and not evidence.shares_prompts):
        return row
    widened = contrast_row(evidence.mean_crossover, criteria.alpha, evidence.metric)
    return replace(widened, n=row.n, unit=row.unit, method=_OVER_DRAWS)


def _by_pairs(
    advantage: Result, group: CircuitGroup, case: Case, criteria: Criteria, gap: Gap
) -> Result:
    """The study's row under the pairwise rule."""
    evidence = case.evidence
    pairs = judge_pairs(case, criteria)
    bar = bar_of(case, criteria)
    row = _decide(advantage, pairs, bar, PairWording(evidence, bar, group.sizes), gap)
    n_decided = sum(pair.genuine or pair.equivalent for pair in pairs)
    row = row.with_columns(n_pairs=len(pairs), n_decided=n_decided)

    furthest = _furthest(pairs, bar)
    if furthest is None:
        return row
    worst = max(furthest.swaps, key=lambda swap: swap.loss.estimate)
    bound = _bounds(_crossover_row(furthest, bar, evidence)).furthest
    row = row.with_columns(worst_condition=worst.tested_on, worst_bound=bound)
    if all(pair.crossover for pair in pairs):
        row = row.with_columns(least_margin=bound)
        if evidence.cube.missing:
            left_out = f"A pair's incomplete draws are left out: {evidence.cube.missing}."
            row = replace(row, reason=paragraph(row.reason, left_out))

    judged = [pair for pair in pairs if not pair.obstacles]
    deciding = _most_specialised(judged) or _furthest(judged, bar)
    if deciding is None:
        return row
    crossover = _as_columns("crossover", _crossover_row(deciding, bar, evidence))
    return row.with_columns(condition_a=deciding.a, condition_b=deciding.b, **crossover)


def _pair_row(
    pair: JudgedPair, group: CircuitGroup, case: Case, criteria: Criteria, seed: int
) -> Result:
    metric = case.evidence.metric
    bar = bar_of(case, criteria)
    gap = group.gap(criteria.conf_level, seed, among=[pair.a, pair.b])
    row = Result()
    if pair.crossover:
        row = contrast_row(pair.crossover, bar.alpha, metric)
        row = replace(row, n=pair.crossover.n_draws, unit="draw", method=_OVER_DRAWS)
        for name, swap in zip(("a_on_b", "b_on_a"), pair.swaps, strict=True):
            row = row.with_columns(**_as_columns(name, contrast_row(swap.loss, bar.alpha, metric)))
    row = _decide(row, [pair], bar, PairWording(case.evidence, bar, group.sizes), gap)
    return row.with_columns(
        condition_a=pair.a,
        condition_b=pair.b,
        gap=gap.row.estimate,
        gap_p_value=gap.row.p_value,
        equivalent=pair.equivalent,
    )


def _decide(row: Result, pairs: list[JudgedPair], bar: Bar, words: PairWording, gap: Gap) -> Result:
    """`row` with the verdict on all of a study's pairs, or on one of them."""
    specialised = _most_specialised(pairs)
    furthest = _furthest(pairs, bar)
    if specialised:
        verdict = "genuine"
        finding = words.specialised(specialised, n_others=sum(pair.genuine for pair in pairs) - 1)
    elif furthest and all(pair.equivalent for pair in pairs):
        verdict = _by_structure(gap)
        finding = paragraph(structure(gap.row), words.equivalent(furthest, len(pairs)))
    else:
        verdict = "inconclusive"
        finding = words.undecided(pairs, _furthest([pair for pair in pairs if pair.is_open], bar))
    row = _with_verdict(row, verdict, finding, words.losses(pairs), gap.caveat)
    return row.with_columns(interchangeable=interchangeable(pairs, bar))


def _by_mean(
    advantage: Result, group: CircuitGroup, case: Case, criteria: Criteria, gap: Gap
) -> Result:
    """The study's row under the mean rule."""
    evidence = case.evidence
    if evidence.cube.missing:
        incomplete = f"The design is incomplete: {evidence.cube.missing}."
        return _with_verdict(advantage, "inconclusive", incomplete)
    bounds = _bounds(advantage)
    if np.isnan(bounds.low):
        return _with_verdict(advantage, "inconclusive", SHARED_WITHOUT_OUTCOMES)

    worst, worst_reach = worst_bound(evidence.values)
    worst_name = evidence.conditions[worst].name
    row = advantage.with_columns(
        worst_condition=worst_name,
        worst_bound=worst_reach,
        least_margin=least_margin(bounds, worst_reach),
    )
    margin = case.margin
    unable = _unable_on_average(case.in_accuracy or evidence)
    if margin is None or unable:
        return _with_verdict(row, "inconclusive", case.no_margin or unable)

    mean = f"the mean own-condition advantage in {evidence.metric.label} is {effect(advantage)}"
    if bounds.low > margin:
        specialised = f"The circuits are specialised: {mean}, above the margin of {margin:g}."
        return _with_verdict(row, "genuine", specialised, gap.caveat)

    doubts = []
    if bounds.low <= -margin:
        doubts.append(f"the lower bound is not above {-margin:g}")
    if bounds.high >= margin:
        doubts.append(f"the upper bound is not below {margin:g}")
    if worst_reach >= 2 * margin:
        doubts.append(f"one condition's advantage may exceed {2 * margin:g}")
    if doubts:
        return _with_verdict(
            row,
            "inconclusive",
            f"Neither specialisation nor equivalence is shown: {mean}; {' and '.join(doubts)} "
            f"(the worst condition is {worst_name}, up to {worst_reach:.3f} from 0).",
        )
    return _with_verdict(
        row,
        _by_structure(gap),
        structure(gap.row),
        f"On average the circuits are not specialised: {mean}, within the margin of {margin:g}.",
        "A mean can hide one circuit's failure, which the pairwise rule would show.",
        gap.caveat,
    )


_BY_RULE: dict[str, Callable[[Result, CircuitGroup, Case, Criteria, Gap], Result]] = {
    "pairwise": _by_pairs,
    "mean": _by_mean,
}


def _with_verdict(row: Result, verdict: str, *sentences: str | None) -> Result:
    """The `sentences` take the place of any reason that the row had."""
    return replace(row, reason=paragraph(*sentences)).with_columns(verdict=verdict)


def _by_structure(gap: Gap) -> str:
    """The verdict on circuits whose function is equivalent."""
    if gap.row.p_value is None:
        return "inconclusive"
    return "phantom" if gap.row.p_value <= ALPHA else "no_difference"


def _furthest(pairs: list[JudgedPair], bar: Bar) -> JudgedPair | None:
    """The pair whose crossover's interval reaches furthest from 0."""
    reaches = {pair: pair.crossover.furthest(bar.alpha) for pair in pairs if pair.crossover}
    return max(reaches, key=lambda pair: reaches[pair], default=None)


def _most_specialised(pairs: list[JudgedPair]) -> JudgedPair | None:
    """The genuine pair with the largest crossover."""
    sizes = {pair: pair.crossover.estimate for pair in pairs if pair.crossover and pair.genuine}
    return max(sizes, key=lambda pair: sizes[pair], default=None)


def _crossover_row(pair: JudgedPair, bar: Bar, evidence: Evidence) -> Result:
    assert pair.crossover
    return contrast_row(pair.crossover, bar.alpha, evidence.metric)


def _bounds(row: Result) -> Bounds:
    assert row.conf_low is not None and row.conf_high is not None
    return Bounds(row.conf_low, row.conf_high)


def _as_columns(name: str, row: Result) -> dict[str, float | None]:
    """An estimate with its interval, as further columns of another row."""
    return {name: row.estimate, f"{name}_low": row.conf_low, f"{name}_high": row.conf_high}


def _unable_on_average(gauge: Evidence) -> str | None:
    scores = [(gauge.own_score(t), c.model, c.chance) for t, c in enumerate(gauge.conditions)]
    own, model, chance = np.mean(scores, axis=0)
    return inability(gauge.metric, own, model, chance, needed_gain=0.0, where="")
