"""The original ACDC's output, in which a node is a hook with an index."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import polars as pl

from tidycircuits.core.frames import Row
from tidycircuits.io.formats.parsed import Found, all_kept, node_and_port
from tidycircuits.io.formats.pickles import Index, Tensor
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError

_HOOKED = r"([\w.]{1,60})(\[[^\]]{0,40}\])"
_RUN_TOGETHER = re.compile(_HOOKED * 2)
_DRAWN = re.compile(r'("[^"\n]{1,120}"|<[^<>\n]{1,120}>)\s{0,9}->\s{0,9}("[^"\n]+"|<[^<>\n]+>)')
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


class _End(NamedTuple):
    role: str
    node: str
    port: str = "joint"


def is_edge(key: Any) -> bool:
    return isinstance(key, tuple) and len(key) == 4 and isinstance(key[0], str)


def is_edge_list(saved: list[Any]) -> bool:
    return all(isinstance(item, tuple) and len(item) == 2 and is_edge(item[0]) for item in saved)


def is_score_dump(document: Row) -> bool:
    inner = next((value for value in document.values() if value), None)
    return isinstance(inner, dict) and bool(_RUN_TOGETHER.fullmatch(next(iter(inner))))


def from_edge_list(saved: list[Any]) -> Found:
    """`save_edges`: the edges that are left, each with its effect if that was measured."""
    return _found("ACDC edge list", ((*_ends(e), _number(effect), True) for e, effect in saved))


def from_subgraph(saved: dict[Any, Any]) -> Found:
    if not all(isinstance(kept, bool) for kept in saved.values()):
        raise InputError("each edge must be True or False")
    return _found("ACDC subgraph", ((*_ends(edge), None, kept) for edge, kept in saved.items()))


def from_score_dump(document: Row) -> Iterator[Found]:
    for threshold, scores in document.items():
        if not isinstance(scores, dict):
            raise InputError(f"under {threshold!r} there must be a score for each edge")
        steps = []
        for key, score in scores.items():
            if not (match := _RUN_TOGETHER.fullmatch(key)):
                raise InputError(f"{key[:100]!r} is not two hooks, each with its index")
            steps.append((*_ends(match.groups()), _number(score), False))
        edges = _between_components(steps).drop("kept")
        variant = {"variant": f"threshold {threshold}"} if len(document) > 1 else {}
        yield Found("ACDC score dump", edges, stated=variant, meaning="edge attribution")


def from_drawing(text: str) -> Found:
    """Graphviz text. Pen widths are floored, and are no scores."""
    if not text.rstrip().endswith("}"):
        raise InputError("the drawing is cut short: it has no closing brace")
    pairs = [[name.strip('"<>') for name in pair] for pair in _DRAWN.findall(text)]
    if len(pairs) != text.count("->"):
        raise InputError('each edge of an ACDC drawing must be like "<m0>" -> "<a1.0_k>"')
    hooks = [[re.fullmatch(_HOOKED, name) for name in pair] for pair in pairs]
    if steps := [
        (*_ends((*to.groups(), *by.groups())), None, True) for by, to in hooks if by and to
    ]:
        if len(steps) < len(pairs):
            raise InputError("the drawing mixes short names with the names of hooks")
        return _found("ACDC drawing", steps)
    outer = ((a, b) for a, b in pairs if node_and_port(a)[0] != node_and_port(b)[0])
    return Found("ACDC drawing", all_kept(outer))


_Step = tuple[_End, _End, float | None, bool]  # sender, receiver, score, and whether it is there


def _found(format: str, steps: Iterable[_Step]) -> Found:
    """A port whose inner step is cut gets the corrupt value, so edges into it do nothing."""
    steps = list(steps)
    edges = _between_components(steps).filter("kept")
    inner = {(to.node, to.port): kept for _, to, _, kept in steps if to.role == "inner"}
    ports = edges.select("dst", "port").rows()
    live = [not inner or end[1] == "joint" or inner.get(end, False) for end in ports]
    notes = [f"edges into ports that are cut inside the head, dropped: {live.count(False)}"]
    edges = edges.filter(pl.Series(live, dtype=pl.Boolean))
    edges = edges if edges["score"].count() else edges.drop("score")
    return Found(format, edges, meaning="ACDC effect size", notes=(*notes * (not all(live)),))


def _between_components(steps: list[_Step]) -> pl.DataFrame:
    rows = [
        (by.node, to.node, to.port, score, kept)
        for by, to, score, kept in steps
        if (by.role, to.role) == ("source", "destination")
    ]
    schema = dict.fromkeys(EDGE, pl.String) | {"score": pl.Float64, "kept": pl.Boolean}
    merged = pl.DataFrame(rows, schema, orient="row").group_by(EDGE, maintain_order=True)
    score = pl.col("score")  # the two embeddings are one source
    return merged.agg(pl.when(score.count() > 0).then(score.sum()), pl.col("kept").any())


def _ends(edge: Any) -> tuple[_End, _End]:
    """The sender and the receiver, which ACDC writes first."""
    if not is_edge(edge) or not isinstance(edge[2], str):
        raise InputError("an edge must be two hooks, each with its index")
    return _end(*edge[2:]), _end(*edge[:2])


def _end(hook: str, index: Any) -> _End:
    if node_and_port(hook)[0] == "input":
        return _End("source", "input")
    match = re.fullmatch(r"blocks\.([0-9]{1,4})\.(.+)", hook)
    if not match or match[2] not in _ROLES:
        raise InputError(f"the hook {hook[:100]!r} is not one of ACDC's")
    layer, part, head = int(match[1]), match[2], _head(index, hook)
    if "attn" not in part and "input" not in part:
        return _End(_ROLES[part], "logits" if part == "hook_resid_post" else f"m{layer}")
    if head is None:
        raise InputError(f"{hook} has no head in its index")
    port = re.search(r"hook_([qkv])", part)
    return _End(_ROLES[part], f"a{layer}.h{head}", port[1] if port else "joint")


def _head(index: Any, hook: str) -> int | None:
    parts = index.parts if isinstance(index, Index) else index
    if isinstance(parts, str):
        words = [word.strip() for word in parts.strip("[]").split(",")]
        parts = [
            None if w in (":", "COL", "COLON") else int(w) if w.isdecimal() else w for w in words
        ]
    match parts:
        case [None]:
            return None
        case [None, None, int(head)] if 0 <= head < 10_000:
            return head
    raise InputError(f"{hook} must have the index [:] or [:, :, head]; edges have no positions")


def _number(value: Any) -> float | None:
    if isinstance(value, Tensor) and not value.shape:
        return float(value.values())
    if value is None or type(value) is float or (type(value) is int and abs(value) < 1e300):
        return None if value is None else float(value)
    raise InputError("a score must be a number")
