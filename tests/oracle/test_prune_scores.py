"""Files that auto-circuit writes import to its own edges, and ours load there."""

import pickle

import polars as pl
import pytest
import torch

import tidycircuits as tc
from tidycircuits_harness.models.auto_circuit import _restore_old_names

CELL = {"model": "toy", "condition": "a", "draw": 1}


def patchable(split=False, parallel=False, attn_only=False, seq_len=None):
    _restore_old_names()
    from auto_circuit.utils.graph_utils import patchable_model
    from transformer_lens import HookedTransformer, HookedTransformerConfig

    config = HookedTransformerConfig(
        **{"n_layers": 3, "n_heads": 2, "d_model": 8, "d_head": 4, "d_vocab": 9, "n_ctx": 4},
        act_fn="gelu",
        attn_only=attn_only,
        parallel_attn_mlp=parallel,
        use_attn_result=True,
        use_attn_in=not split,
        use_split_qkv_input=split,
        use_hook_mlp_in=not attn_only,
        device="cpu",
    )
    return patchable_model(HookedTransformer(config), True, "last_seq", seq_len, split)


def ours(edge):
    """From the library's node objects, not from its tensors' layout."""

    def name(node):
        ends, layer = (
            {"Resid Start": "input", "Resid End": "logits"},
            node.module_name.split(".")[1],
        )
        return ends.get(node.name) or (
            f"m{layer}" if node.head_idx is None else f"a{layer}.h{node.head_idx}"
        )

    port = edge.dest.name[-1].lower()
    return name(edge.src), name(edge.dest), port if port in "qkv" else "joint"


def random_scores(model):
    generator = torch.Generator().manual_seed(0)
    return {
        k: torch.randn(v.shape, generator=generator) for k, v in model.new_prune_scores().items()
    }


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"split": True},
        {"parallel": True},
        {"split": True, "parallel": True},
        {"attn_only": True},
        {"seq_len": 3},
    ],
    ids=str,
)
def test_its_caches_and_pickles_import_to_its_own_scores_and_top_edges(tmp_path, options):
    model = patchable(**options)
    from auto_circuit.utils.misc import save_cache
    from auto_circuit.utils.tensor_ops import prune_scores_threshold

    scores, expected = random_scores(model), {}
    for edge in model.edges:
        expected[ours(edge)] = expected.get(ours(edge), 0) + float(edge.prune_score(scores))
    save_cache({"task": {"algorithm": scores}}, str(tmp_path / "files"), "cache")
    (tmp_path / "files" / "prune_scores.pkl").write_bytes(pickle.dumps(scores))

    tc.import_files(
        tmp_path / "store",
        tmp_path / "files",
        **CELL,
        top_k=12,
        keep_dead_ends=True,
        merge_positions=True,
    )

    store = tc.open(tmp_path / "store")
    for method in ("algorithm", "imported"):
        found = store.scores.filter(method=method).select("src", "dst", "port", "score").rows()
        assert {row[:3]: row[3] for row in found} == pytest.approx(expected, abs=1e-12)
        if "seq_len" not in options:
            least = prune_scores_threshold(scores, 12)
            top = {ours(edge) for edge in model.edges if edge.prune_score(scores).abs() >= least}
            assert set(store.edges.filter(method=method).select("src", "dst", "port").rows()) == top


@pytest.mark.parametrize(("split", "parallel"), [(False, True), (True, False)])
def test_what_we_export_loads_there_as_the_same_circuit(tmp_path, split, parallel):
    model = patchable(split, parallel)
    from auto_circuit.utils.misc import load_cache

    chosen = sorted(model.edges, key=str)[::3]
    rows = pl.DataFrame(list(map(ours, chosen)), ["src", "dst", "port"], orient="row")
    rows = rows.with_columns(**{name: pl.lit(value) for name, value in CELL.items()})
    blocks = "parallel" if parallel else "serial"
    models = pl.DataFrame({"model": "toy", "n_layers": 3, "n_heads": 2, "blocks": blocks})

    tc.export_circuits(rows, tmp_path / "circuit.pkl", models=models)

    loaded = load_cache(str(tmp_path), "circuit.pkl")
    torch.testing.assert_close(loaded, model.circuit_prune_scores(chosen), rtol=0, atol=0)
