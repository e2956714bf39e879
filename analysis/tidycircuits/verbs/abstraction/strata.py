"""Hit rates by stratum, with bounds over whatever was really sampled."""

import numpy as np
import polars as pl

from tidycircuits.stats.effects import clopper_pearson
from tidycircuits.verbs.abstraction.lengths import ScoredRun
from tidycircuits.verbs.abstraction.tables import RunTables
from tidycircuits_schemas.kinds.abstractions import ALPHA

_STRATUM = ["split", "stratum"]


def strata_of(scored: ScoredRun, record_ids: list[str]) -> pl.DataFrame:
    """Per record, split and stratum that has tuples: `tuples`, `hits` and their `rate`."""
    return _rates(_hits_by_stratum(scored, record_ids))


def _rates(hits: pl.DataFrame) -> pl.DataFrame:
    return (
        hits.group_by("record_id", *_STRATUM)
        .agg(tuples=pl.len().cast(pl.Int64), hits=pl.col("hit").sum().cast(pl.Int64))
        .with_columns(rate=pl.col("hits") / pl.col("tuples"))
        .sort("record_id", "split", pl.col("stratum") != "clean", "stratum")
    )


def bounded_strata(scored: ScoredRun, record_id: str) -> pl.DataFrame:
    """One record's strata with their one-sided bounds, which are over `n` of the kind `unit`."""
    hits = _hits_by_stratum(scored, [record_id])
    strata = _rates(hits)
    if scored.run.is_closed:
        return _over_tuples(strata, scored.run)
    return strata.join(_over_units(hits), _STRATUM, maintain_order="left").with_columns(
        conf_low=pl.min_horizontal("conf_low", "rate"),
        conf_high=pl.max_horizontal("conf_high", "rate"),
        unit=pl.lit("unit of prompts"),
        is_exact=False,
    )


def _over_tuples(strata: pl.DataFrame, run: RunTables) -> pl.DataFrame:
    """Tuples that were drawn from a closed set are independent, and all of them leave no doubt."""
    low, high = clopper_pearson(strata["hits"].to_numpy(), strata["tuples"].to_numpy(), ALPHA)
    is_exact = (pl.col("split") == "test") & run.is_enumerated
    return strata.with_columns(
        n="tuples",
        conf_low=pl.when(is_exact).then("rate").otherwise(pl.Series(low)),
        conf_high=pl.when(is_exact).then("rate").otherwise(pl.Series(high)),
        unit=pl.lit("tuple"),
        is_exact=is_exact,
    )


def _over_units(hits: pl.DataFrame) -> pl.DataFrame:
    """The wider of two intervals: of the split's units as bases, and as sources.

    A unit counts as one trial, of which its hit rate succeeded. That is exact if units are all
    right or all wrong, and cautious otherwise.
    """
    roles = (
        hits.unpivot(["base", "source"], index=[*_STRATUM, "hit"], variable_name="role")
        .drop_nulls("value")
        .group_by(*_STRATUM, "role", "value")
        .agg(pl.col("hit").mean())
        .group_by(*_STRATUM, "role")
        .agg(pl.col("hit").sum(), n=pl.len().cast(pl.Int64))
    )
    n = roles["n"].to_numpy()
    low, high = clopper_pearson(np.minimum(roles["hit"].to_numpy().round(9), n), n, ALPHA)
    return (
        roles.with_columns(conf_low=low, conf_high=high)
        .group_by(_STRATUM)
        .agg(pl.col("n", "conf_low").min(), pl.col("conf_high").max())
    )


def _hits_by_stratum(scored: ScoredRun, record_ids: list[str]) -> pl.DataFrame:
    """Each tuple in its variable's stratum and in `clean`, with the units of its two prompts.

    A prompt of another split, which a held-out one is paired with, has a null for its unit.
    """
    run = scored.run
    ends = run.tuples.filter(pairing="real").select(
        "tuple_id", "split", "base_input_id", "source_input_id"
    )
    for role in ("base", "source"):
        units = run.inputs.select(
            pl.col("input_id").alias(f"{role}_input_id"), split="readout_split", **{role: "unit"}
        )
        ends = ends.join(units, [f"{role}_input_id", "split"], "left")
    rows = (
        scored.hits.filter(pl.col("record_id").is_in(record_ids))
        .cast(dict.fromkeys(["record_id", "split"], pl.String))
        .join(ends.select("tuple_id", "base", "source"), "tuple_id")
    )
    kind = pl.when("effective").then(pl.lit("effective")).otherwise(pl.lit("inert"))
    patched = rows.with_columns(stratum=pl.format("{} {}", "variable", kind))
    clean = rows.drop_nulls("base").with_columns(
        stratum=pl.lit("clean"), hit="solved", source=pl.lit(None, pl.Int64)
    )
    return pl.concat([clean, patched])
