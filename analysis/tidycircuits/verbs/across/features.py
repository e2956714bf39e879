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
from tidycircuits.verbs.structure.sharing import LEVEL, N_CONDITIONS, with_sharing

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

_PAIR = ("condition", "other_condition")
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
    on = [*keys, *CELL]
    features = structure_features(rows, keys, models)
    if metrics is not None:
        accuracies, _ = faithfulness_rows(
            view(metrics, "accuracy", ablation, granularity, split), keys
        )
        features = beside(
            features,
            accuracies,
            on,
            accuracy=VALUE.mean(),
            model_accuracy=pl.col("whole").mean(),
            retention=pl.col("retention").mean(),
            completeness=pl.col("completeness").mean(),
        )
        divergence, _ = own_results(view(metrics, "kl", ablation, granularity, split), keys)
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
    pairs = _overlap_of_pairs(rows, keys)
    if metrics is not None:
        pairs = _with_transfer(pairs, view(metrics, "accuracy", ablation, granularity, split), keys)
    pairs = _with_rank(pairs, conditions, "other_condition").rename({"rank": "other_rank"})
    pairs = _with_rank(pairs, conditions, "condition")
    distance = (pl.col("rank") - pl.col("other_rank")).abs()
    pairs = pairs.with_columns(rank_distance=distance).drop("rank", "other_rank")
    return _ordered(with_summaries(pairs, pair_summaries(activations, lens, split)), keys, _PAIR)


def _overlap_of_pairs(edges: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """A row per pair of conditions, with `jaccard` and `affinity`."""
    on = [*keys, *_PAIR]
    across_draws = pl.col("draw") != pl.col("other_draw")
    jaccard = pl.col("jaccard")
    pairs = (
        pairwise_overlap(edges, by=keys)
        .filter(pl.col("condition") != pl.col("other_condition"))
        .group_by(on)
        .agg(jaccard.filter(across_draws).mean().fill_null(jaccard.mean()))
    )
    # A null `src` takes out an edge of the core, and keeps a circuit that has no others.
    is_outside_core = LEVEL < N_CONDITIONS
    outside_core = with_sharing(edges, keys).with_columns(pl.when(is_outside_core).then("src"))
    within_draws = pairwise_overlap(outside_core, by=keys).filter(~across_draws)
    return beside(pairs, within_draws, on, affinity=jaccard.mean())


def _with_transfer(pairs: pl.DataFrame, accuracies: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    results = accuracies.filter(OWN_DRAW, kind="discovered")
    on_own_condition, _ = own_results(results, keys)
    results = beside(results, on_own_condition, [*keys, "test_condition", "draw"], own=VALUE.mean())
    either_direction = results.with_columns(
        condition=pl.min_horizontal("condition", "test_condition"),
        other_condition=pl.max_horizontal("condition", "test_condition"),
    )
    return beside(
        pairs,
        either_direction,
        [*keys, *_PAIR],
        transfer=VALUE.mean(),
        relative_transfer=(VALUE - pl.col("own")).mean(),
    )


def _with_rank(rows: pl.DataFrame, conditions: Frame | None, column: str) -> pl.DataFrame:
    if conditions is None:
        return rows.with_columns(rank=pl.lit(None, pl.Int64))
    ranks = require(conditions, ["condition"], ["rank"]).select(
        pl.col("condition").alias(column), "rank"
    )
    return rows.join(ranks, column, "left")


def _ordered(rows: pl.DataFrame, keys: list[str], inner: Sequence[str]) -> pl.DataFrame:
    return pl.concat([part.sort(inner) for _, part in groups(rows, keys)] or [rows])
