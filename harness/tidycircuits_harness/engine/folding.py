"""From weights as they were trained to the engine's model, with the same log-probabilities.

This is transformer-lens's own convention (LayerNorm folded, writes and unembedding centred, value
biases moved into `b_o`), which decides who owns each bias under zero ablation.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from tidycircuits_harness.engine.model import Architecture, Layer, Model
from tidycircuits_schemas.graph import Graph

_TOKENS_AT_ONCE = 4096


def fold(
    weights: Mapping[str, Tensor],
    graph: Graph,
    architecture: Architecture,
    *,
    inv_freq: Tensor | None,
    device: torch.device | str = "cpu",
    dtype: torch.dtype = torch.float32,
) -> Model:
    """`weights` are named as in transformer-lens, and may be of any type, on any device.

    They are copied a layer at a time. Norms without a shift are RMS norms, and nothing is centred
    for them. A missing bias is 0. Keys and values that heads share may be given once.
    """
    folder = _Folder(weights, graph, architecture, torch.empty(0, device=device, dtype=dtype))
    w_u, b_u = folder.unembedding()
    return Model(
        graph=graph,
        architecture=architecture,
        embed=folder.embedding(),
        pos_embed=folder.centred(folder.get("pos_embed.W_pos")) if inv_freq is None else None,
        inv_freq=None if inv_freq is None else folder.put(inv_freq.expand(graph.n_layers, -1)),
        layers=tuple(map(folder.layer, range(graph.n_layers))),
        w_u=w_u,
        b_u=b_u,
    )


class _Folder:
    """It computes in float64 on the host, and puts the results where `like` is, in its type."""

    def __init__(
        self, weights: Mapping[str, Tensor], graph: Graph, architecture: Architecture, like: Tensor
    ) -> None:
        self._weights = weights
        self._n_heads = graph.n_heads
        self._architecture = architecture
        self._like = like
        self._layer_norm = "ln_final.b" in weights

    def get(self, name: str) -> Tensor:
        return _exact(self._weights[name])

    def put(self, tensor: Tensor) -> Tensor:
        return self._like.new_empty(tensor.shape).copy_(tensor)

    def centred(self, tensor: Tensor) -> Tensor:
        return self.put(tensor - tensor.mean(-1, keepdim=True) if self._layer_norm else tensor)

    def embedding(self) -> Tensor:
        given = self._weights["embed.W_E"].detach()
        embed = self._like.new_empty(given.shape)
        for rows, out in zip(
            given.split(_TOKENS_AT_ONCE), embed.split(_TOKENS_AT_ONCE), strict=True
        ):
            out.copy_(self.centred(rows.to("cpu", embed.dtype) * self._architecture.embed_scale))
        return embed

    def unembedding(self) -> tuple[Tensor, Tensor]:
        """The tokens' mean changes no probability, and is taken off, unless a cap follows."""
        given = self._weights["unembed.W_U"]
        parts = given.split(_TOKENS_AT_ONCE, 1)
        mean = torch.zeros(len(given), 1, dtype=torch.float64)
        if not self._architecture.logit_cap:
            mean = torch.stack([_exact(part).sum(1, keepdim=True) for part in parts]).sum(0)
            mean /= given.shape[1]
        w_u = self._like.new_empty(given.T.shape)
        shifts = []
        for part, out in zip(parts, w_u.split(_TOKENS_AT_ONCE), strict=True):
            weight, shift = self._after_norm("ln_final", _exact(part) - mean)
            out.copy_(weight.T)
            shifts.append(shift)
        b_u = torch.cat(shifts) + self._bias("unembed.b_U")
        return w_u, self.put(b_u - b_u.mean())

    def layer(self, index: int) -> Layer:
        at = f"blocks.{index}"
        architecture = self._architecture
        (w_q, b_q), (w_k, b_k), (w_v, b_v) = (
            map(self._for_each_head, self._reader(f"{at}.ln1", f"{at}.attn", port))
            for port in "QKV"
        )
        head_width = w_q.shape[-1]
        scales = architecture.score_scales
        scale = scales[index] if scales else head_width**-0.5
        gains = {}
        if architecture.qk_norm:
            of_q, of_k = (
                self._for_each_head(self.get(f"{at}.attn.{port}_norm.w").view(-1, head_width))
                for port in "qk"
            )
            gains["qk_gain"] = self.put(torch.stack([of_q * scale, of_k], 1))
        else:
            w_q, b_q = w_q * scale, b_q * scale
        if architecture.norms_outputs:
            gains["attention_gain"] = self.put(self.get(f"{at}.ln1_post.w"))
            gains["mlp_gain"] = self.put(self.get(f"{at}.ln2_post.w"))

        w_o = self.get(f"{at}.attn.W_O")
        names = ["gate", "in"] if architecture.gated else ["in"]
        w_ins, b_ins = zip(*(self._reader(f"{at}.ln2", f"{at}.mlp", n) for n in names), strict=True)
        w_out = self.get(f"{at}.mlp.W_out")
        return Layer(
            w_qkv=self.put(torch.cat([w_q, w_k, w_v], -1)),
            b_qkv=self.put(torch.cat([b_q, b_k, torch.zeros_like(b_v)], -1)[:, None]),
            w_o=self.centred(w_o),
            b_o=self.centred(b_v.flatten() @ w_o.flatten(0, 1) + self._bias(f"{at}.attn.b_O")),
            w_in=torch.cat([self.put(weight.T) for weight in w_ins]),
            b_in=self.put(torch.cat(b_ins)),
            w_out=self.put(self.centred(w_out).T),
            b_out=self.centred(torch.zeros_like(w_out[0]) + self._bias(f"{at}.mlp.b_out")),
            **gains,
        )

    def _reader(self, norm: str, part: str, name: str) -> tuple[Tensor, Tensor]:
        """A linear map's weight and bias, with any norm before it folded in."""
        weight = self.get(f"{part}.W_{name}")
        shift = torch.zeros_like(weight[..., 0, :])
        if self._architecture.norms_inputs:
            weight, shift = self._after_norm(norm, weight)
        return weight, shift + self._bias(f"{part}.b_{name}")

    def _after_norm(self, norm: str, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The weight with the norm's scale, and the bias that the norm's shift comes to."""
        scaled = weight * self.get(f"{norm}.w")[:, None]
        if not self._layer_norm:
            return scaled, torch.zeros_like(weight[..., 0, :])
        return scaled.sub_(scaled.mean(-2, keepdim=True)), self.get(f"{norm}.b") @ weight

    def _bias(self, name: str) -> Tensor | float:
        return self.get(name) if name in self._weights else 0.0

    def _for_each_head(self, of_groups: Tensor) -> Tensor:
        return of_groups.repeat_interleave(self._n_heads // len(of_groups), 0)


def _exact(weight: Tensor) -> Tensor:
    return weight.detach().cpu().double()
