"""What is wrong with an import's labels taken together, and the order of its conditions."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits.core.frames import Row, check_choice
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.cells import bare_label
from tidycircuits_schemas.reading.files import UserTable, given_value
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.jobs import unit_key, unit_name
from tidycircuits_schemas.tables import CONDITIONS, IDENTITY
from tidycircuits_schemas.tables.checks import Place, describe

_LABELS = ("model", "method", "variant", "condition")
_NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)?)([kKmMbB](?![a-zA-Z]))?")


def _labels(tables: Iterable[pa.Table], kind: str) -> set[str]:
    """The labels of a `kind`, such as condition, which a test's label is one of too."""
    columns = (t[name] for t in tables for name in (kind, f"test_{kind}") if name in t.column_names)
    return {label for column in columns for label in column.unique().drop_null().to_pylist()}


class Spellings:
    """A slip such as `Low` for `low` would otherwise be a condition of its own."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str], tuple[str, str]] = {}  # each spelling, with its place

    def see(self, rows: pa.Table, place: Place, factors: Collection[str] = ()) -> None:
        for name in rows.column_names:
            if (kind := name.removeprefix("test_")) not in (*_LABELS, *factors):
                continue
            for label in rows[name].unique().drop_null().to_pylist():
                key = kind, bare_label(label)
                if self._first.get(key, (None,))[0] != label:
                    where = place(pc.index(rows[name], label).as_py())
                    if (other := self._first.setdefault(key, (label, where)))[0] != label:
                        raise _lookalike(where, kind, label, f"{other[0]!r} ({other[1]})")

    def compare(self, stored: list[pa.Table]) -> None:
        for kind in _LABELS:
            labels = _labels(stored, kind)
            for label in sorted(labels):
                ours, where = self._first.get((kind, bare_label(label)), (label, ""))
                if ours not in labels:
                    raise _lookalike(where, kind, ours, f"the store's {label!r}")


def _lookalike(where: str, kind: str, label: str, other: str) -> InputError:
    return InputError(
        f"{where}: the {kind} {label!r} differs from {other} only in letter case, spacing or a "
        "full stop; spell them alike, or pass --distinct-labels if they are two"
    )


def ranked(order: Sequence[str], tables: list[pa.Table]) -> UserTable:
    """Conditions in this order, or if it is empty, in that of the last number in each label."""
    present = _labels(tables, "condition")
    labels = [given_value(CONDITIONS.columns[0], label).as_py() for label in order]
    for label in labels:
        check_choice("condition", label, sorted(present))
    ranks = list(range(1, len(labels) + 1))
    if not order:
        numbers = {label: _NUMBER.findall(label) for label in present}
        labels = sorted(label for label in present if numbers[label])
        values = [_size(*numbers[label][-1]) for label in labels]
        if not labels or any(value % 1 or value > 1e18 for value in values):
            raise InputError(
                "--order needs a whole number in the conditions' labels, as in step1000; "
                "otherwise list them: --order FIRST SECOND ..."
            )
        ranks = [int(value) for value in values]
    rows = pa.table({"condition": labels, "rank": ranks}, CONDITIONS.schema)
    return UserTable(CONDITIONS, rows, lambda _: "--order", [])


def _size(digits: str, suffix: str) -> float:
    return round(float(digits) * {"": 1, "k": 1e3, "m": 1e6, "b": 1e9}[suffix.lower()], 6)


def mixed_ports(summaries: Iterable[Row]) -> Iterator[str]:
    kinds = defaultdict(set)
    for summary in summaries:
        if summary.get("ports"):
            kinds[summary["circuit"]["model"]].add(summary["ports"] == "split")
    for model in (model for model, seen in kinds.items() if len(seen) > 1):
        yield (
            f"some circuits of {model} have split ports and some joint ones, and these are never "
            "compared; to compare them, import again with --collapse-ports --replace"
        )


def unmet(stored: Mapping[str, Row], new: Mapping[str, Row], disk: DiskStore) -> Iterator[str]:
    """A warning if results and edges of one cell name different circuits, so neither has both."""
    cells: dict[tuple[object, ...], tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    keys = (unit_key(unit) for job in disk.jobs.values() for unit in job.claims)
    evaluated = {key["circuit_id"] for table, key in keys if table in ("metrics", "outcomes")}
    circuits = {**stored, **new}

    def has_edges(row: Row) -> bool:
        return bool(disk.owner(unit_name("edges", row["circuit_id"])))

    for id_, row in circuits.items():
        if row["kind"] == "discovered" and has_edges(row) != (id_ in evaluated):
            cells[row["model"], row["condition"], row["draw"]][has_edges(row)].append(row)
    with_edges = {
        row["condition"] for row in circuits.values() if has_edges(row) and row["kind"] != "empty"
    }
    bare = {
        row["condition"]
        for results, _ in cells.values()
        for row in results
        if row["circuit_id"] in new
    }
    for condition in sorted(bare - with_edges) if with_edges else []:
        yield (
            f"the condition {condition!r} has results but no edges; if those are the whole "
            "model's, give them the kind full and no condition"
        )
    for results, edges in cells.values():
        if results and edges and any(row["circuit_id"] in new for row in results + edges):
            differing = {n: edges[0][n] for n in IDENTITY if edges[0][n] != results[0][n]}
            flags = " ".join(f"{n}={v}" for n, v in differing.items() if v is not None)
            cell = describe({name: edges[0][name] for name in ("model", "condition", "draw")})
            yield (
                f"the results and the edges of ({cell}) do not meet, since they differ in "
                f"{', '.join(differing)}" + f"; import the results with --set {flags}" * bool(flags)
            )
            return
