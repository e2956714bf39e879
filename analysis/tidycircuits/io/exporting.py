"""Writing tables, results and circuits to files, whose endings choose the format."""

import os
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from tidycircuits.core.design import CIRCUIT, edge_rows, matching, refuse_repeats
from tidycircuits.core.frames import Frame, check_choice, require
from tidycircuits.core.groups import groups
from tidycircuits.core.shapes import NO_SHAPE, graph_of, shapes
from tidycircuits.io.edge_checks import check_edges
from tidycircuits.io.formats.parsed import Identity, JsonObject, naming
from tidycircuits.io.formats.registry import (
    CIRCUIT_WRITERS,
    TABLE_WRITERS,
    circuit_endings,
    table_endings,
)
from tidycircuits.io.importing.paths import FIELD, FilePath, file_path
from tidycircuits.questions.analyzing import analyze
from tidycircuits.questions.catalogue import ANALYSES
from tidycircuits.store import StoreTables, as_store
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError, argument_or_flag
from tidycircuits_schemas.store.folder import StoreLike
from tidycircuits_schemas.tables import IDENTITY, TABLES
from tidycircuits_schemas.tables.checks import describe

_MEANS_SOMETHING_IN_A_PATH = re.compile(r"[^\w.+-]|^[.-]|\.\Z")


class _PlannedFile(NamedTuple):
    path: Path
    identity: Identity
    edges: pl.DataFrame
    model: dict[str, Any]  # its row of `models`


def export_table(
    store: StoreLike, table: str, path: FilePath, *, where: Mapping[str, object] | None = None
) -> list[Path]:
    """Write a table in flat form, or the default result of a named analysis; return the files.

    The name's ending chooses a format of `write_table`, or for edges and scores one of
    `export_circuits`. `where` keeps the rows with these values, as in {"kind": "core"}.

    >>> first_draw = {"kind": "discovered", "draw": 1}
    >>> files = tc.export_table("two-route", "edges", "{condition}.json", where=first_draw)
    >>> [file.name for file in files]
    ['lookup.json', 'recall.json']
    >>> files = tc.export_table("two-route", "conditions", "conditions.csv")
    >>> pl.read_csv(files[0])["condition"].to_list()
    ['lookup', 'recall']
    """
    store = as_store(store)
    check_choice("table", table, [*TABLES, *ANALYSES])
    path = file_path(path)
    _check_any_ending(path)
    rows = store.table(table) if table in TABLES else analyze(store, table)
    wanted = typed_values(rows, where)
    rows = matching(rows, wanted)
    circuits = None  # which list the empty ones too
    if table == "edges" and wanted.keys() <= set(IDENTITY):
        circuits = matching(store.circuits, wanted)
    if wanted and rows.is_empty() and (circuits is None or circuits.is_empty()):
        values = " and ".join(f"{name} {value}" for name, value in wanted.items())
        raise InputError(f"{store.path}: no row of {table} has {values}")
    return save(rows, path, store, circuits)


def save(
    rows: pl.DataFrame, path: Path, store: StoreTables | None, circuits: pl.DataFrame | None = None
) -> list[Path]:
    """As a table or as circuits. `store` gives the shapes of models, and `circuits` empty ones."""
    _check_any_ending(path)
    if path.suffix.lower() in TABLE_WRITERS:
        write_table(rows, path)
        return [path]
    if not {"src", "dst"} <= set(rows.columns):
        raise InputError(
            f"{path}: only edges and scores can be written as circuits, and a table's name must "
            f"end in {table_endings()}"
        )
    return export_circuits(rows, path, models=store.models if store else None, circuits=circuits)


def write_table(rows: Frame, path: FilePath) -> None:
    """Write any table or result as `.csv`, `.tsv`, `.parquet`, `.md` or `.tex`.

    Markdown and LaTeX are for reading: they round to four digits and leave out empty columns.
    LaTeX fits a page, and shows a result such as `transfer_matrix` as a matrix, to three digits.
    """
    path = file_path(path)
    check_table_file(path)
    content = TABLE_WRITERS[path.suffix.lower()](require(rows))
    write_whole(path, content.encode() if isinstance(content, str) else content)


def export_circuits(
    edges: Frame | StoreLike,
    path: FilePath,
    *,
    models: Frame | None = None,
    circuits: Frame | None = None,
) -> list[Path]:
    """Write each circuit as EAP-IG JSON (`.json`) or auto-circuit scores (`.pt`, `.pkl`).

    `edges` is a flat table of edges or of scores, or a store, which gives its own edges, models
    and circuits. For several circuits, `path` needs fields such as "out/{condition}/{draw}.json".
    `models` gives the shapes that are not known by name, and `circuits` those that have no edges.
    The baseline of the kind `empty` is written only if `circuits` holds nothing else. Returns the
    files, which `import_files` reads back unchanged.
    """
    ending = file_path(path).suffix.lower()
    check_choice("ending", ending, list(CIRCUIT_WRITERS))
    if isinstance(edges, str | os.PathLike):
        store = as_store(edges)
        edges = store.edges
        models = store.models if models is None else models
        circuits = store.circuits if circuits is None else circuits
    if circuits is not None:
        circuits = _without_baseline(require(circuits))
    rows = edge_rows(edges, circuits, None)
    if "score" in rows:
        rows = require(rows, finite=["score"]).drop_nulls("score")
    if rows.is_empty():
        raise InputError(f"{path}: there is no circuit to write")

    files = _plan_files(rows, os.fspath(path), models)
    for file in files:
        content = CIRCUIT_WRITERS[ending](file.edges, graph_of(file.model), _our_keys(file))
        write_whole(file.path, content)
    return [file.path for file in files]


def check_table_file(path: Path) -> None:
    if path.suffix.lower() not in TABLE_WRITERS:
        raise InputError(f"{path}: the file's name must end in {table_endings()}")
    check_writable(path)


def check_writable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file")


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that a failure leaves the old one."""
    check_writable(path)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _check_any_ending(path: Path) -> None:
    check_writable(path)
    if path.suffix.lower() not in (*TABLE_WRITERS, *CIRCUIT_WRITERS):
        raise InputError(
            f"{path}: the file's name must end in {table_endings()}; for circuits, in "
            f"{circuit_endings()}"
        )


def typed_values(rows: pl.DataFrame, where: Mapping[str, object] | None) -> dict[str, object]:
    return {name: _typed(rows, name, value) for name, value in (where or {}).items()}


def _typed(rows: pl.DataFrame, name: str, value: object) -> object:
    """A value of `where` in its column's type. From a command it is text, and "" is null."""
    dtype = require(rows, [name]).schema[name]
    if value == "":
        return None
    if not isinstance(value, str) or dtype == pl.String:
        return value
    if dtype == pl.Boolean:
        check_choice(name, value.lower(), ["true", "false"])
        return value.lower() == "true"
    number = pl.Series([value]).cast(dtype, strict=False).item() if dtype.is_numeric() else None
    if number is None:
        where = argument_or_flag(f"`where={{{name!r}: {value!r}}}`", f"--where {name}={value}")
        raise InputError(f"{where}: that column holds {dtype}")
    return number


def _without_baseline(circuits: pl.DataFrame) -> pl.DataFrame:
    if "kind" not in circuits.columns or (circuits["kind"] == "empty").all():
        return circuits
    return circuits.filter(pl.col("kind") != "empty")


def _plan_files(rows: pl.DataFrame, pattern: str, models: Frame | None) -> list[_PlannedFile]:
    """Every circuit is checked, and has a file of its own, before any is written."""
    known = {model["model"]: model for model in shapes(rows["model"].unique(), models).to_dicts()}
    planned: dict[str, _PlannedFile] = {}
    for key, circuit_rows in groups(rows, CIRCUIT):
        identity = dict(zip(IDENTITY, key.values(), strict=True))
        if identity["model"] not in known:
            raise InputError(f"{identity['model']}: {NO_SHAPE}")
        model = known[identity["model"]]
        edges = circuit_rows.drop_nulls("src")  # an empty circuit has one row, of nulls
        refuse_repeats(edges, EDGE)
        with naming(describe(identity)):
            check_edges(edges, graph_of(model), "edge {}".format)
        path = _filled(pattern, identity)
        check_writable(path)
        name = str(path).casefold()  # as some file systems have it
        if name in planned:
            raise _same_name(pattern, identity, planned[name].identity)
        planned[name] = _PlannedFile(path, identity, edges, model)
    return list(planned.values())


def _same_name(pattern: str, identity: Identity, other: Identity) -> InputError:
    column = next(name for name in IDENTITY if identity[name] != other[name])
    choose = argument_or_flag(
        f"keep only the rows whose {column} is {identity[column]!r}",
        f"choose one with --where {column}={identity[column]}",
    )
    return InputError(
        f"{pattern}: several circuits would have this name; put {{{column}}} in it, or {choose}"
    )


def _filled(pattern: str, identity: Identity) -> Path:
    """A label is one name within its folder: whatever a file system could read is %-escaped."""

    def escaped(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in match[0].encode())

    def value(field: re.Match[str]) -> str:
        check_choice("field", field[1], IDENTITY)
        label = identity[field[1]]
        return "none" if label is None else _MEANS_SOMETHING_IN_A_PATH.sub(escaped, str(label))

    return Path(FIELD.sub(value, pattern))


def _our_keys(file: _PlannedFile) -> JsonObject:
    """What `import_files` needs to read the circuit back, and the formats have no place for."""
    head_ports = file.edges.filter(pl.col("dst").str.starts_with("a"))["port"]
    split = head_ports[0] != "joint" if len(head_ports) else file.model["ports"] == "split"
    keys = file.identity | {"ports": "split" if split else "joint"}
    if "meaning" in file.edges:
        keys["meaning"] = file.edges["meaning"][0]
    return keys
