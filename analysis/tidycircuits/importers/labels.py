"""What is wrong with an import's labels taken together, and the order of its conditions."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from tidycircuits.frames import Row, check_choice
from tidycircuits_schemas.checks import describe
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.files import UserTable, given_value
from tidycircuits_schemas.jobs import unit_key, unit_name
from tidycircuits_schemas.store import DiskStore
from tidycircuits_schemas.tables import CONDITIONS, IDENTITY

_NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)?)([kKmMbB](?![a-zA-Z]))?")


def _labels(tables: Iterable[pa.Table], kind: str) -> set[str]:
    """The labels of a `kind`, such as condition, which a test's label is one of too."""
    columns = (t[name] for t in tables for name in (kind, f"test_{kind}") if name in t.column_names)
    return {label for column in columns for label in column.unique().drop_null().to_pylist()}


def refuse_lookalikes(kind: str, imported: list[pa.Table], in_store: list[pa.Table]) -> None:
    """A slip such as `Low` for `low` would otherwise be a condition of its own."""
    new, stored, first = _labels(imported, kind), _labels(in_store, kind), dict[str, str]()
    for label in [*sorted(stored), *sorted(new - stored)]:
        bare = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")
        if first.setdefault(bare, label) != label and label not in stored:
            raise InputError(
                f"the {kind}s {first[bare]!r} and {label!r} differ only in letter case, spacing or "
                "a full stop; spell them alike, or pass --distinct-labels if they are two"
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
    for id_, row in {**stored, **new}.items():
        has_edges = bool(disk.owner(unit_name("edges", id_)))
        if row["kind"] == "discovered" and has_edges != (id_ in evaluated):
            cells[row["model"], row["condition"], row["draw"]][has_edges].append(row)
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
