"""Questions on representations: what the activations hold, and how the answer is read out."""

import polars as pl

import tidycircuits as tc
from tidycircuits.questions.across import read_simpson
from tidycircuits.questions.claims import apart, graded, lowest, tested
from tidycircuits.questions.question import InReport, Part, Plot, Question
from tidycircuits.questions.readings import (
    Finding,
    Reading,
    filled,
    known,
    listed,
    reading,
    says,
    span,
)
from tidycircuits.verbs.across.features import FUNCTIONAL, STRUCTURAL
from tidycircuits.verbs.representation.summaries import REPRESENTATIONAL

_CONDITIONS = "activations of several conditions: add [representation] to the study"
_RANKS = "activations of three conditions with ranks"
_NEURONS = 'pre-activations: add "mlp_pre" to the sites of [[representation.activations]]'
_INSIDE = (
    'activations of circuits: set inside = ["full", "discovered"] in [[representation.activations]]'
)


def _alike(term: str, template: str) -> Reading:
    return lambda rows: graded(known(rows, term)["estimate"], filled(rows, template))


def _answer_lens(rows: pl.DataFrame) -> Finding:
    estimate = pl.col("estimate")
    curves = known(rows, "prob").sort("layer").group_by("lens", "condition")
    firsts = curves.agg(pl.col("layer").filter(estimate >= estimate.last() / 2).min())
    said = []
    for lens in firsts.sort("lens", "layer", "condition").partition_by("lens"):
        places = [
            f"layer {alike['layer'][0]}"
            + (f" on {listed(alike['condition'], 3)}" if len(alike) < len(lens) else "")
            for alike in lens.partition_by("layer")
        ]
        said.append(f"By the {lens['lens'][0]} lens, that is in {'; in '.join(places)}.")
    return Finding(" ".join(["It appears when it first has half its final probability.", *said]))


def _read_information(rows: pl.DataFrame) -> Finding:
    bits = known(rows, "bits")["estimate"]
    if (bits <= 0).all():
        return Finding("Their first ten principal components tell nothing that was detected.")
    return Finding(f"Their first ten principal components tell {span(bits.clip(0), '.2f')} bits.")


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
                "Purity: the share of the ten nearest prompts with another answer that have the "
                "same condition."
            ),
            read=reading(
                tested(
                    "purity", "a prompt's neighbours share its condition more often than by chance"
                ),
                "That share is {purity}.",
            ),
            requires=_CONDITIONS,
        ),
    ),
    Question(
        "probe",
        tc.linear_probe,
        "Can the condition be read from the activations?",
        needs="activations",
        plot=Plot(
            "plot_layers",
            {"color": "term", "label": "Accuracy"},
            terms={"accuracy": "true labels", "shuffled": "shuffled labels"},
        ),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=1,
            caption=(
                "Balanced accuracy of a linear classifier of the condition, on prompts whose "
                "answer it has not seen."
            ),
            read=reading(
                tested("excess", "a linear probe does better than one trained on shuffled labels"),
                "Its accuracy is {accuracy}.",
                "On shuffled labels it is {shuffled}.",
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
            heading="Do the conditions' activations lie apart?",
            caption=(
                "Separation: the squared distance between the conditions' means, over the "
                "variance within them."
            ),
            read=reading(
                tested("separation", "their means are further apart than noise would put them"),
                "Their squared distance, over the variance within them, is {separation}.",
            ),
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
                "Spearman's correlation of the distances between the conditions' means and "
                "between their ranks."
            ),
            read=reading(
                tested("correlation", "distances between the conditions follow their order"),
                "The correlation is {correlation}.",
            ),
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
            caption="Held-out R² of a ridge regression of the condition's rank on the activations.",
            read=reading(
                tested(
                    "r_squared", "one direction predicts the condition's rank on held-out prompts"
                ),
                "Its R² is {r_squared}.",
            ),
            requires=_RANKS,
        ),
    ),
    Question(
        "information",
        tc.mutual_information,
        "How much do the activations tell of the condition?",
        needs="activations",
        plot=Plot("plot_layers", terms={"bits": "bits"}),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=4,
            caption="Mutual information of the condition and the first ten principal components.",
            read=reading(
                _read_information, "The estimate, which noise can take below 0, is {bits}."
            ),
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
            caption=(
                "The intrinsic dimension, as estimated from each prompt's 5 to 20 nearest "
                "neighbours."
            ),
            read=reading(says("They fill about {dimension:.0f}."), "The estimate is {dimension}."),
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
            caption="The share of MLP neurons that differ between conditions at p < 0.01.",
            read=reading(
                tested("selective", "more neurons differ between conditions than by chance"),
                "Their share is {selective}.",
            ),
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
            caption=(
                "The Gini index of absolute pre-activations: 0 if all neurons are equally active, "
                "and 1 if only one is."
            ),
            read=says(
                "On a scale from 0 (even) to 1 (one neuron), their Gini index is {gini:.2f}."
            ),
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
            caption=(
                "Linear CKA of each circuit's activations with the model's, on the same prompts."
            ),
            read=reading(_alike("cka", "Their CKA with the model is {cka:.2f}."), "It is {cka}."),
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
            caption=(
                "Linear CKA of the activations of two conditions' circuits, on the same prompts."
            ),
            read=reading(_alike("cka", "Their CKA with each other is {cka:.2f}."), "It is {cka}."),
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
            caption="Linear CKA of each layer with the one before, on the same prompts.",
            read=reading(
                lowest("cka", "It changes most at {}."), "CKA with the layer before is {cka}."
            ),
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
                "Spearman's correlation, across neurons, of their selectivity in the circuit and "
                "in the model."
            ),
            read=reading(
                _alike(
                    "correlation",
                    "Selectivity in circuit and model correlates at {correlation:.2f}.",
                ),
                "That is {correlation}.",
            ),
            requires=f"pre-{_INSIDE}",
        ),
    ),
    Question(
        "lens",
        tc.lens_curve,
        "In which layer does the answer appear?",
        needs="lens",
        plot=Plot(
            "plot_layers",
            {"color": "condition", "label": "Probability"},
            terms={"prob": "probability"},
        ),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=14,
            caption=(
                "The answer's probability when each layer's residual stream is decoded: directly "
                "(the logit lens), or through a learned map (the tuned lens)."
            ),
            read=_answer_lens,
        ),
    ),
    Question(
        "convergence",
        tc.convergence_depth,
        "Do some conditions take more layers?",
        needs="lens",
        plot=Plot(
            "plot_estimates",
            {"x": "condition", "color": "lens", "label": "Share of the layers"},
            terms={"depth": "depth"},
        ),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=15,
            caption=(
                "The share of the layers that pass before the answer keeps 0.9 of its final "
                "probability, on prompts that the model gets right."
            ),
            read=reading(
                apart(
                    "depth",
                    "the answer comes later in some",
                    "The answer comes later on {high} than on {low}",
                ),
                "As a share of the layers, it takes {depth}.",
            ),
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
            terms={"attention": "attention", "mlp": "MLPs", "embedding": "the embedding"},
        ),
        report=InReport(
            part=Part.REPRESENTATIONS,
            place=16,
            heading="How much of the answer do attention and MLPs write?",
            caption="What each kind of component adds directly to the answer's logit.",
            read=reading(
                says(
                    "Attention makes {attention_share:.0%} of the direct contributions to "
                    "its logit."
                ),
                "That share is {attention_share}.",
            ),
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
            heading="Does pooling over models mislead about representations?",
            caption=(
                "Spearman correlations of representational measures with the others, pooled and "
                "within models. Away from the dashed line, pooling misleads."
            ),
            read=read_simpson,
            requires="circuits and representations of several models",
        ),
    ),
)
