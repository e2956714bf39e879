"""One small circuit as each tool writes it, built from the formats' descriptions by plain loops."""

import io
import json
import pickle
import sys
import types
from collections import OrderedDict
from unittest import mock

import torch

L, H = 2, 2
SOURCES = ["input", "a0.h0", "a0.h1", "m0", "a1.h0", "a1.h1", "m1"]
KEPT = {
    ("input", "a0.h1", "v"),
    ("a0.h1", "m0", "joint"),
    ("m0", "a1.h0", "k"),
    ("m0", "a1.h0", "q"),
    ("a1.h0", "logits", "joint"),
}


def destinations(split=True, parallel=False):
    """Each with its port and how many sources it reads, in the order of EAP-IG's columns."""
    for layer in range(L):
        earlier = 1 + layer * (H + 1)
        for port in "qkv" if split else ["joint"]:
            yield from ((f"a{layer}.h{head}", port, earlier) for head in range(H))
        yield f"m{layer}", "joint", earlier if parallel else earlier + H
    yield "logits", "joint", len(SOURCES)


def scores(split=True, parallel=False):
    """A distinct score for every edge, exact in half precision."""
    edges = [(s, d, p) for d, p, n in destinations(split, parallel) for s in SOURCES[:n]]
    return {edge: (-1) ** i * ((i * 29) % 47 + 1) / 8 for i, edge in enumerate(edges)}


def saved(value, **options):
    torch.save(value, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def eap_json(kept=KEPT, values=None, old=False, **changes):
    values = scores() if values is None else values
    edges = {
        f"{s}->{d}" + ("" if p == "joint" else f"<{p}>"): {
            "score": values.get((s, d, p)),
            "in_graph": (s, d, p) in kept,
        }
        for s, d, p in scores()
    }
    nodes = dict.fromkeys([*SOURCES, "logits"], True if old else {"in_graph": True})
    config = {"n_layers": L, "n_heads": H, "parallel_attn_mlp": False}
    return json.dumps({"edges": edges, "nodes": nodes, "cfg": config} | changes)


def eap_tensors(old=False, dtype=torch.float32, **changes):
    """Impossible cells are true and have scores, as after a selection of nodes."""
    ends = list(destinations())
    matrix = torch.full((len(ends), len(SOURCES)), 99.0, dtype=dtype).T  # strided
    mask = torch.ones(len(SOURCES), len(ends), dtype=torch.bool)
    for column, (dst, port, n) in enumerate(ends):
        for row, src in enumerate(SOURCES[:n]):
            matrix[row, column] = scores()[src, dst, port]
            mask[row, column] = (src, dst, port) in KEPT
    value = {
        "cfg": {"n_layers": L, "n_heads": H, "parallel_attn_mlp": False, "d_model": 1600},
        "src_nodes": dict.fromkeys(SOURCES, True) if old else SOURCES,
        "edges" if old else "edges_scores": matrix,
        "edges_in_graph": mask,
    }
    return saved(value | changes, _use_new_zipfile_serialization=not old)


def prune_scores(values, split=True, parallel=False):
    rows = {}
    for dst, port, n in destinations(split, parallel):
        hook = "attn_in" if port == "joint" else f"{port}_input"
        hook = {"a": f"{dst[1]}.hook_{hook}", "m": f"{dst[1]}.hook_mlp_in"}.get(dst[0])
        row = [values[src, dst, port] for src in SOURCES[:n]]
        rows.setdefault(f"blocks.{hook or f'{L - 1}.hook_resid_post'}", []).append(row)
    return {hook: torch.tensor(row if len(row) > 1 else row[0]) for hook, row in rows.items()}


def _hooked(src, dst, port):
    def end(node, hooks):
        head = (None, None, int(node[-1])) if node[0] == "a" else (None,)
        return f"blocks.{hooks[node[0]]}", head

    receivers = {"a": f"{dst[1]}.hook_{port}_input", "m": f"{dst[1]}.hook_mlp_in"}
    senders = {"a": f"{src[1]}.attn.hook_result", "m": f"{src[1]}.hook_mlp_out"}
    return (
        *end(dst, receivers | {"l": f"{L - 1}.hook_resid_post"}),
        *end(src, senders | {"i": "0.hook_resid_pre"}),
    )


def acdc_edges(kept=KEPT, wired=KEPT):
    """Receiver first, with the inner step of each port that `wired` enters."""
    inner = {
        (f"blocks.{d[1]}.attn.hook_{p}", head, f"blocks.{d[1]}.hook_{p}_input", head)
        for _, d, p in wired
        for head in [(None, None, int(d[-1]) if p != "joint" else 0)]
        if p != "joint"
    }
    return sorted({_hooked(*edge) for edge in kept} | inner, key=str)


def acdc_edge_list():
    class TorchIndex:
        __module__, __qualname__ = "acdc.TLACDCEdge", "TorchIndex"

        def __init__(self, parts):
            self.as_index = tuple(slice(None) if x is None else x for x in parts)
            self.hashable_tuple = parts

    modules = {name: types.ModuleType(name) for name in ("acdc", "acdc.TLACDCEdge")}
    modules["acdc.TLACDCEdge"].TorchIndex = TorchIndex
    edges = [((a, TorchIndex(i), b, TorchIndex(j)), None) for a, i, b, j in acdc_edges()]
    with mock.patch.dict(sys.modules, modules):
        return pickle.dumps(edges)


def _printed(index, colon=":"):
    return "[" + ", ".join(colon if x is None else str(x) for x in index) + "]"


def score_dump():
    keys = {
        f"{a}{_printed(i)}{b}{_printed(j, 'COL')}": score
        for edge, score in scores().items()
        for a, i, b, j in [_hooked(*edge)]
    }
    return json.dumps({"0.1": keys})


def drawing(pairs):
    lines = (f'\t"<{a}>" -> "<{b}>"\t[color="#ff0000",\n\t\tpenwidth=0.6];' for a, b in pairs)
    return 'strict digraph "" {\n\tnode [label="\\N"];\n' + "\n".join(lines) + "\n}\n"


def ukp(**changes):
    edges = [
        {"src_type": "embed", "src_layer": -1, "src_head": None}
        | {"dst_type": "attn_in", "dst_layer": 1, "dst_head": 2},
        {"src_type": "mlp", "src_layer": 0, "src_head": None}
        | {"dst_type": "resid_post", "dst_layer": 5, "dst_head": None},
    ]
    document = {"model": "pythia-70m", "band": "very_high", "draw": "draw_2", "threshold": 0.002}
    document |= {"total_edges": 2, "total_possible_edges": 1324, "edges": edges}
    document |= {"edge_list": ["blocks.1.hook_attn_in[2,0]", "blocks.5.hook_resid_post[9]"]}
    return json.dumps({k: v for k, v in (document | changes).items() if v is not None})


_ACDC = {edge: float("inf") if edge in KEPT else 0.01 for edge in scores()}
_ARROWS = [("token_embeds", "a0.1_v"), ("pos_embeds", "a0.1_v"), ("a0.1_v", "a0.1"), ("a0.1", "m0")]
_ARROWS += [("m0", "a1.0_k"), ("m0", "a1.0_q"), ("a1.0_k", "a1.0"), ("a1.0", "resid_post")]
_PAIRS = [["tok_embeds", "a0.h1.v"], ["pos_embeds", "a0.h1.v"], ["a0.h1", "m0"], ["m0", "a1.h0.k"]]
_PAIRS += [["m0", "a1.h0.q"], ["a1.h0", "resid_post"]]
_EXPORTED = [("head.0.1", "mlp.0"), ("mlp.0", "head.1.0.k"), ("mlp.0", "head.1.0.q")]
_EXPORTED += [("head.1.0", "resid_post")]
_EXTRA = [("blocks.0.hook_resid_pre", "head.0.1.v"), ("head.0.1.v", "blocks.0.attn.hook_v")]
_EXTRA += [("mlp.0", "mlp.0"), ("blocks.1.attn.hook_k", "head.1.0")]

SELECTIONS = {  # each holds KEPT
    "EAP-IG JSON, new": eap_json(),
    "EAP-IG JSON, old": eap_json(old=True, values={}),
    "EAP-IG tensors, new": eap_tensors(dtype=torch.bfloat16),
    "EAP-IG tensors, old": eap_tensors(old=True, dtype=torch.float16),
    "auto-circuit ACDC, torch": saved(prune_scores(_ACDC)),
    "auto-circuit ACDC, pickle": pickle.dumps(prune_scores(_ACDC)),
    "auto-circuit ACDC, protocol 2": pickle.dumps(prune_scores(_ACDC), 2),
    "auto-circuit, mask": saved(prune_scores({edge: edge in KEPT for edge in scores()})),
    "ACDC edge list": acdc_edge_list(),
    "ACDC subgraph": saved(
        OrderedDict.fromkeys(acdc_edges(), True) | {_hooked("m0", "m1", "joint"): False}
    ),
    "ACDC drawing": drawing(_ARROWS),
    "ACDC drawing, hooks": drawing(
        (b + _printed(j), a + _printed(i)) for a, i, b, j in acdc_edges()
    ),
    "Edge-Pruning": json.dumps(_PAIRS),
    "Edge-Pruning's ACDC export": json.dumps(
        {
            key: [{"from": a, "to": b} for a, b in pairs]
            for key, pairs in (("original", _EXPORTED), ("extra", _EXTRA))
        }
    ),
    "CSV, another tool's names": "Source;Target;In graph\nResid Start;A0.1.V;yes\nA0.1;MLP 0;yes\n"
    "MLP 0;A1.0.K;yes\nm0;a1.h0<q>;yes\nA1.0;Resid End;yes\nMLP 0;MLP 1;no\n",
}
SCORED = {  # each holds scores()
    "EAP-IG JSON, all false": eap_json(kept=()),
    "EAP-IG JSON, all true": eap_json(kept=scores(), old=True),
    "auto-circuit": saved({k: torch.nn.Parameter(v) for k, v in prune_scores(scores()).items()}),
    "ACDC score dump": score_dump(),
    "CSV": "src,dst,port,score\n" + "".join(f"{','.join(e)},{s}\n" for e, s in scores().items()),
}
