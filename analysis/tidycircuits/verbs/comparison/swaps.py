"""Do the edges that were named carry the difference? The circuits after swapping them."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from tidycircuits.core.design import with_defaults
from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, Names, require
from tidycircuits.core.groups import CELL, Group, group_keys
from tidycircuits.core.means import over_draws
from tidycircuits.core.result import Result, attempt, need
from tidycircuits.stats.advantage import fieller
from tidycircuits.stats.arrays import TIE, Floats
from tidycircuits.verbs.comparison.scores import PAIR
from tidycircuits_schemas.tables.comparison import SWAPS

_EXTRA = {"n_swapped": pl.Float64, "n_differing": pl.Float64}
_KINDS = ("none", "named", "random")
_TERMS = ("before", "after_named", "after_random", "excess", "named", "random")


def swap_effects(swaps: Frame, *, by: Names = None, conf_level: float = 0.95) -> pl.DataFrame:
    """A pair's crossover, in faithfulness, when its circuits swap the edges that were named.

    before         the crossover of the circuits as they are
    after_named    after the swap; it is minus that if the circuits have wholly traded places
    after_random   after swapping as many of the edges that only one of them has, at random
    excess         how much more the named edges take away than random ones
    named, random  each swap's share of the way from `before` to minus that

    Edges are named as in `edge_differences`, without the fold on which circuits are then scored.
    `n_swapped` of the `n_differing` edges change sides, on average. The unit is the fold.
    """
    labels = [*CELL, "other_condition", "test_condition", "swapped"]
    rows = require(swaps, labels, ["value", "model_value", "empty_value", *_EXTRA])
    rows = with_defaults(rows, SWAPS)
    keys = group_keys(by, rows)
    rows = rows.with_columns(
        condition_a=pl.min_horizontal("condition", "other_condition"),
        condition_b=pl.max_horizontal("condition", "other_condition"),
    )

    def compute(pair: Group) -> Iterator[Result]:
        before, named, random = _crossovers(pair.rows)
        counts = pair.rows.filter(swapped="named").select(pl.col(_EXTRA).mean()).row(0, named=True)
        rows = [
            *(over_draws(values, conf_level) for values in (before, named, random, random - named)),
            *(attempt(_share, before, after, conf_level) for after in (named, random)),
        ]
        for term, row in zip(_TERMS, rows, strict=True):
            yield replace(row, term=term, unit="fold").with_columns(**counts)

    defaults = Result(conf_level=conf_level)
    return per_group(rows, [*keys, *PAIR], compute, defaults, terms=_TERMS, extra=_EXTRA)


def _crossovers(rows: pl.DataFrame) -> list[Floats]:
    """For each kind of swap, the crossover in each fold."""
    gain = (pl.col("model_value") - pl.col("empty_value")).mean().over("test_condition")
    sign = pl.when(pl.col("condition") == pl.col("test_condition")).then(1).otherwise(-1)
    # A crossover is half the sum of four signed results, and so twice their mean.
    signed = rows.with_columns(term=2 * sign * pl.col("value") / gain)
    means = signed.group_by("swapped", "draw").agg(pl.mean("term")).sort("draw")
    crossovers = [means.filter(swapped=kind)["term"].to_numpy() for kind in _KINDS]
    need(len({len(values) for values in crossovers}) == 1, "some fold lacks a kind of swap")
    gains = pl.col("model_value") - pl.col("empty_value")
    is_steady = rows.select((gains * gain > 0).all()).item()  # in every fold
    need(is_steady, "the model is not clearly better than the empty circuit")
    return crossovers


def _share(before: Floats, after: Floats, conf_level: float) -> Result:
    interval = fieller((before - after) / 2, before, conf_level)
    need(before.mean() > TIE and interval.low is not None, "the crossover is not clearly above 0")
    return Result(n=len(before), method="Fieller interval").with_interval(interval)
