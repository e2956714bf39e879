"""Telling from its content which tool wrote a file."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tidycircuits.core.frames import Row
from tidycircuits.io.formats import acdc, auto_circuit, eap, edge_lists
from tidycircuits.io.formats.parsed import Found
from tidycircuits.io.formats.pickles import read_pickle
from tidycircuits.io.importing.options import Options
from tidycircuits_schemas.errors import InputError, UnknownFile, prefixed
from tidycircuits_schemas.graph import Graph
from tidycircuits_schemas.reading.limits import MAX_BINARY_BYTES
from tidycircuits_schemas.reading.records import JSON_SUFFIXES, json_values, starts_like_json
from tidycircuits_schemas.reading.text import archive_names, first_bytes, parse_json, read_text
from tidycircuits_schemas.tables import IDENTITY

GraphOf = Callable[[object], Graph | None]  # from the model that a file states, or None

_DRAWING = re.compile(rb"(?m)^\W{0,8}(strict +)?(di)?graph\b[^\n,;]*\s*\{")
_UNFINISHED = "ACDC's example script writes a file of this name after its first step"


def container(path: Path) -> str:
    """`archive`, `pickle`, `json`, `drawing`, or else `table`."""
    head = first_bytes(path)
    if head.startswith(b"PK\3\4"):
        members = archive_names(path, MAX_BINARY_BYTES)
        return "archive" if any(name.endswith("/data.pkl") for name in members) else "table"
    if re.match(rb"\x80[\x02-\x05]|\([ld]p0\n|c[\w.]+\n\w+\n(p0\n)?\(|[\]}]q\x00", head):
        return "pickle"
    if starts_like_json(head) or (path.suffix.lower() in JSON_SUFFIXES and head[:4] != b"PAR1"):
        return "json"
    return "drawing" if _DRAWING.search(head.replace(b"\0", b"")) else "table"


def read_circuits(
    path: Path, options: Options, graph_of: GraphOf, method: str | None
) -> list[Found] | None:
    """The circuits in another tool's file, or None if it may be a flat table."""
    kind = container(path)
    if kind == "table":
        return None
    if kind == "json":
        (_, document), *more = json_values(path)
        with naming(path):
            return None if more else _from_json(document, options, graph_of)
    if kind == "drawing":
        text = read_text(path)
        if "->" not in text and "pos=" in text:
            raise UnknownFile(f"{path}: a layout of nodes, not a circuit")
        with naming(path):
            found = [acdc.from_drawing(text)]
    else:
        members = archive_names(path, MAX_BINARY_BYTES) if kind == "archive" else None
        saved, notes = read_pickle(path, members)
        ours = parse_json(notes.decode(errors="replace"), path) if notes else None
        with naming(path):
            found = [_with_notes(one, ours) for one in _from_pickle(saved, options, method)]
    if path.name in ("edges.pkl", "img_new_1.gv") and found[0].format.startswith("ACDC"):
        found = [replace(found[0], notes=(*found[0].notes, f"check it is final: {_UNFINISHED}"))]
    return found


@contextmanager
def naming(source: object) -> Iterator[None]:
    """`prefixed` for a file whose names may be any bytes."""
    try:
        with prefixed(f"{source}: "):
            yield
    except UnicodeError:
        raise InputError(f"{source}: a name in it is not valid Unicode") from None


def _from_json(document: Any, options: Options, graph_of: GraphOf) -> list[Found] | None:
    if isinstance(document, list):
        if document and isinstance(document[0], dict):
            return None
        if document and not isinstance(document[0], list):
            raise UnknownFile("a JSON list, but of neither edges nor rows")
        given = options.input_edges, options.kv_groups
        return [edge_lists.from_edge_pruning(document, graph_of(None), *given)]
    if not isinstance(document, dict):
        raise UnknownFile("a single JSON value, not a circuit")
    if isinstance(document.get("edges"), dict) or {"cfg", "nodes"} <= document.keys():
        found, notes = eap.from_json(document), document.get(eap.NOTES_KEY)
        joint = isinstance(notes, dict) and notes.get("ports") == "joint"
        return [_with_notes(eap.as_exported(found) if joint else found, notes)]
    if "edge_list" in document or isinstance(document.get("edges"), list):
        stated = edge_lists.ukp_identity(document)
        return [replace(edge_lists.from_ukp(document, graph_of(stated["model"])), stated=stated)]
    if isinstance(document.get("original"), list):
        return [edge_lists.from_acdc_export(document)]
    if acdc.is_score_dump(document):
        return list(acdc.from_score_dump(document))
    if any(isinstance(value, dict) for value in document.values()):
        raise UnknownFile(f"no known circuit format has the keys {str([*document])[:150]}")
    return None  # one line of JSON Lines


def _from_pickle(saved: Any, options: Options, method: str | None) -> list[Found]:
    if isinstance(saved, dict) and "cfg" in saved and "edges_in_graph" in saved:
        return [eap.from_tensors(saved)]
    if isinstance(saved, dict) and all(map(acdc.is_edge, saved)):
        return [acdc.from_subgraph(saved)]
    if isinstance(saved, list) and acdc.is_edge_list(saved):
        return [acdc.from_edge_list(saved)]
    if found := [
        auto_circuit.from_scores(tensors, hinted, method, options.merge_positions)
        for tensors, hinted in auto_circuit.nested_scores(saved)
    ]:
        return found
    raise UnknownFile("it holds no EAP-IG graph, auto-circuit prune scores or ACDC edges")


def _with_notes(found: Found, notes: Any) -> Found:
    """What our export wrote down beside a circuit, since these formats have no place for it."""
    if not isinstance(notes, dict):
        return found
    hinted: Row = {name: notes.get(name) for name in IDENTITY}
    meaning = notes.get("meaning")
    found = replace(
        found, hinted=hinted, meaning=meaning if isinstance(meaning, str) else found.meaning
    )
    if hinted["kind"] == "scored":
        found = replace(found, edges=found.edges.drop("kept", strict=False), unsure=False)
    return found
