"""The values that our own columns can take, so that a general verb's interval stays among them."""

import polars as pl

from tidycircuits.stats.arrays import NOT_NEGATIVE, SHARE, SIGNED_SHARE, UNBOUNDED, Limits
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED

_SHARES = (
    *("edge_fraction", "skip_fraction", "head_fraction", "mlp_fraction", "logits_fraction"),
    *("head_participation", "core_fraction", "density", "clustering"),
    *("model_accuracy", "completeness", "transfer"),
    *("jaccard", "dice", "containment", "affinity"),
    *("final_prob", "attention_share", "peak_probe_accuracy"),
    *("bos", "previous", "duplicate", "induction", "success"),
)
_SIZES = (
    *("n_edges", "active_heads", "edges_per_head", "core_edges"),
    *("diameter", "path_length", "pieces", "retention", "rank_distance", "entropy"),
    *("convergence_layer", "convergence_difference"),
    *("peak_probe_layer", "peak_probe_bits", "peak_bits_layer", "peak_efficiency"),
)
_OF_MEASURES = (
    dict.fromkeys(_SHARES, SHARE)
    | dict.fromkeys(_SIZES, NOT_NEGATIVE)
    | dict.fromkeys(("relative_transfer", "cka"), SIGNED_SHARE)
)
_OF_METRICS = {
    name: metric.limits
    for metric in METRIC_NAMED.values()
    for name in (metric.name, metric.column)
    if name
}


def range_of(rows: pl.DataFrame, column: str) -> Limits:
    """The range of a metric, or of a measure in a table of conditions or draws.

    A column of another name is unbounded, and so is one whose values show that it only shares the
    name, such as an accuracy in percent.
    """
    name = column
    if column == "value" and "metric" in rows and rows["metric"].n_unique() == 1:
        name = rows["metric"][0]
    known = _OF_METRICS
    if "condition" in rows or "draw" in rows:
        known = known | _OF_MEASURES
    limits = known.get(name, UNBOUNDED)
    return limits if rows[column].is_between(*limits).all() else UNBOUNDED
