"""A sentence of the report claims no more than its rows show."""

import polars as pl
import pytest

import tidycircuits as tc
from tidycircuits.questions import claims
from tidycircuits.questions.abstraction_words import BUILT_IN, overall_support, with_claims
from tidycircuits.questions.verdict_words import overall_verdict


def rows_of(*results):
    """From (estimate, half the interval's width, p-value), each of a condition."""
    return pl.DataFrame(
        [
            (f"c{i}", "lead", estimate, estimate - reach, estimate + reach, p_value, None)
            for i, (estimate, reach, p_value) in enumerate(results)
        ],
        {"condition": str, "term": str}
        | dict.fromkeys(["estimate", "conf_low", "conf_high", "p_value"], float)
        | {"reason": str},
        orient="row",
    )


@pytest.mark.parametrize(
    ("results", "short", "words"),
    [
        ([(1, 0.5, 0.01), (2, 0.5, 0.02)], "Yes", "It leads, in every condition."),
        ([(1, 0.5, 0.01), (2, 3, 0.3)], "In part", "That is shown for c0."),
        ([(-1, 0.5, 0.01), (2, 3, 0.3)], "No", "It trails. That is shown for c0."),
        ([(9, 10, 0.06)], "Not shown", "leave open whether it leads"),
        ([(1, 0.9, 0.04), (0, 1, 0.9), (0, 1, 0.8)], "Not shown", "leave open"),  # one of three
        ([(1, 0.5, None)], "Not tested", "allows no test"),
    ],
)
def test_a_yes_or_a_no_takes_a_test_that_allows_for_the_number_of_rows(results, short, words):
    finding = claims.tested("lead", "it leads", opposite="it trails")(rows_of(*results))

    assert finding.short == short
    assert words in finding.answer


@pytest.mark.parametrize(("reach", "short"), [(0.4, "Yes"), (0.6, "Not shown")])
def test_conditions_are_said_to_differ_only_if_their_intervals_part(reach, short):
    read = claims.apart("lead", "they differ", "{high} is above {low}")

    assert read(rows_of((0, reach, None), (1, reach, None))).short == short


def test_one_specialised_setting_among_several_is_not_the_whole_answer():
    verdicts = [tc.analyze(name, "verdict") for name in ("two-route", "two-route-twin")]
    genuine, other = (rows.with_columns(model=pl.lit(f"m{i}")) for i, rows in enumerate(verdicts))
    both = pl.concat([genuine, other]).select("model", pl.exclude("model"))

    assert [overall_verdict(rows).short for rows in (*verdicts, both)] == [
        "Yes",
        "No",
        "It depends",
    ]


def test_a_rejection_under_the_published_criterion_alone_decides_nothing():
    store = tc.open("mdl-gpt2-ioi")
    rows = with_claims(store, tc.mdl_summary(store))

    assert overall_support(rows.filter(design="locked")).short == "Undecided"
    assert overall_support(rows).short == "Not shown"


@pytest.mark.parametrize("name", ["mdl-planted", "mdl-equality"])
def test_what_a_built_in_hypothesis_is_said_to_claim_is_what_it_computes(name):
    meanings = {
        "the answer is the name that is not repeated": lambda v: v["N2" if v["R"] == "1" else "N1"],
        "the answer is the name that is repeated": lambda v: v[f"N{v['R']}"],
        "the answer is the first name": lambda v: v["N1"],
        "the answer is the second name": lambda v: v["N2"],
        "the answer is yes if both pairs are equal, or neither is": lambda v: (
            "yes" if v["left"] == v["right"] else "no"
        ),
        "the answer is yes if both pairs are equal": lambda v: (
            "yes" if v["left"] == v["right"] == "True" else "no"
        ),
    }
    store = tc.open(name)
    run = store.table("mdl_runs").row(0, named=True)
    variables = store.table("mdl_variables").filter(run_id=run["run_id"])
    table = store.table("mdl_hypotheses").filter(run_id=run["run_id"]).drop("run_id")

    for hypothesis, combination, y in table.rows():
        digit = combination // pl.col("stride") % pl.len().over("variable")
        values = dict(variables.filter(pl.col("z") == digit).select("variable", "label").rows())
        assert meanings[BUILT_IN[run["setting"]][hypothesis]](values) == run["answers"].split()[y]
