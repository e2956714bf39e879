"""Questions that patched or ablated activations answer."""

import tidycircuits as tc
from tidycircuits.questions.question import (
    MEANS_OVER_DRAWS,
    InReport,
    Part,
    Plot,
    Question,
)
from tidycircuits.questions.readings import (
    sentences,
)

QUESTIONS: tuple[Question, ...] = (
    Question(
        "interchange",
        tc.interchange_accuracy,
        "Can one prompt's activations stand in for another's?",
        needs="interchange",
        plot=Plot(
            "plot_layers",
            {"color": "term", "label": "Interchange accuracy"},
            terms=("within", "across"),
        ),
        report=InReport(
            part=Part.INTERVENTIONS,
            place=2,
            caption=(
                "How often a patched run gives the source prompt's answer, within and across "
                f"conditions. {MEANS_OVER_DRAWS}. At the last layer's residual stream, the patched "
                "run is the source's own."
            ),
            read=sentences(
                "Within minus across is {gap}.", "Within a condition, the accuracy is {within}."
            ),
        ),
    ),
    Question(
        "das",
        tc.das_accuracy,
        "Does a small subspace carry the answer?",
        needs="das",
        plot=Plot(
            "plot_estimates",
            {"x": "term", "color": "condition", "label": "Interchange accuracy"},
            terms=("learned", "random", "whole"),
        ),
        report=InReport(
            part=Part.INTERVENTIONS,
            place=3,
            caption=(
                "Interchange accuracy on held-out pairs, of the subspace that DAS learned, of "
                f"random ones of its size, and of the whole vector. {MEANS_OVER_DRAWS}."
            ),
            read=sentences(
                "The learned subspace's lead over random ones is {excess}.",
                "Its dimension is {rank}.",
            ),
        ),
    ),
    Question(
        "dissociation",
        tc.dissociation,
        "Do the conditions depend on different components?",
        needs="lesions",
        plot=Plot(
            "plot_estimates",
            {"x": "condition", "color": "lesion", "reference": 0, "label": "Accuracy lost"},
            terms=("cost",),
        ),
        report=InReport(
            part=Part.INTERVENTIONS,
            place=1,
            caption=(
                "The accuracy lost when the attention, or the MLPs, of the chosen layers are "
                f"mean-ablated. {MEANS_OVER_DRAWS}."
            ),
            read=sentences("The cost is {cost}."),
        ),
    ),
)
