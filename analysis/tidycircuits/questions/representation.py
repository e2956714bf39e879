"""Questions on representations: what the activations hold, and how the answer is read out."""

import tidycircuits as tc
from tidycircuits.questions.question import (
    MEANS_OVER_DRAWS,
    InReport,
    Part,
    Plot,
    Question,
)
from tidycircuits.questions.readings import (
    read_simpson,
    sentences,
)
from tidycircuits.verbs.across.features import FUNCTIONAL, STRUCTURAL
from tidycircuits.verbs.representation.summaries import REPRESENTATIONAL

_CHANCE = f"{MEANS_OVER_DRAWS}; the dashed line is what noise gives."
_CONDITIONS = "activations of several conditions: add [representation] to the study"
_RANKS = "activations of three conditions with ranks"
_NEURONS = 'pre-activations: add "mlp_pre" to the sites of [[representation.activations]]'
_INSIDE = (
    'activations of circuits: set inside = ["full", "discovered"] in [[representation.activations]]'
)

QUESTIONS: tuple[Question, ...] = (
    Question(
        "purity",
        tc.knn_purity,
        "Do prompts of one condition lie together?",
        needs="activations",
        plot=Plot("plot_layers"),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=2,
            caption=(
                "The share of the ten nearest prompts with another answer that have the same "
                f"condition. {_CHANCE}"
            ),
            read=sentences("Purity is {purity}."),
            requires=_CONDITIONS,
        ),
    ),
    Question(
        "probe",
        tc.linear_probe,
        "Can the condition be read from the activations?",
        needs="activations",
        plot=Plot(
            "plot_layers", {"color": "term", "label": "Accuracy"}, terms=("accuracy", "shuffled")
        ),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=1,
            caption=(
                "Balanced accuracy of a linear probe on prompts whose answer it has not seen, "
                f"beside the same probe on shuffled labels. {_CHANCE}"
            ),
            read=sentences(
                "The probe's accuracy is {accuracy}.", "On shuffled labels it is {shuffled}."
            ),
            requires=_CONDITIONS,
        ),
    ),
    Question(
        "separation",
        tc.separation,
        "How far apart are the conditions?",
        needs="activations",
        plot=Plot("plot_layers"),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=3,
            caption=(
                "Squared distance between centroids, over the variance within conditions. "
                f"{_CHANCE}"
            ),
            read=sentences("Separation is {separation}."),
            requires=_CONDITIONS,
        ),
    ),
    Question(
        "rsa",
        tc.rsa,
        "Are conditions of similar rank closer together?",
        needs="activations",
        plot=Plot("plot_layers"),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=5,
            caption=(
                "Spearman's correlation of the distances between centroids and between ranks. "
                f"{_CHANCE}"
            ),
            read=sentences("The correlation is {correlation}."),
            requires=_RANKS,
        ),
    ),
    Question(
        "frequency-direction",
        tc.frequency_direction,
        "Does one direction encode the rank?",
        needs="activations",
        plot=Plot("plot_layers"),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=6,
            caption=(
                "Held-out R² of a ridge regression of the condition's rank on the activations. "
                f"{_CHANCE}"
            ),
            read=sentences("R² is {r_squared}."),
            requires=_RANKS,
        ),
    ),
    Question(
        "information",
        tc.mutual_information,
        "How much do the activations tell of the condition?",
        needs="activations",
        plot=Plot("plot_layers", terms=("bits",)),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=4,
            caption=f"Mutual information with the first ten principal components. {_CHANCE}",
            read=sentences("In bits, the information is {bits}."),
            requires=_CONDITIONS,
        ),
    ),
    Question(
        "dimension",
        tc.intrinsic_dimension,
        "How many dimensions do the activations fill?",
        needs="activations",
        plot=Plot("plot_layers", {"color": "condition"}),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=7,
            caption=f"Intrinsic dimension from 5 to 20 neighbours. {MEANS_OVER_DRAWS}.",
            read=sentences("The dimension is {dimension}."),
            requires="activations of more than 20 distinct prompts a condition",
        ),
    ),
    Question(
        "selectivity",
        tc.mlp_selectivity,
        "Do single neurons tell the conditions apart?",
        needs="activations",
        plot=Plot("plot_layers"),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=8,
            caption=(
                f"The share of MLP neurons that differ between conditions at p < 0.01. {_CHANCE}"
            ),
            read=sentences("The share of selective neurons is {selective}."),
            requires=_NEURONS,
        ),
    ),
    Question(
        "sparsity",
        tc.mlp_sparsity,
        "How sparse are the MLPs?",
        needs="activations",
        plot=Plot("plot_layers", {"color": "condition"}),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=9,
            caption=f"The Gini index of absolute pre-activations. {_CHANCE}",
            read=sentences("The index is {gini}."),
            requires=_NEURONS,
        ),
    ),
    Question(
        "cka",
        tc.linear_cka,
        "Do the circuits keep the model's representation?",
        needs="activations",
        plot=Plot("plot_layers", {"color": "found_on"}),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=11,
            caption=f"Linear CKA of each circuit with the model, on the same prompts. {_CHANCE}",
            read=sentences("CKA is {cka}."),
            requires=_INSIDE,
        ),
    ),
    Question(
        "cka-circuits",
        tc.linear_cka,
        "Do different circuits represent the same prompts alike?",
        needs="activations",
        defaults={"against": "circuits"},
        plot=Plot("plot_layers", {"color": "other"}),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=12,
            caption=f"Linear CKA of two conditions' circuits, on the same prompts. {_CHANCE}",
            read=sentences("CKA is {cka}."),
            requires=_INSIDE,
        ),
    ),
    Question(
        "cka-layers",
        tc.linear_cka,
        "Where does the representation change?",
        needs="activations",
        defaults={"against": "layers"},
        plot=Plot("plot_layers"),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=10,
            caption=f"Linear CKA of each layer with the one before, on the same prompts. {_CHANCE}",
            read=sentences("CKA is {cka}."),
            requires="activations of several layers",
        ),
    ),
    Question(
        "selectivity-preserved",
        tc.selectivity_preservation,
        "Are the same neurons selective inside the circuits?",
        needs="activations",
        plot=Plot("plot_layers", {"color": "found_on"}),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=13,
            caption=(
                "Spearman's correlation, across neurons, of selectivity in circuit and model. "
                f"{_CHANCE}"
            ),
            read=sentences("The correlation is {correlation}."),
            requires=f"pre-{_INSIDE}",
        ),
    ),
    Question(
        "lens",
        tc.lens_curve,
        "In which layer does the answer appear?",
        needs="lens",
        plot=Plot("plot_layers", {"color": "condition", "label": "Probability"}, terms=("prob",)),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=14,
            caption=(
                f"The answer's probability when each layer's stream is decoded. {MEANS_OVER_DRAWS}."
            ),
            read=sentences("The probability is {prob}."),
        ),
    ),
    Question(
        "convergence",
        tc.convergence_depth,
        "Do some conditions take more layers?",
        needs="lens",
        plot=Plot("plot_estimates", {"x": "condition", "color": "lens"}, terms=("depth",)),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=15,
            caption=(
                "The share of the layers that pass before the answer keeps 0.9 of its final "
                f"probability, on prompts that the model gets right. {MEANS_OVER_DRAWS}."
            ),
            read=sentences("The depth is {depth}."),
        ),
    ),
    Question(
        "attribution",
        tc.direct_attribution,
        "Do attention or MLPs write the answer?",
        needs="attribution",
        plot=Plot(
            "plot_estimates",
            {"x": "condition", "color": "term", "reference": 0, "label": "Logit"},
            terms=("attention", "mlp", "embedding"),
        ),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=16,
            caption=(
                "What each kind of component adds directly to the answer's logit. "
                f"{MEANS_OVER_DRAWS}."
            ),
            read=sentences("Attention's share of the absolute contributions is {attention_share}."),
        ),
    ),
    Question(
        "simpson-representation",
        tc.simpson_scan,
        "Do representations go with the circuits' structure and function?",
        needs="lens",
        table="features",
        defaults={"x": STRUCTURAL + FUNCTIONAL, "y": REPRESENTATIONAL},
        across_models=True,
        plot=Plot("plot_simpson"),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=17,
            caption=(
                "Spearman correlations of representational measures with the others, pooled and "
                "within models. Away from the dashed line, pooling misleads."
            ),
            read=read_simpson,
            requires="circuits and representations of several models",
        ),
    ),
)
