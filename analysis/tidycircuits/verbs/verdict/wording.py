"""Verdicts in words. No sentence claims more than the bound behind it shows."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from tidycircuits.core.result import Result
from tidycircuits.stats.contrast import Contrast
from tidycircuits.verbs.verdict.evidence import Evidence
from tidycircuits.verbs.verdict.pairs import (
    MORE_PROMPTS,
    MOST_DRAWS,
    Bar,
    JudgedPair,
    contrast_row,
    interchangeable,
)
from tidycircuits_schemas.errors import counted
from tidycircuits_schemas.kinds.design_limits import ALPHA

_OBSTACLES_NAMED = 3
_NOTABLY_SMALLER = 0.95  # of the other circuit's edges


def paragraph(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))


def effect(row: Result) -> str:
    return f"{row.estimate:z.3f} ({_interval(row)})"


def _interval(row: Result) -> str:
    assert row.conf_level is not None
    percent = round(100 * row.conf_level, 1)
    return f"{percent:g}% interval {row.conf_low:z.3f} to {row.conf_high:z.3f}"


def structure(gap: Result) -> str:
    """What the structural test found, as a sentence."""
    if gap.p_value is None:
        return f"Whether the edges differ is not known ({gap.reason})."
    figures = [f"Jaccard gap {gap.estimate:z.3f}"]
    if gap.conf_low is not None:
        figures.append(_interval(gap))
    figures.append(f"p = {gap.p_value:.2g}")
    if "noise" in gap.columns:  # from permuting prompts
        figures = [f"p = {gap.p_value:.2g}; {overlap_beside_noise(gap.columns)}"]
    if gap.term == "paired_gap" and gap.estimate is not None:
        figures = [
            f"p = {gap.p_value:.2g}; on the same prompts they overlap by {1 - gap.estimate:.2f}"
        ]
    if gap.p_value <= ALPHA:
        return f"The edges differ between conditions ({', '.join(figures)})."
    return f"No difference in edges was detected between conditions ({', '.join(figures)})."


def overlap_beside_noise(columns: Mapping[str, Any]) -> str:
    """From the columns of `score_structure`."""
    whose = "their"
    if "condition_a" in columns:
        whose = f"for {columns['condition_a']} and {columns['condition_b']}, the"
    return (
        f"{whose} best {columns['top_k']:,} edges overlap by {columns['jaccard']:.2f}, where noise "
        f"alone would leave {columns['noise']:.2f}"
    )


class PairWording:
    """The sentences of the pairwise rule, on a study's pairs or on one of them."""

    def __init__(self, evidence: Evidence, bar: Bar, sizes: dict[str, float]) -> None:
        self._metric = evidence.metric
        self._in_folds = evidence.in_folds
        self._bar = bar
        self._sizes = sizes  # each condition's mean number of edges

    def specialised(self, pair: JudgedPair, n_others: int) -> str:
        text = (
            f"The circuits of {pair.a} and {pair.b} are specialised: their crossover in "
            f"{self._metric.label} is {self._effect(pair.crossover)}, above the margin of "
            f"{self._bar.margin:g}"
        )
        if self._bar.n_pairs > 1:
            text += f", also when corrected for {self._bar.n_pairs} pairs"
        if n_others:
            text += f". So are those of {counted(n_others, 'other pair')}"
        return f"{text}."

    def equivalent(self, furthest: JudgedPair, n_pairs: int) -> str:
        margin = f"the margin of {self._bar.margin:g}"
        label = self._metric.label
        if n_pairs == 1:
            return (
                f"The circuits of {furthest.a} and {furthest.b} are not specialised beyond "
                f"{margin}: their crossover in {label} is {self._effect(furthest.crossover)}."
            )
        return (
            f"None of the {n_pairs} pairs of conditions is specialised beyond {margin}: the "
            f"crossover in {label} that reaches furthest is {self._effect(furthest.crossover)}, "
            f"for {furthest.a} and {furthest.b}."
        )

    def undecided(self, pairs: list[JudgedPair], furthest: JudgedPair | None) -> str:
        """How many pairs are decided, and what it would take to decide the rest.

        `furthest` is among those that more data could decide.
        """
        margin = f"{self._bar.margin:g}"
        sentences = []
        blocked = [pair.obstacles for pair in pairs if pair.obstacles]
        if len(blocked) < len(pairs):
            sentences.append(f"Neither specialisation nor equivalence within {margin} is shown.")
            if len(pairs) > 1:
                n_decided = sum(pair.equivalent for pair in pairs)
                sentences.append(f"Equivalence is shown for {n_decided} of {len(pairs)} pairs.")
        if furthest:
            sentences += [self._crossover(furthest), self._advice(pairs)]
        if blocked and sentences:
            sentences.append(f"No verdict is possible on {counted(len(blocked), 'pair')}.")
        obstacles = list(dict.fromkeys(chain(*blocked)))
        sentences += obstacles[:_OBSTACLES_NAMED]
        if len(obstacles) > _OBSTACLES_NAMED:
            sentences.append(f"The pairs' verdicts name {len(obstacles) - _OBSTACLES_NAMED} more.")
        return paragraph(*sentences)

    def losses(self, pairs: list[JudgedPair]) -> str | None:
        """That the circuits are interchangeable, or else the worst loss that is in the way."""
        bar = self._bar
        if interchangeable(pairs, bar):
            return (
                f"In {self._metric.label} they are interchangeable: every loss on another "
                "condition is below the margin."
            )
        swaps = [swap for pair in pairs if not pair.obstacles for swap in pair.swaps]
        lost = [swap for swap in swaps if bar.is_lost(swap.loss)]
        doubtful = [swap for swap in swaps if not bar.is_small(swap.loss)]
        if not doubtful:
            return None
        found_on, tested_on, loss = max(lost or doubtful, key=lambda swap: swap.loss.estimate)
        claim = "cannot stand in" if lost else "is not shown to stand in"
        text = (
            f"The circuit of {found_on} {claim} for that of {tested_on}: "
            f"its loss on {tested_on} is {self._effect(loss)}"
        )
        swapped_size = self._sizes.get(found_on, 0)
        own_size = self._sizes.get(tested_on, 0)
        if 0 < min(swapped_size, own_size) < _NOTABLY_SMALLER * max(swapped_size, own_size):
            text += f", with {swapped_size:,.0f} edges against {own_size:,.0f}"
        return f"{text}."

    def _crossover(self, pair: JudgedPair) -> str:
        assert pair.crossover
        bar = self._bar
        text = (
            f"The crossover of {pair.a} and {pair.b} in {self._metric.label} is "
            f"{self._effect(pair.crossover)}"
        )
        if pair.crossover.lower(bar.alpha) > bar.margin:
            text += f", above the margin but not when corrected for {bar.n_pairs} pairs"
        if pair.crossover.upper(bar.alpha) < -bar.margin:
            text += ", so on average the swapped circuits do better than the own ones"
        return f"{text}."

    def _advice(self, pairs: list[JudgedPair]) -> str:
        undecided = [pair.crossover for pair in pairs if pair.crossover and pair.is_open]
        if self._in_folds:
            needs = map(self._bar.prompts_needed, undecided)
            amount, most = "{:g} times as many prompts", MORE_PROMPTS[-1]
        else:
            needs = map(self._bar.draws_needed, undecided)
            amount, most = "{} draws", MOST_DRAWS
        needed = [n for n in needs if n]
        them = "it" if len(undecided) == 1 else f"the {len(undecided)} that are open"
        if not needed:
            return f"If the estimates hold, not even {amount.format(most)} would decide {them}."
        if len(needed) < len(undecided):
            them = f"{len(needed)} of {them}, and not even {most} the rest"
        return f"If the estimates hold, about {amount.format(max(needed))} would decide {them}."

    def _effect(self, contrast: Contrast | None) -> str:
        assert contrast
        return effect(contrast_row(contrast, self._bar.alpha, self._metric))
