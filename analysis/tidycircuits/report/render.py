"""From a store to one HTML file."""

import io
import json
import re
import warnings
from collections import defaultdict
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from tidycircuits.core.frames import check_choice, key_columns
from tidycircuits.io.exporting import check_writable, write_whole
from tidycircuits.plots.labels import group_name
from tidycircuits.questions.catalogue import in_part
from tidycircuits.questions.choices import chosen_metric
from tidycircuits.questions.question import OF_CIRCUITS, Part, Question
from tidycircuits.report.answers import MAX_GROUPS_DRAWN, Answer, answer, shown_table
from tidycircuits.report.summary import summary
from tidycircuits.store import StoreTables, as_store
from tidycircuits.verbs.verdict.criteria import check_margin
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED
from tidycircuits_schemas.store.folder import StoreLike
from tidycircuits_schemas.store.jobs import JOINED
from tidycircuits_schemas.tables.checks import describe

if TYPE_CHECKING:
    from plotnine import ggplot

Parts = dict[Part, list[Answer]]

_FONT = "DejaVu Sans"
_CJK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "WenQuanYi Zen Hei",
    "Arial Unicode MS",
    "Microsoft YaHei",
)
_PROXY = (
    "The frequency bands come from the tokenizer's merge order, which is only a proxy for corpus "
    "frequency. For Pythia its rank correlation with frequency in the Pile is 0.97 among "
    "standalone words, but 0.83 among all lowercase word-initial tokens, which these bands draw "
    "on and which include word fragments. Name a token_counts file in the study to use real counts."
)
_APPROXIMATE = (
    "acdc-fast approximates ACDC: it judges an edge exactly at its destination and to second "
    "order downstream. The accuracies here are measured exactly."
)
# What the table of provenance shows of a job.
_JOB_SETTINGS = (
    "model",
    "method",
    "variant",
    "threshold",
    "size",
    "prompts",
    "seed",
    "builtin",
    "frequencies",
    "file",
    "files",
    "dropped",
)
_SOFTWARE = ("tidycircuits", "torch", "transformer-lens")


class _Default(float):
    """Can be told from an equal number that a caller gives."""


_NOT_GIVEN = _Default(0.05)


def write_report(
    store: StoreLike,
    path: str | Path,
    *,
    figures: str | Path | None = None,
    figure_format: Literal["svg", "pdf"] = "svg",
    margin: float = _NOT_GIVEN,
) -> None:
    """Write a self-contained report on whatever tables the store has.

    With `figures`, each figure is also saved in that folder, named after its analysis. `margin` is
    that of `verdict`: by default 0.05 in accuracy, or on a store of `compare` 0.1 in faithfulness.

    >>> from pathlib import Path
    >>> tc.write_report("mdl-gpt2-ioi", "report.html", figures="figures")
    >>> sorted(file.name for file in Path("figures").iterdir())[:2]
    ['mdl-accounting.svg', 'mdl-fidelity.svg']
    """
    tables = as_store(store)
    check_choice("figure format", figure_format, ["svg", "pdf"])
    check_writable(Path(path))
    check_margin(margin)
    given = None if margin is _NOT_GIVEN else margin
    parts = {part: _answers(tables, part, given) for part in Part}
    if figures is not None:
        _save_figures(_all_of(parts), Path(figures), figure_format)
    write_whole(Path(path), _page(tables, parts, given).encode())


def _answers(store: StoreTables, part: Part, margin: float | None) -> list[Answer]:
    """With folds, a report has only what can be answered, and with intervals that hold."""
    has_folds = not store.choices.is_empty()
    questions = [question for question in in_part(part) if _suits(question, store, has_folds)]
    answers = [answer(store, question, margin) for question in questions]
    return [_drawn(shown) for shown in answers if not (has_folds and shown.missing)]


def _suits(question: Question, store: StoreTables, has_folds: bool) -> bool:
    assert question.report
    if question.report.only_with_folds:
        return has_folds
    if not has_folds or question.needs not in (*OF_CIRCUITS, "scores"):
        return True
    return question.fits_folds and store.circuits["condition"].drop_nulls().n_unique() > 1


def _all_of(parts: Parts) -> list[Answer]:
    return [shown for answers in parts.values() for shown in answers]


def _drawn(shown: Answer) -> Answer:
    return shown if shown.plot is None else replace(shown, svg=draw(shown.plot))


def _save_figures(answers: list[Answer], folder: Path, format: str) -> None:
    for shown in answers:
        if shown.plot is not None and shown.svg is not None:
            content = shown.svg if format == "svg" else draw(shown.plot, format)
            write_whole(folder / f"{shown.name}.{format}", content)


def _page(store: StoreTables, parts: Parts, margin: float | None) -> str:
    named = {shown.name: shown for shown in _all_of(parts)}
    verdict = named.get("verdict")
    verdicts = verdict.rows if verdict else pl.DataFrame()
    by_metric = named.get("metric-verdicts")
    answered: Parts = defaultdict(list)
    unanswered: Parts = defaultdict(list)
    for part, answers in parts.items():
        for shown in answers:
            where = unanswered if shown.missing else answered
            where[part].append(shown)
    # A store of circuits opens with their verdicts, and any other with its first answer.
    on_circuits = not store.circuits.is_empty()
    opening = None if on_circuits else next(iter(_all_of(answered)), None)
    return _template().render(
        name=store.path.resolve().name,
        verdicts=[r | {"group": group_name(r, key_columns(verdicts))} for r in verdicts.to_dicts()],
        no_verdict=verdict.missing if verdict else None,
        comparison=_comparison(store, margin),
        metric=(chosen_metric(store) or METRIC_NAMED["accuracy"]).label,
        metrics_disagree=by_metric and not by_metric.missing and not by_metric.rows["agree"].all(),
        caveats=_caveats(store),
        unevaluated=_unevaluated(store),
        on_circuits=on_circuits,
        opening=opening,
        parts=answered,
        unanswered=unanswered,
        max_groups=MAX_GROUPS_DRAWN,
        models=shown_table(store.models),
        jobs=shown_table(_provenance(store)),
        version=version("tidycircuits"),
    )


def _comparison(store: StoreTables, margin: float | None) -> list[list[str]]:
    """The paragraphs with which the report on one data set opens, each as its lines."""
    if store.choices.is_empty() or store.prompt_scores.is_empty():
        return []
    return [paragraph.splitlines() for paragraph in summary(store, margin=margin).split("\n\n")]


def _template() -> Template:
    templates = Environment(
        loader=PackageLoader("tidycircuits.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["with_code"] = _with_code
    return templates.get_template("page.html")


def _with_code(text: str) -> Markup:
    """A message in which backticks mark commands."""
    return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", str(escape(text))))


def _caveats(store: StoreTables) -> list[str]:
    caveats = []
    if any(job["settings"].get("frequencies") == "merge order" for job in store.jobs):
        caveats.append(_PROXY)
    if "acdc-fast" in store.circuits["method"]:
        caveats.append(_APPROXIMATE)
    caveats += [job["left_out"] for job in store.jobs if "left_out" in job]
    return list(dict.fromkeys(caveats))


def _unevaluated(store: StoreTables) -> str | None:
    """The head of a study that evaluates the store's circuits, if it has some and no results."""
    models = store.circuits["model"].unique().sort().to_list()
    if not models or not store.metrics.is_empty():
        return None
    ports = '\nports = "split"' if (store.edges["port"] != "joint").any() else ""
    return f"models = {json.dumps(models, ensure_ascii=False)}{ports}"


def _provenance(store: StoreTables) -> pl.DataFrame:
    """Jobs of one kind and the same settings, a row each."""
    alike = defaultdict(list)
    for job in store.jobs:
        settings = {name: _on_one_line(job["settings"].get(name)) for name in _JOB_SETTINGS}
        software = {name: job.get(name) for name in _SOFTWARE}
        alike[job["kind"], describe(settings), job.get("device"), describe(software)].append(job)
    rows = []
    for key, jobs in alike.items():
        n_jobs = sum(job.get("merged_jobs") or job["settings"].get(JOINED, 1) for job in jobs)
        seconds = round(sum(job.get("seconds", 0) for job in jobs))
        rows.append((*key, n_jobs, seconds or None))
    columns = ["kind", "settings", "device", "software", "jobs", "seconds"]
    return pl.DataFrame(rows, columns, orient="row", infer_schema_length=None)


def _on_one_line(setting: Any) -> Any:
    return " ".join(setting) if isinstance(setting, list) else setting


def draw(plot: "ggplot", format: str = "svg") -> bytes:
    """A figure's bytes, the same on every run, with labels such as `$x_$` left as text."""
    import plotnine as p9
    from matplotlib import font_manager, rc_context

    if _lacks_letters(plot):  # an SVG can leave them to its viewer; a PDF needs an installed font
        fonts = [_FONT, *(name for name in _CJK_FONTS if name in font_manager.get_font_names())]
        plot = plot + p9.theme(text=p9.element_text(family=fonts), svg_usefonts=True)
    buffer = io.BytesIO()
    with rc_context({"svg.hashsalt": "x", "text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        undated = {"Date" if format == "svg" else "CreationDate": None}
        plot.save(buffer, format=format, dpi=110, verbose=False, metadata=undated)
    return _shortened(buffer.getvalue()) if format == "svg" else buffer.getvalue()


def _shortened(svg: bytes) -> bytes:
    """Without indentation, and with places to a hundredth of a point."""

    def rounded(place: re.Match[bytes]) -> bytes:
        return re.sub(rb"(\.\d\d)\d+", rb"\1", b" ".join(place[0].split()))

    places = rb'<path d="[^"]*"|<use [^>]*?(?:translate\([^)]*| y="[^"]*)'
    return re.sub(rb">\n *<", b"><", re.sub(places, rounded, svg))


def _lacks_letters(plot: "ggplot") -> bool:
    """Whether the default font cannot draw all of a plot's labels."""
    from matplotlib import font_manager

    if not isinstance(plot.data, pl.DataFrame):
        return False
    columns = plot.data.select(pl.col(pl.String, pl.Enum))
    letters = {letter for labels in columns for label in labels.unique() for letter in label or ""}
    font = font_manager.get_font(font_manager.findfont(_FONT))
    return not all(font.get_char_index(ord(letter)) for letter in letters if not letter.isascii())
