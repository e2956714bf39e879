"""The user's task file as rows of `prompts`, with notes on how it was read.

`file_columns` tells what its columns say, `file_tokens` turns that into ids, and `dealing` gives
the rows any draws and splits that they lack.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from tidycircuits_harness.study.task import TaskSection
from tidycircuits_harness.tasks.dealing import Keys, deal_rows, leaked_rows, prompt_numbers
from tidycircuits_harness.tasks.encoder import Encoder
from tidycircuits_harness.tasks.file_columns import TaskFile, read_task_file, written_pairs
from tidycircuits_harness.tasks.file_tokens import FaultyRows, TokenPair, token_pairs
from tidycircuits_harness.tasks.rows import TaskRows, answer_columns
from tidycircuits_schemas.errors import InputError, counted, suggest
from tidycircuits_schemas.reading.cells import bare_label
from tidycircuits_schemas.reading.sheets import plain
from tidycircuits_schemas.tables import PROMPTS, TEXT, WHOLE
from tidycircuits_schemas.tables.checks import Locate, check_rows

_SPLIT_SYNONYMS = {
    "training": "train",
    "testing": "test",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
}
_MOST_CONDITIONS = 20  # of a column that is suggested as the condition
_FEW_TEST_PROMPTS = 50


class _Conditions(NamedTuple):
    labels: list[str]  # each row's
    ranks: dict[str, int]
    factors: dict[str, dict[str, str]]
    ignored: list[str]  # the columns that have no role and are no factor


def file_rows(task: TaskSection, folder: Path, encoder: Callable[[], Encoder]) -> TaskRows:
    path = folder / Path(str(task.prompts)).expanduser()
    file = read_task_file(path, task.columns.model_dump(exclude_none=True))
    written, notes = written_pairs(file, encoder)
    all_pairs, faults = token_pairs(written, file.place, encoder, task.spaces)
    if refused := [fault for fault in faults if fault.kind not in task.drop]:
        raise FaultyRows(refused, file.place)
    dropped = {fault.row for fault in faults}
    kept = [row for row in range(len(all_pairs)) if row not in dropped]
    if not kept:
        raise InputError(f"{file.path}: drop leaves none of its {len(all_pairs)} rows")
    pairs = [all_pairs[row] for row in kept]

    def place(row: int) -> str:
        return file.place(kept[row])

    conditions = _read_conditions(file, task)
    given = {"condition": conditions.labels} | _given_keys(file)
    keys: Keys = {name: [values[row] for row in kept] for name, values in given.items()}
    twins = [(tuple(pair.clean), tuple(pair.corrupt)) for pair in pairs]
    dealt = deal_rows(keys, twins, task)
    keys |= dealt.keys
    if "prompt" not in keys:
        keys["prompt"] = prompt_numbers(keys, dealt.order)
    two_way = _two_way(file)
    table = _prompts_table(keys, pairs, [two_way[row] for row in kept])
    check_rows(PROMPTS, table, place)

    origin = {"file": file.path.name, **dealt.settings}
    origin |= task.model_dump(include=task.model_fields_set & {"spaces", "bos", "columns"})
    if task.drop:
        origin["dropped"] = len(dropped)
        notes.append(f"rows dropped as {' or '.join(task.drop)}: {len(dropped)}")
    notes += _notes_on_columns(file, conditions.ignored)
    notes += _notes_on_design(keys, file, conditions.ignored)
    if dealt.keys:
        lacking = " or ".join(dealt.keys)
        notes.append(f"the file has no {lacking} column, so its rows were dealt at random")
    notes += _notes_on_odd_rows(pairs, leaked_rows(twins, keys["split"]), place)
    return TaskRows(table, origin, place, conditions.ranks, conditions.factors, notes=notes)


def _prompts_table(keys: Keys, pairs: list[TokenPair], two_way: list[bool | None]) -> pa.Table:
    rows = []
    for i, pair in enumerate(pairs):
        row = {name: values[i] for name, values in keys.items()}
        row |= {"clean": pair.clean, "corrupt": pair.corrupt}
        row |= answer_columns(pair.right, pair.wrong)
        row["two_way"] = True if two_way[i] else None  # a store has null for top-1
        rows.append(row)
    return pa.Table.from_pylist(rows, PROMPTS.schema)


def _read_conditions(file: TaskFile, task: TaskSection) -> _Conditions:
    """A factor is any column with one value in each condition."""
    default = [file.roles["condition"]] if "condition" in file.roles else []
    available = [*default, *file.unused]
    headings = [plain(heading) for heading in task.condition_columns or default]
    for heading in headings:
        if heading not in available:
            hint = suggest(heading, available) if available else "it has none"
            raise InputError(f"{file.path}: no column {heading!r} for condition_columns; {hint}")
    labels = _condition_labels(file, headings)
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


def _condition_labels(file: TaskFile, headings: list[str]) -> list[str]:
    if not headings:
        return ["all"] * len(file.columns)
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


def _notes_on_design(keys: Keys, file: TaskFile, ignored: list[str]) -> Iterator[str]:
    """How to make more of a file that has one condition, or small test sets."""
    if len(set(keys["condition"])) == 1:
        suitable = (
            heading
            for heading in ignored
            if 1 < len(file.text(heading).unique()) <= _MOST_CONDITIONS
        )
        example = next(suitable, "NAME")
        yield f'to make conditions of a column, write condition_columns = ["{example}"] in [task]'
    set_sizes = Counter(zip(keys["condition"], keys["draw"], keys["split"], strict=True))
    test_sizes = [n for (_, _, split), n in set_sizes.items() if split == "test"]
    if test_sizes and min(test_sizes) < _FEW_TEST_PROMPTS:
        yield (
            f"a test set has only {counted(min(test_sizes), 'prompt')}, and equivalence "
            "takes about 100; add rows, or write shares = { train = 1, test = 1 } in [task]"
        )


def _notes_on_odd_rows(
    pairs: Sequence[TokenPair], leaked: list[int], place: Locate
) -> Iterator[str]:
    equal = [row for row, pair in enumerate(pairs) if pair.clean == pair.corrupt]
    ambiguous = [row for row, pair in enumerate(pairs) if set(pair.right) & set(pair.wrong)]
    for oddity, rows in (
        ("twins that are equal", equal),
        ("a token that is both right and wrong", ambiguous),
        ("a twin that is a clean prompt of another split", leaked),
    ):
        if rows:
            yield f"rows with {oddity}: {len(rows)}, the first at {place(rows[0])}"
