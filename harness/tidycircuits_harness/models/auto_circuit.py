"""The auto-circuit library on our models and prompts: a discovery method, and our oracle.

It runs in its fastest setting: the shared prefix in a frozen key-value cache, joint ports,
only the last position scored, and all prompts in one batch (its ACDC reads only the first).
"""

import importlib.metadata
import sys
import types
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tidycircuits_harness.engine.batch import Tokens, patched_length
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.engine.patching import Indices
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.graph import Mask


def require_installed() -> None:
    try:
        importlib.metadata.version("auto-circuit")
        usable = importlib.metadata.version("transformer-lens").startswith("3.")
    except importlib.metadata.PackageNotFoundError:
        usable = False
    if not usable:
        raise InputError(
            "the method auto-circuit needs the extra of that name, with transformer-lens below 4; "
            "in a clone, start the command with ./run --auto-circuit"
        )


class AutoCircuit:
    """A patchable copy of `model` with one batch of prompts, all of one length."""

    def __init__(
        self,
        model: Model,
        clean: Tokens,
        corrupt: Tokens,
        answers: Sequence[int],
        wrong: Sequence[int],
    ) -> None:
        require_installed()
        cache_class = _restore_old_names()
        from auto_circuit.data import PromptDataLoader, PromptDataset
        from auto_circuit.utils.graph_utils import patchable_model

        self._graph = model.graph
        device = model.embed.device
        clean_ids, corrupt_ids = (torch.tensor(ids, device=device) for ids in (clean, corrupt))
        hooked = _hooked(model)
        shared = len(clean[0]) - patched_length(clean, corrupt)
        cache = None
        if shared:
            cache = cache_class.init_cache(hooked.cfg, device, len(clean))
            with torch.no_grad():
                hooked(clean_ids[:, :shared], past_kv_cache=cache, return_type=None)
            cache.freeze()
        self.model = patchable_model(
            hooked, True, "last_seq", separate_qkv=False, kv_caches=(cache,), device=device
        )
        pairs = PromptDataset(
            clean_ids[:, shared:],
            corrupt_ids[:, shared:],
            *(list(torch.tensor(ids, device=device)[:, None]) for ids in (answers, wrong)),
        )
        self._loader = PromptDataLoader(pairs, None, shared, cache, batch_size=len(clean))
        self._edges = {
            (self._node(edge.dest.name), self._node(edge.src.name)): edge
            for edge in self.model.edges
        }

    def acdc(self, threshold: float, order: Indices) -> Mask:
        """Its ACDC over the (dst, src) rows of `order`; edges that are not listed stay."""
        from auto_circuit.prune_algos.ACDC import acdc_prune_scores

        # It sorts a set of edges by layer. The sort is stable, so a list fixes the order.
        self.model.edges = [self._edges[dst, src] for dst, src in order.tolist()]
        scores = acdc_prune_scores(self.model, self._loader, None, [0], [threshold])
        return np.isinf(self._matrix(scores))

    def mask_gradients(self, steps: int | None) -> NDArray[np.float64]:
        """Its EAP scores [dst, src] for the logit difference, or with `steps` its EAP-IG scores."""
        from auto_circuit.prune_algos.mask_gradient import mask_gradient_prune_scores

        self.model.zero_grad()
        mask_value = 0.0 if steps is None else None
        return self._matrix(
            mask_gradient_prune_scores(
                self.model, self._loader, None, "logit", "avg_diff", mask_value, steps
            )
        )

    def _matrix(self, scores: Any) -> NDArray[np.float64]:
        matrix = np.zeros(self._graph.full().shape)
        for place, edge in self._edges.items():
            matrix[place] = float(edge.prune_score(scores))
        return matrix

    def _node(self, name: str) -> int:
        ends = {"Resid Start": "input", "Resid End": "logits"}
        ours = ends.get(name) or name.replace("MLP ", "m").replace("A", "a").replace(".", ".h")
        return self._graph.index[ours]


def _restore_old_names() -> Any:
    """auto-circuit 1.0.1 imports the key-value cache by its name in transformer-lens 2."""
    import transformer_lens
    from transformer_lens.cache.key_value_cache import TransformerLensKeyValueCache

    old_module = types.ModuleType("transformer_lens.past_key_value_caching")
    for module in (transformer_lens, sys.modules.setdefault(old_module.__name__, old_module)):
        vars(module)["HookedTransformerKeyValueCache"] = TransformerLensKeyValueCache
    return TransformerLensKeyValueCache


def _hooked(model: Model) -> Any:
    """Our processed weights, which were checked against the plain model, as a HookedTransformer."""
    from transformer_lens import HookedTransformer, HookedTransformerConfig

    positions: dict[str, Any] = {}
    weights = {"embed.W_E": model.embed, "unembed.W_U": model.w_u.T, "unembed.b_U": model.b_u}
    if model.pos_embed is not None:
        weights["pos_embed.W_pos"] = model.pos_embed
    if model.inv_freq is not None:
        pairs = model.inv_freq.shape[1]
        # The frequencies are base ** (-i / pairs), so the last one tells the base.
        base = float(model.inv_freq[0, -1]) ** (-pairs / max(pairs - 1, 1))
        positions = {
            "positional_embedding_type": "rotary",
            "rotary_dim": 2 * pairs,
            "rotary_base": round(base),
        }
    for i, layer in enumerate(model.layers):
        ports = zip("QKV", layer.w_qkv.chunk(3, -1), layer.b_qkv[:, 0].chunk(3, -1), strict=True)
        for port, w, b in [*ports, ("O", layer.w_o, layer.b_o)]:
            weights |= {f"blocks.{i}.attn.W_{port}": w, f"blocks.{i}.attn.b_{port}": b}
        for end, w, b in [("in", layer.w_in, layer.b_in), ("out", layer.w_out, layer.b_out)]:
            weights |= {f"blocks.{i}.mlp.W_{end}": w.T, f"blocks.{i}.mlp.b_{end}": b}
    config = HookedTransformerConfig(
        n_layers=model.graph.n_layers,
        n_heads=model.graph.n_heads,
        parallel_attn_mlp=model.graph.parallel,
        d_model=model.embed.shape[1],
        d_head=model.layers[0].w_o.shape[1],
        d_mlp=len(model.layers[0].b_in),
        d_vocab=len(model.embed),
        n_ctx=2048 if model.pos_embed is None else len(model.pos_embed),
        act_fn=model.architecture.activation.replace("gelu_tanh", "gelu_pytorch_tanh"),
        normalization_type="LNPre",
        eps=model.architecture.eps,
        use_attn_scale=False,
        use_attn_in=True,
        use_attn_result=True,
        use_hook_mlp_in=True,
        init_weights=False,
        dtype=model.embed.dtype,
        device=str(model.embed.device),
        **positions,
    )
    hooked = HookedTransformer(config).requires_grad_(False).eval()
    hooked.load_state_dict(weights, strict=False)
    # With a cache it asks a tokenizer which ids are padding. None are.
    hooked.tokenizer = types.SimpleNamespace(padding_side="right", pad_token_id=-1)
    return hooked
