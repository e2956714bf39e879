"""The named analyses of this package."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import polars as pl

from tidycircuits.questions.question import Analysis
from tidycircuits.verbs.across.features import FUNCTIONAL, STRUCTURAL
from tidycircuits.verbs.general.correlation import simpson_scan
from tidycircuits.verbs.representation import (
    causal,
    decoding,
    geometry,
    heads,
    neighbours,
    neurons,
    readout,
    similarity,
)
from tidycircuits.verbs.representation.summaries import REPRESENTATIONAL

_SECTIONS = {
    "interchange": "interventions.interchange",
    "das": "interventions.das",
    "lesions": "interventions.lesions",
}


def _reading(table: str, verb: Callable[..., pl.DataFrame], **defaults: Any) -> Analysis:
    section = _SECTIONS.get(table, "representation")
    how = f"add [{section}] to the study, and run `tidycircuits extract`"
    return Analysis(verb, table, defaults=defaults, how_to_get=how)


ANALYSES = {
    "purity": _reading("activations", neighbours.knn_purity),
    "probe": _reading("activations", decoding.linear_probe),
    "separation": _reading("activations", geometry.separation),
    "rsa": _reading("activations", geometry.rsa),
    "frequency-direction": _reading("activations", decoding.frequency_direction),
    "information": _reading("activations", neighbours.mutual_information),
    "dimension": _reading("activations", neighbours.intrinsic_dimension),
    "selectivity": _reading("activations", neurons.mlp_selectivity),
    "sparsity": _reading("activations", neurons.mlp_sparsity),
    "cka": _reading("activations", similarity.linear_cka),
    "cka-circuits": _reading("activations", similarity.linear_cka, against="circuits"),
    "cka-layers": _reading("activations", similarity.linear_cka, against="layers"),
    "selectivity-preserved": _reading("activations", similarity.selectivity_preservation),
    "lens": _reading("lens", readout.lens_curve),
    "convergence": _reading("lens", readout.convergence_depth),
    "attribution": _reading("attribution", readout.direct_attribution),
    "simpson-representation": replace(
        _reading("lens", simpson_scan, x=STRUCTURAL + FUNCTIONAL, y=REPRESENTATIONAL),
        table="features",
        across_models=True,
    ),
    "attention": _reading("attention", heads.attention_profile),
    "heads": _reading("attention", heads.head_roles),
    "roles": _reading("attention", heads.role_counts),
    "universality": Analysis(heads.head_universality, "edges"),
    "enrichment": _reading("attention", heads.role_enrichment),
    "copy-score": _reading("copying", heads.copy_score),
    "sinks": Analysis(heads.sink_ablation, "metrics"),
    "interchange": _reading("interchange", causal.interchange_accuracy),
    "das": _reading("das", causal.das_accuracy),
    "dissociation": _reading("lesions", causal.dissociation),
}
