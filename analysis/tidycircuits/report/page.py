"""The answers of a store, laid out as one page."""

import hashlib
import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from importlib.metadata import version
from importlib.resources import files
from itertools import chain
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from tidycircuits.questions.question import Part
from tidycircuits.questions.readings import listed
from tidycircuits.report import abstractions, studied
from tidycircuits.report.answers import Answer
from tidycircuits.report.explorer import explorer_data
from tidycircuits.report.files import image_uri, packed, shown_table
from tidycircuits.report.methods import methods
from tidycircuits.report.opening import Opening, opening
from tidycircuits.report.provenance import provenance
from tidycircuits.report.terms import Glossary, Term
from tidycircuits.store import StoreTables
from tidycircuits_schemas.store.about import About

_ON_THE_FIRST_SCREEN = 6  # example prompts


class Section(NamedTuple):
    answer: Answer
    terms: list[Term]  # that it is the first to use


def page(store: StoreTables, about: About, parts: Mapping[Part, list[Answer]]) -> str:
    every = {shown.name: shown for shown in chain(*parts.values())}
    answers = {name: shown for name, shown in every.items() if not shown.missing}
    first = opening(store, answers, next(iter(every.values())).missing or "")
    models = studied.model_lines(store)
    examples = studied.example_prompts(store, about)
    glossary = Glossary()
    lists = studied.model_lists(store) | abstractions.studied_lists(store)
    first_part = first.own.part if first.own else None
    first_terms = glossary.new_in(_first_screen(first, lists, len(examples) > 0), first_part)

    elsewhere = {
        part: [one for one in of_part if not one.missing and one is not first.own]
        for part, of_part in parts.items()
    }
    appendix = {part: some for part, some in elsewhere.items() if some}
    evidence = _sections(appendix.pop(next(iter(appendix))) if appendix else [], glossary)
    paragraphs, references = methods(store, answers)
    script = "\n".join(_file(name) for name in ("page.js", "explorer.js"))
    explorer = explorer_data(store, answers)
    return _template().render(
        name=store.path.resolve().name,
        about=about,
        title=about.title or _title(store, models),
        lists=lists,
        examples=examples.to_dicts(),
        n_examples_shown=_ON_THE_FIRST_SCREEN,
        opening=first,
        opening_terms=first_terms,
        notes=studied.notes_on_data(store),
        unevaluated=studied.unevaluated(store),
        evidence=evidence,
        explorer=packed(explorer) if explorer else None,
        explorer_terms=glossary.new_in("m0" if explorer else ""),
        # Each part of the appendix may be the only one that is opened.
        appendix={
            part: _sections(some, Glossary(glossary.defined)) for part, some in appendix.items()
        },
        unanswered=_by_reason(every.values()),
        methods=paragraphs,
        references=references,
        bibtex=packed("\n\n".join(work.bibtex() for work in references) + "\n"),
        tables={"prompts": examples, "models": store.models, "jobs": provenance(store)},
        version=version("tidycircuits"),
        style=Markup(_file("page.css")),
        script=Markup(script),
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _title(store: StoreTables, models: Collection[str]) -> str:
    """Of a study that has none."""
    name = store.path.resolve().name
    if not models:
        abstracted = store.table("mdl_runs")["model"].unique(maintain_order=True)
        return f"Causal abstractions of {listed(abstracted, 2)}" if len(abstracted) else name
    if len(store.conditions) == 1:
        return f"The circuit of {listed(models, 2)} for “{store.conditions['condition'][0]}”"
    if studied.conditions_are_models(store):
        return f"Circuits of {listed(store.conditions['condition'], 3)}"
    return f"Circuits of {listed(models, 2)}: {listed(store.conditions['condition'], 3)}"


def _first_screen(first: Opening, lists: studied.Lists, has_examples: bool) -> str:
    """Our own words there. The study's description may use them in another sense."""
    words = [first.question, *first.finding, *first.caveats.values()]
    words += [f"{name} {line}" for lines in lists.values() for name, line in lines.items()]
    if first.own and first.own.explained:  # it is unfolded
        words.append(first.own.text)
    if first.figure:
        words.append(first.figure.caption)
        if "verdict" in first.figure.rows:  # its legend names them
            words.extend(first.figure.rows["verdict"])
    return " ".join([*words, "condition twin" if has_examples else ""])


def _sections(answers: list[Answer], glossary: Glossary) -> list[Section]:
    return [Section(shown, glossary.new_in(shown.text, shown.part)) for shown in answers]


def _by_reason(answers: Iterable[Answer]) -> dict[str, list[str]]:
    headings = defaultdict(list)
    for shown in answers:
        if shown.missing:
            headings[shown.missing].append(shown.heading)
    return headings


def _file(name: str) -> str:
    return files("tidycircuits.report").joinpath(name).read_text("utf-8")


def _template() -> Template:
    templates = Environment(
        loader=PackageLoader("tidycircuits.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"with_code": _with_code, "shown": shown_table, "uri": image_uri}
    return templates.get_template("page.html")


def _with_code(text: str) -> Markup:
    """A message in which backticks mark commands."""
    return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", str(escape(text))))
