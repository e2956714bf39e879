"""The usable rows of one task file, with their conditions and the keys that it gives them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tidycircuits_harness.study.task import TaskSection
from tidycircuits_harness.tasks.advice import advice
from tidycircuits_harness.tasks.dealing import Keys
from tidycircuits_harness.tasks.encoder import Encoder
from tidycircuits_harness.tasks.file_columns import TaskFile, read_task_file, written_pairs
from tidycircuits_harness.tasks.file_tokens import FaultyRows, TokenPair, token_pairs
from tidycircuits_schemas.errors import InputError, option, suggest
from tidycircuits_schemas.reading.cells import bare_label
from tidycircuits_schemas.reading.reader import TableSource
from tidycircuits_schemas.reading.sheets import plain
from tidycircuits_schemas.tables import TEXT, WHOLE
from tidycircuits_schemas.tables.checks import Locate

_SPLIT_SYNONYMS = {
    "training": "train",
    "testing": "test",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
}
_MOST_CONDITIONS = 20  # of a column that is suggested as the condition


class FileRow(NamedTuple):
    pair: TokenPair
    keys: dict[str, Any]  # its condition, and any of draw, split and prompt
    unit: str | None
    two_way: bool | None
    number: int  # in its file
    locate: Locate


@dataclass(frozen=True)
class FileRows:
    rows: list[FileRow]
    n_dropped: int
    ranks: dict[str, int]
    factors: dict[str, dict[str, str]]
    notes: list[str]
    hint: str | None  # how to have several conditions, if it has one


class _Conditions(NamedTuple):
    labels: list[str]  # each row's
    ranks: dict[str, int]
    factors: dict[str, dict[str, str]]
    ignored: list[str]  # the columns that have no role and are no factor


def read_rows(
    path: TableSource, task: TaskSection, encoder: Callable[[], Encoder], condition: str | None
) -> FileRows:
    """With a `condition`, all rows have that one."""
    file = read_task_file(path, task.columns.model_dump(exclude_none=True))
    written, notes = written_pairs(file, encoder)
    pairs, faults = token_pairs(written, file.place, encoder, task)
    if refused := [fault for fault in faults if fault.kind not in task.drop]:
        raise FaultyRows(refused, file.place)
    dropped = {fault.row for fault in faults}
    if len(dropped) == len(pairs):
        raise InputError(f"{file.path}: drop leaves none of its {len(pairs)} rows")

    conditions = _read_conditions(file, task, condition)
    keys = {"condition": conditions.labels} | ({} if task.folds else _given_keys(file))
    units = _units(file, task.group)
    two_way = _two_way(file)
    rows = [
        FileRow(pair, {name: keys[name][i] for name in keys}, units[i], two_way[i], i, file.place)
        for i, pair in enumerate(pairs)
        if i not in dropped
    ]

    if task.drop:
        notes.append(f"rows dropped as {' or '.join(task.drop)}: {len(dropped)}")
    used = [plain(heading) for heading in (task.group or "", *(task.twins or []))]
    ignored = [heading for heading in conditions.ignored if heading not in used]
    if task.folds:
        ignored += [file.roles[role] for role in ("draw", "split") if role in file.roles]
    notes += _notes_on_columns(file, ignored)
    hint = None
    if condition is None and len(set(conditions.labels)) == 1:
        hint = _how_to_have_conditions(file, conditions.ignored)
    return FileRows(rows, len(dropped), conditions.ranks, conditions.factors, notes, hint)


def _units(file: TaskFile, group: str | None) -> list[Any]:
    if group is None:
        return [None] * len(file.columns)
    heading = _heading(file, group, advice(in_study="group", in_compare=option("group")))
    return file.filled(heading, file.typed(heading))


def _heading(file: TaskFile, typed: str, purpose: str) -> str:
    """Any column will do, even one that has another role too."""
    heading = plain(typed)
    if heading not in file.columns.column_names:
        hint = suggest(heading, file.columns.column_names)
        raise InputError(f"{file.path}: no column {heading!r} for {purpose}; {hint}")
    return heading


def _read_conditions(file: TaskFile, task: TaskSection, condition: str | None) -> _Conditions:
    """A factor is any column with one value in each condition."""
    headings = []
    if task.condition_columns:
        purpose = advice(in_study="condition_columns", in_compare=option("condition"))
        headings = [_heading(file, typed, purpose) for typed in task.condition_columns]
    elif condition is None and "condition" in file.roles:
        headings = [file.roles["condition"]]
    labels = _condition_labels(file, headings, condition or "all")
    _check_spelling(labels, task.conditions or [], file.place)

    factors: dict[str, dict[str, Any]] = {label: {} for label in labels}
    ignored = []
    for heading in file.unused:
        may_be_factor = headings and heading != "condition"
        values = _value_by_condition(file, heading, labels) if may_be_factor else {}
        for label, value in values.items():
            factors[label][heading] = value
        if not values:
            ignored.append(heading)
    ranks = {}
    for label in factors:
        if "rank" in factors[label]:
            ranks[label] = factors[label].pop("rank")
    return _Conditions(labels, ranks, factors, ignored)


def _condition_labels(file: TaskFile, headings: list[str], otherwise: str) -> list[str]:
    if not headings:
        return [otherwise] * len(file.columns)
    columns = [file.filled(heading, file.typed(heading)) for heading in headings]
    parts = list(zip(*columns, strict=True))
    labels = ["/".join(part) for part in parts]
    if len(set(parts)) > len(set(labels)):
        raise InputError(
            f"{file.path}: a '/' in {' or '.join(headings)} gives two conditions one label"
        )
    return labels


def _check_spelling(labels: list[str], listed: list[str], place: Locate) -> None:
    """Labels such as `low` and `Low.` are two conditions only if the study lists both."""
    first_spellings: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        first = first_spellings.setdefault(bare_label(label), label)
        if first != label and not (first in listed and label in listed):
            raise InputError(
                f"{place(labels.index(label))}: the condition {label!r} is nearly {first!r}; spell "
                "them alike, or list both under conditions if they differ"
            )


def _value_by_condition(file: TaskFile, heading: str, labels: list[str]) -> dict[str, Any]:
    """Each condition's value of a column; nothing if one has several, or they are no labels."""
    try:
        values = file.typed(heading, WHOLE if heading == "rank" else TEXT)
    except InputError:
        return {}
    combinations = set(zip(labels, values, strict=True))
    if len(combinations) > len(set(labels)):
        return {}
    return {label: value for label, value in combinations if value is not None}


def _given_keys(file: TaskFile) -> Keys:
    """A column that is empty throughout counts as absent."""
    keys: Keys = {}
    for role in ("draw", "split", "prompt"):
        if role in file.roles:
            heading = file.roles[role]
            values = file.columns[heading].to_pylist()
            if any(value is not None for value in values):
                keys[role] = file.filled(heading, values)
    if "split" in keys:
        spellings = {split: plain(split).strip("_") for split in set(keys["split"])}
        splits = [spellings[split] for split in keys["split"]]
        keys["split"] = [_SPLIT_SYNONYMS.get(split, split) for split in splits]
    return keys


def _two_way(file: TaskFile) -> list[bool | None]:
    if "two_way" in file.roles:
        return list(file.columns[file.roles["two_way"]].to_pylist())
    is_agreement_file = file.roles.get("answer") == "plural"
    return [is_agreement_file] * len(file.columns)


def _notes_on_columns(file: TaskFile, ignored: list[str]) -> Iterator[str]:
    for role, heading in file.roles.items():
        if role not in heading and heading != "plural":  # which has a note of its own
            yield f"{heading} is read as {role}"
    if ignored:
        yield f"ignored: {', '.join(ignored)}; the task has no use for these columns"


def _how_to_have_conditions(file: TaskFile, ignored: list[str]) -> str:
    suitable = (
        heading for heading in ignored if 1 < len(file.text(heading).unique()) <= _MOST_CONDITIONS
    )
    example = next(suitable, "NAME")
    return "to make conditions of a column, " + advice(
        in_study=f'write condition_columns = ["{example}"] in [task]',
        in_compare=f"pass {option('condition', example)}",
    )
