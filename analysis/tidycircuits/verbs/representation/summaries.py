"""The representational columns of the wide tables: per condition and draw, and per pair."""

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from itertools import combinations
from typing import TypeGuard

import polars as pl

from tidycircuits.core.activations import collected
from tidycircuits.core.frames import NOISE, Frame, each_with, key_types
from tidycircuits.verbs.general.samples import Undefined
from tidycircuits.verbs.representation.decoding import probe
from tidycircuits.verbs.representation.geometry import separations
from tidycircuits.verbs.representation.readout import attention_shares, converged
from tidycircuits.verbs.representation.samples import Sample, Value, Vectors
from tidycircuits.verbs.representation.similarity import compare_circuits, matched_cka
from tidycircuits.verbs.representation.views import INSIDE, observed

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
    found = []
    if _has_rows(lens):
        found.append(_convergence(lens, split, as_published))
    if _has_rows(attribution):
        rows, keys = attention_shares(attribution, by=None, split=split, as_published=as_published)
        found.append(rows.group_by(*keys, "draw").agg(pl.col("attention_share").mean()))
    if _has_rows(activations):
        found.append(_peaks(_at_answer(activations, "full", split), as_published))
    return [rows for rows in found if len(rows)]


def pair_summaries(activations: Frame | None, lens: Frame | None, split: str) -> list[pl.DataFrame]:
    """Frames of distances and similarities, keyed by model and pair, and `cka` by settings too."""
    found = []
    if _has_rows(lens):
        cells = _convergence(lens, split, as_published=False)
        model = [name for name in cells.columns if name == "model"]
        means = cells.group_by(*model, "condition").agg(pl.col("convergence_layer").mean())
        other = means.rename({"condition": _PAIR[1], "convergence_layer": "_other"})
        pairs = each_with(means, other, model)
        difference = (pl.col("convergence_layer") - pl.col("_other")).abs()
        found.append(pairs.select(*model, *_PAIR, convergence_difference=difference))
    if _has_rows(activations):
        found.append(_both_ways(_separations(_at_answer(activations, "full", split))))
        values = compare_circuits(
            _at_answer(activations, None, split), matched_cka, "discovered", with_model=False
        ).rename({"found_on": _PAIR[0], "other": _PAIR[1]}, strict=False)
        if len(values):
            keys = values.columns[: values.columns.index(_PAIR[1]) + 1]
            found.append(_both_ways(values.group_by(keys).agg(cka=pl.col("value").mean())))
    return [rows for rows in found if len(rows)]


def with_summaries(rows: pl.DataFrame, summaries: list[pl.DataFrame]) -> pl.DataFrame:
    """`rows` with the columns of each summary, joined on the columns that they share."""

    def joined(left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
        on = [name for name in right.columns if name in left]
        apart = [name for name in right.columns if name in INSIDE and name not in left]
        right = right.drop(apart).group_by(on).mean() if apart else right
        right = right.cast(pl.Schema(key_types(left, on)))
        return left.join(right, on, "left", nulls_equal=True, maintain_order="left")

    return reduce(joined, summaries, rows)


def _both_ways(pairs: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([pairs, pairs.with_columns(condition=_PAIR[1], other_condition=_PAIR[0])])


def _has_rows(table: Frame | None) -> TypeGuard[Frame]:
    return table is not None and bool(len(collected(table.lazy().select(pl.first()).head(1))))


def _at_answer(activations: Frame, kind: str | None, split: str) -> Vectors:
    """The residual stream at the last position."""
    rows = observed(activations, [], kind=kind, split=split)
    chosen = {"site": "residual", "position": -1}
    known = {name: value for name, value in chosen.items() if name in rows.collect_schema()}
    return Vectors(rows.filter(True, **known), kind=kind, split=split)


def _convergence(lens: Frame, split: str, as_published: bool) -> pl.DataFrame:
    rows = observed(lens, [], kind="full", split=split)
    rows = rows.filter(lens="logit").drop("lens") if "lens" in rows.collect_schema() else rows
    prompts, keys = converged(
        collected(rows), by=None, kind="full", split=split, as_published=as_published
    )
    return prompts.group_by(*keys, "draw").agg(
        convergence_layer=pl.col("layer").mean(), final_prob=pl.col("prob").mean()
    )


def _peaks(vectors: Vectors, as_published: bool) -> pl.DataFrame:
    def kernel(sample: Sample) -> Iterator[Value]:
        accuracy, bits = probe(sample, seed=0)
        yield from (Value("accuracy", accuracy), Value("bits", bits))
        yield Value("efficiency", bits / sample.x.shape[1])
        yield Value("separation", separations(sample, as_published).mean())

    def peak(term: str) -> pl.Expr:
        return pl.col("value").filter(pl.col("term") == term).max()

    def where(term: str) -> pl.Expr:
        at_peak = pl.col("value") >= peak(term) - NOISE
        return pl.col("layer").filter(pl.col("term") == term, at_peak).min()

    values = vectors.values(kernel, grouped=not as_published)
    values = values if "layer" in values else values.with_columns(layer=pl.lit(None, pl.Int64))
    return values.group_by(pl.col("^(model|draw)$")).agg(
        peak_probe_accuracy=peak("accuracy"),
        peak_probe_layer=where("accuracy"),
        peak_probe_bits=peak("bits"),
        peak_bits_layer=where("bits"),
        peak_efficiency=peak("efficiency"),
        peak_separation=peak("separation"),
    )


def _separations(vectors: Vectors) -> pl.DataFrame:
    model, found = [name for name in vectors.keys if name == "model"], []
    for key, rows in vectors.slices([*vectors.keys, "draw"]):
        sample = vectors.sample(rows)
        with suppress(Undefined):
            pairs = zip(combinations(sample.conditions, 2), separations(sample, False), strict=True)
            found += [(*(key[name] for name in model), *pair, value) for pair, value in pairs]
    schema = dict.fromkeys([*model, *_PAIR], pl.String) | {"separation": pl.Float64}
    return pl.DataFrame(found, schema, orient="row").group_by(*model, *_PAIR).mean()
