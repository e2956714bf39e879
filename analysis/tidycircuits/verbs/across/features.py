"""The wide tables that the general verbs read: a row per circuit, and per pair of conditions."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import polars as pl

from tidycircuits.core.design import OWN_DRAW, edge_rows, view
from tidycircuits.core.frames import Frame, Names, require
from tidycircuits.core.groups import CELL, group_keys, groups
from tidycircuits.store import StoreTables
from tidycircuits.verbs.function.faithfulness import faithfulness_rows
from tidycircuits.verbs.function.results import VALUE, beside, own_results
from tidycircuits.verbs.representation.summaries import (
    cell_summaries,
    pair_summaries,
    with_summaries,
)
from tidycircuits.verbs.structure.anatomy import structure_features
from tidycircuits.verbs.structure.overlap import pairwise_overlap
from tidycircuits.verbs.structure.sharing import with_sharing

STRUCTURAL = (
    "n_edges",
    "edge_fraction",
    "skip_fraction",
    "head_fraction",
    "mlp_fraction",
    "logits_fraction",
    "head_participation",
    "edges_per_head",
    "core_fraction",
    "density",
    "clustering",
    "path_length",
)
FUNCTIONAL = ("model_accuracy", "accuracy", "retention", "kl")
HEADLINE = (
    "edge_fraction",
    "skip_fraction",
    "head_participation",
    "core_fraction",
    "accuracy",
    "retention",
)


_FEATURES_OF: WeakKeyDictionary[StoreTables, pl.DataFrame] = WeakKeyDictionary()


def store_features(store: StoreTables) -> pl.DataFrame:
    """`circuit_features` of a whole store, computed once for as long as the store is open."""
    if store not in _FEATURES_OF:
        _FEATURES_OF[store] = circuit_features(
            store.edges,
            store.metrics,
            models=store.models,
            conditions=store.conditions,
            circuits=store.circuits,
            activations=store.activations,
            lens=store.lens,
            attribution=store.attribution,
        )
    return _FEATURES_OF[store]


def circuit_features(
    edges: Frame,
    metrics: Frame | None = None,
    *,
    by: Names = None,
    models: Frame | None = None,
    conditions: Frame | None = None,
    circuits: Frame | None = None,
    activations: Frame | None = None,
    lens: Frame | None = None,
    attribution: Frame | None = None,
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    as_published: bool = False,
) -> pl.DataFrame:
    """A row per discovered circuit: data for the general verbs, not estimates.

    n_edges, edge_fraction                 its size, and that over the full graph's
    head_, mlp_, logits_fraction           shares of its edges by destination
    skip_fraction                          share that span more than one layer
    active_heads, head_participation       heads with an incoming edge, and their share of all
    edges_per_head                         incoming edges per such head
    core_edges, core_fraction              its draw's core, and that over the draw's mean size
    density, clustering, diameter, path_length, pieces     of the nodes that it touches
    accuracy, model_accuracy, retention, completeness, kl  on its own condition, from `metrics`
    rank                                   its condition's, from `conditions`

    These are of the unpruned model, and are there if their table is. `as_published` changes them.

    convergence_layer, final_prob          on the circuit's prompts, from the logit `lens`
    attention_share                        on the same, from `attribution`
    peak_probe_accuracy, peak_probe_bits, peak_separation    a draw's most over the layers of the
                                           residual stream at the last position, from `activations`
    peak_probe_layer, peak_bits_layer, peak_efficiency       where they peak; bits per dimension
    """
    rows = edge_rows(edges, circuits, "discovered")
    keys = group_keys(by, rows)
    on, features = [*keys, *CELL], structure_features(rows, keys, models)
    if metrics is not None:
        own = faithfulness_rows(view(metrics, "accuracy", ablation, granularity, split), keys)[0]
        columns = {
            "accuracy": "value",
            "model_accuracy": "whole",
            "retention": "retention",
            "completeness": "completeness",
        }
        features = beside(
            features, own, on, **{new: pl.col(old).mean() for new, old in columns.items()}
        )
        divergence = own_results(view(metrics, "kl", ablation, granularity, split), keys)[0]
        features = beside(features, divergence, on, kl=VALUE.mean())
    features = _with_rank(features, conditions, "condition")
    summaries = cell_summaries(activations, lens, attribution, split, as_published)
    return _ordered(with_summaries(features, summaries), keys, CELL)


def condition_pairs(
    edges: Frame,
    metrics: Frame | None = None,
    *,
    by: Names = None,
    conditions: Frame | None = None,
    circuits: Frame | None = None,
    activations: Frame | None = None,
    lens: Frame | None = None,
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
) -> pl.DataFrame:
    """A row per pair of conditions, for `mantel` and `loo_prediction`: data, not estimates.

    jaccard             overlap of their circuits, over pairs from different draws if there are any
    affinity            the same within draws, once the draw's core is taken out
    transfer            accuracy of each one's circuits on the other, averaged over both directions
    relative_transfer   that, less the own circuits' accuracy on the same prompts
    rank_distance       the difference of their ranks

    These are there if their table is. Vectors are the residual stream's, averaged over layers.

    separation          of the two conditions in the unpruned model, from `activations`
    cka                 of their circuits' activations on the same prompts
    convergence_difference   in layers, from the logit `lens`
    """
    rows = edge_rows(edges, circuits, "discovered")
    keys = group_keys(by, rows)
    on = [*keys, "condition", "other_condition"]
    apart, index = pl.col("draw") != pl.col("other_draw"), pl.col("jaccard")
    pairs = pairwise_overlap(rows, by=keys).filter(pl.col("condition") != pl.col("other_condition"))
    pairs = pairs.group_by(on).agg(index.filter(apart).mean().fill_null(index.mean()))
    outside = with_sharing(rows, keys).with_columns(
        pl.when(pl.col("_level") < pl.col("_k")).then("src")
    )
    pairs = beside(
        pairs, pairwise_overlap(outside, by=keys).filter(~apart), on, affinity=index.mean()
    )
    if metrics is not None:
        cells = view(metrics, "accuracy", ablation, granularity, split).filter(
            OWN_DRAW, kind="discovered"
        )
        own = own_results(cells, keys)[0]
        cells = beside(
            cells, own, [*keys, "test_condition", "draw"], own=VALUE.mean()
        ).with_columns(
            condition=pl.min_horizontal("condition", "test_condition"),
            other_condition=pl.max_horizontal("condition", "test_condition"),
        )
        pairs = beside(
            pairs,
            cells,
            on,
            transfer=VALUE.mean(),
            relative_transfer=(VALUE - pl.col("own")).mean(),
        )
    ranked = _with_rank(
        _with_rank(pairs, conditions, "other_condition").rename({"rank": "_other"}),
        conditions,
        "condition",
    )
    pairs = ranked.with_columns(rank_distance=(pl.col("rank") - pl.col("_other")).abs()).drop(
        "rank", "_other"
    )
    return _ordered(with_summaries(pairs, pair_summaries(activations, lens, split)), keys, on[-2:])


def _with_rank(rows: pl.DataFrame, conditions: Frame | None, column: str) -> pl.DataFrame:
    if conditions is None:
        return rows.with_columns(rank=pl.lit(None, pl.Int64))
    ranks = require(conditions, ["condition"], ["rank"]).select(
        pl.col("condition").alias(column), "rank"
    )
    return rows.join(ranks, column, "left")


def _ordered(rows: pl.DataFrame, keys: list[str], inner: Sequence[str]) -> pl.DataFrame:
    return pl.concat([part.sort(inner) for _, part in groups(rows, keys)] or [rows])
