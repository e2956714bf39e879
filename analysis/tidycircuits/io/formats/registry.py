"""Every outside format, declared once. Import, export and their help all read these rows."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import polars as pl

from tidycircuits.io.formats import acdc, auto_circuit, eap, edge_pruning, flat_tables, latex, ukp
from tidycircuits.io.formats.parsed import (
    CircuitFile,
    JsonObject,
    ParsedCircuit,
    ReadOptions,
    naming,
    unread_keys,
)
from tidycircuits.io.formats.pickles import read_pickle
from tidycircuits_schemas.errors import UnknownFile
from tidycircuits_schemas.graph import Graph
from tidycircuits_schemas.reading.limits import MAX_BINARY_BYTES
from tidycircuits_schemas.reading.reader import TableSource
from tidycircuits_schemas.reading.records import (
    JSON_SUFFIXES,
    json_values,
    listed_rows,
    starts_like_json,
)
from tidycircuits_schemas.reading.text import archive_names, first_bytes, parse_json, read_text

_ZIP_START = b"PK\3\4"
_PARQUET_START = b"PAR1"
# Protocols 2 to 5 name themselves. Older pickles start with a list, a dict or a call.
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]|\([ld]p0\n|c[\w.]+\n\w+\n(p0\n)?\(|[\]}]q\x00")


@dataclass(frozen=True)
class Container:
    """What a format is wrapped in.

    load     gives the `content` and `our_keys` of a `CircuitFile`
    refuse   raises for content that is in no format, unless it may be a flat table
    """

    load: Callable[[Path], tuple[Any, Any]]
    refuse: Callable[[Any], None]


@dataclass(frozen=True)
class CircuitFormat:
    """A format of another tool's circuits.

    endings      are looked at in a folder, and choose the writer. Reading goes by content alone
    recognises   takes the content, or of a text file only its start
    write        takes one circuit's edges or scores, its graph, and its keys with `ports`
    keys         that `read` understands, where the content is a dict of named parts
    """

    name: str
    endings: tuple[str, ...]
    container: Container
    recognises: Callable[[Any], bool]
    read: Callable[[CircuitFile], list[ParsedCircuit]]
    write: Callable[[pl.DataFrame, Graph, JsonObject], bytes] | None = None
    keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class FlatFormat:
    """A format of flat tables, which `tidycircuits_schemas.reading` recognises and reads."""

    name: str
    endings: tuple[str, ...]
    write: Callable[[pl.DataFrame], str | bytes] | None = None
    is_imported: bool = True  # or else it is rounded, for people to read


def _load_json(path: Path) -> tuple[Any, None]:
    """The lines of JSON Lines come as a list."""
    values = [value for _, value in json_values(path)]
    return (values[0] if len(values) == 1 else values), None


def _refuse_json(document: Any) -> None:
    if isinstance(document, list):
        if document and not isinstance(document[0], dict):
            raise UnknownFile("a JSON list, but of neither edges nor rows")
    elif not isinstance(document, dict):
        raise UnknownFile("a single JSON value, not a circuit")
    elif listed_rows(document) is None and any(
        isinstance(part, dict) for part in document.values()
    ):
        raise UnknownFile(f"no known circuit format has the keys {str([*document])[:150]}")


def _load_pickle(path: Path) -> tuple[Any, Any]:
    is_archive = first_bytes(path).startswith(_ZIP_START)
    members = archive_names(path, MAX_BINARY_BYTES) if is_archive else None
    saved, our_keys = read_pickle(path, members)
    return saved, (parse_json(our_keys.decode(errors="replace"), path) if our_keys else None)


def _refuse_pickle(_: Any) -> NoReturn:
    names = ", ".join(format.name for format in CIRCUIT_FORMATS if format.container is PICKLE)
    raise UnknownFile(f"it holds no EAP-IG graph or other known circuit; these are read: {names}")


JSON = Container(_load_json, _refuse_json)
PICKLE = Container(_load_pickle, _refuse_pickle)  # plain, or in an archive of `torch.save`
TEXT = Container(lambda path: (read_text(path), None), lambda _: None)

# A file is read as the first format of its container that recognises it.
CIRCUIT_FORMATS = (
    CircuitFormat(
        "EAP-IG JSON", (".json",), JSON, eap.is_json, eap.read_json, eap.write_json, eap.JSON_KEYS
    ),
    CircuitFormat(
        "EAP-IG tensors",
        (".pt", ".pth"),
        PICKLE,
        eap.is_tensors,
        eap.read_tensors,
        keys=eap.TENSOR_KEYS,
    ),
    CircuitFormat("UKP circuit JSON", (".json",), JSON, ukp.is_circuit, ukp.read, keys=ukp.KEYS),
    CircuitFormat(
        "Edge-Pruning",
        (".json",),
        JSON,
        edge_pruning.is_pairs,
        edge_pruning.read_pairs,
        keys=edge_pruning.PAIRS_KEYS,
    ),
    CircuitFormat(
        "Edge-Pruning's ACDC export",
        (".json",),
        JSON,
        edge_pruning.is_acdc_export,
        edge_pruning.read_acdc_export,
        keys=edge_pruning.ACDC_EXPORT_KEYS,
    ),
    CircuitFormat("ACDC score dump", (".json",), JSON, acdc.is_score_dump, acdc.read_score_dump),
    CircuitFormat("ACDC subgraph", (".pt", ".pth"), PICKLE, acdc.is_subgraph, acdc.read_subgraph),
    CircuitFormat(
        "ACDC edge list", (".pkl", ".pickle"), PICKLE, acdc.is_edge_list, acdc.read_edge_list
    ),
    CircuitFormat("ACDC drawing", (".gv", ".dot"), TEXT, acdc.is_drawing, acdc.read_drawing),
    CircuitFormat(
        "auto-circuit",
        (".pt", ".pkl"),
        PICKLE,
        auto_circuit.has_scores,
        auto_circuit.read,
        auto_circuit.write,
    ),
)
FLAT_FORMATS = (
    FlatFormat("CSV", (".csv",), flat_tables.to_csv),
    FlatFormat("Parquet", (".parquet",), flat_tables.to_parquet),
    FlatFormat("TSV", (".tsv",), flat_tables.to_tsv),
    FlatFormat("Excel", (".xlsx",)),
    FlatFormat("JSON Lines", (".jsonl", ".ndjson")),
    FlatFormat("Arrow", (".arrow", ".feather")),
    FlatFormat("Markdown", (".md",), flat_tables.to_markdown, is_imported=False),
    FlatFormat("LaTeX", (".tex",), latex.to_latex, is_imported=False),
)

CIRCUIT_ENDINGS = {ending for format in CIRCUIT_FORMATS for ending in format.endings}
TABLE_ENDINGS = {ending for f in FLAT_FORMATS if f.is_imported for ending in f.endings}
CIRCUIT_WRITERS = {ending: f.write for f in CIRCUIT_FORMATS if f.write for ending in f.endings}
TABLE_WRITERS = {ending: f.write for f in FLAT_FORMATS if f.write for ending in f.endings}


def container_of(path: TableSource) -> Container | None:
    """Told from the file's first bytes. With none, it can only be a flat table."""
    if not isinstance(path, Path):
        return None
    start = first_bytes(path)
    if start.startswith(_ZIP_START):
        members = archive_names(path, MAX_BINARY_BYTES)
        return PICKLE if any(name.endswith("/data.pkl") for name in members) else None
    if _PICKLE_START.match(start):
        return PICKLE
    named_json = path.suffix.lower() in JSON_SUFFIXES and not start.startswith(_PARQUET_START)
    if named_json or starts_like_json(start):
        return JSON
    return TEXT if _format_of(TEXT, _rough_text(start)) else None


def read_circuits(path: TableSource, options: ReadOptions) -> list[ParsedCircuit] | None:
    """The circuits in another tool's file, or None if it may be a flat table."""
    container = container_of(path)
    if container is None or not isinstance(path, Path):
        return None
    content, our_keys = container.load(path)
    sample = _rough_text(first_bytes(path)) if container is TEXT else content
    with naming(path):
        format = _format_of(container, sample)
        if format is None:
            container.refuse(content)
            return None
        circuits = format.read(CircuitFile(path, content, our_keys, options))
    has_parts = format.keys and isinstance(content, dict)
    unread = unread_keys(content if has_parts else [], format.keys, "of the file")
    return [
        replace(circuit, format=circuit.format or format.name, notes=circuit.notes + unread)
        for circuit in circuits
    ]


def imported_formats() -> str:
    """What `import` reads, in words."""
    circuits = ", ".join(format.name for format in CIRCUIT_FORMATS)
    tables = ", ".join(format.name for format in FLAT_FORMATS if format.is_imported)
    return f"circuits ({circuits}) or flat tables ({tables})"


def table_endings() -> str:
    """The endings under which a table can be written, in words."""
    exact = [ending for ending in TABLE_WRITERS if ending in TABLE_ENDINGS]
    rounded = [ending for ending in TABLE_WRITERS if ending not in TABLE_ENDINGS]
    return f"{_either(exact)}, or for reading in {_either(rounded)}"


def circuit_endings() -> str:
    """The endings under which circuits can be written, in words."""
    return ", or ".join(f"{_either(f.endings)} ({f.name})" for f in CIRCUIT_FORMATS if f.write)


def _either(endings: Sequence[str]) -> str:
    return " or ".join(endings)


def _format_of(container: Container, content: Any) -> CircuitFormat | None:
    for format in CIRCUIT_FORMATS:
        if format.container is container and format.recognises(content):
            return format
    return None


def _rough_text(start: bytes) -> str:
    """Right in its ASCII letters, whatever the encoding, UTF-16 included."""
    return start.replace(b"\0", b"").decode("latin-1")
