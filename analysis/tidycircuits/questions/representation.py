"""This package's parts of the report."""

import polars as pl

from tidycircuits.plots.estimates import plot_estimates
from tidycircuits.plots.layers import plot_heads, plot_layers
from tidycircuits.plots.relations import plot_simpson
from tidycircuits.questions import readings
from tidycircuits.questions.readings import sentences
from tidycircuits.questions.section import OVER_DRAWS, Section
from tidycircuits_schemas.errors import first_few

_DRAWS = OVER_DRAWS.capitalize().removesuffix(".")
_CHANCE = f"{_DRAWS}; the dashed line is what noise gives."
_CONDITIONS = "activations of several conditions: add [representation] to the study"
_RANKS = "activations of three conditions with ranks"
_NEURONS = 'pre-activations: add "mlp_pre" to the sites of [[representation.activations]]'
_INSIDE = (
    'activations of circuits: set inside = ["full", "discovered"] in [[representation.activations]]'
)


def _roles(heads: pl.DataFrame) -> str:
    named = heads.filter(pl.col("role") != "diffuse").sort("role", "layer", "head")
    parts = []
    for (role,), own in named.group_by("role", maintain_order=True):
        names = [f"a{layer}.h{head}" for layer, head in own.select("layer", "head").rows()]
        parts.append(f"{str(role).replace('_', ' ')}: {', '.join(first_few(names, 6))}")
    return (
        f"{len(named)} of {len(heads)} heads have a role" + "".join(f"; {p}" for p in parts) + "."
    )


def _universal(shares: pl.DataFrame) -> str:
    return (
        f"{shares['universal'].sum()} of {len(shares)} heads are in at least 80% of the circuits."
    )


_REPRESENTATIONS = (
    Section(
        "probe",
        "Can the condition be read from the activations?",
        "Balanced accuracy of a linear probe on prompts whose answer it has not seen, beside the "
        f"same probe on shuffled labels. {_CHANCE}",
        sentences("The probe's accuracy is {accuracy}.", "On shuffled labels it is {shuffled}."),
        plot_layers,
        {"color": "term", "label": "Accuracy"},
        terms=("accuracy", "shuffled"),
        needs=_CONDITIONS,
    ),
    Section(
        "purity",
        "Do prompts of one condition lie together?",
        "The share of the ten nearest prompts with another answer that have the same condition. "
        + _CHANCE,
        sentences("Purity is {purity}."),
        plot_layers,
        needs=_CONDITIONS,
    ),
    Section(
        "separation",
        "How far apart are the conditions?",
        f"Squared distance between centroids, over the variance within conditions. {_CHANCE}",
        sentences("Separation is {separation}."),
        plot_layers,
        needs=_CONDITIONS,
    ),
    Section(
        "information",
        "How much do the activations tell of the condition?",
        f"Mutual information with the first ten principal components. {_CHANCE}",
        sentences("In bits, the information is {bits}."),
        plot_layers,
        terms=("bits",),
        needs=_CONDITIONS,
    ),
    Section(
        "rsa",
        "Are conditions of similar rank closer together?",
        f"Spearman's correlation of the distances between centroids and between ranks. {_CHANCE}",
        sentences("The correlation is {correlation}."),
        plot_layers,
        needs=_RANKS,
    ),
    Section(
        "frequency-direction",
        "Does one direction encode the rank?",
        f"Held-out R² of a ridge regression of the condition's rank on the activations. {_CHANCE}",
        sentences("R² is {r_squared}."),
        plot_layers,
        needs=_RANKS,
    ),
    Section(
        "dimension",
        "How many dimensions do the activations fill?",
        f"Intrinsic dimension from 5 to 20 neighbours. {_DRAWS}.",
        sentences("The dimension is {dimension}."),
        plot_layers,
        {"color": "condition"},
        needs="activations of more than 20 distinct prompts a condition",
    ),
    Section(
        "selectivity",
        "Do single neurons tell the conditions apart?",
        f"The share of MLP neurons that differ between conditions at p < 0.01. {_CHANCE}",
        sentences("The share of selective neurons is {selective}."),
        plot_layers,
        needs=_NEURONS,
    ),
    Section(
        "sparsity",
        "How sparse are the MLPs?",
        f"The Gini index of absolute pre-activations. {_CHANCE}",
        sentences("The index is {gini}."),
        plot_layers,
        {"color": "condition"},
        needs=_NEURONS,
    ),
    Section(
        "cka-layers",
        "Where does the representation change?",
        f"Linear CKA of each layer with the one before, on the same prompts. {_CHANCE}",
        sentences("CKA is {cka}."),
        plot_layers,
        needs="activations of several layers",
    ),
    Section(
        "cka",
        "Do the circuits keep the model's representation?",
        f"Linear CKA of each circuit with the model, on the same prompts. {_CHANCE}",
        sentences("CKA is {cka}."),
        plot_layers,
        {"color": "found_on"},
        needs=_INSIDE,
    ),
    Section(
        "cka-circuits",
        "Do different circuits represent the same prompts alike?",
        f"Linear CKA of two conditions' circuits, on the same prompts. {_CHANCE}",
        sentences("CKA is {cka}."),
        plot_layers,
        {"color": "other"},
        needs=_INSIDE,
    ),
    Section(
        "selectivity-preserved",
        "Are the same neurons selective inside the circuits?",
        f"Spearman's correlation, across neurons, of selectivity in circuit and model. {_CHANCE}",
        sentences("The correlation is {correlation}."),
        plot_layers,
        {"color": "found_on"},
        needs=f"pre-{_INSIDE}",
    ),
    Section(
        "lens",
        "In which layer does the answer appear?",
        f"The answer's probability when each layer's stream is decoded. {_DRAWS}.",
        sentences("The probability is {prob}."),
        plot_layers,
        {"color": "condition", "label": "Probability"},
        terms=("prob",),
    ),
    Section(
        "convergence",
        "Do some conditions take more layers?",
        "The share of the layers that pass before the answer keeps 0.9 of its final probability, "
        f"on prompts that the model gets right. {_DRAWS}.",
        sentences("The depth is {depth}."),
        plot_estimates,
        {"x": "condition", "color": "lens"},
        terms=("depth",),
    ),
    Section(
        "attribution",
        "Do attention or MLPs write the answer?",
        f"What each kind of component adds directly to the answer's logit. {_DRAWS}.",
        sentences("Attention's share of the absolute contributions is {attention_share}."),
        plot_estimates,
        {"x": "condition", "color": "term", "reference": 0, "label": "Logit"},
        terms=("attention", "mlp", "embedding"),
    ),
    Section(
        "simpson-representation",
        "Do representations go with the circuits' structure and function?",
        "Spearman correlations of representational measures with the others, pooled and within "
        "models. Away from the dashed line, pooling misleads.",
        readings.simpson,
        plot_simpson,
        needs="circuits and representations of several models",
    ),
)

_HEADS = (
    Section(
        "heads",
        "What does each head attend to?",
        "Each head's role, from its mean attention at the last position.",
        _roles,
        plot_heads,
    ),
    Section(
        "roles",
        "How many heads have each role?",
        f"Heads per role. {_DRAWS}.",
        sentences(
            "The number of induction heads is {induction}.", "That of BOS sinks is {bos_sink}."
        ),
        plot_estimates,
        {"x": "term", "color": "model", "label": "Heads"},
    ),
    Section(
        "attention",
        "Does attention depend on the condition?",
        f"The mean head's weight on each kind of position, and its entropy in bits. {_DRAWS}.",
        sentences("The entropy is {entropy}.", "The weight on the first position is {bos}."),
        plot_estimates,
        {"x": "condition"},
    ),
    Section(
        "universality",
        "Which heads do all circuits use?",
        "The share of the circuits in which a head has an incoming edge.",
        _universal,
        plot_heads,
    ),
    Section(
        "enrichment",
        "Are heads of some role more often universal?",
        "The odds ratio of being in 80% of the circuits, with exact 95% intervals. A ratio that "
        "is infinite is in the table only.",
        sentences("The odds ratio is {odds_ratio}."),
        plot_estimates,
        {"x": "role", "color": "model", "reference": 1},
    ),
    Section(
        "copy-score",
        "Which heads copy the token that they attend to?",
        "The share of the other answer tokens that a head raises less than the one it attends to. "
        "0.5 is chance.",
        sentences("The copy score is {copy_score}."),
        plot_heads,
    ),
    Section(
        "sinks",
        "Do the circuits need their BOS sinks?",
        "Accuracy of each circuit, without its edges into sinks, and without as many random edges. "
        f"{_DRAWS}.",
        sentences(
            "Deleting the sinks' edges, against random ones, changes accuracy by {difference}."
        ),
        plot_estimates,
        {"x": "term", "color": "model", "label": "Accuracy"},
        terms=("intact", "without_sinks", "without_random"),
        needs="circuits without their sinks: add [interventions.sinks] to the study",
    ),
)

_INTERVENTIONS = (
    Section(
        "dissociation",
        "Do the conditions depend on different components?",
        "The accuracy lost when the attention, or the MLPs, of the chosen layers are "
        f"mean-ablated. {_DRAWS}.",
        sentences("The cost is {cost}."),
        plot_estimates,
        {"x": "condition", "color": "lesion", "reference": 0, "label": "Accuracy lost"},
        terms=("cost",),
    ),
    Section(
        "interchange",
        "Can one prompt's activations stand in for another's?",
        "How often a patched run gives the source prompt's answer, within and across conditions. "
        f"{_DRAWS}. At the last layer's residual stream, the patched run is the source's own.",
        sentences("Within minus across is {gap}.", "Within a condition, the accuracy is {within}."),
        plot_layers,
        {"color": "term", "label": "Interchange accuracy"},
        terms=("within", "across"),
    ),
    Section(
        "das",
        "Does a small subspace carry the answer?",
        "Interchange accuracy on held-out pairs, of the subspace that DAS learned, of random ones "
        f"of its size, and of the whole vector. {_DRAWS}.",
        sentences(
            "The learned subspace's lead over random ones is {excess}.", "Its dimension is {rank}."
        ),
        plot_estimates,
        {"x": "term", "color": "condition", "label": "Interchange accuracy"},
        terms=("learned", "random", "whole"),
    ),
)

PARTS = {"Representations": _REPRESENTATIONS, "Heads": _HEADS, "Interventions": _INTERVENTIONS}
