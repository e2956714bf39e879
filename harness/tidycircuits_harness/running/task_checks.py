"""What a task's prompts are, and what is wrong with them, found without any weights."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

from tidycircuits_harness.jobs.circuits.shortfalls import shortfalls
from tidycircuits_harness.models.sources import ModelSource, find_model
from tidycircuits_harness.study.circuits import Discovery
from tidycircuits_harness.study.file import read_study
from tidycircuits_harness.study.from_python import as_in_a_file
from tidycircuits_harness.study.reading import checked_sections
from tidycircuits_harness.study.task import TaskSection
from tidycircuits_harness.tasks.advice import advising_compare
from tidycircuits_harness.tasks.encoder import Encoder, model_encoder, quoted
from tidycircuits_harness.tasks.file_tokens import RULES, FaultyRows
from tidycircuits_harness.tasks.folds import AS_IN_COMPARE
from tidycircuits_harness.tasks.prompts import Prompts, study_prompts
from tidycircuits_schemas.errors import InputError, counted, option
from tidycircuits_schemas.tables import SPLITS
from tidycircuits_schemas.tables.checks import describe

_MOST_FAULTS_SHOWN = 1000
_NOT_AS_COMPARE = (
    "these sets and notes are for a study file. `compare` makes better use of few prompts; to see "
    "its sets, add --as-compare"
)


class _TaskToCheck(NamedTuple):
    task: TaskSection
    folder: Path  # from which its paths start
    models: Sequence[ModelSource]
    discovery: list[Discovery]


def check_task(
    path: str | Path,
    *,
    model: str | None = None,
    rows: int = 2,
    chat: bool = False,
    reply: str | None = None,
    columns: Mapping[str, str] | None = None,
    spaces: str | None = None,
    drop: bool = False,
    condition: Sequence[str] | None = None,
    group: str | None = None,
    as_compare: bool = False,
) -> Iterator[str]:
    """Lines that show a task's sets, and the tokens of the first `rows` prompts of each condition.

    `path` is a study file, or with `model` a task file. Rows that cannot be used are listed, and
    an `InputError` follows the last line. Notes say what would keep the design from a verdict.
    `as_compare` deals the rows as `compare` does. The other options are as in [task], and replace a
    study's own.
    """
    if rows < 0:
        raise InputError(f"{option('rows', rows)}: give a number from 0")
    task, folder, models, discovery = _task_to_check(Path(path), model)
    reading: dict[str, object] = {
        "chat": chat or None,
        "reply": reply,
        "columns": columns,
        "spaces": spaces,
    }
    reading |= {"drop": list(RULES) if drop else None, "group": group}
    reading["condition_columns"] = condition
    if given := as_in_a_file(reading) | (AS_IN_COMPARE if as_compare else {}):
        task = checked_sections(task.model_dump(exclude_unset=True) | given, TaskSection)
    is_task_file = not _is_study(Path(path))
    try:
        with advising_compare() if is_task_file else nullcontext():  # whose flags are ours too
            prompts = study_prompts(task, folder, models)
    except FaultyRows as error:
        with suppress(InputError):  # whatever else is wrong shows once the rows are mended
            rest = study_prompts(task.model_copy(update={"drop": list(RULES)}), folder, models)
            yield "Without the rows that are listed at the end:\n"
            yield from _show_prompts(rest, models[0], rows, task.chat)
        yield from _show_faults(error)
        raise
    yield from _show_prompts(prompts, models[0], rows, task.chat)
    if not as_compare:  # which has tests of its own, and refuses too few prompts
        yield from (f"note: {note}" for note in shortfalls(discovery, models, prompts))
    if is_task_file and not as_compare:
        yield f"note: {_NOT_AS_COMPARE}"
    sets = [rows for key, rows in prompts.sets.items() if key.split == "train" or not task.folds]
    n_pairs = sum(map(len, sets))
    labels = ", ".join(source.label for source in models)
    if any(key.split == "test" for key in prompts.sets):
        yield f"{n_pairs:,} pairs are ready for {labels}"
    else:
        yield f"{counted(n_pairs, 'pair')} read for {labels}, with no test prompt"


def _is_study(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def _task_to_check(path: Path, model: str | None) -> _TaskToCheck:
    if not _is_study(path):
        if model is None:
            raise InputError(
                f"{path}: a task file needs {option('model')}, whose tokenizer reads it"
            )
        return _TaskToCheck(
            TaskSection(prompts=[str(path)]), Path(), [find_model(model, Path())], []
        )
    study = read_study(path)
    if study.task is None:
        raise InputError(f"{path}: the study has no [task] to check")
    if model:  # it stands in for all of the study's models
        discovery = [block.model_copy(update={"models": None}) for block in study.discovery]
        return _TaskToCheck(study.task, path.parent, [find_model(model, Path())], discovery)
    return _TaskToCheck(study.task, path.parent, study.find_models(path.parent), study.discovery)


def _show_faults(error: FaultyRows) -> Iterator[str]:
    for fault in error.faults[:_MOST_FAULTS_SHOWN]:
        yield f"{fault.kind}: {error.place(fault.row)} {fault.cause}"
        if fault.shown:
            clean, corrupt = fault.shown
            yield f"  clean    {clean}"
            yield f"  corrupt  {corrupt}"
    if len(error.faults) > _MOST_FAULTS_SHOWN:
        yield f"and {len(error.faults) - _MOST_FAULTS_SHOWN} more"


def _show_prompts(prompts: Prompts, model: ModelSource, n_rows: int, chat: bool) -> Iterator[str]:
    encoder = None
    with suppress(InputError):  # ids can be shown without a tokenizer
        encoder = model_encoder(model)
    for condition in dict.fromkeys(key.condition for key in prompts.sets):
        keys = [key for key in prompts.sets if key.condition == condition]
        keys.sort(key=lambda key: (key.draw, SPLITS.index(key.split)))
        rank = prompts.ranks.get(condition)
        yield describe({"condition": condition, "rank": rank, **prompts.factors.get(condition, {})})
        for draw in dict.fromkeys(key.draw for key in keys):
            sizes = (f"{len(prompts.sets[key]):,} {key.split}" for key in keys if key.draw == draw)
            yield f"  draw {draw}: {', '.join(sizes)}"
        first_rows = [row for key in keys for row in prompts.sets[key][:n_rows].to_pylist()]
        for row in first_rows[:n_rows]:
            yield from _show_pair(row, encoder, chat)
        yield ""
    for note in prompts.notes:
        yield f"note: {note}"


def _show_pair(row: dict[str, Any], encoder: Encoder | None, chat: bool) -> Iterator[str]:
    scoring = "two-way" if row["two_way"] else "top-1"
    yield f"  draw {row['draw']}, {row['split']}, prompt {row['prompt']}, scored {scoring}"
    if chat and encoder:
        yield f"    as chat  {quoted(encoder.text(row['clean']))}"
    parts = {
        "clean": row["clean"],
        "corrupt": row["corrupt"],
        "right": row["answers"] or [row["answer"]],
        "wrong": row["wrongs"] or [row["wrong"]],
    }
    for name, ids in parts.items():
        if ids == [None]:
            continue
        label = f"    {name:<9}"
        if encoder:
            yield f"{label}{encoder.show(ids)}\n{' ' * len(label)}{ids}"
        else:
            yield f"{label}{ids}"
