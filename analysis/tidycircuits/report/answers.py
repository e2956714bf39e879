"""What the report shows of one question: its table, its plot, its readings and its code."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from tidycircuits.io.formats.flat_tables import cell_text, to_csv
from tidycircuits.questions.analyzing import NothingToShow, analyze
from tidycircuits.questions.choices import chosen_metric
from tidycircuits.questions.question import InReport, Plot, Question
from tidycircuits.questions.readings import GroupReading, setting_columns
from tidycircuits.store import StoreTables
from tidycircuits_schemas.errors import InputError, options_as_flags
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED

if TYPE_CHECKING:
    from plotnine import ggplot

MAX_GROUPS_DRAWN = 9
_ROWS_SHOWN = 200
_READINGS_SHOWN = 30


class ShownTable(NamedTuple):
    header: list[str]
    body: list[list[str]]
    hidden: int  # the number of rows that are left out


@dataclass(frozen=True)
class Answer:
    """A question on one store. If the store cannot answer it, `missing` says what would."""

    name: str
    heading: str
    caption: str
    missing: str | None = None
    rows: pl.DataFrame = field(default_factory=pl.DataFrame)
    readings: list[GroupReading] = field(default_factory=list)
    code: str = ""
    plot: "ggplot | None" = None
    cut: bool = False  # whether the plot leaves groups out
    svg: bytes | None = None  # the plot, once it is drawn

    @property
    def table(self) -> ShownTable:
        return shown_table(self.rows)

    @property
    def figure_uri(self) -> str | None:
        return _uri("image/svg+xml", self.svg) if self.svg else None

    @property
    def csv_uri(self) -> str:
        rounded = self.rows.with_columns(pl.col(pl.Float64).round_sig_figs(8))
        return _uri("text/csv", to_csv(rounded).encode())


def answer(store: StoreTables, question: Question, margin: float | None = None) -> Answer:
    """Run a question of the report. `margin` is that of the verdicts, if not the usual one."""
    report = question.report
    assert report is not None
    metric = chosen_metric(store) or METRIC_NAMED["accuracy"]
    caption = report.caption.replace("{metric}", metric.label)
    blank = Answer(question.name, report.heading or question.asks, caption)
    options: dict[str, Any] = {}
    is_verdict = "margin" in question.options and question.needs == "circuits"
    if is_verdict and margin not in (None, metric.margin):
        options["margin"] = margin

    requirement = f"This needs {report.requires}"
    try:
        with options_as_flags():  # so that Python and the command write the same page
            rows = analyze(store, question.name, **options)
    except InputError as error:
        if report.requires and isinstance(error, NothingToShow):
            return replace(blank, missing=requirement)
        return replace(blank, missing=str(error).replace(str(store.path), "The store", 1))
    if not _meets(report, store, rows):
        return replace(blank, missing=requirement)

    answered = replace(
        blank,
        rows=rows,
        readings=report.readings(rows)[:_READINGS_SHOWN],
        code=_code(question, options),
    )
    return _with_plot(answered, question.plot, store) if question.plot else answered


def shown_table(rows: pl.DataFrame) -> ShownTable:
    """The first rows as text, without the columns that are empty."""
    filled = rows.select(name for name in rows.columns if rows[name].is_not_null().any())
    body = [[cell_text(value) for value in row] for row in filled.head(_ROWS_SHOWN).rows()]
    return ShownTable(filled.columns, body, hidden=len(rows) - len(body))


def _meets(report: InReport, store: StoreTables, rows: pl.DataFrame) -> bool:
    """Whether a result shows that the store has what the question `requires`."""
    if report.needs_several:
        tables = (rows, store.circuits.select("model"))
        columns = [
            table[name] for table in tables for name in report.needs_several if name in table
        ]
        return any(column.n_unique() > 1 for column in columns)
    return not report.requires or rows["estimate"].count() > 0


def _with_plot(answered: Answer, plot: Plot, store: StoreTables) -> Answer:
    """With a plot of the first groups, if there is anything to draw."""
    data = getattr(store, plot.table) if plot.table else answered.rows
    if plot.terms:
        data = data.filter(pl.col("term").is_in(plot.terms))
    if "estimate" in data and not data["estimate"].count():
        return answered
    settings = answered.rows.select(setting_columns(answered.rows)).unique(maintain_order=True)
    cut = len(settings) > MAX_GROUPS_DRAWN
    if cut:
        drawn = settings.head(MAX_GROUPS_DRAWN)
        if "method" in data and "term" not in data:  # a stored table's name for `discovery`
            drawn = drawn.rename({"discovery": "method"}, strict=False)
        data = data.join(drawn, drawn.columns, "semi", nulls_equal=True, maintain_order="left")
    return replace(answered, plot=plot.of(data), cut=cut)


def _code(question: Question, options: Mapping[str, Any]) -> str:
    """The Python that remakes the table and the figure."""
    code = f"tc.analyze(store, {question.name!r}{_keywords(options)})"
    if plot := question.plot:
        if plot.table:
            code += f"\nstore.{plot.table}"
        if plot.terms:
            code += f".filter(pl.col('term').is_in({list(plot.terms)}))"
        code += f".pipe(tc.{plot.function}{_keywords(plot.options)})"
    return code.replace("'", '"')


def _keywords(values: Mapping[str, Any]) -> str:
    return "".join(f", {name}={value!r}" for name, value in values.items())


def _uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"
