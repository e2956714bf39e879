"""The named analyses: which verb each runs, on which table, and with which defaults."""

from collections.abc import Callable
from typing import Any

import polars as pl

from tidycircuits.questions.abstraction_catalogue import ANALYSES as ABSTRACTION
from tidycircuits.questions.question import Analysis
from tidycircuits.questions.representation_catalogue import ANALYSES as REPRESENTATION
from tidycircuits.questions.tokens_catalogue import ANALYSES as TOKENS
from tidycircuits.verbs.across import battery, features
from tidycircuits.verbs.across.features import FUNCTIONAL, HEADLINE, STRUCTURAL
from tidycircuits.verbs.function import (
    controls,
    curve,
    generalization,
    prompts,
    thresholds,
    transfer,
)
from tidycircuits.verbs.function.faithfulness import faithfulness
from tidycircuits.verbs.general import correlation, effects, permutation, ranks, variance
from tidycircuits.verbs.general.bootstrap import bootstrap
from tidycircuits.verbs.general.mean import estimate_mean
from tidycircuits.verbs.power.power import power
from tidycircuits.verbs.representation.summaries import REPRESENTATIONAL
from tidycircuits.verbs.structure import (
    anatomy,
    jaccard,
    operations,
    overlap,
    scored,
    sharing,
    trend,
)
from tidycircuits.verbs.structure.noise import noise_floor
from tidycircuits.verbs.structure.self_overlap import self_overlap
from tidycircuits.verbs.structure.size import circuit_size
from tidycircuits.verbs.verdict.verbs import metric_verdicts, pair_verdicts, verdict


def _on_features(
    verb: Callable[..., pl.DataFrame], *, across_models: bool = False, **defaults: Any
) -> Analysis:
    return Analysis(verb, "edges", "features", defaults, across_models)


_MEASURES = STRUCTURAL + FUNCTIONAL + REPRESENTATIONAL

ANALYSES = {
    "verdict": Analysis(verdict, "circuits"),
    "pair-verdicts": Analysis(pair_verdicts, "circuits"),
    "metric-verdicts": Analysis(metric_verdicts, "circuits"),
    "robustness": Analysis(thresholds.threshold_robustness, "circuits"),
    "power": Analysis(power, "circuits"),
    # Structure
    "jaccard": Analysis(jaccard.jaccard_gap, "edges"),
    "jaccard-by-component": Analysis(jaccard.jaccard_by, "edges", defaults={"part": "component"}),
    "jaccard-by-layer": Analysis(jaccard.jaccard_by, "edges", defaults={"part": "layer"}),
    "self-overlap": Analysis(self_overlap, "edges"),
    "noise-floor": Analysis(noise_floor, "edges"),
    "overlap": Analysis(overlap.mean_overlap, "edges"),
    "pairs": Analysis(overlap.pairwise_overlap, "edges"),
    "size": Analysis(circuit_size, "edges"),
    "sharing": Analysis(sharing.sharing_levels, "edges"),
    "core": Analysis(sharing.core_summary, "edges"),
    "stability": Analysis(sharing.draw_stability, "edges"),
    "anatomy": Analysis(anatomy.anatomy, "edges"),
    "hubs": Analysis(anatomy.hubs, "edges"),
    "combine": Analysis(operations.combine_circuits, "edges"),
    "outside-core": Analysis(operations.outside_core, "edges"),
    "complement": Analysis(operations.complement_circuits, "edges"),
    "collapse-ports": Analysis(operations.collapse_ports, "edges"),
    "overlap-trend": Analysis(trend.overlap_trend, "edges"),
    "overlap-by-size": Analysis(scored.overlap_by_size, "scores"),
    "score-correlation": Analysis(scored.score_correlation, "scores"),
    # Function
    "transfer": Analysis(transfer.transfer, "metrics"),
    "transfer-matrix": Analysis(transfer.transfer_matrix, "metrics"),
    "faithfulness": Analysis(faithfulness, "metrics"),
    "generalization": Analysis(generalization.generalization_gap, "metrics"),
    "asymmetry": Analysis(generalization.asymmetry, "metrics"),
    "cross-draw": Analysis(generalization.cross_draw, "metrics"),
    "k-sweep": Analysis(controls.k_sweep, "metrics"),
    "critical-sharing": Analysis(controls.critical_sharing, "metrics"),
    "random": Analysis(controls.random_baselines, "metrics"),
    "derived": Analysis(controls.derived_results, "metrics"),
    "curve": Analysis(curve.faithfulness_curve, "metrics"),
    "curve-areas": Analysis(curve.curve_areas, "metrics"),
    "granularity": Analysis(controls.granularity_gap, "metrics"),
    "ablations": Analysis(controls.ablation_effects, "metrics"),
    "agreement": Analysis(prompts.agreement, "outcomes"),
    "bimodality": Analysis(prompts.bimodality, "outcomes"),
    "pareto": Analysis(thresholds.pareto_front, "metrics", "sweep"),
    # Across measures
    "features": Analysis(features.circuit_features, "edges"),
    "condition-pairs": Analysis(features.condition_pairs, "edges"),
    "conditions": _on_features(battery.compare_conditions, values=_MEASURES),
    "trend": _on_features(battery.size_trend, across_models=True, values=HEADLINE),
    "variance": _on_features(
        variance.variance_decomposition,
        across_models=True,
        value="accuracy",
        factors=["model", "condition", "draw", "model:condition"],
    ),
    "simpson": _on_features(
        correlation.simpson_scan, across_models=True, x=STRUCTURAL, y=FUNCTIONAL + REPRESENTATIONAL
    ),
    "clusters": _on_features(correlation.cluster_metrics, across_models=True, values=_MEASURES),
    "loo": _on_features(variance.loo_prediction, value="retention", predictors=HEADLINE[:3]),
    "kendall": _on_features(
        ranks.kendall_w, values=("n_edges", "skip_fraction", "accuracy", "retention")
    ),
    "mantel": Analysis(
        permutation.mantel, "edges", "condition-pairs", {"x": "jaccard", "y": "relative_transfer"}
    ),
    # General inference, on any column
    "mean": _on_features(estimate_mean),
    "bootstrap": _on_features(bootstrap),
    "permutation": _on_features(permutation.permutation_test, group="condition", block="draw"),
    "kruskal": _on_features(ranks.kruskal_wallis, group="condition"),
    "mann-whitney": _on_features(ranks.mann_whitney, group="condition"),
    "wilcoxon": _on_features(ranks.wilcoxon, group="condition", unit="draw"),
    "jonckheere": _on_features(ranks.jonckheere),
    "spearman": _on_features(correlation.spearman),
    "fisher": _on_features(effects.fisher_exact),
    "effect-size": _on_features(effects.effect_size, group="condition"),
    "equivalence": _on_features(effects.equivalence_test, group="condition", block="draw"),
    **TOKENS,
    **REPRESENTATION,
    **ABSTRACTION,
}


def catalogue() -> pl.DataFrame:
    """Each analysis with the name of its verb."""
    return pl.DataFrame(
        {"analysis": list(ANALYSES), "verb": [a.verb.__name__ for a in ANALYSES.values()]}
    )
