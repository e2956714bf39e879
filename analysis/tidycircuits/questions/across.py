"""Questions across the measures of circuits, which `features` gathers in one table."""

import polars as pl

import tidycircuits as tc
from tidycircuits.questions.question import (
    InReport,
    Part,
    Plot,
    Question,
)
from tidycircuits.questions.readings import (
    read_discoveries,
    read_simpson,
    sentences,
)
from tidycircuits.verbs.across.features import FUNCTIONAL, HEADLINE, STRUCTURAL
from tidycircuits.verbs.representation.summaries import REPRESENTATIONAL

_MEASURES = STRUCTURAL + FUNCTIONAL + REPRESENTATIONAL
_PREDICTORS = ("edge_fraction", "skip_fraction", "head_participation")
_MODELS = "circuits of several models"
_RESTATEMENT = 0.999  # two measures that correlate more strongly than this are one measure


def _read_correlations(rows: pl.DataFrame) -> str:
    strength = pl.col("estimate").abs()
    distinct = rows.filter(strength < _RESTATEMENT)
    if distinct.is_empty():
        return "No two measures have a correlation to show."
    top = distinct.sort(strength.round(9), descending=True, maintain_order=True).head(3)
    pairs = (f"{x} and {y} ({r:z.2f})" for x, y, r in top.select("x", "y", "estimate").rows())
    return f"The strongest correlations are of {', '.join(pairs)}."


QUESTIONS: tuple[Question, ...] = (
    Question(
        "features",
        tc.circuit_features,
        "What is every measure of each circuit? (Also `store.features`.)",
        needs="edges",
        returns_data=True,
    ),
    Question(
        "condition-pairs",
        tc.condition_pairs,
        "What are the overlap and transfer of each pair of conditions?",
        needs="edges",
        returns_data=True,
    ),
    Question(
        "conditions",
        tc.compare_conditions,
        "Which measures differ between conditions, or follow their rank?",
        needs="edges",
        table="features",
        defaults={"values": _MEASURES},
        plot=Plot(
            "plot_estimates", {"x": "measure", "color": "model", "reference": 0, "label": "Effect"}
        ),
        report=InReport(
            part=Part.ACROSS,
            place=1,
            heading="Which measures depend on the condition?",
            caption=(
                "For each measure, the share of rank variance between conditions (Kruskal-Wallis) "
                "and the trend along their ranks (Somers' D), with 95% intervals."
            ),
            read=read_discoveries,
        ),
    ),
    Question(
        "trend",
        tc.size_trend,
        "What changes with the size of the model?",
        needs="edges",
        table="features",
        defaults={"values": HEADLINE},
        across_models=True,
        plot=Plot("plot_size_trend", {"values": list(HEADLINE)}, table="features"),
        report=InReport(
            part=Part.ACROSS,
            place=2,
            caption="Each circuit's measures against its model's parameters; lines join the means.",
            read=sentences("Per tenfold parameters, the change is {slope}."),
            requires=f"{_MODELS} of known size",
        ),
    ),
    Question(
        "variance",
        tc.variance_decomposition,
        "Which factors explain a measure?",
        needs="edges",
        table="features",
        defaults={
            "value": "accuracy",
            "factors": ["model", "condition", "draw", "model:condition"],
        },
        across_models=True,
        plot=Plot("plot_estimates", {"x": "term", "label": "Share of variance"}),
        report=InReport(
            part=Part.ACROSS,
            place=3,
            heading="What explains the circuits' accuracy?",
            caption="Shares of the variance in own-condition accuracy, with 95% intervals.",
            read=sentences(
                "The condition's share is {condition}.",
                "The model's is {model}.",
                "The draw's is {draw}.",
            ),
        ),
    ),
    Question(
        "simpson",
        tc.simpson_scan,
        "Does pooling over two or more models reverse or inflate a correlation?",
        needs="edges",
        table="features",
        defaults={"x": STRUCTURAL, "y": FUNCTIONAL + REPRESENTATIONAL},
        across_models=True,
        plot=Plot("plot_simpson"),
        report=InReport(
            part=Part.ACROSS,
            place=4,
            heading="Does pooling over models mislead?",
            caption=(
                "Spearman correlations of structural with functional measures, pooled and within "
                "models. Away from the dashed line, pooling misleads."
            ),
            read=read_simpson,
            requires=_MODELS,
        ),
    ),
    Question(
        "clusters",
        tc.cluster_metrics,
        "Which measures move together?",
        needs="edges",
        table="features",
        defaults={"values": _MEASURES},
        across_models=True,
        plot=Plot("plot_correlations"),
        report=InReport(
            part=Part.ACROSS,
            place=5,
            caption="Spearman correlations within models, in the order of their clustering.",
            read=_read_correlations,
        ),
    ),
    Question(
        "loo",
        tc.loo_prediction,
        "Do some measures predict another?",
        needs="edges",
        table="features",
        defaults={"value": "retention", "predictors": _PREDICTORS},
        report=InReport(
            part=Part.ACROSS,
            place=6,
            heading="Does structure predict retention?",
            read=sentences("Leave-one-out R² is {any}."),
        ),
    ),
    Question(
        "kendall",
        tc.kendall_w,
        "Do the measures rank the conditions alike?",
        needs="edges",
        table="features",
        defaults={"values": ("n_edges", "skip_fraction", "accuracy", "retention")},
        report=InReport(
            part=Part.ACROSS,
            place=8,
            read=sentences("Kendall's W is {concordance}."),
        ),
    ),
    Question(
        "mantel",
        tc.mantel,
        "Do two matrices over conditions correlate?",
        needs="edges",
        table="condition-pairs",
        defaults={"x": "jaccard", "y": "relative_transfer"},
        report=InReport(
            part=Part.ACROSS,
            place=7,
            heading="Do conditions with similar circuits transfer better?",
            read=sentences(
                "Over pairs of conditions, the correlation of overlap and relative transfer is "
                "{any}."
            ),
        ),
    ),
)
