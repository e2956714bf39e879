"""The table of built-in tasks."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tidycircuits_harness.study.task import TaskSection
from tidycircuits_harness.tasks import sentences
from tidycircuits_harness.tasks.encoder import Encoder
from tidycircuits_harness.tasks.lsc import lsc
from tidycircuits_harness.tasks.rows import TaskRows
from tidycircuits_harness.tasks.sentences import SentenceTask
from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.store.entries import digest

# Each makes its rows from the section [task], the study's folder and the model's tokenizer.
# A name is in lower case, with hyphens between its words.
BUILTIN_TASKS: dict[str, Callable[[TaskSection, Path, Encoder], TaskRows]] = {
    "lsc": lsc,
    "sva": SentenceTask(sentences.sva, sentences.SVA_CONDITIONS),
    "ioi": SentenceTask(sentences.ioi, sentences.IOI_CONDITIONS),
    "greater-than": SentenceTask(sentences.greater_than, sentences.GREATER_THAN_CONDITIONS),
}


def builtin_rows(task: TaskSection, folder: Path, encoder: Encoder) -> TaskRows:
    name = str(task.builtin)
    if name not in BUILTIN_TASKS:
        raise InputError(f"in task, builtin is {name[:80]!r}; {suggest(name, BUILTIN_TASKS)}")
    made = BUILTIN_TASKS[name](task, folder, encoder)
    origin = {
        "builtin": name,
        "seed": task.seed,
        "splits": task.splits.model_dump(),
        "tokenizer": digest(encoder.tokenizer.get_vocab()),
    }
    return replace(made, origin=origin | made.origin)
