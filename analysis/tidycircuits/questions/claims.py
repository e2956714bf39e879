"""Answers that claim something, each no more than its rows' test or interval shows."""

import polars as pl

from tidycircuits.core.result import need
from tidycircuits.plots.words import capitalised, words
from tidycircuits.questions.readings import Finding, Reading, known, listed, named, varying_keys
from tidycircuits_schemas.kinds.design_limits import ALPHA
from tidycircuits_schemas.kinds.differences import benjamini_hochberg

YES = "Yes"
NO = "No"
IN_PART = "In part"
NOT_SHOWN = "Not shown"
UNTESTED = "Not tested"


def not_shown(claim: str) -> Finding:
    return Finding(f"The data leave open whether {claim}.", short=NOT_SHOWN)


def by_test(rows: pl.DataFrame, null: float = 0) -> pl.DataFrame:
    """The rows that have a p-value, each with the `side` of the null on which it is shown to lie.

    That is 1, -1 or 0 for neither. The false discovery rate is held over the rows.
    """
    tested = rows.drop_nulls("p_value")
    rejects = pl.Series(benjamini_hochberg(tested["p_value"].to_numpy()) <= ALPHA)
    return tested.with_columns(side=(pl.col("estimate") - _null(rows, null)).sign() * rejects)


def by_interval(rows: pl.DataFrame, null: float = 0) -> pl.DataFrame:
    """The same for rows that have an interval. Those are not adjusted for their number."""
    above, below = pl.col("conf_low") > _null(rows, null), pl.col("conf_high") < _null(rows, null)
    return rows.drop_nulls("conf_low").with_columns(side=above.cast(int) - below.cast(int))


def _null(rows: pl.DataFrame, null: float) -> pl.Expr:
    return pl.col("chance").fill_null(null) if "chance" in rows else pl.lit(null)


def tested(term: str, claim: str, *, opposite: str | None = None) -> Reading:
    """Whether a term is above 0, or above its chance, by its p-values."""
    return lambda rows: whether(by_test(named(known(rows, term))), claim, opposite)


def bounded(term: str, claim: str, *, opposite: str | None = None, null: float = 0) -> Reading:
    """The same by its intervals."""
    return lambda rows: whether(by_interval(named(known(rows, term)), null), claim, opposite)


def whether(judged: pl.DataFrame, claim: str, opposite: str | None = None) -> Finding:
    """From rows with a `name` and a `side`. The `opposite` is what a row below the null shows."""
    if judged.is_empty():
        return Finding(f"This design allows no test of whether {claim}.", short=UNTESTED)
    keys = varying_keys(judged)
    everywhere = f", in every {_kind_of_row(keys)}" if keys else ""
    above, below = (judged.filter(side=side)["name"] for side in (1, -1))
    if len(above) == len(judged):
        return Finding(f"{capitalised(claim)}{everywhere}.", short=YES)
    if opposite and len(below) == len(judged):
        return Finding(f"{capitalised(opposite)}{everywhere}.", short=NO)
    if len(above):
        return Finding(f"{capitalised(claim)}. That is shown for {listed(above)}.", short=IN_PART)
    if opposite and len(below):
        return Finding(f"{capitalised(opposite)}. That is shown for {listed(below)}.", short=NO)
    return not_shown(claim)


def _kind_of_row(keys: list[str]) -> str:
    if set(keys) <= {"condition_a", "condition_b"}:
        return "pair"
    return words(keys[0]) if len(keys) == 1 else "case"


def apart(term: str, claim: str, comparison: str) -> Reading:
    """Whether some condition's interval lies wholly above another's, all else being equal.

    The `comparison` names the two, as {high} and {low}.
    """

    def read(rows: pl.DataFrame) -> Finding:
        rows = known(rows, term)
        need(rows["condition"].n_unique() > 1, "there is only one condition")
        others = [key for key in varying_keys(rows) if key != "condition"]
        rows = rows.drop_nulls("conf_low")
        if rows.is_empty():
            return whether(rows, claim)
        for alike in rows.partition_by(others, maintain_order=True) if others else [rows]:
            high = alike.sort("conf_low").row(-1, named=True)
            low = alike.sort("conf_high").row(0, named=True)
            if high["conf_low"] > low["conf_high"]:
                said = comparison.format(high=high["condition"], low=low["condition"])
                return Finding(f"{said}, and their intervals do not overlap.", short=YES)
        return not_shown(claim)

    return read


def graded(shares: pl.Series, sentence: str) -> Finding:
    """For a share of what the model does: yes from 90% everywhere, and no if under half is all."""
    shares = shares.round(2)  # as the sentence has them
    if shares.to_numpy().min() >= 0.9:
        return Finding(sentence, short=YES)
    return Finding(sentence, short=NO if shares.to_numpy().max() < 0.5 else IN_PART)


def lowest(term: str, template: str) -> Reading:
    """Names the row with the lowest estimate, as {}."""

    def read(rows: pl.DataFrame) -> Finding:
        ordered = named(known(rows, term)).sort("estimate", maintain_order=True)
        need(len(ordered) > 1, "it was measured in one place only")
        return Finding(template.format(ordered["name"][0]))

    return read
