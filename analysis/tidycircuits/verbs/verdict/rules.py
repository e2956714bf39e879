"""One group's verdict under each rule, as result rows."""

import numpy as np

from tidycircuits.core.frames import Row
from tidycircuits.stats.advantage import least_margin, worst_bound
from tidycircuits.stats.arrays import TIE
from tidycircuits.verbs.function.transfer import advantage_row
from tidycircuits.verbs.verdict.criteria import Case, Criteria, inability
from tidycircuits.verbs.verdict.evidence import Evidence
from tidycircuits.verbs.verdict.pairs import (
    SHARED_WITHOUT_OUTCOMES,
    Bar,
    Pair,
    bar_of,
    interchangeable,
    judge_pairs,
)
from tidycircuits.verbs.verdict.tables import Group
from tidycircuits.verbs.verdict.wording import (
    PairWording,
    effect,
    interval_row,
    paragraph,
    structure,
)
from tidycircuits_schemas.kinds.design_limits import ALPHA

_OVER_DRAWS = "t interval over draws, widened for the test prompts and near a limit"


def inconclusive(*sentences: str | None) -> Row:
    return {"verdict": "inconclusive", "reason": paragraph(*sentences)}


def design_fault(evidence: Evidence) -> str | None:
    """Why no rule can be applied."""
    undefined = [c.undefined for c in evidence.conditions if c.undefined]
    if undefined and np.isnan(evidence.values).all():
        return f"There is no verdict in this metric, since {undefined[0]}."
    if len(evidence.conditions) < 2:
        return "There is only one condition with evaluated circuits."
    if len(evidence.cube.draws) < 2:
        return "There is one draw, and two are needed to tell conditions from discovery noise."
    return None


def advantage(evidence: Evidence, criteria: Criteria, seed: int, as_published: bool) -> Row:
    """That of `transfer`, which is the mean crossover, on the complete draws.

    Its interval rests on the spread of the draws alone. Where they share their prompts or do not
    vary, it gives way to the interval that a crossover has.
    """
    if (crossover := evidence.mean_crossover) is None:
        return {}
    values = evidence.values[evidence.complete_draws(range(len(evidence.conditions)))]
    limits = evidence.metric.difference_limits
    row = advantage_row(values, criteria.conf_level, seed, as_published, limits)
    if as_published or not (evidence.shares_prompts or row["std_error"] < TIE):
        return row
    kept = {"n": row["n"], "unit": row["unit"], "method": _OVER_DRAWS}
    return kept | interval_row(crossover, criteria.alpha, evidence.metric)


def by_pairs(group: Group, case: Case, criteria: Criteria, gap: Row) -> Row:
    """The study's row under the pairwise rule."""
    evidence, pairs, bar = case.evidence, judge_pairs(case, criteria), bar_of(case, criteria)
    row = _decide(pairs, bar, PairWording(evidence.metric, bar, group.sizes), gap)
    row["n_pairs"] = len(pairs)
    row["n_decided"] = sum(pair.genuine or pair.equivalent for pair in pairs)
    if (furthest := _furthest(pairs, bar)) is None:
        return row

    worst = max(furthest.swaps, key=lambda swap: swap.loss.estimate)
    ends = _crossover_row(furthest, bar, evidence)
    row["worst_condition"] = worst.tested_on
    row["worst_bound"] = max(-ends["conf_low"], ends["conf_high"])
    if all(pair.crossover for pair in pairs):
        row["least_margin"] = row["worst_bound"]
        if evidence.cube.missing:
            row["reason"] += f" A pair's incomplete draws are left out: {evidence.cube.missing}."
    judged = [pair for pair in pairs if not pair.obstacles]
    if (deciding := _most_specialised(judged) or _furthest(judged, bar)) is None:
        return row
    crossover = _crossover_row(deciding, bar, evidence)
    return (
        row | {"condition_a": deciding.a, "condition_b": deciding.b} | _as("crossover", crossover)
    )


def each_pair(group: Group, case: Case, criteria: Criteria, seed: int) -> list[Row]:
    """A row for each pair, with its own test of structure."""
    evidence, bar, rows = case.evidence, bar_of(case, criteria), []
    words = PairWording(evidence.metric, bar, group.sizes)
    for pair in judge_pairs(case, criteria):
        gap = group.gap(criteria.conf_level, seed, False, among=[pair.a, pair.b])
        row = {"condition_a": pair.a, "condition_b": pair.b} | _decide([pair], bar, words, gap)
        row |= {"gap": gap.get("estimate"), "gap_p_value": gap.get("p_value")}
        row["equivalent"] = pair.equivalent
        if pair.crossover:
            a_on_b, b_on_a = (interval_row(s.loss, bar.alpha, evidence.metric) for s in pair.swaps)
            row |= (
                _crossover_row(pair, bar, evidence) | _as("a_on_b", a_on_b) | _as("b_on_a", b_on_a)
            )
            row |= {"n": pair.crossover.n_draws, "unit": "draw", "method": _OVER_DRAWS}
        rows.append(row)
    return rows


def by_mean(case: Case, row: Row, gap: Row) -> Row:
    """The study's row under the mean rule, from the `row` of its advantage."""
    evidence, margin = case.evidence, case.margin
    if evidence.cube.missing:
        return inconclusive(f"The design is incomplete: {evidence.cube.missing}.")
    if np.isnan(row["conf_low"]):
        return inconclusive(SHARED_WITHOUT_OUTCOMES)
    worst, bound = worst_bound(evidence.values)
    name = evidence.conditions[worst].name
    found = {
        "worst_condition": name,
        "worst_bound": bound,
        "least_margin": least_margin(row, bound),
    }
    unable = _unable_on_average(case.in_accuracy or evidence)
    if margin is None or unable:
        return found | inconclusive(case.no_margin or unable)

    mean = f"the mean own-condition advantage in {evidence.metric.label} is {effect(row)}"
    if row["conf_low"] > margin:
        reason = f"The circuits are specialised: {mean}, above the margin of {margin:g}."
        return found | {"verdict": "genuine", "reason": paragraph(reason, gap.get("caveat"))}
    bounds = {
        f"the lower bound is not above {-margin:g}": row["conf_low"] > -margin,
        f"the upper bound is not below {margin:g}": row["conf_high"] < margin,
        f"one condition's advantage may exceed {2 * margin:g}": bound < 2 * margin,
    }
    if failed := [text for text, holds in bounds.items() if not holds]:
        return found | inconclusive(
            f"Neither specialisation nor equivalence is shown: {mean}; {' and '.join(failed)} "
            f"(the worst condition is {name}, up to {bound:.3f} from 0)."
        )
    reason = paragraph(
        structure(gap),
        f"On average the circuits are not specialised: {mean}, within the margin of {margin:g}.",
        "A mean can hide one circuit's failure, which the pairwise rule would show.",
        gap.get("caveat"),
    )
    return found | {"verdict": _by_structure(gap), "reason": reason}


def _decide(pairs: list[Pair], bar: Bar, words: PairWording, gap: Row) -> Row:
    """The verdict on all of a study's pairs, or on one of them."""
    furthest = _furthest(pairs, bar)
    if deciding := _most_specialised(pairs):
        verdict = "genuine"
        said = [words.specialised(deciding, sum(pair.genuine for pair in pairs) - 1)]
    elif furthest and all(pair.equivalent for pair in pairs):
        verdict = _by_structure(gap)
        said = [structure(gap), words.equivalent(furthest, len(pairs))]
    else:
        verdict = "inconclusive"
        still_open = [pair for pair in pairs if not (pair.obstacles or pair.equivalent)]
        said = [words.undecided(pairs, _furthest(still_open, bar))]
    reason = paragraph(*said, words.losses(pairs), gap.get("caveat"))
    return {"verdict": verdict, "reason": reason, "interchangeable": interchangeable(pairs, bar)}


def _by_structure(gap: Row) -> str:
    """The verdict on circuits whose function is equivalent."""
    if gap.get("p_value") is None:
        return "inconclusive"
    return "phantom" if gap["p_value"] <= ALPHA else "no_difference"


def _furthest(pairs: list[Pair], bar: Bar) -> Pair | None:
    """The pair whose crossover's interval reaches furthest from 0."""
    reach = {i: p.crossover.furthest(bar.alpha) for i, p in enumerate(pairs) if p.crossover}
    return pairs[max(reach, key=reach.__getitem__)] if reach else None


def _most_specialised(pairs: list[Pair]) -> Pair | None:
    """The genuine pair with the largest crossover."""
    size = {i: p.crossover.estimate for i, p in enumerate(pairs) if p.crossover and p.genuine}
    return pairs[max(size, key=size.__getitem__)] if size else None


def _crossover_row(pair: Pair, bar: Bar, evidence: Evidence) -> Row:
    assert pair.crossover
    return interval_row(pair.crossover, bar.alpha, evidence.metric)


def _as(name: str, row: Row) -> Row:
    """An estimate with its interval, as further columns of another row."""
    return {name: row["estimate"], f"{name}_low": row["conf_low"], f"{name}_high": row["conf_high"]}


def _unable_on_average(gauge: Evidence) -> str | None:
    scores = [(gauge.own_score(t), c.model, c.chance) for t, c in enumerate(gauge.conditions)]
    own, model, chance = np.mean(scores, axis=0)
    return inability(gauge.metric, own, model, chance, needed_gain=0.0, where="")
