"""The user's task file as rows of `prompts`, with notes on how it was read."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from tidycircuits_harness.study.task import Task
from tidycircuits_harness.tasks.columns import TaskTable, read_task_table
from tidycircuits_harness.tasks.dealing import leaked_rows
from tidycircuits_harness.tasks.encoding import Encoder
from tidycircuits_harness.tasks.examples import Example, Fault, read_examples
from tidycircuits_harness.tasks.keys import given_keys, made_keys, read_conditions
from tidycircuits_harness.tasks.rows import TaskRows, answer_columns
from tidycircuits_schemas.errors import InputError, counted, first_few
from tidycircuits_schemas.tables import FLAG, PROMPTS
from tidycircuits_schemas.tables.checks import Place, check_rows

RULES = {
    "misaligned": "clean and corrupt prompts must have equal length in tokens",
    "multi-token": "an answer must be one token",
}
_NAMED = 5
_MOST_CONDITIONS = 20  # of a column that is suggested as the condition
_FEW_TEST_PROMPTS = 50


class FaultyRows(InputError):
    """Rows that cannot be used, of which the message names the first few of each kind."""

    def __init__(self, faults: Sequence[Fault], place: Place) -> None:
        self.faults, self.place, parts = faults, place, []
        kinds = [kind for kind in RULES if any(fault.kind == kind for fault in faults)]
        for kind in kinds:
            named = [f"{place(fault.row)} {fault.cause}" for fault in faults if fault.kind == kind]
            parts.append(f"{RULES[kind]}: {'; '.join(first_few(named, _NAMED))}. ")
        listed = ", ".join(f'"{kind}"' for kind in kinds)
        super().__init__(f"{''.join(parts)}To leave such rows out, set drop = [{listed}]")


def file_rows(task: Task, folder: Path, encoder: Callable[[], Encoder]) -> TaskRows:
    path = folder / Path(str(task.prompts)).expanduser()
    file = read_task_table(path, task.columns.model_dump(exclude_none=True))
    examples, faults, notes = read_examples(file, encoder, task.spaces)
    if refused := [fault for fault in faults if fault.kind not in task.drop]:
        raise FaultyRows(refused, file.place)
    dropped = {fault.row for fault in faults}
    if not (kept := [i for i in range(len(examples)) if i not in dropped]):
        raise InputError(f"{file.path}: drop leaves none of its {len(examples)} rows")

    def place(i: int) -> str:
        return file.place(kept[i])

    conditions, factors, ignored = read_conditions(file, task)
    examples = [examples[i] for i in kept]
    keys = {
        name: [values[i] for i in kept]
        for name, values in ({"condition": conditions} | given_keys(file)).items()
    }
    twins = [(tuple(example.clean), tuple(example.corrupt)) for example in examples]
    made, settings = made_keys(keys, twins, task)
    keys |= made
    two_way = _two_way(file)
    rows = [
        {name: values[j] for name, values in keys.items()}
        | {"clean": example.clean, "corrupt": example.corrupt, "two_way": two_way[i] or None}
        | answer_columns(example.right, example.wrong)
        for j, (i, example) in enumerate(zip(kept, examples, strict=True))
    ]
    table = pa.Table.from_pylist(rows, PROMPTS.schema)
    check_rows(PROMPTS, table, place)

    origin = {"file": file.path.name, **settings}
    origin |= task.model_dump(include=task.model_fields_set & {"spaces", "bos", "columns"})
    if task.drop:
        origin["dropped"] = len(dropped)
        notes.append(f"rows dropped as {' or '.join(task.drop)}: {len(dropped)}")
    notes += [
        f"{name} is read as {role}"
        for role, name in file.roles.items()
        if role not in name and name != "plural"
    ]
    if ignored:
        notes.append(f"ignored: {', '.join(ignored)}; the task has no use for these columns")
    notes += _shortfalls(keys, file, ignored)
    if lacking := " or ".join(name for name in made if name != "prompt"):
        notes.append(f"the file has no {lacking} column, so its rows were dealt at random")
    notes += _oddities(examples, leaked_rows(twins, keys["split"]), place)
    ranks = {c: rank for c, own in factors.items() if (rank := own.pop("rank", None)) is not None}
    return TaskRows(table, origin, place, ranks, factors, notes=notes)


def _two_way(file: TaskTable) -> list[bool | None]:
    if "two_way" in file.roles:
        return file.typed(file.roles["two_way"], FLAG)
    return [file.roles.get("answer") == "plural"] * len(file.cells)


def _shortfalls(keys: dict[str, list[Any]], file: TaskTable, ignored: list[str]) -> Iterator[str]:
    """How to make more of a file that has one condition, or small test sets."""
    if len(set(keys["condition"])) == 1:
        varied = (n for n in ignored if 1 < len(file.text(n).unique()) <= _MOST_CONDITIONS)
        yield (
            "to make conditions of a column, write "
            f'condition_columns = ["{next(varied, "NAME")}"] in [task]'
        )
    sets = Counter(zip(keys["condition"], keys["draw"], keys["split"], strict=True))
    tests = [n for (_, _, split), n in sets.items() if split == "test"]
    if tests and min(tests) < _FEW_TEST_PROMPTS:
        yield (
            f"a test set has only {counted(min(tests), 'prompt')}, and equivalence "
            "takes about 100; add rows, or write shares = { train = 1, test = 1 } in [task]"
        )


def _oddities(examples: Sequence[Example], leaked: list[int], place: Place) -> list[str]:
    found = {
        "twins that are equal": [i for i, e in enumerate(examples) if e.clean == e.corrupt],
        "a token that is both right and wrong": [
            i for i, e in enumerate(examples) if not set(e.right).isdisjoint(e.wrong)
        ],
        "a twin that is a clean prompt of another split": leaked,
    }
    return [
        f"rows with {what}: {len(rows)}, the first at {place(rows[0])}"
        for what, rows in found.items()
        if rows
    ]
