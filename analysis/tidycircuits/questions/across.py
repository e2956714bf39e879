"""Questions across the measures of circuits, which `features` gathers in one table."""

import polars as pl

import tidycircuits as tc
from tidycircuits.core.result import need
from tidycircuits.plots.words import words
from tidycircuits.questions.claims import NO, YES, bounded, by_interval, tested
from tidycircuits.questions.question import InReport, Part, Plot, Question
from tidycircuits.questions.readings import Finding, known, listed, reading
from tidycircuits.verbs.across.features import FUNCTIONAL, HEADLINE, STRUCTURAL
from tidycircuits.verbs.representation.summaries import REPRESENTATIONAL
from tidycircuits_schemas.kinds.design_limits import ALPHA

_MEASURES = STRUCTURAL + FUNCTIONAL + REPRESENTATIONAL
_PREDICTORS = ("edge_fraction", "skip_fraction", "head_participation")
_MODELS = "circuits of several models"
_FACTORS = {
    "model": "the model",
    "condition": "the condition",
    "draw": "the draw",
    "model:condition": "model and condition together",
    "residual": "what is left over",
}
_RESTATEMENT = 0.999  # two measures that correlate more strongly than this are one measure


def _read_conditions(rows: pl.DataFrame) -> Finding:
    n_tests = rows["p_adjusted"].count()
    need(n_tests, rows["reason"][0])
    rejected = rows.filter(pl.col("p_adjusted") <= ALPHA)
    figures = f"{len(rejected)} of {n_tests} tests reject, at a false discovery rate of 5%."
    if rejected.is_empty():
        return Finding("None is shown to.", figures)
    strongest = rejected.sort("p_value", maintain_order=True)["measure"].unique(maintain_order=True)
    return Finding(f"The clearest first: {listed(map(words, strongest))}.", figures)


def _read_trend(rows: pl.DataFrame) -> Finding:
    slopes = known(rows, "slope")
    judged = by_interval(slopes)
    changes = [
        f"{words(name)} {slope:+.2f}" for name, slope in slopes["measure", "estimate"].rows()
    ]
    figures = f"Per tenfold parameters: {listed(changes, len(changes))}."
    if judged.is_empty():
        return Finding("That cannot be tested with fewer than three models.")
    said = [
        f"These {verb}: {listed(map(words, names))}."
        for side, verb in ((1, "rise"), (-1, "fall"))
        if len(names := judged.filter(side=side)["measure"])
    ]
    return Finding(" ".join(said) or "No measure is shown to.", figures)


def _answer_variance(rows: pl.DataFrame) -> Finding:
    most = known(rows).sort("estimate").row(-1, named=True)
    return Finding(f"The largest share of its variance is that of {_FACTORS[most['term']]}.")


def read_simpson(rows: pl.DataFrame) -> Finding:
    flags = rows["flag"]
    need(flags.count(), "there is only one model, or no measure varies")
    n_reversed, n_doubled = ((flags == flag).sum() for flag in ("reversal", "attenuation"))
    figures = (
        f"Of {flags.count()} pairs of measures, pooling reverses {n_reversed} correlations, and "
        f"more than doubles {n_doubled} others."
    )
    if n_reversed or n_doubled:
        return Finding("Some correlations are not what they are within models.", figures, YES)
    return Finding("No correlation is reversed or doubled.", figures, NO)


def _read_correlations(rows: pl.DataFrame) -> Finding:
    strength = pl.col("estimate").abs()
    distinct = known(rows).filter(strength < _RESTATEMENT)
    need(len(distinct), "no two distinct measures vary")
    top = distinct.sort(strength.round(9), descending=True, maintain_order=True).head(3)
    pairs = listed(f"{words(x)} with {words(y)}" for x, y in top.select("x", "y").rows())
    values = listed(f"{value:z.2f}" for value in top["estimate"])
    return Finding(f"Most closely: {pairs}.", f"Their correlations are {values}.")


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
            "plot_estimates",
            {"x": "measure", "color": "model", "reference": 0, "label": "Effect"},
            terms={"difference": "share of rank variance", "trend": "trend along the order"},
            is_large=True,
        ),
        report=InReport(
            part=Part.ACROSS,
            place=1,
            heading="Which measures of a circuit depend on the condition?",
            caption=(
                "The size of each effect, from Kruskal-Wallis tests or, for an order, as Somers' D."
            ),
            read=_read_conditions,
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
            read=_read_trend,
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
        plot=Plot(
            "plot_estimates",
            {"x": "term", "color": "model", "label": "Share of variance"},
            terms=_FACTORS,
        ),
        report=InReport(
            part=Part.ACROSS,
            place=3,
            heading="What explains the circuits' accuracy?",
            caption="Shares of the variance of the circuits' accuracy on their own condition.",
            read=reading(
                _answer_variance, "The condition's share is {condition}.", "The model's is {model}."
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
        plot=Plot("plot_correlations", is_large=True),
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
            heading="Does a circuit's shape predict how much accuracy it keeps?",
            read=reading(
                bounded(
                    "all",
                    "its size, its layer-skipping edges and its heads together beat a constant",
                ),
                "Their leave-one-out R² is {all}.",
            ),
        ),
    ),
    Question(
        "kendall",
        tc.kendall_w,
        "Do the measures order the conditions alike?",
        needs="edges",
        table="features",
        defaults={"values": ("n_edges", "skip_fraction", "accuracy", "retention")},
        report=InReport(
            part=Part.ACROSS,
            place=8,
            read=reading(
                tested(
                    "concordance", "size, layer skipping and accuracy order the conditions alike"
                ),
                "Kendall's W is {concordance}.",
            ),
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
            read=reading(
                tested("any", "two conditions' circuits transfer better the more they overlap"),
                "Over pairs of conditions, the correlation is {any}.",
            ),
        ),
    ),
)
