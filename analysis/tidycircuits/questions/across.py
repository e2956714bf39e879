"""This package's part of the report."""

from tidycircuits.plots.estimates import plot_estimates
from tidycircuits.plots.matrix import plot_correlations
from tidycircuits.plots.relations import plot_power, plot_simpson, plot_size_trend
from tidycircuits.questions import readings
from tidycircuits.questions.readings import sentences
from tidycircuits.questions.section import Section
from tidycircuits.verbs.across.features import HEADLINE

_MODELS = "circuits of several models"

_SECTIONS = (
    Section(
        "conditions",
        "Which measures depend on the condition?",
        "For each measure, the share of rank variance between conditions (Kruskal-Wallis) and the "
        "trend along their ranks (Somers' D), with 95% intervals.",
        readings.discoveries,
        plot_estimates,
        {"x": "measure", "color": "model", "reference": 0, "label": "Effect"},
    ),
    Section(
        "trend",
        "What changes with the size of the model?",
        "Each circuit's measures against its model's parameters; lines join the means.",
        sentences("Per tenfold parameters, the change is {slope}."),
        plot_size_trend,
        {"values": list(HEADLINE)},
        drawn="features",
        needs=f"{_MODELS} of known size",
    ),
    Section(
        "variance",
        "What explains the circuits' accuracy?",
        "Shares of the variance in own-condition accuracy, with 95% intervals.",
        sentences(
            "The condition's share is {condition}.",
            "The model's is {model}.",
            "The draw's is {draw}.",
        ),
        plot_estimates,
        {"x": "term", "label": "Share of variance"},
    ),
    Section(
        "simpson",
        "Does pooling over models mislead?",
        "Spearman correlations of structural with functional measures, pooled and within models. "
        "Away from the dashed line, pooling misleads.",
        readings.simpson,
        plot_simpson,
        needs=_MODELS,
    ),
    Section(
        "clusters",
        "Which measures move together?",
        "Spearman correlations within models, in the order of their clustering.",
        readings.correlations,
        plot_correlations,
    ),
    Section(
        "loo", "Does structure predict retention?", "", sentences("Leave-one-out R² is {any}.")
    ),
    Section(
        "mantel",
        "Do conditions with similar circuits transfer better?",
        "",
        sentences(
            "Over pairs of conditions, the correlation of overlap and relative transfer is {any}."
        ),
    ),
    Section(
        "kendall",
        "Do the measures rank the conditions alike?",
        "",
        sentences("Kendall's W is {concordance}."),
    ),
    Section(
        "power",
        "How large should the next study be?",
        "The chance of detecting this study's Jaccard gap, of showing equivalence, and of finding "
        "specialisation, in simulated studies with this one's effects and noise; with 95% "
        "intervals.",
        readings.power,
        plot_power,
    ),
)

PARTS: dict[str, tuple[Section, ...]] = {"Across measures": _SECTIONS}
