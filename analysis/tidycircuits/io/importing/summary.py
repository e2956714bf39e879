"""What an import read, as a table and in words."""

from collections import defaultdict

import polars as pl

from tidycircuits.core.frames import Row
from tidycircuits_schemas.reading.text import readable
from tidycircuits_schemas.tables.checks import describe

_SCHEMA = pl.Schema(
    {"file": pl.String, "table": pl.String, "rows": pl.Int64, "ignored_columns": pl.String}
    | {"store_changed": pl.Boolean}
    | dict.fromkeys(["format", "circuit", "graph", "ports", "rule"], pl.String)
    | dict.fromkeys(["n_circuits", "n_scored", "n_kept", "n_possible"], pl.Int64)
    | {"notes": pl.String}
)
_DEFAULTS = ("imported", "discovered")


def summarise(parts: list[Row], changed: bool) -> pl.DataFrame:
    """A row per file and rule of selection, with counts summed over the file's circuits.

    `parts` describe a table, a circuit in a file, or only a note.
    """
    tables = {part["file"]: part for part in parts if "table" in part}
    circuits: dict[object, dict[object, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for part in parts:
        if "circuit" in part:
            circuits[part["file"]][part.get("rule")].append(part)
    rows = []
    for file in dict.fromkeys([*tables, *circuits]):
        rows += [_of_circuits(same) | tables.get(file, {}) for same in circuits[file].values()]
        rows += [] if circuits[file] else [tables[file]]
    rows += [part | {"notes": part["notes"][0]} for part in parts if "format" not in part]
    cells = [
        [
            readable(str(v)) if _SCHEMA[n] == pl.String and v else v
            for n in _SCHEMA
            for v in [row.get(n)]
        ]
        for row in rows
    ]
    return pl.DataFrame(cells, _SCHEMA, orient="row").with_columns(store_changed=changed)


def _of_circuits(parts: list[Row]) -> Row:
    def distinct(values: list[str | None], joint: str = ", and ") -> str | None:
        return joint.join(dict.fromkeys(filter(None, values))) or None

    row: Row = {
        name: distinct([p.get(name) for p in parts])
        for name in ("format", "graph", "ports", "rule")
    }
    for name in ("n_scored", "n_kept", "n_possible"):
        counts = [part.get(name) for part in parts]
        row[name] = None if None in counts else sum(filter(None, counts))
    identity = {n: v for n, v in parts[0]["circuit"].items() if v not in _DEFAULTS}
    scored = row["n_kept"] is None
    return row | {
        "file": parts[0]["file"],
        "table": "scores" if scored else "edges",
        "rows": row["n_scored" if scored else "n_kept"],
        "circuit": describe(identity) if len(parts) == 1 else None,
        "n_circuits": len(parts),
        "notes": distinct([note for part in parts for note in part["notes"]], "; "),
    }


def in_words(row: Row) -> str:
    """One row of the summary, on one line."""
    if row["table"] is None:
        return f"{row['file']}: {row['notes']}"
    said = [f"{row['rows']:,} rows of {row['table']}", row["format"]]
    if row["n_circuits"]:
        said += [row["circuit"] or f"{row['n_circuits']:,} circuits"]
        said += [row["graph"] or "shape unknown", row["ports"] and f"{row['ports']} ports"]
        said += [row["n_scored"] and f"{row['n_scored']:,} scores"]
    if row["n_kept"] is not None:
        possible = f" of {row['n_possible']:,}" if row["n_possible"] else ""
        said += [f"{row['n_kept']:,}{possible} edges kept: {row['rule'] or 'its own selection'}"]
    said += [row["notes"], row["ignored_columns"] and f"ignored: {row['ignored_columns']}"]
    return f"{row['file']}: {'; '.join(filter(None, said))}"
