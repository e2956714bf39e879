"""The user's task files as rows of `prompts`, with notes on how they were read.

`file_columns` tells what a file's columns say, `file_tokens` turns that into ids, `file_rows` adds
the conditions, and `dealing` or `folds` give the rows any draws and splits that they lack.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from tidycircuits_harness.study.task import TaskSection
from tidycircuits_harness.tasks.dealing import (
    Keys,
    Twins,
    at_most,
    deal_rows,
    grouped_rows,
    leaked_rows,
    prompt_numbers,
)
from tidycircuits_harness.tasks.encoder import Encoder
from tidycircuits_harness.tasks.file_rows import FileRow, FileRows, read_rows
from tidycircuits_harness.tasks.folds import deal_folds, dependence_warning, placements
from tidycircuits_harness.tasks.rows import TaskRows, answer_columns
from tidycircuits_schemas.errors import InputError, counted
from tidycircuits_schemas.reading.given import GivenTable
from tidycircuits_schemas.reading.reader import TableSource
from tidycircuits_schemas.store.entries import digest
from tidycircuits_schemas.tables import PROMPTS
from tidycircuits_schemas.tables.checks import check_rows

_FEW_TEST_PROMPTS = 50
_RECORDED_KEYS = {"spaces", "bos", "columns", "group", "most_prompts", "split", "twins"}
_RECORDED_KEYS |= {"chat", "reply"}


class _Design(NamedTuple):
    """A row of `prompts` for each of `rows`, which may repeat."""

    rows: list[FileRow]
    keys: Keys
    settings: dict[str, Any]  # that decided the keys
    leaked: list[FileRow]
    notes: list[str]


def file_rows(
    task: TaskSection,
    folder: Path,
    encoder: Callable[[], Encoder],
    *,
    wants_conditions: bool = True,
) -> TaskRows:
    paths = [_located(source, folder) for source in task.prompts or []]
    files = (
        _read_twins(paths[0], task, encoder) if task.twins else _read_files(paths, task, encoder)
    )
    rows = [row for file in files for row in file.rows]
    if task.most_prompts:
        taken = at_most(task.most_prompts, _groups(rows, task), _conditions(rows))
        rows = [rows[i] for i in taken]
    design = _in_folds(rows, task, task.folds) if task.folds else _in_draws(rows, task)

    def place(i: int) -> str:
        return _place(design.rows[i])

    table = _prompts_table(design)
    check_rows(PROMPTS, table, place)

    origin = {"file": ", ".join(path.name for path in paths), **design.settings}
    origin |= task.model_dump(include=task.model_fields_set & _RECORDED_KEYS)
    if task.drop:
        origin["dropped"] = sum(file.n_dropped for file in files)
    notes = []
    ranks: dict[str, int] = {}
    factors: dict[str, dict[str, str]] = {}
    for name, file in zip(task.twins or [path.name for path in paths], files, strict=True):
        said = [*file.notes, file.hint] if file.hint and wants_conditions else file.notes
        notes += [f"{name}: {note}" if len(files) > 1 else note for note in said]
        ranks |= file.ranks
        factors |= file.factors
    notes += [*design.notes, *_notes_on_odd_rows(rows, design.leaked)]
    files_at = digest([str(path.resolve() if isinstance(path, Path) else path) for path in paths])
    return TaskRows(table, origin, place, ranks, factors, notes=notes, files_at=files_at)


def _located(source: str | GivenTable, folder: Path) -> TableSource:
    return folder / Path(source).expanduser() if isinstance(source, str) else source


def _read_twins(
    path: TableSource, task: TaskSection, encoder: Callable[[], Encoder]
) -> list[FileRows]:
    """The file once for each column of corrupt prompts, which is a condition."""
    files = []
    for heading in task.twins or []:
        columns = task.columns.model_copy(update={"corrupt": heading})
        files.append(
            read_rows(path, task.model_copy(update={"columns": columns}), encoder, heading)
        )
    return files


def _read_files(
    paths: list[TableSource], task: TaskSection, encoder: Callable[[], Encoder]
) -> list[FileRows]:
    """Each of several files is a condition, unless a column is named for that."""
    by_name = len(paths) > 1 and not task.condition_columns
    stems = [Path(path.name).stem for path in paths]
    stem, n_alike = Counter(stems).most_common(1)[0]
    if by_name and n_alike > 1:
        raise InputError(f"{n_alike} files would be the condition {stem!r}; rename them")
    files = [
        read_rows(path, task, encoder, stem if by_name else None)
        for path, stem in zip(paths, stems, strict=True)
    ]
    for path, file in zip(paths, files, strict=True):
        if uneven := file.rows[0].keys.keys() ^ files[0].rows[0].keys.keys():
            raise InputError(f"only one of {paths[0]} and {path} has a {min(uneven)} column")
    return files


def _in_draws(rows: list[FileRow], task: TaskSection) -> _Design:
    keys: Keys = {name: [row.keys[name] for row in rows] for name in rows[0].keys}
    if task.split:
        keys.setdefault("draw", [1] * len(rows))
        keys.setdefault("split", [task.split] * len(rows))
    dealt = deal_rows(keys, _twins(rows), _units(rows, task), task)
    keys |= dealt.keys
    if "prompt" not in keys:
        keys["prompt"] = prompt_numbers(keys, dealt.order)
    notes = [] if task.split else list(_notes_on_test_sets(keys))
    if "split" in dealt.keys:
        notes += _notes_on_lacking_splits(keys)
    if dealt.keys:
        lacking = " or ".join(dealt.keys)
        notes.append(f"the file has no {lacking} column, so its rows were dealt at random")
    leaked = [rows[i] for i in leaked_rows(_twins(rows), keys["split"])]
    return _Design(rows, keys, dealt.settings, leaked, notes)


def _in_folds(rows: list[FileRow], task: TaskSection, n_folds: int) -> _Design:
    conditions = _conditions(rows)
    groups = _groups(rows, task)
    fold_of = deal_folds(groups, conditions, task)
    notes = []
    if not task.group:
        if len(groups) < len(rows):
            unit_of = {i: str(number) for number, group in enumerate(groups) for i in group}
            rows = [row._replace(unit=unit_of[i]) for i, row in enumerate(rows)]
            notes.append(
                "rows that repeat or mirror each other count as one, so the "
                f"{len(rows):,} rows are {len(groups):,} units"
            )
        if warning := dependence_warning(_twins(rows), conditions, groups):
            notes.append(warning)

    placed = list(placements(fold_of, n_folds))
    keys: Keys = {
        "condition": [conditions[one.row] for one in placed],
        "draw": [one.draw for one in placed],
        "split": [one.split for one in placed],
    }
    keys["prompt"] = prompt_numbers(keys, range(len(placed)))
    folds = [str(fold_of[i]) for i in range(len(rows))]
    leaked = [rows[i] for i in leaked_rows(_twins(rows), folds)]
    settings = {"seed": task.seed, "folds": n_folds}
    return _Design([rows[one.row] for one in placed], keys, settings, leaked, notes)


def _groups(rows: list[FileRow], task: TaskSection) -> list[list[int]]:
    return grouped_rows(_twins(rows), _conditions(rows), _units(rows, task), task.seed)


def _conditions(rows: list[FileRow]) -> list[str]:
    return [row.keys["condition"] for row in rows]


def _twins(rows: list[FileRow]) -> list[Twins]:
    return [(tuple(row.pair.clean), tuple(row.pair.corrupt)) for row in rows]


def _units(rows: list[FileRow], task: TaskSection) -> list[str] | None:
    return [str(row.unit) for row in rows] if task.group else None


def _place(row: FileRow) -> str:
    return row.locate(row.number)


def _prompts_table(design: _Design) -> pa.Table:
    records = []
    for i, row in enumerate(design.rows):
        record = {name: values[i] for name, values in design.keys.items()}
        record |= {"clean": row.pair.clean, "corrupt": row.pair.corrupt, "unit": row.unit}
        record |= answer_columns(row.pair.right, row.pair.wrong)
        record["two_way"] = True if row.two_way else None  # a store has null for top-1
        records.append(record)
    return pa.Table.from_pylist(records, PROMPTS.schema)


def _notes_on_test_sets(keys: Keys) -> Iterator[str]:
    set_sizes = Counter(zip(keys["condition"], keys["draw"], keys["split"], strict=True))
    test_sizes = [n for (_, _, split), n in set_sizes.items() if split == "test"]
    if test_sizes and min(test_sizes) < _FEW_TEST_PROMPTS:
        yield (
            f"a test set has only {counted(min(test_sizes), 'prompt')}, and equivalence "
            "takes about 100; add rows, or write shares = { train = 1, test = 1 } in [task]"
        )


def _notes_on_lacking_splits(keys: Keys) -> Iterator[str]:
    splits = defaultdict(set)
    for condition, split in zip(keys["condition"], keys["split"], strict=True):
        splits[condition].add(split)
    for condition, present in splits.items():
        if "test" not in present:
            whose = f" of {condition}" if len(splits) > 1 else ""
            yield (
                f"all rows{whose} went to one split, so nothing can be evaluated: rows that share "
                "a clean prompt or a group are never parted; add rows with other clean prompts"
            )


def _notes_on_odd_rows(rows: list[FileRow], leaked: list[FileRow]) -> Iterator[str]:
    equal = [row for row in rows if row.pair.clean == row.pair.corrupt]
    ambiguous = [row for row in rows if set(row.pair.right) & set(row.pair.wrong)]
    for oddity, odd in (
        ("twins that are equal", equal),
        ("a token that is both right and wrong", ambiguous),
        ("a twin that is a clean prompt of another split", leaked),
    ):
        if odd:
            yield f"rows with {oddity}: {len(odd)}, the first at {_place(odd[0])}"
