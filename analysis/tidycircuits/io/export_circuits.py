"""Writing circuits in the formats of other tools."""

import re
from pathlib import Path

import polars as pl

from tidycircuits.core.design import CIRCUIT, edge_rows, refuse_repeats
from tidycircuits.core.frames import Frame, Row, check_choice, require
from tidycircuits.core.groups import groups
from tidycircuits.core.shapes import NO_SHAPE, graph_of, shapes
from tidycircuits.io.formats import auto_circuit, eap
from tidycircuits.io.formats.registry import naming
from tidycircuits.io.importing.graphs import check_edges
from tidycircuits.io.importing.paths import FIELD
from tidycircuits.io.table_files import check_writable, write_whole
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables import IDENTITY
from tidycircuits_schemas.tables.checks import describe

WRITERS = {".json": eap.to_json, ".pt": auto_circuit.to_archive, ".pkl": auto_circuit.to_archive}


def export_circuits(
    edges: Frame, path: str | Path, *, models: Frame | None = None, circuits: Frame | None = None
) -> list[Path]:
    """Write each circuit as EAP-IG JSON (`.json`) or auto-circuit scores (`.pt`, `.pkl`).

    `edges` is a flat table of edges or of scores. For several circuits, `path` needs fields such
    as "out/{condition}/{draw}.json". `models` gives the shapes that are not known by name, and
    `circuits` those that have no edges. The baseline of the kind `empty` is written only if
    `circuits` holds nothing else. Returns the files, which `import_files` reads back unchanged.
    """
    check_choice("ending", Path(path).suffix.lower(), list(WRITERS))
    if circuits is not None:
        circuits = _without_baseline(require(circuits))
    rows = edge_rows(edges, circuits, None)
    rows = require(rows, finite=["score"]).drop_nulls("score") if "score" in rows else rows
    if rows.is_empty():
        raise InputError(f"{path}: there is no circuit to write")
    known = {row["model"]: row for row in shapes(rows["model"].unique(), models).to_dicts()}

    planned: dict[str, tuple[Path, Row, pl.DataFrame]] = {}
    for key, part in groups(rows, CIRCUIT):
        identity = dict(zip(IDENTITY, key.values(), strict=True))
        if identity["model"] not in known:
            raise InputError(f"{identity['model']}: {NO_SHAPE}")
        part = part.drop_nulls("src")
        refuse_repeats(part, EDGE)
        with naming(describe(identity)):
            check_edges(part, graph_of(known[identity["model"]]), "edge {}".format)
        check_writable(target := _filled(str(path), identity))
        other = planned.setdefault(str(target).casefold(), (target, identity, part))[1]
        if apart := [name for name in IDENTITY if other[name] != identity[name]]:
            raise InputError(
                f"{path}: several circuits would have this name; put {{{apart[0]}}} in it, or "
                f"choose one with --where {apart[0]}={identity[apart[0]]}"
            )

    for target, identity, part in planned.values():
        model, into_heads = (
            known[identity["model"]],
            part.filter(pl.col("dst").str.starts_with("a")),
        )
        split = into_heads["port"][0] != "joint" if len(into_heads) else model["ports"] == "split"
        notes = identity | {"ports": "split" if split else "joint"}
        notes |= {"meaning": part["meaning"][0]} if "meaning" in part else {}
        write_whole(target, WRITERS[target.suffix.lower()](part, graph_of(model), notes))
    return [target for target, _, _ in planned.values()]


def _without_baseline(circuits: pl.DataFrame) -> pl.DataFrame:
    if "kind" not in circuits.columns or (circuits["kind"] == "empty").all():
        return circuits
    return circuits.filter(pl.col("kind") != "empty")


def _filled(pattern: str, identity: Row) -> Path:
    """A label is one name within its folder: whatever a file system could read is %-escaped."""

    def escaped(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in match[0].encode())

    def value(field: re.Match[str]) -> str:
        check_choice("field", field[1], IDENTITY)
        label = identity[field[1]]
        return "none" if label is None else re.sub(r"[^\w.+-]|^[.-]|\.\Z", escaped, str(label))

    return Path(FIELD.sub(value, pattern))
