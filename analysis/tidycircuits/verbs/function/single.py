"""How well one circuit does on its test prompts, with the prompts as the replicates."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from tidycircuits.core.design import CIRCUIT, outcome_rows, refuse_repeats
from tidycircuits.core.driver import per_group
from tidycircuits.core.frames import Frame, require, varying
from tidycircuits.core.groups import Group
from tidycircuits.core.result import NO_WIDTH, Result, need
from tidycircuits.core.scale import LACKS_METRIC, faithfulness_in, metric_named
from tidycircuits.stats.advantage import fieller
from tidycircuits.stats.arrays import TIE, Floats
from tidycircuits.stats.intervals import wilson_interval
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED, METRIC_SOURCES, Metric
from tidycircuits_schemas.tables import EVALUATION

_SET = ["test_condition", "test_draw", "test_split"]
_ALWAYS_KEYS = ("model", "condition", "test_condition")
_ANCHORS = ("full", "empty")


def circuit_results(
    outcomes: Frame,
    *,
    prompts: Frame | None = None,
    metric: str = "faithfulness",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Each circuit's metric on each of its test sets, with an interval over the prompts.

    The unit is the prompt, or the group that `unit` in `prompts` names. So this speaks of the one
    circuit on prompts like these, provided that it was found on others. It leaves out how much
    another run of discovery would differ, for which `faithfulness` takes several draws.

    Faithfulness runs from 0 for the empty circuit to 1 for the model, and needs their outcomes.
    """
    declared = metric_named(metric)
    rows = outcome_rows(outcomes)
    refuse_repeats(rows, [*CIRCUIT, *EVALUATION, "prompt"])
    rows = _with_units(rows, prompts)
    anchors = rows.filter(pl.col("kind").is_in(_ANCHORS))
    if declared.bases:
        rows = rows.filter(~pl.col("kind").is_in(_ANCHORS))
    apart = varying(rows, [*CIRCUIT, *EVALUATION])
    keys = [name for name in (*CIRCUIT, *EVALUATION) if name in (*apart, *_ALWAYS_KEYS)]

    def compute(group: Group) -> Iterator[Result]:
        if declared.bases:
            row = _faithfulness(group.rows, anchors, declared, conf_level)
        else:
            row = _mean(group.rows, declared, conf_level)
        is_grouped = group.rows["_unit"].n_unique() < len(group.rows)
        yield replace(row, unit="group of prompts" if is_grouped else "prompt")

    return per_group(rows, keys, compute, Result(term=metric, conf_level=conf_level))


def _with_units(rows: pl.DataFrame, prompts: Frame | None) -> pl.DataFrame:
    rows = rows.with_columns(_unit=pl.lit(None, pl.String))
    if prompts is not None and "unit" in require(prompts).columns:
        key = {"condition": _SET[0], "draw": _SET[1], "split": _SET[2], "prompt": "prompt"}
        units = require(prompts, key).select(*key, _unit=pl.col("unit").cast(pl.String)).rename(key)
        units = units.cast({name: rows.schema[name] for name in key.values()})
        rows = rows.drop("_unit").join(units, list(key.values()), "left", maintain_order="left")
    return rows.with_columns(
        _unit=pl.coalesce("unit " + pl.col("_unit"), pl.format("{}", "prompt"))
    )


def _values(rows: pl.DataFrame, metric: str) -> pl.DataFrame:
    """The prompts that have a value in a stored metric."""
    column = METRIC_SOURCES[metric]
    need(column in rows and rows[column].count(), LACKS_METRIC.format(metric))
    values = require(rows, finite=[column]).drop_nulls(column)
    return values.select("prompt", "_unit", value=pl.col(column).cast(pl.Float64))


def _mean(rows: pl.DataFrame, metric: Metric, conf_level: float) -> Result:
    values = _values(rows, metric.name)
    n = len(values)
    if metric.is_flag and values["_unit"].n_unique() == n:
        interval = wilson_interval(round(values["value"].to_numpy().sum()), n, conf_level)
        return Result(n=n, method="Wilson interval").with_interval(interval)
    row = _ratio(*_by_unit(values, pl.col("value"), pl.col("value").is_not_null()), conf_level)
    return row.within(metric.limits)


def _faithfulness(
    rows: pl.DataFrame, anchors: pl.DataFrame, metric: Metric, conf_level: float
) -> Result:
    offered = [
        b for b in metric.bases if METRIC_SOURCES[b] in rows and rows[METRIC_SOURCES[b]].count()
    ]
    base = (offered or metric.bases)[0]
    values = _values(rows, base)
    of_set = anchors.join(rows.head(1), ["model", *_SET], "semi", nulls_equal=True)
    empty = of_set.filter(kind="empty", ablation=rows["ablation"][0])
    # At source level the empty circuit keeps the edges from `input`, so it is only a second choice.
    if "edge" in empty["granularity"]:
        empty = empty.filter(granularity="edge")
    for name, anchor in {"full": of_set.filter(kind="full"), "empty": empty}.items():
        need(len(anchor), f"faithfulness needs the outcomes of the kind {name}")
        means = _values(anchor, base).group_by("prompt").agg(pl.mean("value").alias(name))
        values = values.join(means, "prompt")

    sign = METRIC_NAMED[base].sign
    above, gain = (sign * (pl.col(name) - pl.col("empty")) for name in ("value", "full"))
    tops, gains = _by_unit(values, above, gain)
    is_clear = gains.sum() > TIE and (
        len(gains) < 2 or fieller(tops, gains, conf_level).low is not None
    )
    need(
        is_clear, f"the model's {base} is not clearly better than the empty circuit's", n=len(gains)
    )
    return replace(_ratio(tops, gains, conf_level), term=faithfulness_in(base).name)


def _by_unit(values: pl.DataFrame, top: pl.Expr, bottom: pl.Expr) -> tuple[Floats, Floats]:
    sums = values.group_by("_unit").agg(top=top.sum(), bottom=bottom.sum()).sort("_unit")
    return sums["top"].to_numpy(), sums["bottom"].to_numpy().astype(np.float64)


def _ratio(top: Floats, bottom: Floats, conf_level: float) -> Result:
    interval = fieller(top, bottom, conf_level)
    row = Result(n=len(top), method="Fieller interval").with_interval(interval)
    if interval.low is None or interval.high is None:
        return row.noted("too few units for an interval")
    return row.noted(NO_WIDTH) if interval.high - interval.low < TIE else row
