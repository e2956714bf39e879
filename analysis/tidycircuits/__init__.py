"""Test whether transformer circuits really differ, from tables alone.

A verb takes plain Polars frames and returns one with the columns `term`, `n`, `estimate`,
`std_error`, `conf_low`, `conf_high`, `conf_level`, `statistic`, `p_value`, `method`, `unit` and
`reason`, after the columns that name the group. What cannot be computed is null, with a reason.
"""

from tidycircuits.abstraction.plain import frontier_verdict, null_frontier
from tidycircuits.abstraction.plots import plot_accounting, plot_fidelity, plot_frontier, plot_gaps
from tidycircuits.abstraction.verbs import (
    mdl_accounting,
    mdl_fidelity,
    mdl_frontier,
    mdl_records,
    mdl_sensitivity,
    mdl_summary,
    mdl_verdict,
)
from tidycircuits.across.battery import compare_conditions, size_trend
from tidycircuits.across.features import circuit_features, condition_pairs
from tidycircuits.analyses import analyze
from tidycircuits.decision.verbs import metric_verdicts, pair_verdicts, verdict
from tidycircuits.exporters.circuits import export_circuits
from tidycircuits.exporters.saving import export_table
from tidycircuits.exporters.stores import copy_store
from tidycircuits.exporters.tables import write_table
from tidycircuits.function.controls import (
    ablation_effects,
    critical_sharing,
    derived_results,
    granularity_gap,
    k_sweep,
    random_baselines,
)
from tidycircuits.function.curve import curve_areas, faithfulness_curve
from tidycircuits.function.faithfulness import faithfulness
from tidycircuits.function.generalization import asymmetry, cross_draw, generalization_gap
from tidycircuits.function.prompts import agreement, bimodality
from tidycircuits.function.thresholds import pareto_front, threshold_robustness
from tidycircuits.function.transfer import transfer, transfer_matrix
from tidycircuits.importers.importing import import_files
from tidycircuits.importers.removing import remove_import
from tidycircuits.inference.bootstrap import bootstrap
from tidycircuits.inference.correlation import cluster_metrics, simpson_scan, spearman
from tidycircuits.inference.effects import effect_size, equivalence_test, fisher_exact
from tidycircuits.inference.fdr import adjust_fdr
from tidycircuits.inference.mean import estimate_mean
from tidycircuits.inference.permutation import mantel, permutation_test
from tidycircuits.inference.ranks import (
    jonckheere,
    kendall_w,
    kruskal_wallis,
    mann_whitney,
    wilcoxon,
)
from tidycircuits.inference.variance import loo_prediction, variance_decomposition
from tidycircuits.inventory import status
from tidycircuits.planning.power import power
from tidycircuits.plots.circuit import plot_circuit
from tidycircuits.plots.estimates import plot_derived, plot_estimates, plot_jaccard
from tidycircuits.plots.matrix import plot_correlations, plot_transfer_matrix
from tidycircuits.plots.relations import plot_pareto, plot_power, plot_simpson, plot_size_trend
from tidycircuits.plots.verdicts import plot_metric_verdicts, plot_pair_verdicts, plot_verdict
from tidycircuits.report.render import write_report
from tidycircuits.representation.causal import das_accuracy, dissociation, interchange_accuracy
from tidycircuits.representation.decoding import frequency_direction, linear_probe
from tidycircuits.representation.geometry import rsa, separation
from tidycircuits.representation.heads import (
    attention_profile,
    copy_score,
    head_roles,
    head_universality,
    role_counts,
    role_enrichment,
    sink_ablation,
)
from tidycircuits.representation.neighbours import (
    intrinsic_dimension,
    knn_purity,
    mutual_information,
)
from tidycircuits.representation.neurons import mlp_selectivity, mlp_sparsity
from tidycircuits.representation.plots import plot_heads, plot_layers
from tidycircuits.representation.readout import convergence_depth, direct_attribution, lens_curve
from tidycircuits.representation.similarity import linear_cka, selectivity_preservation
from tidycircuits.store import Store, open
from tidycircuits.structure.anatomy import anatomy, hubs
from tidycircuits.structure.jaccard import jaccard_by, jaccard_gap
from tidycircuits.structure.noise import noise_floor
from tidycircuits.structure.operations import (
    collapse_ports,
    combine_circuits,
    complement_circuits,
    outside_core,
    subtract_circuits,
)
from tidycircuits.structure.overlap import mean_overlap, pairwise_overlap
from tidycircuits.structure.scored import overlap_by_size, score_correlation
from tidycircuits.structure.self_overlap import self_overlap
from tidycircuits.structure.sharing import core_summary, draw_stability, sharing_levels
from tidycircuits.structure.size import circuit_size
from tidycircuits.structure.trend import overlap_trend
from tidycircuits.tokens.profile import token_profile
from tidycircuits.validation import validate
from tidycircuits_schemas.errors import InputError

__all__ = [
    "InputError",
    "Store",
    "ablation_effects",
    "adjust_fdr",
    "agreement",
    "analyze",
    "anatomy",
    "asymmetry",
    "attention_profile",
    "bimodality",
    "bootstrap",
    "circuit_features",
    "circuit_size",
    "cluster_metrics",
    "collapse_ports",
    "combine_circuits",
    "compare_conditions",
    "complement_circuits",
    "condition_pairs",
    "convergence_depth",
    "copy_score",
    "copy_store",
    "core_summary",
    "critical_sharing",
    "cross_draw",
    "curve_areas",
    "das_accuracy",
    "derived_results",
    "direct_attribution",
    "dissociation",
    "draw_stability",
    "effect_size",
    "equivalence_test",
    "estimate_mean",
    "export_circuits",
    "export_table",
    "faithfulness",
    "faithfulness_curve",
    "fisher_exact",
    "frequency_direction",
    "frontier_verdict",
    "generalization_gap",
    "granularity_gap",
    "head_roles",
    "head_universality",
    "hubs",
    "import_files",
    "interchange_accuracy",
    "intrinsic_dimension",
    "jaccard_by",
    "jaccard_gap",
    "jonckheere",
    "k_sweep",
    "kendall_w",
    "knn_purity",
    "kruskal_wallis",
    "lens_curve",
    "linear_cka",
    "linear_probe",
    "loo_prediction",
    "mann_whitney",
    "mantel",
    "mdl_accounting",
    "mdl_fidelity",
    "mdl_frontier",
    "mdl_records",
    "mdl_sensitivity",
    "mdl_summary",
    "mdl_verdict",
    "mean_overlap",
    "metric_verdicts",
    "mlp_selectivity",
    "mlp_sparsity",
    "mutual_information",
    "noise_floor",
    "null_frontier",
    "open",
    "outside_core",
    "overlap_by_size",
    "overlap_trend",
    "pair_verdicts",
    "pairwise_overlap",
    "pareto_front",
    "permutation_test",
    "plot_accounting",
    "plot_circuit",
    "plot_correlations",
    "plot_derived",
    "plot_estimates",
    "plot_fidelity",
    "plot_frontier",
    "plot_gaps",
    "plot_heads",
    "plot_jaccard",
    "plot_layers",
    "plot_metric_verdicts",
    "plot_pair_verdicts",
    "plot_pareto",
    "plot_power",
    "plot_simpson",
    "plot_size_trend",
    "plot_transfer_matrix",
    "plot_verdict",
    "power",
    "random_baselines",
    "remove_import",
    "role_counts",
    "role_enrichment",
    "rsa",
    "score_correlation",
    "selectivity_preservation",
    "self_overlap",
    "separation",
    "sharing_levels",
    "simpson_scan",
    "sink_ablation",
    "size_trend",
    "spearman",
    "status",
    "subtract_circuits",
    "threshold_robustness",
    "token_profile",
    "transfer",
    "transfer_matrix",
    "validate",
    "variance_decomposition",
    "verdict",
    "wilcoxon",
    "write_report",
    "write_table",
]
