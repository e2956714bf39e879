"""What is wrong with an import's labels taken together."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tidycircuits.core.groups import CELL
from tidycircuits.io.formats.parsed import Identity
from tidycircuits.io.importing.staging import CircuitsById
from tidycircuits.io.importing.summary import CircuitRead
from tidycircuits_schemas.errors import InputError, argument_or_flag, option
from tidycircuits_schemas.reading.cells import bare_label
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import entry_key, entry_name
from tidycircuits_schemas.tables import IDENTITY, TEXT
from tidycircuits_schemas.tables.checks import Locate, describe

_LABEL_KINDS = ("model", "method", "variant", "condition")
_MODEL_AND_CELL = ("model", *CELL)
# As Python, pandas and R write numbers. None of them writes 1.10 or 007, which stay as they are.
_PRINTED_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.0|\.[0-9]*[1-9])?(e[+-]?[0-9]{1,3})?")


class _Spelling(NamedTuple):
    label: str
    place: str


class Spellings:
    """A slip such as `Low` for `low` would otherwise be a condition of its own."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str], _Spelling] = {}  # by kind and bare label

    def see(self, rows: pa.Table, place: Locate, factors: Collection[str] = ()) -> None:
        """Refuse labels that look like earlier ones. `factors` are the user's own columns."""
        for name in rows.column_names:
            kind = name.removeprefix("test_")
            if kind not in (*_LABEL_KINDS, *factors):
                continue
            for label in rows[name].unique().drop_null().to_pylist():
                key = (kind, bare_label(label))
                first = self._first.get(key)
                if first and first.label == label:
                    continue
                spelling = _Spelling(label, place(pc.index(rows[name], label).as_py()))
                if first:
                    raise _lookalike(spelling, kind, f"{first.label!r} ({first.place})")
                self._first[key] = spelling

    def compare(self, stored: list[pa.Table]) -> None:
        """Refuse labels that look like the store's."""
        for kind in _LABEL_KINDS:
            labels = labels_in(stored, kind)
            for label in sorted(labels):
                new = self._first.get((kind, bare_label(label)))
                if new and new.label not in labels:
                    raise _lookalike(new, kind, f"the store's {label!r}")


class Numerals:
    """One number is one label, though pandas writes 1.0 for 1, and R 1e-04 for 0.0001."""

    def __init__(self, stored: list[pa.Table]) -> None:
        self.remarks: dict[str, None] = {}
        self._stored = {kind: labels_in(stored, kind) for kind in _LABEL_KINDS}
        self._chosen: dict[tuple[str, Decimal], str] = {}
        for kind, labels in self._stored.items():
            self._choose(kind, labels)

    def respelled(self, rows: pa.Table, factors: Collection[str] = ()) -> pa.Table:
        """A number keeps its spelling in the store, or else the shortest where it is first met."""
        for i, name in enumerate(rows.column_names):
            kind = name.removeprefix("test_")
            if kind not in (*_LABEL_KINDS, *factors):
                continue
            self._choose(kind, labels_in([rows], kind))
            old = rows[name].unique().to_pylist()
            new = [label and self.label(kind, label) for label in old]
            if new != old:
                places = pc.index_in(rows[name], pa.array(old, TEXT))
                rows = rows.set_column(i, name, pa.array(new, TEXT).take(places))
        return rows

    def label(self, kind: str, label: str) -> str:
        if label in self._stored.get(kind, ()) or not _PRINTED_NUMBER.fullmatch(label):
            return label
        chosen = self._chosen.setdefault((kind, Decimal(label)), label)
        if chosen != label:
            self.remarks[f"the {kind} {label} is read as {chosen}, which is the same number"] = None
        return chosen

    def _choose(self, kind: str, labels: Iterable[str]) -> None:
        for label in sorted(labels, key=lambda label: (len(label), label)):
            if _PRINTED_NUMBER.fullmatch(label):
                self._chosen.setdefault((kind, Decimal(label)), label)


def _lookalike(spelling: _Spelling, kind: str, other: str) -> InputError:
    return InputError(
        f"{spelling.place}: the {kind} {spelling.label!r} differs from {other} only in letter "
        f"case, spacing or a full stop; spell them alike, or pass {option('distinct_labels', True)}"
        " if they are two"
    )


def labels_in(tables: Iterable[pa.Table], kind: str) -> set[str]:
    """The labels of a `kind`, such as condition, which a test's label is one of too."""
    labels = set()
    for table in tables:
        for name in {kind, f"test_{kind}"} & set(table.column_names):
            labels.update(table[name].unique().drop_null().to_pylist())
    return labels


def mixed_ports(circuits: Iterable[CircuitRead]) -> list[str]:
    """A warning for each model that has circuits in two graphs."""
    is_split = defaultdict(set)
    for circuit in circuits:
        if circuit.ports:
            is_split[circuit.identity["model"]].add(circuit.ports == "split")
    cure = argument_or_flag("`collapse_ports=True, replace=True`", "--collapse-ports --replace")
    return [
        f"some circuits of {model} have split ports and some joint ones, and these are never "
        f"compared; to compare them, import again with {cure}"
        for model, answers in is_split.items()
        if len(answers) > 1
    ]


def unmatched_results(stored: CircuitsById, new: CircuitsById, disk: DiskStore) -> list[str]:
    """Warnings where results name other circuits than edges do, so that none has both."""
    circuits = stored | new
    with_edges = {id_ for id_ in circuits if disk.owner(entry_name("edges", id_))}
    claimed = (entry_key(entry) for job in disk.jobs.values() for entry in job.claims)
    with_results = {key["circuit_id"] for table, key in claimed if table in ("metrics", "outcomes")}
    one_sided = {
        id_: row
        for id_, row in circuits.items()
        if row["kind"] == "discovered" and (id_ in with_edges) != (id_ in with_results)
    }

    warnings = []
    conditions_with_edges = {
        circuits[id_]["condition"] for id_ in with_edges if circuits[id_]["kind"] != "empty"
    }
    if conditions_with_edges:
        new_results = one_sided.keys() & with_results & new.keys()
        conditions = {circuits[id_]["condition"] for id_ in new_results}
        warnings += [
            f"the condition {condition!r} has results but no edges; if those are the whole "
            "model's, give them the kind full and no condition"
            for condition in sorted(conditions - conditions_with_edges)
        ]

    by_cell = defaultdict(list)
    for id_, row in one_sided.items():
        by_cell[tuple(row[name] for name in _MODEL_AND_CELL)].append(id_)
    for ids in by_cell.values():
        only_results = [circuits[id_] for id_ in ids if id_ in with_results]
        only_edges = [circuits[id_] for id_ in ids if id_ in with_edges]
        if only_results and only_edges and any(id_ in new for id_ in ids):
            return [*warnings, _mismatch(only_results[0], only_edges[0])]  # one example will do
    return warnings


def _mismatch(of_results: Identity, of_edges: Identity) -> str:
    differing = [name for name in IDENTITY if of_edges[name] != of_results[name]]
    cell = describe({name: of_edges[name] for name in _MODEL_AND_CELL})
    warning = (
        f"the results and the edges of ({cell}) do not meet, since they differ in "
        f"{', '.join(differing)}"
    )
    values = {name: of_edges[name] for name in differing if of_edges[name] is not None}
    if not values:
        return warning
    pairs = " ".join(f"{name}={value}" for name, value in values.items())
    cure = argument_or_flag(f"`values={values}`", f"--set {pairs}")
    return f"{warning}; import the results with {cure}"
