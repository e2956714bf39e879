"""Do circuits of one condition overlap more than circuits of different conditions?"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.core.design import edge_rows
from tidycircuits.core.frames import Frame, Names, Row, check_choice, per_group, reasons
from tidycircuits.core.groups import CELL, group_keys
from tidycircuits.core.nodes import component, layer
from tidycircuits.core.result import Result
from tidycircuits.stats.arrays import SHARE, TIE, Floats, Ints, Limits, difference_limits
from tidycircuits.stats.gap import (
    LEAST_DRAWS,
    jackknife_gap,
    jackknife_mean,
    within_draw_test,
)
from tidycircuits.stats.resampling import percentile_interval, resampled_means, untestable
from tidycircuits.verbs.structure.confounds import NONE_KNOWN, Confounds, find_confounds
from tidycircuits.verbs.structure.rows import FEW_DRAWS, NO_VARIATION, TWO_EMPTY, interval_row
from tidycircuits.verbs.structure.self_overlap import unequal_self_overlap
from tidycircuits.verbs.structure.sets import cell_codes, overlaps
from tidycircuits_schemas.kinds.design_limits import ALPHA

TERMS = ("within", "between", "gap")


def jaccard_gap(
    edges: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    prompts: Frame | None = None,
    kind: str = "discovered",
    conf_level: float = 0.95,
    seed: int = 0,
    as_published: bool = False,
) -> pl.DataFrame:
    """Mean Jaccard index `within` and `between` conditions, and their `gap`: three rows a group.

    The unit is the circuit, and only pairs from different draws count. The gap's one-sided p-value
    comes from permuting condition labels within draws. The intervals are two-sided, and come from
    leaving out one draw at a time; the gap's needs three draws.

    There is no p-value if `prompts`, or `n_prompts` in `circuits`, show that the conditions have
    unequally many discovery prompts, or that draws share theirs. Unequal noise gives a gap too, so
    the reason says when the conditions' `self_overlap` differs.

    `edges` needs `condition`, `draw`, `src` and `dst`. Groups are `by`, the model, and any setting
    that tells circuits apart. Empty circuits have no edges: pass `circuits` to count them.

    `as_published` follows Bayat Makou et al.: same-draw pairs count as between, and pairs are
    taken as independent, each within pair twice. That test rejects far too often.
    """
    rows = edge_rows(edges, circuits, kind)

    def each(part: pl.DataFrame) -> list[Row]:
        confounds = find_confounds(part, circuits, prompts)
        return gap_terms(part, conf_level, seed, as_published, confounds)

    return per_group(rows, group_keys(by, rows), each, conf_level)


def jaccard_by(
    edges: Frame,
    part: Literal["component", "layer"] = "component",
    *,
    by: Names = None,
    circuits: Frame | None = None,
    prompts: Frame | None = None,
    kind: str = "discovered",
    conf_level: float = 0.95,
    seed: int = 0,
    as_published: bool = False,
) -> pl.DataFrame:
    """`jaccard_gap` for the edges into each `component` (head, mlp, logits) or each `layer`.

    Edges into `logits` are a layer of their own. A circuit with no such edges counts as empty.
    """
    check_choice("part", part, ["component", "layer"])
    rows = edge_rows(edges, circuits, kind)

    def each(group: pl.DataFrame) -> Iterator[Row]:
        confounds = find_confounds(group, circuits, prompts)
        group = group.with_columns(component=component("dst"), layer=layer("dst").cast(pl.String))
        group = group.with_columns(pl.col("layer").fill_null("logits"))
        present = group.select(CELL).unique()
        order = group.drop_nulls("src").sort(layer("dst"), "component", nulls_last=True)
        for level in order[part].unique(maintain_order=True):
            some = pl.concat([group.filter(pl.col(part) == level), present], how="diagonal")
            for row in gap_terms(some, conf_level, seed, as_published, confounds):
                yield row | {part: level}

    return per_group(rows, group_keys(by, rows), each, conf_level, {part: pl.String})


class Gap(NamedTuple):
    row: Result
    caveat: str | None  # sentences that a verdict passes on


def gap_of(
    edges: pl.DataFrame,
    *,
    circuits: Frame | None,
    prompts: Frame | None,
    conf_level: float,
    seed: int,
    as_published: bool,
) -> Gap:
    """The `gap` row of `jaccard_gap`, for the edges of one group."""
    confounds = find_confounds(edges, circuits, prompts)
    row = gap_terms(edges, conf_level, seed, as_published, confounds)[-1]
    caveat = row.pop("caveat")
    return Gap(Result(**row), caveat)


def gap_row(
    edges: pl.DataFrame,
    *,
    circuits: Frame | None,
    prompts: Frame | None,
    conf_level: float,
    seed: int,
    as_published: bool,
) -> Row:
    """The `gap` row of one group, with a `caveat`: None, or sentences that a verdict passes on."""
    confounds = find_confounds(edges, circuits, prompts)
    blank = dict.fromkeys(("estimate", "conf_low", "conf_high", "p_value", "reason", "caveat"))
    return blank | gap_terms(edges, conf_level, seed, as_published, confounds)[-1]


def gap_terms(
    edges: pl.DataFrame,
    conf_level: float,
    seed: int,
    as_published: bool,
    confounds: Confounds = NONE_KNOWN,
) -> list[Row]:
    """The three rows of one group."""
    found = overlaps(edges, list(CELL))
    if as_published:
        index, condition = found.jaccard(both_empty=1), found.codes("condition")
        *rows, gap = published_gap(index, condition, conf_level, seed)
        rows.append(confounds.noted_in(gap) | {"caveat": _caveat(confounds, None)})
    else:
        rows = checked_gap(found.jaccard(), found.circuits, confounds, conf_level, seed)
    return [{"term": term, "unit": "circuit"} | row for term, row in zip(TERMS, rows, strict=True)]


def checked_gap(
    similarity: Floats,
    cells: pl.DataFrame,
    confounds: Confounds,
    conf_level: float,
    seed: int,
    limits: Limits = SHARE,
) -> list[Row]:
    """`calibrated_gap` of the sorted `cells`, with whatever else may explain a gap."""
    condition, draw = cell_codes(cells)
    within, between, gap = calibrated_gap(similarity, condition, draw, conf_level, seed, limits)
    noise = unequal_self_overlap(similarity, cells)
    notes = {f"{noise}, and unequal noise alone can give a gap": noise}
    gap |= {"reason": reasons(notes, gap["reason"]), "caveat": _caveat(confounds, noise)}
    return [within, between, confounds.applied_to(gap)]


def _caveat(confounds: Confounds, unequal_noise: str | None) -> str | None:
    sentences = []
    if confounds.shared_prompts:
        sentences.append(
            "The draws share discovery prompts, so they are not independent, and intervals over "
            "them may be too narrow."
        )
    if confounds.unequal_counts:
        sentences.append("The conditions have unequally many discovery prompts.")
    if unequal_noise:
        sentences.append(f"Unequal noise alone can make edges differ, and {unequal_noise}.")
    return " ".join(sentences) or None


def calibrated_gap(
    similarity: Floats,
    condition: Ints,
    draw: Ints,
    conf_level: float,
    seed: int,
    limits: Limits = SHARE,
) -> Iterator[Row]:
    """The rows `within`, `between` and `gap`, of a similarity that lies within `limits`."""
    first, second = np.triu_indices(len(similarity), 1)
    if draw.any():
        first, second = (end[draw[first] != draw[second]] for end in (first, second))
        lacking = "no condition has circuits in two draws"
    else:
        lacking = "there is one draw, so no two circuits share a condition"
    values, same = similarity[first, second], condition[first] == condition[second]
    if np.isnan(values).any():
        yield from ({"reason": TWO_EMPTY} for _ in TERMS)
        return

    lacks = [lacking, "there is only one condition"]
    for chosen, reason in zip((same, ~same), lacks, strict=True):
        if chosen.any():
            yield _mean_row(values[chosen], first[chosen], second[chosen], draw, conf_level, limits)
        else:
            yield {"n": 0, "reason": reason}
    if same.all() or not same.any():
        yield {"n": len(similarity), "reason": lacks[bool(same.any())]}
        return

    fit = jackknife_gap(values, first, second, same.astype(float), draw)
    if np.isnan(fit.estimate):
        yield {"n": len(similarity), "reason": "too many cells are missing to tell a gap"}
        return
    row = interval_row(fit, conf_level, difference_limits(limits), FEW_DRAWS)
    p_value, least = within_draw_test(similarity, condition, draw, seed)
    notes = {
        row["reason"]: row["reason"],
        "cells are missing, so the gap is adjusted for which circuits are there": (
            len(similarity) < (condition.max() + 1) * (draw.max() + 1)
        ),
    }
    yield row | {
        "n": len(similarity),
        "statistic": values[same].mean() - values[~same].mean(),
        "p_value": p_value if least <= ALPHA else None,
        "method": "two-sided jackknife interval over draws; one-sided permutation within draws",
        "reason": reasons(notes, untestable(least)),
    }


def _mean_row(
    values: Floats, first: Ints, second: Ints, draw: Ints, conf_level: float, limits: Limits
) -> Row:
    circuits = np.union1d(first, second)
    if len(np.unique(draw[circuits])) >= LEAST_DRAWS:
        fit = jackknife_mean(values, draw[first], draw[second])
        row = interval_row(fit, conf_level, limits, "one draw is in every pair, so no interval")
        return row | {"n": len(circuits), "method": "mean over pairs, jackknife over draws"}
    fit = jackknife_mean(values, first, second)
    row = interval_row(fit, conf_level, limits, "too few circuits for an interval")
    note = "the interval leaves out how draws differ, which takes three of them"
    if not draw.any():
        note = "the pairs come from the only draw"
    return row | {
        "n": len(circuits),
        "method": "mean over pairs, jackknife over circuits",
        "reason": row["reason"] or note,
    }


def published_gap(
    similarity: Floats, condition: Ints, conf_level: float, seed: int, n_resamples: int = 10_000
) -> Iterator[Row]:
    first, second = np.triu_indices(len(similarity), 1)
    values, same = similarity[first, second], condition[first] == condition[second]
    within, between = np.tile(values[same], 2), values[~same]
    random, means = np.random.default_rng(seed), []
    common = {"unit": "pair of circuits", "method": "as published: bootstrap of pairs"}
    for pairs in (within, between):
        if len(pairs):
            means.append(resampled_means(pairs, random, n_resamples))
            yield common | _resampled_row(pairs.mean(), means[-1], conf_level) | {"n": len(pairs)}
        else:
            yield {"n": 0, "reason": "the design has no such pairs"}
    if len(means) < 2:
        yield {"reason": "a gap needs two conditions and two draws"}
        return
    test = stats.mannwhitneyu(within, between, alternative="greater")
    yield (
        common
        | _resampled_row(within.mean() - between.mean(), means[0] - means[1], conf_level)
        | {
            "n": len(within) + len(between),
            "statistic": test.statistic,
            "p_value": test.pvalue,
            "method": "as published: two-sided bootstrap of pairs; one-sided Mann-Whitney",
        }
    )


def _resampled_row(estimate: float, resampled: Floats, conf_level: float) -> Row:
    if np.ptp(resampled) < TIE:
        return {"estimate": estimate, "reason": NO_VARIATION}
    return percentile_interval(estimate, resampled, conf_level)
