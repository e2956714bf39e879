"""What `tidycircuits` exports from this package."""

from tidycircuits.representation.causal import das_accuracy, dissociation, interchange_accuracy
from tidycircuits.representation.copies import copy_store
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

__all__ = [
    "attention_profile",
    "convergence_depth",
    "copy_score",
    "copy_store",
    "das_accuracy",
    "direct_attribution",
    "dissociation",
    "frequency_direction",
    "head_roles",
    "head_universality",
    "interchange_accuracy",
    "intrinsic_dimension",
    "knn_purity",
    "lens_curve",
    "linear_cka",
    "linear_probe",
    "mlp_selectivity",
    "mlp_sparsity",
    "mutual_information",
    "plot_heads",
    "plot_layers",
    "role_counts",
    "role_enrichment",
    "rsa",
    "selectivity_preservation",
    "separation",
    "sink_ablation",
]
