"""Which circuits belong together, and which evaluations a verb looks at."""

from collections.abc import Sequence

import polars as pl

from tidycircuits.core.frames import Frame, check_choice, require, varying
from tidycircuits.core.groups import CELL, FOUND_ON
from tidycircuits.core.scale import metric_named, metric_values
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables import (
    ABLATIONS,
    EDGES,
    GRANULARITIES,
    IDENTITY,
    METRIC_SOURCES,
    METRICS,
    SPLITS,
    Table,
)

OWN_DRAW = pl.col("test_draw") == pl.col("draw")
OWN_CONDITION = pl.col("test_condition") == pl.col("condition")
CIRCUIT = tuple("discovery" if name == "method" else name for name in IDENTITY)


def with_defaults(rows: pl.DataFrame, table: Table) -> pl.DataFrame:
    """A user's frame with the key columns that a flat file may leave out."""
    types = pl.Schema(table.flat.schema)
    given = {*rows.columns, *CELL}
    if "discovery" in given:
        given.add("method")
    optional = [
        pl.lit(column.default, types[column.name]).alias(column.name)
        for column in table.flat.columns
        if column.name in table.flat.key
        and column.name not in given
        and (column.nullable or column.default or column.name == "model")
    ]
    rows = rows.with_columns(pl.col(pl.Enum, pl.Categorical).cast(pl.String))
    return rows.with_columns(optional).rename({"method": "discovery"}, strict=False)


def edge_rows(edges: Frame, circuits: Frame | None, kind: str | None) -> pl.DataFrame:
    """Edges of one kind of circuit. An empty one of `circuits` gets a row with a null `src`."""
    rows = with_defaults(require(edges, [*CELL, "src", "dst"]), EDGES)
    if circuits is not None:
        empty = with_defaults(require(circuits, [*CELL, "n_edges"]), EDGES).filter(n_edges=0)
        rows = pl.concat(
            [rows, empty.select(*CIRCUIT, pl.col(f"^{FOUND_ON}$"))], how="diagonal_relaxed"
        )
    return rows if kind is None else rows.filter(kind=kind)


def loose_rows(data: Frame, columns: Sequence[str], table: Table) -> pl.DataFrame:
    """Rows of circuits that need not name a condition or a draw."""
    rows = require(data, columns)
    types = pl.Schema(table.flat.schema)
    lacking = [pl.lit(None, types[name]).alias(name) for name in CELL if name not in rows]
    return with_defaults(rows.with_columns(lacking), table)


def metric_rows(metrics: Frame) -> pl.DataFrame:
    """A frame of metrics, or of outcomes to be averaged, with all its key columns."""
    rows = _with_test_draw(metrics)
    if "correct" in rows.columns and "metric" not in rows.columns:
        return average_outcomes(with_defaults(rows, METRICS))
    return with_defaults(require(rows, ["metric"], ["value"]), METRICS)


def average_outcomes(outcomes: pl.DataFrame) -> pl.DataFrame:
    """Metrics as means over prompts."""
    sources = {column: name for name, column in METRIC_SOURCES.items() if column in outcomes}
    of_a_prompt = (*sources, "prompt", "prediction", "chance")
    keys = [name for name in outcomes.columns if name not in of_a_prompt]
    means = require(outcomes, finite=sources).group_by(keys, maintain_order=True)
    chance = pl.col("chance").mean() if "chance" in outcomes else pl.lit(None, pl.Float64)
    return pl.concat(
        means.agg(
            metric=pl.lit(name),
            value=pl.col(column).cast(pl.Float64).mean(),
            n=pl.col(column).count().cast(pl.Int64),
            chance=chance if name == "accuracy" else pl.lit(None, pl.Float64),
        ).filter(pl.col("n") > 0)
        for column, name in sources.items()
    )


def view(metrics: Frame, metric: str, ablation: str, granularity: str, split: str) -> pl.DataFrame:
    """One metric under one way of evaluating, with the rows of `measured`."""
    return measured(metrics, metric, split).filter(evaluated_under(ablation, granularity))


def evaluated_under(ablation: str, granularity: str) -> pl.Expr:
    """Selects the results of one way of evaluating. The full model is the same under all."""
    check_choice("ablation", ablation, ABLATIONS)
    check_choice("granularity", granularity, GRANULARITIES)
    chosen = (pl.col("ablation") == ablation) & (pl.col("granularity") == granularity)
    return chosen | (pl.col("kind") == "full")


def outcome_view(outcomes: Frame, ablation: str, granularity: str, split: str) -> pl.DataFrame:
    """The outcomes of discovered circuits under one way of evaluating."""
    return outcome_rows(outcomes).filter(
        kind="discovered", ablation=ablation, granularity=granularity, test_split=split
    )


def outcome_rows(outcomes: Frame) -> pl.DataFrame:
    """A frame of outcomes with all its key columns."""
    return with_defaults(_with_test_draw(require(outcomes, ["prompt"])), METRICS)


def _with_test_draw(results: Frame) -> pl.DataFrame:
    rows = require(results, [*CELL, "test_condition"])
    return rows if "test_draw" in rows.columns else rows.with_columns(test_draw="draw")


def measured(metrics: Frame, metric: str, split: str) -> pl.DataFrame:
    """One metric under every way of evaluating.

    An evaluation that lacks it has a null `value`, and the reason in the column `undefined`.
    """
    check_choice("split", split, SPLITS)
    return metric_values(metric_rows(metrics).filter(test_split=split), metric_named(metric))


HOW_TO_RANK = "give ranks in a study's [task], or import with --order"


def ranks_of(conditions: Frame) -> dict[str, float]:
    ranked = require(conditions, ["condition"], ["rank"]).drop_nulls("rank")
    return dict(ranked.select(pl.col("condition").cast(pl.String), "rank").rows())


def parent_keys(keys: list[str]) -> list[str]:
    """The group keys that a derived circuit shares with its parents."""
    return [name for name in keys if name not in ("sharing", "replicate")]


def matching(rows: pl.DataFrame, key: dict[str, object]) -> pl.DataFrame:
    return rows.filter(True, *(pl.col(name).eq_missing(value) for name, value in key.items()))


def refuse_repeats(rows: pl.DataFrame, key: Sequence[str]) -> None:
    repeated = rows.select(key).filter(rows.select(varying(rows, key) or key).is_duplicated())
    if len(repeated):
        first = repeated.row(0, named=True)
        where = ", ".join(f"{name} {value}" for name, value in first.items() if value is not None)
        raise InputError(
            f"duplicate key ({where}); if another column tells them apart, pass it as by"
        )
