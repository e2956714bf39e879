"""What the report shows of one question: its table, its plot, its readings and its code."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from tidycircuits.plots.labels import group_labels
from tidycircuits.questions.analyzing import NothingToShow, analyze
from tidycircuits.questions.choices import chosen_metric
from tidycircuits.questions.question import InReport, Part, Plot, Question
from tidycircuits.questions.readings import Finding, GroupReading, listed, setting_columns
from tidycircuits.store import StoreTables
from tidycircuits.verbs.across.features import store_features
from tidycircuits_schemas.errors import InputError, first_few, options_as_flags
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED

if TYPE_CHECKING:
    from plotnine import ggplot

MAX_GROUPS_DRAWN = 9
_MOST_IN_A_LARGE_PLOT = 4
_READINGS_SHOWN = 30
_GROUPS_NAMED = 6  # in one line


class Line(NamedTuple):
    groups: str  # those of which it is true, or nothing if there is only one
    text: str


class Told(NamedTuple):
    """The readings of all groups, with nothing said twice."""

    lead: Finding  # what holds for all of them
    answers: list[Line]  # where they differ
    figures: list[Line]
    lacking: list[Line]  # why some groups have no answer


@dataclass(frozen=True)
class Answer:
    """A question on one store. If the store cannot answer it, `missing` says what would."""

    name: str
    part: Part
    heading: str
    caption: str
    missing: str | None = None
    rows: pl.DataFrame = field(default_factory=pl.DataFrame)
    told: Told = field(default=Told(Finding(""), [], [], []))
    shorts: frozenset[str] = frozenset()  # such as "Yes", of all its groups
    overall: Finding | None = None
    explained: Mapping[str, str] = field(default_factory=dict)
    table_note: str = ""
    code: str = ""
    plot: "ggplot | None" = None
    svg: bytes | None = None  # the plot, once it is drawn

    @property
    def text(self) -> str:
        """All its prose, in which to look for terms that need a definition."""
        lines = [*self.told.answers, *self.told.figures, *self.told.lacking]
        said = [self.heading, self.told.lead.answer, *(line.text for line in lines)]
        return " ".join([*said, *self.explained.values(), self.caption if self.plot else ""])


def answer(store: StoreTables, question: Question, margin: float | None = None) -> Answer:
    """Run a question of the report. `margin` is that of the verdicts, if not the usual one."""
    report = question.report
    assert report is not None
    metric = chosen_metric(store) or METRIC_NAMED["accuracy"]
    caption = report.caption.replace("{metric}", metric.label)
    blank = Answer(question.name, report.part, report.heading or question.asks, caption)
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
    to_read = report.context(store, rows) if report.context else rows
    readings = report.readings(to_read)
    if not any(reading.finding for reading in readings):
        return replace(blank, missing=f"There is no answer: {readings[0].reason}")

    is_one_of_several = (
        len(readings) > 1 or "run_id" in rows or store.circuits["model"].n_unique() > 1
    )
    answered = replace(
        blank,
        rows=rows,
        told=_told(readings if is_one_of_several else [readings[0]._replace(group="")]),
        shorts=frozenset(reading.finding.short for reading in readings if reading.finding),
        overall=report.overall(to_read) if report.overall else None,
        explained=report.explains(rows) if report.explains else {},
        table_note=report.table_note,
        code=_rows_code(store, question.name, options),
    )
    if not question.plot:
        return answered
    unanswered = [reading.group for reading in readings if not reading.finding]
    return _with_plot(answered, question.plot, store, unanswered)


def _meets(report: InReport, store: StoreTables, rows: pl.DataFrame) -> bool:
    """Whether a result shows that the store has what the question `requires`."""
    if report.needs_several:
        tables = (rows, store.circuits.select("model"))
        columns = [
            table[name] for table in tables for name in report.needs_several if name in table
        ]
        return any(column.n_unique() > 1 for column in columns)
    return not report.requires or rows["estimate"].count() > 0


def _told(readings: list[GroupReading]) -> Told:
    found = {reading.group: reading.finding for reading in readings if reading.finding}
    figures = _lines((group, finding.figures) for group, finding in found.items())
    lacking = _lines((reading.group, reading.reason) for reading in readings)
    shorts = {finding.short for finding in found.values()}
    if len(shorts) > 1:
        answers = (
            (group, f"{one.short}. {one.answer}".lstrip(". ")) for group, one in found.items()
        )
        return Told(Finding("", short="It depends"), _lines(answers), figures, lacking)
    alike = _lines((group, finding.answer) for group, finding in found.items())
    is_of_some = lacking or (len(found) == 1 and alike[0].groups and not figures)
    if len(alike) > 1 or is_of_some:
        return Told(Finding("", short=shorts.pop()), alike, figures, lacking)
    return Told(Finding(alike[0].text, short=shorts.pop()), [], figures, lacking)


def _lines(texts: Iterable[tuple[str, str]]) -> list[Line]:
    """Groups of which the same is said share a line."""
    groups = defaultdict(list)
    for group, text in texts:
        if text:
            groups[text].append(group)
    lines = [
        Line("; ".join(first_few(names, _GROUPS_NAMED)), text) for text, names in groups.items()
    ]
    if len(lines) > _READINGS_SHOWN:
        rest = Line("", f"The table has {len(lines) - _READINGS_SHOWN} more.")
        return [*lines[:_READINGS_SHOWN], rest]
    return lines


def _with_plot(answered: Answer, plot: Plot, store: StoreTables, left_out: list[str]) -> Answer:
    """With a plot of the first groups that have an answer, if there is anything to compare."""
    data = answered.rows
    if plot.table:
        data = store_features(store) if plot.table == "features" else getattr(store, plot.table)
    elif left_out:
        names = group_labels(data, setting_columns(data)).cast(pl.String)
        data = data.filter(~names.is_in(left_out))
    if plot.terms:
        data = data.filter(pl.col("term").is_in(list(plot.terms)))
        data = data.with_columns(pl.col("term").replace(dict(plot.terms)))
    if "estimate" in data and not data["estimate"].count():
        return answered
    caption = answered.caption
    settings = answered.rows.select(setting_columns(answered.rows)).unique(maintain_order=True)
    drawn = _settings_drawn(settings, plot)
    if len(drawn) < len(settings):
        caption += f" Only {len(drawn)} of {len(settings)} settings are drawn; the table has all."
        if "method" in data and "term" not in data:  # a stored table's name for `discovery`
            drawn = drawn.rename({"discovery": "method"}, strict=False)
        data = data.join(drawn, drawn.columns, "semi", nulls_equal=True, maintain_order="left")

    figure = plot.of(data)
    marks = figure.data
    assert isinstance(marks, pl.DataFrame)
    if len(marks) <= (marks["panel"].n_unique() if "panel" in marks else 1):
        return answered
    if "conf_low" in marks and (marks["conf_low"] < marks["conf_high"]).any():
        levels = data["conf_level"].drop_nulls().unique().sort()
        caption += f" Lines are {listed(f'{level:.0%}' for level in levels)} intervals."
    code = f"{answered.code}\n{_plot_code(plot)}"
    if plot.terms:
        code = f"import polars as pl\n{code}"
    return replace(answered, plot=figure, caption=caption, code=code)


def _settings_drawn(settings: pl.DataFrame, plot: Plot) -> pl.DataFrame:
    if plot.is_large and len(settings) > _MOST_IN_A_LARGE_PLOT:  # the middle one of each third
        return settings[[len(settings) * sixths // 6 for sixths in (1, 3, 5)]]
    return settings.head(MAX_GROUPS_DRAWN)


def _rows_code(store: StoreTables, name: str, options: Mapping[str, Any]) -> str:
    return (
        "import tidycircuits as tc\n\n"
        f"store = tc.open({_python(store.path.resolve().name)})  # or its whole path\n"
        f"rows = tc.analyze(store, {_python(name)}{_keywords(options)})"
    )


def _plot_code(plot: Plot) -> str:
    lines = []
    data = f"store.{plot.table}" if plot.table else "rows"
    if plot.terms:
        lines.append(f"labels = {_python(dict(plot.terms))}")
        lines.append('drawn = rows.filter(pl.col("term").is_in(list(labels)))')
        lines.append('drawn = drawn.with_columns(pl.col("term").replace(labels))')
        data = "drawn"
    return "\n".join(
        [*lines, f"plot = tc.{plot.function}({data}{_keywords(plot.options)})", "plot"]
    )


def _keywords(values: Mapping[str, Any]) -> str:
    return "".join(f", {name}={_python(value)}" for name, value in values.items())


def _python(value: object) -> str:
    """Of text, numbers, and lists and dicts of those."""
    return json.dumps(value, ensure_ascii=False)
