"""From a store to one HTML file."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Literal

from tidycircuits.core.frames import check_choice
from tidycircuits.io.exporting import check_writable, write_whole
from tidycircuits.questions.catalogue import in_part
from tidycircuits.questions.question import OF_CIRCUITS, Part, Question
from tidycircuits.report.answers import Answer, answer
from tidycircuits.report.drawing import draw
from tidycircuits.report.page import page
from tidycircuits.store import StoreTables, as_store
from tidycircuits.verbs.verdict.criteria import check_margin
from tidycircuits_schemas.store.about import About, read_about
from tidycircuits_schemas.store.folder import StoreLike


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
    title: str | None = None,
    description: str | None = None,
) -> None:
    """Write a self-contained report on whatever tables the store has.

    With `figures`, each figure is also saved in that folder, named after its analysis. `margin` is
    that of `verdict`: by default 0.05 in accuracy, or on a store of `compare` 0.1 in faithfulness.
    `title` and `description` stand in for the study's.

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
    about = About(title, description).over(read_about(tables.path))
    parts = {part: _answers(tables, part, given) for part in Part}
    if figures is not None:
        _save_figures(chain(*parts.values()), Path(figures), figure_format)
    write_whole(Path(path), page(tables, about, parts).encode())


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


def _drawn(shown: Answer) -> Answer:
    return shown if shown.plot is None else replace(shown, svg=draw(shown.plot))


def _save_figures(answers: Iterable[Answer], folder: Path, format: str) -> None:
    for shown in answers:
        if shown.plot is not None and shown.svg is not None:
            content = shown.svg if format == "svg" else draw(shown.plot, format)
            write_whole(folder / f"{shown.name}.{format}", content)
