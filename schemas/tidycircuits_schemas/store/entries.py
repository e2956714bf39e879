"""Entries: the sets of rows that stand or fall together, such as the edges of one circuit.

An entry is named by a string that holds its table and key. A job *claims* each entry that it
writes, with a digest of the rows, so that stores can be compared and merged without reading any
table. Stores keep these names and digests, so neither may ever change.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tidycircuits_schemas.tables import TABLES, Table

Claims = dict[str, str]  # from an entry's name to its digest

_MANY_ROWS = 2_000


def digest(value: object) -> str:
    """A short hash of anything that JSON can hold."""
    return _hash(json.dumps(value, sort_keys=True))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def entry_name(table: str, *key: object) -> str:
    return json.dumps([table, *key])


def entry_key(entry: str) -> tuple[str, dict[str, Any]]:
    """The table and the key columns that an entry's name holds."""
    table, *key = json.loads(entry)
    return table, dict(zip(TABLES[table].entry, key, strict=True))


def rows_by_entry(table: Table, rows: pa.Table) -> dict[str, np.ndarray[Any, Any]]:
    """The indices of each entry's rows."""
    numbered = rows.select(table.entry).append_column("rows", pa.array(np.arange(len(rows))))
    groups = numbered.group_by(table.entry, use_threads=False).aggregate([("rows", "list")])
    keys = zip(*groups.select(table.entry).to_pydict().values(), strict=True)
    return {
        entry_name(table.name, *key): members.values.to_numpy()
        for key, members in zip(keys, groups["rows_list"], strict=True)
    }


def without_entries(table: Table, rows: pa.Table, entries: Collection[str]) -> pa.Table:
    wanted = np.ones(len(rows), dtype=bool)
    for entry, members in rows_by_entry(table, rows).items():
        wanted[members] = entry not in entries
    return rows.filter(wanted)


def claims_of(tables: Mapping[str, pa.Table]) -> Claims:
    """Digests depend on neither row order nor all-null columns, which later releases may add."""
    claims = {}
    for name, rows in tables.items():
        table = TABLES[name]
        if not table.entry:
            continue
        ordered = rows.sort_by([(column, "ascending") for column in table.key])
        for entry, members in rows_by_entry(table, ordered).items():
            claims[entry] = entry_digest(table, ordered.slice(members[0], len(members)))
    if "circuits" in tables:
        for circuit in tables["circuits"].to_pylist():
            if circuit["n_edges"] == 0:  # an empty circuit has no rows, yet its edges are known
                claims[entry_name("edges", circuit["circuit_id"])] = digest({})
    return claims


def entry_digest(table: Table, ordered: pa.Table) -> str:
    """The digest of one entry's rows, which are in the order of the table's key."""
    names = sorted(set(ordered.column_names) - set(table.entry))
    filled = {name: ordered[name] for name in names if ordered[name].null_count < len(ordered)}
    if table.bulky:
        return digest({name: _hash_values(v.combine_chunks()) for name, v in filled.items()})
    if len(ordered) < _MANY_ROWS:
        return digest({name: values.to_pylist() for name, values in filled.items()})
    from tidycircuits_schemas.store.json_lists import json_list

    # The same text as `digest` would hash, made faster.
    columns = (f"{json.dumps(name)}: {json_list(values)}" for name, values in filled.items())
    return _hash("{" + ", ".join(columns) + "}")


def _hash_values(values: pa.Array) -> object:
    """A column of a bulky table: numbers as their bytes, anything else as itself."""
    import pyarrow.compute as pc

    if pa.types.is_nested(values.type):
        return [_hash_values(pc.list_value_length(values)), _hash_values(values.flatten())]
    if values.null_count or not pa.types.is_primitive(values.type):
        return values.to_pylist()
    return hashlib.sha256(values.to_numpy(zero_copy_only=False).tobytes()).hexdigest()
