"""What a task's prompts are, and what is wrong with them, found without any weights."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tidycircuits_harness.jobs.circuits.shortfalls import shortfalls
from tidycircuits_harness.models.loading import ModelSource, find_model
from tidycircuits_harness.study.circuits import Discovery
from tidycircuits_harness.study.file import read_study
from tidycircuits_harness.study.task import Task
from tidycircuits_harness.tasks.encoding import Encoder
from tidycircuits_harness.tasks.prompts import Prompts, model_encoder, study_prompts
from tidycircuits_harness.tasks.taskfile import RULES, FaultyRows
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables import SPLITS
from tidycircuits_schemas.tables.checks import describe

_FAULTS_SHOWN = 1000


def check_task(path: str | Path, *, model: str | None = None, rows: int = 2) -> Iterator[str]:
    """Lines that show a task's sets, and the tokens of the first `rows` prompts of each condition.

    `path` is a study file, or with `model` a task file. Rows that cannot be used are listed, and
    an `InputError` follows the last line. Notes say what would keep the design from a verdict.
    """
    if rows < 0:
        raise InputError(f"--rows {rows}: give a number from 0")
    task, folder, models, blocks = _subject(Path(path), model)
    try:
        prompts = study_prompts(task, folder, models)
    except FaultyRows as error:
        with suppress(InputError):  # whatever else is wrong shows once the rows are mended
            rest = study_prompts(task.model_copy(update={"drop": list(RULES)}), folder, models)
            yield "Without the rows that are listed at the end:\n"
            yield from _shown(rest, models[0], rows)
        for fault in error.faults[:_FAULTS_SHOWN]:
            yield f"{fault.kind}: {error.place(fault.row)} {fault.cause}"
            yield from map("  {:<9}{}".format, ("clean", "corrupt"), fault.shown)
        if error.faults[_FAULTS_SHOWN:]:
            yield f"and {len(error.faults) - _FAULTS_SHOWN} more"
        raise
    yield from _shown(prompts, models[0], rows)
    if model:  # it stands in for all of the study's models
        blocks = [block.model_copy(update={"models": None}) for block in blocks]
    yield from (f"note: {note}" for note in shortfalls(blocks, models, prompts))
    n = sum(map(len, prompts.sets.values()))
    yield f"{n:,} pairs are ready for {', '.join(source.label for source in models)}"


def _subject(
    path: Path, model: str | None
) -> tuple[Task, Path, Sequence[ModelSource], list[Discovery]]:
    if path.suffix.lower() != ".toml":
        if model is None:
            raise InputError(f"{path}: a task file needs --model, whose tokenizer reads it")
        return Task(prompts=str(path)), Path(), [find_model(model, Path())], []
    study = read_study(path)
    if study.task is None:
        raise InputError(f"{path}: the study has no [task] to check")
    if model:
        return study.task, path.parent, [find_model(model, Path())], study.discovery
    return study.task, path.parent, study.find_models(path.parent), study.discovery


def _shown(prompts: Prompts, model: ModelSource, n_rows: int) -> Iterator[str]:
    encoder = None
    with suppress(InputError):  # ids can be shown without a tokenizer
        encoder = model_encoder(model)
    for condition in dict.fromkeys(key.condition for key in prompts.sets):
        keys = [key for key in prompts.sets if key.condition == condition]
        keys.sort(key=lambda key: (key.draw, SPLITS.index(key.split)))
        known = {"rank": prompts.ranks.get(condition), **prompts.factors.get(condition, {})}
        yield describe({"condition": condition} | known)
        for draw in dict.fromkeys(key.draw for key in keys):
            sizes = (f"{len(prompts.sets[k]):,} {k.split}" for k in keys if k.draw == draw)
            yield f"  draw {draw}: {', '.join(sizes)}"
        first = [row for key in keys for row in prompts.sets[key][:n_rows].to_pylist()]
        for row in first[:n_rows]:
            yield from _pair(row, encoder)
        yield ""
    yield from (f"note: {note}" for note in prompts.notes)


def _pair(row: dict[str, Any], encoder: Encoder | None) -> Iterator[str]:
    scoring = "two-way" if row["two_way"] else "top-1"
    yield f"  draw {row['draw']}, {row['split']}, prompt {row['prompt']}, scored {scoring}"
    parts = {
        "clean": row["clean"],
        "corrupt": row["corrupt"],
        "right": row["answers"] or [row["answer"]],
        "wrong": row["wrongs"] or [row["wrong"]],
    }
    for name, ids in parts.items():
        if ids != [None]:
            words = [encoder.show(ids)] if encoder else []
            yield f"    {name:<9}" + f"\n{'':13}".join([*words, str(ids)])
