"""The original ACDC's output, in which a node is a hook with an index."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from tidycircuits.io.formats.parsed import CircuitFile, ParsedCircuit, all_kept, node_and_port
from tidycircuits.io.formats.pickles import Index, Tensor
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError, UnknownFile

_HOOK_AND_INDEX = re.compile(r"([\w.]{1,60})(\[[^\]]{0,40}\])")
_RUN_TOGETHER = re.compile(_HOOK_AND_INDEX.pattern * 2)
_GRAPHVIZ = re.compile(r"^\W{0,8}(strict +)?(di)?graph\b[^\n,;]*\s*\{", re.MULTILINE | re.ASCII)
_ID = r'"[^"\n]{1,120}"|<[^<>\n]{1,120}>|\b\w{1,120}'  # Graphviz quotes only what needs it
_ARROW = re.compile(rf"({_ID})\s{{0,9}}->\s{{0,9}}({_ID})")
_INVISIBLE = re.compile(r'style\s{0,9}=\s{0,9}"?invis')
# Earlier versions put an index after a short name: of a whole hook, a head or the embedding.
_INDEX_AFTER_NAME = re.compile(r"(_\[(:|COL\w*)(, ?(:|COL\w*), ?[0-9]+)?\]|(?<=embed)_\[[0-9]+\])")
_ROLES = {  # of a layer's hooks
    "attn.hook_result": "source",
    "hook_mlp_out": "source",
    "hook_mlp_in": "destination",
    "hook_resid_mid": "destination",
    "hook_attn_in": "destination",
    "hook_resid_post": "destination",
    **{f"hook_{port}_input": "destination" for port in "qkv"},
    **{f"attn.hook_{port}": "inner" for port in "qkv"},
}
_UNFINISHED_NAMES = ("edges.pkl", "img_new_1.gv")


class _End(NamedTuple):
    role: str
    node: str
    port: str = "joint"
    n_layers: int | None = None  # of the model, which the hook of the logits shows


class _Step(NamedTuple):
    """An edge of ACDC's graph, which also has edges within a component."""

    sender: _End
    receiver: _End
    score: float | None
    kept: bool


def is_edge_list(saved: Any) -> bool:
    return isinstance(saved, list) and all(
        isinstance(item, tuple) and len(item) == 2 and _is_edge(item[0]) for item in saved
    )


def read_edge_list(file: CircuitFile) -> list[ParsedCircuit]:
    """`save_edges`: the edges that are left, each with its effect if that was measured."""
    steps = [_step(edge, effect, kept=True) for edge, effect in file.content]
    return [_doubted_if_unfinished(_selection(steps), file.path)]


def is_subgraph(saved: Any) -> bool:
    return isinstance(saved, dict) and all(map(_is_edge, saved))


def read_subgraph(file: CircuitFile) -> list[ParsedCircuit]:
    """`save_subgraph`: every edge, with whether it is kept."""
    if not all(isinstance(kept, bool) for kept in file.content.values()):
        raise InputError("each edge must be True or False")
    steps = [_step(edge, None, kept=kept) for edge, kept in file.content.items()]
    return [_doubted_if_unfinished(_selection(steps), file.path)]


def is_score_dump(document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    scores = next((value for value in document.values() if value), None)
    return isinstance(scores, dict) and bool(_RUN_TOGETHER.fullmatch(next(iter(scores))))


def read_score_dump(file: CircuitFile) -> list[ParsedCircuit]:
    """The scores of the edges under each threshold that was tried."""
    circuits = []
    for threshold, scores in file.content.items():
        if not isinstance(scores, dict):
            raise InputError(f"under {threshold!r} there must be a score for each edge")
        steps = []
        for key, score in scores.items():
            match = _RUN_TOGETHER.fullmatch(key)
            if not match:
                raise InputError(f"{key[:100]!r} is not two hooks, each with its index")
            steps.append(_step(match.groups(), score, kept=False))
        circuit = ParsedCircuit(
            _between_components(steps).drop("kept"),
            n_layers=_n_layers(steps),
            stated={"variant": f"threshold {threshold}"} if len(file.content) > 1 else {},
            meaning="edge attribution",
            assumes_serial_blocks=True,
        )
        circuits.append(circuit)
    return circuits


def is_drawing(start: str) -> bool:
    return bool(_GRAPHVIZ.search(start))


def read_drawing(file: CircuitFile) -> list[ParsedCircuit]:
    """Graphviz text. Pen widths are floored, and are no scores."""
    text = file.content
    n_arrows = text.count("->")
    n_invisible = len(_INVISIBLE.findall(text))  # they only hold the nodes of a group together
    if n_arrows == n_invisible and (n_invisible or "pos=" in text):
        raise UnknownFile("a layout of nodes, not a circuit")
    if not text.rstrip().endswith("}"):
        raise InputError("the drawing is cut short: it has no closing brace")
    arrows = [(_drawn_name(src), _drawn_name(dst)) for src, dst in _ARROW.findall(text)]
    if len(arrows) != n_arrows:
        raise InputError('each edge of an ACDC drawing must be like "<m0>" -> "<a1.0_k>"')

    steps = []
    for src, dst in arrows:
        sender = _HOOK_AND_INDEX.fullmatch(src)
        receiver = _HOOK_AND_INDEX.fullmatch(dst)
        if sender and receiver:
            steps.append(_step((*receiver.groups(), *sender.groups()), None, kept=True))
    if 0 < len(steps) < len(arrows):
        raise InputError("the drawing mixes short names with the names of hooks")
    circuit = _selection(steps) if steps else _from_short_names(arrows)
    return [_doubted_if_unfinished(circuit, file.path)]


def _drawn_name(id_: str) -> str:
    return _INDEX_AFTER_NAME.sub("", id_.strip('"<>'))


def _from_short_names(arrows: list[tuple[str, str]]) -> ParsedCircuit:
    outer = ((src, dst) for src, dst in arrows if node_and_port(src)[0] != node_and_port(dst)[0])
    return ParsedCircuit(all_kept(outer), assumes_serial_blocks=True)


def _doubted_if_unfinished(circuit: ParsedCircuit, path: Path) -> ParsedCircuit:
    if path.name not in _UNFINISHED_NAMES:
        return circuit
    doubt = (
        "check it is final: ACDC's example script writes a file of this name after its first step"
    )
    return replace(circuit, notes=(*circuit.notes, doubt))


def _selection(steps: list[_Step]) -> ParsedCircuit:
    """A port whose inner step is cut gets the corrupt value, so edges into it do nothing."""
    edges = _between_components(steps).filter("kept")
    wired = {
        (step.receiver.node, step.receiver.port): step.kept
        for step in steps
        if step.receiver.role == "inner"
    }
    notes = []
    if wired:
        ports = edges.select("dst", "port").rows()
        live = [port == "joint" or wired.get((node, port), False) for node, port in ports]
        edges = edges.filter(pl.Series(live, dtype=pl.Boolean))
        if n_cut := live.count(False):
            notes.append(f"edges into ports that are cut inside the head, dropped: {n_cut}")
    if not edges["score"].count():
        edges = edges.drop("score")
    return ParsedCircuit(
        edges,
        n_layers=_n_layers(steps),
        meaning="ACDC effect size",
        notes=tuple(notes),
        assumes_serial_blocks=True,
    )


def _n_layers(steps: list[_Step]) -> int | None:
    return max(filter(None, (step.receiver.n_layers for step in steps)), default=None)


def _between_components(steps: list[_Step]) -> pl.DataFrame:
    rows = [
        (sender.node, receiver.node, receiver.port, score, kept)
        for sender, receiver, score, kept in steps
        if sender.role == "source" and receiver.role == "destination"
    ]
    schema = dict.fromkeys(EDGE, pl.String) | {"score": pl.Float64, "kept": pl.Boolean}
    merged = pl.DataFrame(rows, schema, orient="row").group_by(EDGE, maintain_order=True)
    score = pl.col("score")  # the two embeddings are one source
    return merged.agg(pl.when(score.count() > 0).then(score.sum()), pl.col("kept").any())


def _is_edge(key: Any) -> bool:
    return isinstance(key, tuple) and len(key) == 4 and isinstance(key[0], str)


def _step(edge: tuple[Any, ...], score: Any, *, kept: bool) -> _Step:
    to_hook, to_index, from_hook, from_index = edge  # ACDC writes the receiver first
    if not isinstance(from_hook, str):
        raise InputError("an edge must be two hooks, each with its index")
    return _Step(_end(from_hook, from_index), _end(to_hook, to_index), _number(score), kept)


def _end(hook: str, index: Any) -> _End:
    if node_and_port(hook)[0] == "input":
        return _End("source", "input")
    match = re.fullmatch(r"blocks\.([0-9]{1,4})\.(.+)", hook)
    if not match or match[2] not in _ROLES:
        raise InputError(f"the hook {hook[:100]!r} is not one of ACDC's")
    layer = int(match[1])
    part = match[2]
    head = _head(index, hook)
    if part == "hook_resid_post":
        return _End(_ROLES[part], "logits", n_layers=layer + 1)
    if part in ("hook_mlp_in", "hook_mlp_out", "hook_resid_mid"):
        return _End(_ROLES[part], f"m{layer}")
    if head is None:
        raise InputError(f"{hook} has no head in its index")
    port = re.search(r"hook_([qkv])", part)
    return _End(_ROLES[part], f"a{layer}.h{head}", port[1] if port else "joint")


def _head(index: Any, hook: str) -> int | None:
    parts = index.parts if isinstance(index, Index) else index
    if isinstance(parts, str):
        parts = [_index_part(word.strip()) for word in parts.strip("[]").split(",")]
    match parts:
        case [None]:
            return None
        case [None, None, int(head)] if 0 <= head < 10_000:
            return head
    raise InputError(f"{hook} must have the index [:] or [:, :, head]; edges have no positions")


def _index_part(word: str) -> int | str | None:
    if word in (":", "COL", "COLON"):
        return None
    return int(word) if word.isdecimal() else word


def _number(value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, Tensor) and not value.shape:
        return float(value.values())
    if type(value) is float or (type(value) is int and abs(value) < 1e300):
        return float(value)
    raise InputError("a score must be a number")
