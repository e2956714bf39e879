"""The report's questions, each with the analysis that answers it and a way to read the result."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import plotnine as p9
import polars as pl

from tidycircuits.frames import Row
from tidycircuits.plots.estimates import plot_estimates, plot_jaccard, plot_verdict
from tidycircuits.plots.matrix import plot_transfer_matrix
from tidycircuits.plots.style import group_name, key_columns


@dataclass(frozen=True)
class Section:
    analysis: str
    question: str
    caption: str  # also the figure's alternative text
    read: Callable[[pl.DataFrame], str]  # one group's rows, in words
    plot: Callable[..., p9.ggplot]
    plot_options: dict[str, Any] = field(default_factory=dict)
    terms: tuple[str, ...] = ()  # those that are drawn, if not all

    def figure(self, rows: pl.DataFrame) -> p9.ggplot:
        drawn = rows.filter(pl.col("term").is_in(self.terms)) if self.terms else rows
        return self.plot(drawn, **self.plot_options)

    @property
    def code(self) -> str:
        """The line of Python that does what `figure` does."""
        chosen = f'.filter(pl.col("term").is_in({list(self.terms)}))' if self.terms else ""
        options = "".join(f", {name}={value!r}" for name, value in self.plot_options.items())
        line = (
            f"tc.analyze(store, {self.analysis!r}){chosen}.pipe(tc.{self.plot.__name__}{options})"
        )
        return line.replace("'", '"')

    def readings(self, rows: pl.DataFrame) -> Iterator[tuple[str, str]]:
        keys = [name for name in key_columns(rows) if not name.endswith("condition")]
        for part in rows.partition_by(keys, maintain_order=True) if keys else [rows]:
            yield group_name(part.row(0, named=True), keys), self.read(part)


def effect(row: Row) -> str:
    """An estimate with whatever is known of its uncertainty."""
    if row["estimate"] is None:
        return f"not available ({row['reason']})"
    details = [row["reason"]] if row["reason"] else []
    if row["p_value"] is not None:
        details.insert(0, f"p = {row['p_value']:.2g}")
    if row["conf_low"] is not None:
        level = f"{row['conf_level']:.0%}"
        details.insert(0, f"{level} interval {row['conf_low']:.3f} to {row['conf_high']:.3f}")
    return f"{row['estimate']:.3f}" + (f" ({'; '.join(details)})" if details else "")


def _by_term(rows: pl.DataFrame) -> dict[str, Row]:
    return {row["term"]: row for row in rows.to_dicts()}


def _extremes(rows: pl.DataFrame, shape: str) -> str:
    low, high = (rows.sort("estimate", "condition").row(i, named=True) for i in (0, -1))
    if low["estimate"] == high["estimate"]:
        return format(low["estimate"], shape)
    ends = (f"{row['estimate']:{shape}} ({row['condition']})" for row in (low, high))
    return "from {} to {}".format(*ends)


def _read_verdict(rows: pl.DataFrame) -> str:
    row = rows.row(0, named=True)
    if row["least_margin"] is None:
        return str(row["reason"])
    return (
        f"The least margin that would give equivalence is {row['least_margin']:.3f}. The condition "
        f"furthest from equivalence is {row['worst_condition']}."
    )


def _read_size(rows: pl.DataFrame) -> str:
    return f"The mean number of edges is {_extremes(rows, ',.0f')}."


def _read_faithfulness(rows: pl.DataFrame) -> str:
    circuit, retention = rows.filter(term="circuit"), rows.filter(term="retention")
    text = f"The circuits' accuracy on their own condition is {_extremes(circuit, '.2f')}."
    if len(known := retention.drop_nulls("estimate")):
        return f"{text} Relative to the model's, that is {_extremes(known, '.0%')}."
    return f"{text} Retention is {effect(retention.row(0, named=True))}."


def _read_jaccard(rows: pl.DataFrame) -> str:
    terms = _by_term(rows)
    if terms["gap"]["estimate"] is None:
        return f"Between conditions, the index is {effect(terms['between'])}. The gap is {effect(terms['gap'])}."
    return (
        f"Two circuits share {terms['within']['estimate']:.1%} of their edges within a condition "
        f"and {terms['between']['estimate']:.1%} between conditions. The gap is {effect(terms['gap'])}."
    )


def _read_matrix(rows: pl.DataFrame) -> str:
    own = pl.col("condition") == pl.col("test_condition")
    tests = rows.group_by("test_condition").agg(
        own=pl.col("estimate").filter(own).max(), other=pl.col("estimate").filter(~own).max()
    )
    if (tests := tests.drop_nulls()).is_empty():
        return "No test set has results for both its own circuits and others."
    best = (tests["own"] > tests["other"] + 1e-12).sum()
    return f"A condition's own circuits beat all others on {best} of {len(tests)} test conditions."


def _read_transfer(rows: pl.DataFrame) -> str:
    terms = _by_term(rows)
    return (
        f"The advantage is {effect(terms['advantage'])}. Transfer efficiency, the share of the "
        f"gain over the core that other circuits also give, is {effect(terms['efficiency'])}."
    )


SECTIONS = (
    Section(
        "verdict",
        "Are the circuits interchangeable?",
        "How much more accurate a condition's own circuit is than the other conditions' circuits "
        "on the same prompts, with a 90% interval. Inside the shaded margin, they are equivalent.",
        _read_verdict,
        plot_verdict,
    ),
    Section(
        "size",
        "How large are the circuits?",
        "Edges per circuit, by condition: the mean over draws with a 95% interval.",
        _read_size,
        plot_estimates,
        {"x": "condition"},
    ),
    Section(
        "faithfulness",
        "Do the circuits do what the model does?",
        "Accuracy of each circuit on its own condition's test prompts, beside the model's: the "
        "mean over draws with a 95% interval.",
        _read_faithfulness,
        plot_estimates,
        {"x": "condition", "color": "term"},
        terms=("circuit", "model"),
    ),
    Section(
        "jaccard",
        "Do conditions use different edges?",
        "Jaccard index of circuits from different draws, within and between conditions, with 95% "
        "intervals. Overlap within a condition shows how noisy discovery is.",
        _read_jaccard,
        plot_jaccard,
    ),
    Section(
        "transfer-matrix",
        "Does each circuit work on the other conditions?",
        "Accuracy of each condition's circuits (rows) on each condition's prompts (columns), "
        "averaged over draws. Test sets differ in difficulty, so compare within a column.",
        _read_matrix,
        plot_transfer_matrix,
    ),
    Section(
        "transfer",
        "How large is the own-condition advantage?",
        "Own minus cross-condition accuracy, on average and on the condition where it is furthest "
        "from 0, with 95% intervals.",
        _read_transfer,
        plot_estimates,
        {"x": "term", "reference": 0},
        terms=("advantage", "worst_advantage"),
    ),
)
