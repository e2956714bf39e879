"""Test whether transformer circuits really differ, from tables alone.

A verb takes plain Polars frames and returns one with the columns `term`, `n`, `estimate`,
`std_error`, `conf_low`, `conf_high`, `conf_level`, `statistic`, `p_value`, `method`, `unit` and
`reason`, after the columns that name the group. What cannot be computed is null, with a reason.
"""

from tidycircuits.io.copying import copy_store
from tidycircuits.io.export_circuits import export_circuits
from tidycircuits.io.export_tables import export_table
from tidycircuits.io.importing.importing import import_files
from tidycircuits.io.importing.removing import remove_import
from tidycircuits.io.status import status
from tidycircuits.io.table_files import write_table
from tidycircuits.io.validation import validate
from tidycircuits.opening import Store, open
from tidycircuits.plots.abstractions import plot_accounting, plot_fidelity, plot_frontier, plot_gaps
from tidycircuits.plots.circuit import plot_circuit
from tidycircuits.plots.estimates import plot_derived, plot_estimates, plot_jaccard
from tidycircuits.plots.layers import plot_heads, plot_layers
from tidycircuits.plots.matrix import plot_correlations, plot_transfer_matrix
from tidycircuits.plots.relations import plot_pareto, plot_power, plot_simpson, plot_size_trend
from tidycircuits.plots.verdicts import plot_metric_verdicts, plot_pair_verdicts, plot_verdict
from tidycircuits.questions.analyzing import analyze
from tidycircuits.report.render import write_report
from tidycircuits.verbs.abstraction.plain import frontier_verdict, null_frontier
from tidycircuits.verbs.abstraction.verbs import (
    mdl_accounting,
    mdl_fidelity,
    mdl_frontier,
    mdl_records,
    mdl_sensitivity,
    mdl_summary,
    mdl_verdict,
)
from tidycircuits.verbs.across.battery import compare_conditions, size_trend
from tidycircuits.verbs.across.features import circuit_features, condition_pairs
from tidycircuits.verbs.function.controls import (
    ablation_effects,
    critical_sharing,
    derived_results,
    granularity_gap,
    k_sweep,
    random_baselines,
)
from tidycircuits.verbs.function.curve import curve_areas, faithfulness_curve
from tidycircuits.verbs.function.faithfulness import faithfulness
from tidycircuits.verbs.function.generalization import asymmetry, cross_draw, generalization_gap
from tidycircuits.verbs.function.prompts import agreement, bimodality
from tidycircuits.verbs.function.thresholds import pareto_front, threshold_robustness
from tidycircuits.verbs.function.transfer import transfer, transfer_matrix
from tidycircuits.verbs.general.bootstrap import bootstrap
from tidycircuits.verbs.general.correlation import cluster_metrics, simpson_scan, spearman
from tidycircuits.verbs.general.effects import effect_size, equivalence_test, fisher_exact
from tidycircuits.verbs.general.fdr import adjust_fdr
from tidycircuits.verbs.general.mean import estimate_mean
from tidycircuits.verbs.general.permutation import mantel, permutation_test
from tidycircuits.verbs.general.ranks import (
    jonckheere,
    kendall_w,
    kruskal_wallis,
    mann_whitney,
    wilcoxon,
)
from tidycircuits.verbs.general.token_profile import token_profile
from tidycircuits.verbs.general.variance import loo_prediction, variance_decomposition
from tidycircuits.verbs.power.power import power
from tidycircuits.verbs.representation.causal import (
    das_accuracy,
    dissociation,
    interchange_accuracy,
)
from tidycircuits.verbs.representation.decoding import frequency_direction, linear_probe
from tidycircuits.verbs.representation.geometry import rsa, separation
from tidycircuits.verbs.representation.heads import (
    attention_profile,
    copy_score,
    head_roles,
    head_universality,
    role_counts,
    role_enrichment,
    sink_ablation,
)
from tidycircuits.verbs.representation.neighbours import (
    intrinsic_dimension,
    knn_purity,
    mutual_information,
)
from tidycircuits.verbs.representation.neurons import mlp_selectivity, mlp_sparsity
from tidycircuits.verbs.representation.readout import (
    convergence_depth,
    direct_attribution,
    lens_curve,
)
from tidycircuits.verbs.representation.similarity import linear_cka, selectivity_preservation
from tidycircuits.verbs.structure.anatomy import anatomy, hubs
from tidycircuits.verbs.structure.jaccard import jaccard_by, jaccard_gap
from tidycircuits.verbs.structure.noise import noise_floor
from tidycircuits.verbs.structure.operations import (
    collapse_ports,
    combine_circuits,
    complement_circuits,
    outside_core,
    subtract_circuits,
)
from tidycircuits.verbs.structure.overlap import mean_overlap, pairwise_overlap
from tidycircuits.verbs.structure.scored import overlap_by_size, score_correlation
from tidycircuits.verbs.structure.self_overlap import self_overlap
from tidycircuits.verbs.structure.sharing import core_summary, draw_stability, sharing_levels
from tidycircuits.verbs.structure.size import circuit_size
from tidycircuits.verbs.structure.trend import overlap_trend
from tidycircuits.verbs.verdict.verbs import metric_verdicts, pair_verdicts, verdict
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
