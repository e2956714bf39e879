"""Parts of a store, such as one condition's or one method's, by the labels of their entries."""

from collections.abc import Iterable, Mapping
from typing import Any

from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import entry_key
from tidycircuits_schemas.tables import IDENTITY

Labels = dict[str, Any]

# Other columns that name a condition, each with the one that names its draw, if it has its own.
_OTHER_CELLS = {
    "test_condition": "test_draw",
    "source_condition": None,
    "other_condition": None,
    "band": None,
}


def labels_of(store: DiskStore, entries: Iterable[str]) -> dict[str, list[Labels]]:
    """For each entry its `table`, its key and its circuit's columns, once for each of its cells.

    A result of one condition's circuit on another's prompts belongs to both conditions.
    """
    circuits = {row["circuit_id"]: row for row in store.read("circuits").to_pylist()}
    labelled = {}
    for entry in entries:
        table, key = entry_key(entry)
        circuit = circuits.get(key.pop("circuit_id", None), {})
        own = {name: circuit[name] for name in IDENTITY if circuit} | key | {"table": table}
        labelled[entry] = [own] + [
            own | {"condition": key[condition], "draw": key[draw] if draw else own.get("draw")}
            for condition, draw in _OTHER_CELLS.items()
            if condition in key
        ]
    return labelled


def is_in_part(labels: Iterable[Labels], part: Mapping[str, Any]) -> bool:
    return any(part.items() <= one.items() for one in labels)
