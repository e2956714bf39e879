"""Do circuits of one condition overlap more than circuits of different conditions?"""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.design import CELL, edge_rows, group_keys
from tidycircuits.frames import Frame, Names, Row, check_choice, per_group, reasons
from tidycircuits.inference.resampling import (
    ALPHA,
    Floats,
    Ints,
    percentile_interval,
    resampled_means,
    t_interval,
    untestable,
)
from tidycircuits.structure.gap import jackknife_mean, pair_regression, within_draw_test
from tidycircuits.structure.nodes import component, layer
from tidycircuits.structure.sets import overlaps

TERMS = ("within", "between", "gap")


def jaccard_gap(
    edges: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    kind: str = "discovered",
    conf_level: float = 0.95,
    seed: int = 0,
    as_published: bool = False,
) -> pl.DataFrame:
    """Mean Jaccard index `within` and `between` conditions, and their `gap`: three rows a group.

    The unit is the circuit, and only pairs from different draws count. The gap's interval comes
    from a regression with an effect for each circuit, and its one-sided p-value from permuting
    condition labels within draws. The intervals of the two means are jackknifed over circuits.

    `edges` needs `condition`, `draw`, `src` and `dst`. Groups are `by`, the model, and any setting
    that tells circuits apart. Empty circuits have no edges: pass `circuits` to count them.

    `as_published` follows Bayat Makou et al.: same-draw pairs count as between, and pairs are
    taken as independent, each within pair twice. That test rejects far too often.
    """
    rows = edge_rows(edges, circuits, kind)
    keys = group_keys(by, rows)
    return per_group(
        rows, keys, lambda part: gap_terms(part, conf_level, seed, as_published), conf_level
    )


def jaccard_by(
    edges: Frame,
    part: Literal["component", "layer"] = "component",
    *,
    by: Names = None,
    circuits: Frame | None = None,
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
        group = group.with_columns(component=component("dst"), layer=layer("dst").cast(pl.String))
        group = group.with_columns(pl.col("layer").fill_null("logits"))
        present = group.select(CELL).unique()
        order = group.drop_nulls("src").sort(layer("dst"), "component", nulls_last=True)
        for level in order[part].unique(maintain_order=True):
            some = pl.concat([group.filter(pl.col(part) == level), present], how="diagonal")
            yield from (
                row | {part: level} for row in gap_terms(some, conf_level, seed, as_published)
            )

    return per_group(rows, group_keys(by, rows), each, conf_level, {part: pl.String})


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
    blank = dict.fromkeys(("estimate", "conf_low", "conf_high", "p_value", "reason", "caveat"))
    return blank | gap_terms(edges, conf_level, seed, as_published)[-1]


def gap_terms(edges: pl.DataFrame, conf_level: float, seed: int, as_published: bool) -> list[Row]:
    """The three rows of one group."""
    found = overlaps(edges, list(CELL))
    condition, draw = (found.codes(name) for name in CELL)
    if as_published:
        rows = published_gap(found.jaccard(both_empty=1), condition, conf_level, seed)
    else:
        rows = calibrated_gap(found.jaccard(), condition, draw, conf_level, seed)
    return [{"term": term, "unit": "circuit"} | row for term, row in zip(TERMS, rows, strict=True)]


def calibrated_gap(
    similarity: Floats, condition: Ints, draw: Ints, conf_level: float, seed: int
) -> Iterator[Row]:
    first, second = np.triu_indices(len(similarity), 1)
    if one_draw := not draw.any():
        lacking = "there is one draw, so no two circuits share a condition"
    else:
        first, second = (end[draw[first] != draw[second]] for end in (first, second))
        lacking = "no condition has circuits in two draws"
    values, same = similarity[first, second], condition[first] == condition[second]
    if np.isnan(values).any():
        yield from [{"reason": "two circuits are empty, so their Jaccard index is undefined"}] * 3
        return

    lacks = [lacking, "there is only one condition"]
    for chosen, reason in zip((same, ~same), lacks, strict=True):
        if not chosen.any():
            yield {"n": 0, "reason": reason}
            continue
        fit = jackknife_mean(values[chosen], first[chosen], second[chosen])
        note = "the pairs come from the only draw" if one_draw else None
        yield t_interval(*fit, conf_level) | {
            "n": len(np.union1d(first[chosen], second[chosen])),
            "method": "mean over pairs, jackknife",
            "reason": note if fit.df else "too few circuits for an interval",
        }
    if same.all() or not same.any():
        yield {"n": len(similarity), "reason": lacks[bool(same.any())]}
        return

    fit = pair_regression(values, first, second, same.astype(float))
    p_value, least = within_draw_test(similarity, condition, draw, seed)
    notes = {
        "too few circuits for an interval": not fit.df,
        "degenerate: the pairs do not vary": fit.std_error < 1e-12,
        "cells are missing, so the gap is adjusted for which circuits are there": (
            len(similarity) < (condition.max() + 1) * (draw.max() + 1)
        ),
    }
    yield t_interval(*fit, conf_level) | {
        "n": len(similarity),
        "statistic": values[same].mean() - values[~same].mean(),
        "p_value": p_value if least <= ALPHA else None,
        "method": "pair regression, permutation within draws",
        "reason": reasons(notes, untestable(least)),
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
            yield (
                common
                | percentile_interval(pairs.mean(), means[-1], conf_level)
                | {"n": len(pairs)}
            )
        else:
            yield {"n": 0, "reason": "the design has no such pairs"}
    if len(means) < 2:
        yield {"reason": "a gap needs two conditions and two draws"}
        return
    test = stats.mannwhitneyu(within, between, alternative="greater")
    yield (
        common
        | percentile_interval(within.mean() - between.mean(), means[0] - means[1], conf_level)
        | {
            "n": len(within) + len(between),
            "statistic": test.statistic,
            "p_value": test.pvalue,
            "method": "as published: bootstrap of pairs, Mann-Whitney",
        }
    )
