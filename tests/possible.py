"""What no result may hold. The ranges are written here anew, and are not the product's."""

from math import inf, log2

import polars as pl

ANY, SHARE, SIGNED, SIZE = (-inf, inf), (0, 1), (-1, 1), (0, inf)
SCORES = dict.fromkeys(["accuracy", "top5_accuracy", "prob"], SHARE)
SCORES |= {"prob_diff": SIGNED, "kl": SIZE}  # the others have no bounds

# Each name is an analysis, or `analysis:term` for a term that differs from the rest of it.
# An analysis that is not listed is held to all but a range.
_NAMES = {
    SHARE: """
        jaccard jaccard-by-component jaccard-by-layer overlap self-overlap overlap-trend core
        sharing:into_heads stability anatomy agreement bimodality random:percentile power
        conditions:difference variance kendall kruskal effect-size:cles token-profile
        purity probe selectivity sparsity lens convergence attribution:attention_share attention
        universality copy-score interchange das dissociation mdl-fidelity
        edge-stability noise-overlap
    """,
    SIGNED: """
        jaccard:gap jaccard-by-component:gap jaccard-by-layer:gap noise-floor overlap-trend:slope
        agreement:kappa conditions:trend simpson simpson-representation clusters mantel
        mann-whitney wilcoxon jonckheere spearman effect-size:rank_biserial
        probe:excess rsa cka cka-circuits cka-layers selectivity-preserved
        interchange:gap das:excess dissociation:cost score-structure presence-differences
    """,
    SIZE: """
        size hubs sharing core:core_edges self-overlap:spread anatomy:n_edges anatomy:active_heads
        anatomy:edges_per_head anatomy:core_edges anatomy:diameter anatomy:path_length
        anatomy:pieces mean bootstrap fisher enrichment token-profile:length
        dimension convergence:layer attention:entropy roles das:rank
    """,
    (-inf, 1): "loo frequency-direction information:fraction",
    (0, log2(5)): "probe:bits",
    (-inf, log2(5)): "information",
    ANY: """
        transfer:efficiency ablations:efficiency faithfulness:retention critical-sharing
        k-sweep:recovery k-sweep:gap_closed cross-draw:ratio random:z asymmetry
        trend permutation effect-size:d token-profile:log_frequency separation attribution
        mdl mdl-summary
    """,
    "score": """
        transfer-matrix transfer:own transfer:cross ablations:own ablations:cross faithfulness
        cross-draw k-sweep derived granularity sinks curve
    """,
    "difference": """
        verdict pair-verdicts metric-verdicts robustness transfer ablations generalization random
        granularity:inflation sinks:difference equivalence
    """,
    "completeness": "faithfulness:completeness",
}
RANGES = {name: limits for limits, names in _NAMES.items() for name in names.split()}


def limits_of(analysis, term, metric):
    listed = RANGES.get(f"{analysis}:{term}") or RANGES.get(analysis, ANY)
    low, high = SCORES.get(metric, ANY)
    by_metric = {"score": (low, high), "difference": (low - high, high - low)}
    by_metric["completeness"] = SHARE if metric == "accuracy" else ANY
    return by_metric.get(listed, listed)


def faults(analysis, rows, metric="accuracy"):
    """Each impossible thing in a result, with the first row that has it."""
    first_rows = {}
    numbers = pl.col("estimate", "std_error", "conf_low", "conf_high", "statistic", "p_value")
    for row in rows.with_columns(numbers.cast(pl.Float64)).to_dicts():
        limits = limits_of(analysis, row["term"], row.get("metric") or metric)
        for fault in _faults_of(row, *limits):
            first_rows.setdefault(f"{analysis}, {row['term']}: {fault}", row)
    return first_rows


def _faults_of(row, least, most):
    estimate, low, high, p = (row[k] for k in ("estimate", "conf_low", "conf_high", "p_value"))
    known = [x for x in (low, estimate, high) if x is not None]
    if known != sorted(known):
        yield "the interval misses its estimate"
    if not all(least <= x <= most for x in known):
        yield "outside the measure's range"
    if p is not None and not 0 < p <= 1:
        yield "an impossible p-value"
    if row["reason"] is None and (estimate is None or low is None):
        yield "an empty result without a reason"
    if row["reason"] is None and low is not None and low == high:
        yield "an interval of no width without a reason"
    for name, value in row.items():
        if isinstance(value, float) and not name.startswith("p_"):
            if 0 < abs(value) < 1e-13:
                yield f"rounding noise in {name}"
            if abs(value) > 1e9:
                yield f"an absurd {name}"
