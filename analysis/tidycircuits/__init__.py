"""Test whether transformer circuits really differ, from tables alone.

A verb takes plain Polars frames and returns one with the columns `term`, `n`, `estimate`,
`std_error`, `conf_low`, `conf_high`, `conf_level`, `statistic`, `p_value`, `method`, `unit` and
`reason`, after the columns that name the group. What cannot be computed is null, with a reason.
"""

from tidycircuits.abstraction.api import *  # noqa: F403
from tidycircuits.abstraction.api import __all__ as _abstraction
from tidycircuits.across.battery import compare_conditions, size_trend
from tidycircuits.across.features import circuit_features, condition_pairs
from tidycircuits.analyses import analyze
from tidycircuits.decision import verdict
from tidycircuits.exchange import *  # noqa: F403
from tidycircuits.exchange import __all__ as _exchange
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
from tidycircuits.plots.estimates import plot_derived, plot_estimates, plot_jaccard, plot_verdict
from tidycircuits.plots.matrix import plot_correlations, plot_transfer_matrix
from tidycircuits.plots.relations import plot_pareto, plot_power, plot_simpson, plot_size_trend
from tidycircuits.report.render import write_report
from tidycircuits.representation.api import *  # noqa: F403
from tidycircuits.representation.api import __all__ as _representation
from tidycircuits.saving import export_table
from tidycircuits.store import Store, open
from tidycircuits.structure.anatomy import anatomy, hubs
from tidycircuits.structure.jaccard import jaccard_by, jaccard_gap
from tidycircuits.structure.noise import noise_floor
from tidycircuits.structure.operations import (
    combine_circuits,
    complement_circuits,
    outside_core,
    subtract_circuits,
)
from tidycircuits.structure.overlap import mean_overlap, pairwise_overlap
from tidycircuits.structure.sharing import core_summary, draw_stability, sharing_levels
from tidycircuits.structure.size import circuit_size
from tidycircuits.tokens.api import *  # noqa: F403
from tidycircuits.tokens.api import __all__ as _tokens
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
    "bimodality",
    "bootstrap",
    "circuit_features",
    "circuit_size",
    "cluster_metrics",
    "combine_circuits",
    "compare_conditions",
    "complement_circuits",
    "condition_pairs",
    "core_summary",
    "critical_sharing",
    "cross_draw",
    "curve_areas",
    "derived_results",
    "draw_stability",
    "effect_size",
    "equivalence_test",
    "estimate_mean",
    "export_table",
    "faithfulness",
    "faithfulness_curve",
    "fisher_exact",
    "generalization_gap",
    "granularity_gap",
    "hubs",
    "import_files",
    "jaccard_by",
    "jaccard_gap",
    "jonckheere",
    "k_sweep",
    "kendall_w",
    "kruskal_wallis",
    "loo_prediction",
    "mann_whitney",
    "mantel",
    "mean_overlap",
    "noise_floor",
    "open",
    "outside_core",
    "pairwise_overlap",
    "pareto_front",
    "permutation_test",
    "plot_circuit",
    "plot_correlations",
    "plot_derived",
    "plot_estimates",
    "plot_jaccard",
    "plot_pareto",
    "plot_power",
    "plot_simpson",
    "plot_size_trend",
    "plot_transfer_matrix",
    "plot_verdict",
    "power",
    "random_baselines",
    "sharing_levels",
    "simpson_scan",
    "size_trend",
    "spearman",
    "status",
    "subtract_circuits",
    "threshold_robustness",
    "transfer",
    "transfer_matrix",
    "validate",
    "variance_decomposition",
    "verdict",
    "wilcoxon",
    "write_report",
]
__all__ += [*_tokens, *_representation, *_abstraction, *_exchange]
