"""The representational columns of the wide tables: per condition and draw, and per pair."""

from collections.abc import Iterator
from itertools import combinations
from typing import TypeGuard

import polars as pl

from tidycircuits.core.activations import collected
from tidycircuits.core.frames import Frame, as_lazy, each_with
from tidycircuits.core.groups import Group
from tidycircuits.core.result import Result
from tidycircuits.stats.arrays import TIE
from tidycircuits.verbs.representation.decoding import probe
from tidycircuits.verbs.representation.geometry import separations
from tidycircuits.verbs.representation.measurements import CIRCUIT_COLUMNS, observed
from tidycircuits.verbs.representation.readout import attention_shares, converged
from tidycircuits.verbs.representation.samples import (
    LOCATION,
    Sample,
    Vectors,
    draw_value,
    per_draw,
)
from tidycircuits.verbs.representation.similarity import compare_circuits, matched_cka

REPRESENTATIONAL = (
    "convergence_layer",
    "final_prob",
    "attention_share",
    "peak_probe_accuracy",
    "peak_probe_layer",
    "peak_probe_bits",
    "peak_bits_layer",
    "peak_efficiency",
    "peak_separation",
)
_PAIR = ["condition", "other_condition"]


def cell_summaries(
    activations: Frame | None,
    lens: Frame | None,
    attribution: Frame | None,
    split: str,
    as_published: bool,
) -> list[pl.DataFrame]:
    """Frames of the unpruned model's measures, each keyed by model, draw and perhaps condition."""
    summaries = []
    if _has_rows(lens):
        summaries.append(_convergence(lens, split, as_published))
    if _has_rows(attribution):
        rows, keys = attention_shares(attribution, by=None, split=split, as_published=as_published)
        summaries.append(rows.group_by(*keys, "draw").agg(pl.col("attention_share").mean()))
    if _has_rows(activations):
        summaries.append(_peaks(_at_answer(activations, "full", split), as_published))
    return [rows for rows in summaries if len(rows)]


def pair_summaries(activations: Frame | None, lens: Frame | None, split: str) -> list[pl.DataFrame]:
    """Frames of distances and similarities, keyed by model and pair, and `cka` by settings too."""
    summaries = []
    if _has_rows(lens):
        summaries.append(_convergence_differences(lens, split))
    if _has_rows(activations):
        summaries.append(_separations(_at_answer(activations, "full", split)))
        summaries.append(_circuit_similarities(_at_answer(activations, None, split)))
    return [rows for rows in summaries if len(rows)]


def with_summaries(rows: pl.DataFrame, summaries: list[pl.DataFrame]) -> pl.DataFrame:
    """`rows` with the columns of each summary, joined on the columns that they share.

    A summary is first averaged over any settings that `rows` do not tell apart.
    """
    for summary in summaries:
        on = [name for name in summary.columns if name in rows]
        pooled = [name for name in summary.columns if name in CIRCUIT_COLUMNS and name not in rows]
        if pooled:
            summary = summary.drop(pooled).group_by(on).mean()
        summary = summary.cast(rows.select(on).schema)
        rows = rows.join(summary, on, "left", nulls_equal=True, maintain_order="left")
    return rows


def _both_ways(pairs: pl.DataFrame) -> pl.DataFrame:
    swapped = pairs.with_columns(condition="other_condition", other_condition="condition")
    return pl.concat([pairs, swapped])


def _model_key(rows: pl.DataFrame) -> list[str]:
    return ["model"] if "model" in rows else []


def _has_rows(table: Frame | None) -> TypeGuard[Frame]:
    return table is not None and bool(len(collected(as_lazy(table).select(pl.first()).head(1))))


def _at_answer(activations: Frame, kind: str | None, split: str) -> Vectors:
    """The residual stream at the last position."""
    rows = observed(activations, [], kind=kind, split=split)
    chosen = {"site": "residual", "position": -1}
    known = {name: value for name, value in chosen.items() if name in rows.collect_schema()}
    return Vectors(rows.filter(True, **known), kind=kind, split=split)


def _convergence(lens: Frame, split: str, as_published: bool) -> pl.DataFrame:
    rows = observed(lens, [], kind="full", split=split)
    if "lens" in rows.collect_schema():
        rows = rows.filter(lens="logit").drop("lens")
    prompts, keys = converged(
        collected(rows), by=None, kind="full", split=split, as_published=as_published
    )
    return prompts.group_by(*keys, "draw").agg(
        convergence_layer=pl.col("layer").mean(), final_prob=pl.col("prob").mean()
    )


def _convergence_differences(lens: Frame, split: str) -> pl.DataFrame:
    cells = _convergence(lens, split, as_published=False)
    model = _model_key(cells)
    means = cells.group_by(*model, "condition").agg(layer=pl.col("convergence_layer").mean())
    others = means.rename({"condition": "other_condition", "layer": "other_layer"})
    difference = (pl.col("layer") - pl.col("other_layer")).abs()
    return each_with(means, others, model).select(*model, *_PAIR, convergence_difference=difference)


def _peaks(vectors: Vectors, as_published: bool) -> pl.DataFrame:
    """Per model and draw, each measure's highest value over the layers."""

    def kernel(sample: Sample) -> Iterator[Result]:
        score = probe(sample, seed=0)
        yield draw_value("accuracy", score.accuracy)
        yield draw_value("bits", score.bits)
        yield draw_value("efficiency", score.bits / sample.x.shape[1])
        yield draw_value("separation", separations(sample, as_published=as_published).mean())

    def peak(term: str) -> pl.Expr:
        return pl.col("estimate").filter(pl.col("term") == term).max()

    def first_layer_at_peak(term: str) -> pl.Expr:
        at_peak = pl.col("estimate") >= peak(term) - TIE
        return pl.col("layer").filter(pl.col("term") == term, at_peak).min()

    values = vectors.measure(kernel, grouped=not as_published).rows
    if "layer" not in values:
        values = values.with_columns(layer=pl.lit(None, pl.Int64))
    return values.group_by(*_model_key(values), "draw").agg(
        peak_probe_accuracy=peak("accuracy"),
        peak_probe_layer=first_layer_at_peak("accuracy"),
        peak_probe_bits=peak("bits"),
        peak_bits_layer=first_layer_at_peak("bits"),
        peak_efficiency=peak("efficiency"),
        peak_separation=peak("separation"),
    )


def _separations(vectors: Vectors) -> pl.DataFrame:
    """Per model and pair of conditions, the mean over the layers and draws that have one."""

    def compute(draw: Group) -> Iterator[Result]:
        sample = vectors.sample(vectors.read(draw.key))
        values = separations(sample, as_published=False)
        for (one, other), value in zip(combinations(sample.conditions, 2), values, strict=True):
            yield draw_value("separation", value).with_columns(condition=one, other_condition=other)

    values = per_draw(vectors.index, vectors.keys, compute, dict.fromkeys(_PAIR, pl.String))
    pairs = values.drop_nulls(_PAIR).group_by(*_model_key(values), *_PAIR)
    return _both_ways(pairs.agg(separation=pl.col("estimate").mean()))


def _circuit_similarities(vectors: Vectors) -> pl.DataFrame:
    """Per model, settings and pair of conditions, the mean CKA of their circuits."""
    values, keys = compare_circuits(vectors, matched_cka, "discovered", with_model=False)
    if values.is_empty():
        return values
    pairs = values.group_by(name for name in keys if name not in LOCATION)
    means = pairs.agg(cka=pl.col("estimate").mean())
    return _both_ways(means.rename({"found_on": "condition", "other": "other_condition"}))
