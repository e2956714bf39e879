"""From a store to one HTML file."""

import io
import json
import re
import warnings
from base64 import b64encode
from collections import defaultdict
from importlib.metadata import version
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

import plotnine as p9
import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from matplotlib import font_manager, rc_context

from tidycircuits.core.frames import check_choice, key_columns
from tidycircuits.io.table_files import cell_text, check_writable, to_csv, write_whole
from tidycircuits.plots.style import group_name
from tidycircuits.questions.analyzing import NothingToShow, analyze
from tidycircuits.questions.parts import PARTS
from tidycircuits.questions.section import MAX_GROUPS_DRAWN, Section
from tidycircuits.store import StoreTables
from tidycircuits.verbs.verdict.criteria import check_margin
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables.checks import describe

Parts = dict[str, list[dict[str, Any]]]  # by title, each section as the page shows it

_ROWS_SHOWN = 200
_READINGS_SHOWN = 30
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


def write_report(
    store: StoreTables,
    path: str | Path,
    *,
    figures: str | Path | None = None,
    figure_format: Literal["svg", "pdf"] = "svg",
    margin: float = 0.05,
) -> None:
    """Write a self-contained report on whatever tables the store has.

    With `figures`, each figure is also saved in that folder, named after its analysis. `margin` is
    that of `verdict`.
    """
    check_choice("figure format", figure_format, ["svg", "pdf"])
    check_writable(Path(path))
    check_margin(margin)
    parts = {
        title: [_section(store, s.at_margin(margin)) for s in sections]
        for title, sections in PARTS.items()
    }
    for shown in chain(*parts.values()):
        if figures is not None and shown.get("plot") is not None:
            content = shown["svg"] if figure_format == "svg" else draw(shown["plot"], "pdf")
            write_whole(Path(figures, f"{shown['id']}.{figure_format}"), content)
    answer = next(chain(*parts.values()))
    verdicts = answer.get("rows", pl.DataFrame())
    by_metric = next(shown for shown in chain(*parts.values()) if shown["id"] == "metric-verdicts")
    on_circuits = not store.circuits.is_empty()
    unanswered, parts = (_those(parts, missing=missing) for missing in (True, False))
    opening = next(chain(*parts.values()), None)
    caveats = {
        _PROXY: any(job["settings"].get("frequencies") == "merge order" for job in store.jobs),
        _APPROXIMATE: "acdc-fast" in store.circuits["method"],
        **{job["left_out"]: True for job in store.jobs if "left_out" in job},
    }
    templates = Environment(
        loader=PackageLoader("tidycircuits.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["with_code"] = _with_code
    page = templates.get_template("page.html").render(
        name=store.path.resolve().name,
        verdicts=[r | {"group": group_name(r, key_columns(verdicts))} for r in verdicts.to_dicts()],
        metrics_disagree="rows" in by_metric and not by_metric["rows"]["agree"].all(),
        caveats=[text for text, applies in caveats.items() if applies],
        unevaluated=_unevaluated(store),
        on_circuits=on_circuits,
        opening=None if on_circuits else opening,
        parts=parts,
        unanswered=unanswered,
        no_verdict=answer["missing"],
        max_groups=MAX_GROUPS_DRAWN,
        models=_display(store.models),
        jobs=_display(_provenance(store)),
        version=version("tidycircuits"),
    )
    write_whole(Path(path), page.encode())


def _those(parts: Parts, *, missing: bool) -> Parts:
    chosen = {t: [s for s in some if bool(s["missing"]) == missing] for t, some in parts.items()}
    return {title: sections for title, sections in chosen.items() if sections}


def _unevaluated(store: StoreTables) -> str | None:
    """The head of a study that evaluates the store's circuits, if it has some and no results."""
    models = store.circuits["model"].unique().sort().to_list()
    if not models or not store.metrics.is_empty():
        return None
    ports = '\nports = "split"' if (store.edges["port"] != "joint").any() else ""
    return f"models = {json.dumps(models, ensure_ascii=False)}{ports}"


def draw(plot: p9.ggplot, format: str = "svg") -> bytes:
    """A figure's bytes, the same on every run, with labels such as `$x_$` left as text."""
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


def _lacks_letters(plot: p9.ggplot) -> bool:
    """Whether the default font cannot draw all of a plot's labels."""
    if not isinstance(plot.data, pl.DataFrame):
        return False
    columns = plot.data.select(pl.col(pl.String, pl.Enum))
    letters = {letter for labels in columns for label in labels.unique() for letter in label or ""}
    font = font_manager.get_font(font_manager.findfont(_FONT))
    return not all(font.get_char_index(ord(letter)) for letter in letters if not letter.isascii())


def _section(store: StoreTables, section: Section) -> dict[str, Any]:
    shown: dict[str, Any] = {
        "id": section.analysis,
        "question": section.question,
        "caption": section.caption,
    }
    needs = section.needs and f"This needs {section.needs}"
    try:
        rows = analyze(store, section.analysis, **section.arguments)
    except InputError as error:
        told = str(error).replace(str(store.path), "The store", 1)
        return shown | {"missing": needs if needs and isinstance(error, NothingToShow) else told}
    if not section.applies(store, rows):
        return shown | {"missing": needs}
    plot, cut = section.figure(store, rows)
    svg = None if plot is None else draw(plot)
    rounded = rows.with_columns(pl.col(pl.Float64).round_sig_figs(8))
    return shown | {
        "missing": None,
        "rows": rows,
        "plot": plot,
        "svg": svg,
        "cut": cut,
        "figure": svg and _uri("image/svg+xml", svg),
        "readings": list(islice(section.readings(rows), _READINGS_SHOWN)),
        "table": _display(rows),
        "csv": _uri("text/csv", to_csv(rounded).encode()),
        "code": section.code,
    }


def _with_code(text: str) -> Markup:
    """A message in which backticks mark commands."""
    return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", str(escape(text))))


def _uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def _display(rows: pl.DataFrame) -> dict[str, Any]:
    filled = rows.select(name for name in rows.columns if rows[name].is_not_null().any())
    body = [[cell_text(value) for value in row] for row in filled.head(_ROWS_SHOWN).rows()]
    return {"header": filled.columns, "body": body, "hidden": len(rows) - len(body)}


def _provenance(store: StoreTables) -> pl.DataFrame:
    """Jobs of one kind and the same settings, a row each."""
    settings = ["model", "method", "variant", "threshold", "size", "prompts", "seed", "builtin"]
    settings += ["frequencies", "file", "files", "dropped"]
    made = defaultdict(list)
    for job in store.jobs:
        told = {name: job["settings"].get(name) for name in settings}
        told = {k: " ".join(v) if isinstance(v, list) else v for k, v in told.items()}
        software = {name: job.get(name) for name in ("tidycircuits", "torch", "transformer-lens")}
        key = (job["kind"], describe(told), job.get("device"), describe(software))
        made[key].append(job)
    rows = [
        (
            *key,
            sum(job.get("merged_jobs", 1) for job in jobs),
            round(sum(job.get("seconds", 0) for job in jobs)) or None,
        )
        for key, jobs in made.items()
    ]
    columns = ["kind", "settings", "device", "software", "jobs", "seconds"]
    return pl.DataFrame(rows, columns, orient="row", infer_schema_length=None)
