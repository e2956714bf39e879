"""Our names for columns and their values, as a reader would say them."""

import re

from tidycircuits_schemas.kinds.metrics import METRIC_NAMED

_WORDS = {
    # columns
    "conf_low": "interval from",
    "conf_high": "interval to",
    "conf_level": "interval's level",
    "std_error": "standard error",
    "p_value": "p-value",
    "p_adjusted": "adjusted p-value",
    "discovery": "discovery method",
    "src": "from",
    "dst": "to",
    "test_condition": "tested on the prompts of",
    "top_k": "edges with the largest scores",
    "in_draws": "draws that have the edge",
    "level": "circuits that have the edge",
    "sharing": "least number of circuits that have the edge",
    "steps": "steps between the conditions",
    "fraction": "share of all edges",
    # parts of a model
    "mlp": "MLP",
    "mlp_pre": "MLP pre-activations",
    "residual": "residual stream",
    "bos_sink": "first-token sink",
    # kinds of circuit, and ablations
    "core_plus_own": "core plus all own edges",
    "core_plus_random": "core plus random edges",
    "core_plus_specific": "core plus exclusive edges",
    "outside_core": "circuit without the core",
    "without_random": "without some random edges",
    "mean_clean": "mean of prompts",
    "mean_corrupt": "mean of twins",
    "universal": "edges of nearly all conditions",
    "specific": "edges of mostly one condition",
    # abstractions
    "hyper": "readout",
    "l_struct": "structural bits",
    "random_site": "random sites",
    "shuffled_pair": "shuffled pairs",
    "unwired_model": "random weights",
    "permuted_answer": "permuted answers",
    "val": "validation",
    # measures of a circuit
    "n_edges": "edges",
    "edge_fraction": "share of all edges",
    "skip_fraction": "share that skips layers",
    "head_fraction": "share into heads",
    "mlp_fraction": "share into MLPs",
    "logits_fraction": "share into the logits",
    "head_participation": "share of heads in use",
    "retention": "share of the model's accuracy",
    "core_fraction": "share in the core",
    "model_accuracy": "model's accuracy",
    "final_prob": "final probability",
    "attention_share": "attention's share of the logit",
    "peak_probe_accuracy": "best probe's accuracy",
    "peak_probe_layer": "best probe's layer",
    "peak_probe_bits": "best probe's bits",
    "peak_bits_layer": "most informative layer",
    "peak_efficiency": "peak coding efficiency",
    # measures of activations
    "cka": "CKA",
    "gini": "Gini index",
    "r_squared": "R²",
    "selective": "share of selective neurons",
} | {name: metric.label for name, metric in METRIC_NAMED.items()}


def words(name: str) -> str:
    return _WORDS.get(name, name.replace("_", " "))


def with_names_in_words(text: str) -> str:
    """As in "without n_edges". Names that are not ours stay as they are."""
    return re.sub(r"\w+_\w+", lambda name: _WORDS.get(name[0], name[0]), text)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def heading(name: str) -> str:
    """For an axis, a legend or a column."""
    return capitalised(words(name))
