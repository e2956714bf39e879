"""One question of the report: its analysis, its figure and its reading."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from inspect import signature
from typing import Any

import plotnine as p9
import polars as pl

from tidycircuits.plots.style import group_name
from tidycircuits.questions.catalogue import ANALYSES
from tidycircuits.questions.readings import Reading, group_columns
from tidycircuits.store import StoreTables
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED

MAX_GROUPS_DRAWN = 9
OVER_DRAWS = "means over draws with 95% intervals."  # the end of many captions


@dataclass(frozen=True)
class Section:
    analysis: str
    question: str
    caption: str  # also the figure's alternative text
    read: Reading
    plot: Callable[..., p9.ggplot] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    terms: tuple[str, ...] = ()  # those that are drawn, if not all
    drawn: str | None = None  # the store's table that is drawn, if not the result
    arguments: dict[str, Any] = field(default_factory=dict)  # of the analysis
    needs: str | None = None  # what it takes to get a result, beyond the analysis's table
    needs_several: tuple[str, ...] = ()  # the result says nothing unless one of these varies

    def at_margin(self, margin: float) -> "Section":
        """The section with another margin of equivalence, if it has one."""
        has_one = "margin" in signature(ANALYSES[self.analysis].verb).parameters
        if not has_one or margin == METRIC_NAMED["accuracy"].margin:
            return self
        return replace(self, arguments={"margin": margin})

    def applies(self, store: StoreTables, rows: pl.DataFrame) -> bool:
        """Whether the store has what the section `needs`."""
        if self.needs_several:
            tables = (rows, store.circuits.select("model"))
            return any(
                t[name].n_unique() > 1 for t in tables for name in self.needs_several if name in t
            )
        return not self.needs or bool(rows["estimate"].count())

    def figure(self, store: StoreTables, rows: pl.DataFrame) -> tuple[p9.ggplot | None, bool]:
        """The figure if there is anything to draw, and whether it had to leave groups out."""
        data = getattr(store, self.drawn) if self.drawn else rows
        data = data.filter(pl.col("term").is_in(self.terms)) if self.terms else data
        if self.plot is None or ("estimate" in data and not data["estimate"].count()):
            return None, False
        keys = group_columns(rows)
        shown = rows.select(keys).unique(maintain_order=True)
        if cut := len(shown) > MAX_GROUPS_DRAWN:
            shown = shown.head(MAX_GROUPS_DRAWN).rename(
                {"discovery": "method"} if "method" in data and "term" not in data else {},
                strict=False,
            )
            data = data.join(shown, shown.columns, "semi", nulls_equal=True, maintain_order="left")
        return self.plot(data, **self.options), cut

    @property
    def code(self) -> str:
        """The Python that remakes the table and the figure."""
        line = f"tc.analyze(store, {self.analysis!r}{_keywords(self.arguments)})"
        if self.drawn:
            line += f"\nstore.{self.drawn}"
        if self.terms:
            line += f".filter(pl.col('term').is_in({list(self.terms)}))"
        if self.plot:
            line += f".pipe(tc.{self.plot.__name__}{_keywords(self.options)})"
        return line.replace("'", '"')

    def readings(self, rows: pl.DataFrame) -> Iterator[tuple[str, str]]:
        """Each reading, with the groups that it is of."""
        keys, groups = group_columns(rows), defaultdict(list)
        for part in rows.partition_by(keys, maintain_order=True) if keys else [rows]:
            groups[self.read(part)].append(
                group_name(part.row(0, named=True), keys) if keys else ""
            )
        return (("; ".join(names), text) for text, names in groups.items())


def _keywords(values: dict[str, Any]) -> str:
    return "".join(f", {name}={value!r}" for name, value in values.items())
