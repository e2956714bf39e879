"""Questions that patched or ablated activations answer."""

import polars as pl

import tidycircuits as tc
from tidycircuits.core.result import need
from tidycircuits.plots.words import words
from tidycircuits.questions.claims import IN_PART, NO, YES, by_interval, graded, not_shown
from tidycircuits.questions.question import InReport, Part, Plot, Question
from tidycircuits.questions.readings import Finding, filled, known, listed, named, reading

_NOTABLE = 0.1  # of accuracy


def _answer_interchange(rows: pl.DataFrame) -> Finding:
    gaps = by_interval(named(known(rows, "gap")))
    need(len(gaps), "there is only one draw")
    worse = gaps.filter(pl.col("conf_low") > _NOTABLE)["name"]
    if len(worse):
        return Finding(
            f"It does worse across conditions, by over {_NOTABLE}, at {listed(worse)}.", short=NO
        )
    if gaps["conf_high"].to_numpy().max() < _NOTABLE:
        return Finding(
            f"Nowhere does it work over {_NOTABLE} less often across conditions.",
            short=YES,
        )
    return not_shown(f"it works over {_NOTABLE} less often across conditions than within one")


def _answer_das(rows: pl.DataFrame) -> Finding:
    sentence = (
        "Patching {rank:.0f} learned directions gives the other prompt's answer {learned:.0%} "
        "of the time."
    )
    return graded(known(rows, "learned")["estimate"], filled(rows, sentence))


def _answer_dissociation(rows: pl.DataFrame) -> Finding:
    costs = known(rows, "cost").drop_nulls("conf_low")
    need(costs["condition"].n_unique() > 1, "it takes two conditions in two draws")
    said = []
    for (lesion,), alike in costs.group_by("lesion", maintain_order=True):
        least = alike["conf_high"].to_numpy().min()
        needy = alike.filter(pl.col("conf_low") > least + _NOTABLE)["condition"]
        if len(needy):
            said.append(f"Losing the {words(str(lesion))} blocks costs more on {listed(needy)}.")
    if not said:
        return not_shown("some condition needs attention or MLPs more than another")
    return Finding(" ".join(said), short=YES if len(said) > 1 else IN_PART)


QUESTIONS: tuple[Question, ...] = (
    Question(
        "interchange",
        tc.interchange_accuracy,
        "Can one prompt's activations stand in for another's?",
        needs="interchange",
        plot=Plot(
            "plot_layers",
            {"color": "term", "label": "Share of the pairs"},
            terms={"within": "from the same condition", "across": "from another condition"},
        ),
        report=InReport(
            part=Part.INTERVENTIONS,
            place=2,
            heading="Does a patch from another condition work as well as one from the same?",
            caption=(
                "How often a run gives another prompt's answer, when that prompt's activations "
                "are patched in. At the last layer's residual stream, the patched run is that "
                "prompt's own."
            ),
            read=reading(_answer_interchange, "Within minus across is {gap}."),
        ),
    ),
    Question(
        "das",
        tc.das_accuracy,
        "Does a small subspace carry the answer?",
        needs="das",
        plot=Plot(
            "plot_estimates",
            {"x": "term", "color": "condition", "label": "Share of the pairs"},
            terms={
                "learned": "learned directions",
                "random": "as many random ones",
                "whole": "the whole vector",
            },
        ),
        report=InReport(
            part=Part.INTERVENTIONS,
            place=3,
            heading="Was a small subspace found that carries the answer?",
            caption=(
                "How often a run gives another prompt's answer, when some directions of that "
                "prompt's activations are patched in. They were learned on other pairs, by "
                "distributed alignment search."
            ),
            read=reading(
                _answer_das,
                "Their lead over random ones is {excess}.",
                "The whole vector gives {whole}.",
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
            terms={"cost": "cost"},
        ),
        report=InReport(
            part=Part.INTERVENTIONS,
            place=1,
            caption=(
                "The accuracy that is lost when the attention, or the MLPs, of the chosen layers "
                "are replaced by their mean output."
            ),
            read=reading(_answer_dissociation, "The cost is {cost}."),
        ),
    ),
)
