"""The logit lens and the tuned lens: each layer's stream, decoded as if it were the last."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product

import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from tidycircuits_harness.engine.batch import Tokens
from tidycircuits_harness.engine.forward import unembed
from tidycircuits_harness.engine.model import Model
from tidycircuits_harness.jobs.representation.activations import PromptPass
from tidycircuits_harness.jobs.representation.columns import (
    Choice,
    read_weights,
    rows_of,
    weight_rows,
    weights_entry,
)
from tidycircuits_harness.jobs.representation.passes import Place, watch
from tidycircuits_harness.jobs.representation.scope import ModelScope, pass_key
from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.jobs.work import Cost, Work
from tidycircuits_harness.study.representation import Representation, TunedLens
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.store.circuits import circuits_table
from tidycircuits_schemas.tables.representation import LENS, WEIGHTS

_PART = "tuned_lens"
_RATE = 1e-3
_RANDOM_LENGTH = 128


def lens_work(
    scope: ModelScope, section: Representation, key: SetKey, rows: pa.Table
) -> Iterator[Work]:
    lenses = []
    if section.lens:
        lenses.append("logit")
    if section.tuned_lens:
        lenses.append("tuned")
    n_layers = scope.source.graph.n_layers
    size = 20 * n_layers * len(rows)
    for circuit, lens in product(scope.inside(section.lens_inside, key.draw), lenses):
        prompt_pass = PromptPass(scope, circuit, key, rows)
        inputs = list(prompt_pass.inputs)
        if lens == "tuned":
            inputs.append(weights_entry(scope.label, _PART))
        yield scope.work(
            LENS,
            pass_key(circuit, key) | {"lens": lens},
            f"{lens} lens{prompt_pass.words}",
            partial(_decode, prompt_pass, lens),
            partial(scope.cost, rows, passes=0.3, decodings=n_layers + 1, written=size),
            sets=[key],
            inputs=inputs,
            also={"circuits": circuits_table([circuit])},
        )


@torch.no_grad()
def _decode(prompt_pass: PromptPass, lens: str, session: Session) -> pa.Table:
    model = session.model(prompt_pass.scope.source)
    parts = []
    maps = read_weights(session.store, prompt_pass.scope.label, _PART) if lens == "tuned" else {}
    places = [Place("residual", layer, -1) for layer in range(len(model.layers))]
    for rows, streams in prompt_pass.chunks(session, places):
        choice = Choice.of(rows)
        final = unembed(model, streams[-1]).log_softmax(-1)
        for layer, stream in enumerate(streams):
            log_p = unembed(model, _translated(maps, layer, stream)).log_softmax(-1)
            correct, right, _ = choice.judge(model, log_p)
            key = pass_key(prompt_pass.circuit, prompt_pass.key) | {"lens": lens, "layer": layer}
            kl = _divergence(final, log_p)
            parts.append(
                rows_of(LENS, key, prompt=rows["prompt"], correct=correct, prob=right.exp(), kl=kl)
            )
    return pa.concat_tables(parts)


def _translated(maps: dict[str, Tensor], layer: int, stream: Tensor) -> Tensor:
    if f"weight.{layer}" not in maps:
        return stream
    return stream + F.linear(
        stream, *(maps[f"{name}.{layer}"].to(stream) for name in ("weight", "bias"))
    )


def _divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    return F.kl_div(log_q, log_p, reduction="none", log_target=True).sum(-1)


def tuning_work(scope: ModelScope, section: TunedLens) -> Work:
    sets = scope.sets("train") if section.text == "prompts" else {}
    source = scope.source
    d = scope.width

    def fit(session: Session) -> pa.Table:
        prompts = [prompt for rows in sets.values() for prompt in rows["clean"].to_pylist()]
        length = min(_RANDOM_LENGTH, source.config.max_position_embeddings)
        return weight_rows(
            scope.label, _PART, _fitted(session, session.model(source), prompts, length, section)
        )

    def cost() -> Cost:
        n_layers = source.graph.n_layers
        vocabulary = source.config.vocab_size
        per_token = 2 * source.n_parameters + 4 * n_layers * d * vocabulary
        memory = source.weight_bytes + 24 * section.tokens * vocabulary
        return Cost(section.steps * section.tokens * per_token, memory, 4 * n_layers * d * d)

    key = {"model": scope.label, "part": _PART}
    return scope.work(
        WEIGHTS, key, "fitting the tuned lens", fit, cost, sets=sets, settings=section.model_dump()
    )


def _fitted(
    session: Session, model: Model, prompts: Tokens, length: int, section: TunedLens
) -> dict[str, Tensor]:
    """For each layer but the last, h + W h + b that predicts the last one's distribution.

    It is fitted at all positions, so that it does not learn the task itself. Without `prompts`,
    the text is random tokens.
    """
    generator = torch.Generator().manual_seed(section.seed)
    n_tokens, d = model.embed.shape
    maps = {
        f"{name}.{layer}": model.embed.new_zeros(shape, requires_grad=True)
        for layer in range(max(1, len(model.layers) - 1))
        for name, shape in (("weight", (d, d)), ("bias", (d,)))
    }
    optimiser = torch.optim.Adam(maps.values(), _RATE)
    mean_length = sum(map(len, prompts)) / len(prompts) if prompts else length
    n_texts = math.ceil(section.tokens / mean_length)
    for step in range(section.steps):
        if prompts:
            texts = [
                prompts[i] for i in torch.randint(len(prompts), (n_texts,), generator=generator)
            ]
        else:
            texts = torch.randint(n_tokens, (n_texts, length), generator=generator).tolist()
        *earlier, last = watch(model, texts).residuals
        real = torch.tensor(
            [[i >= len(last) - len(text) for text in texts] for i in range(len(last))]
        )
        final = unembed(model, last[real]).log_softmax(-1)
        optimiser.zero_grad()
        for layer, stream in enumerate(earlier):
            log_p = unembed(model, _translated(maps, layer, stream[real])).log_softmax(-1)
            _divergence(final, log_p).mean().backward()
        optimiser.step()
        session.progress((step + 1) / section.steps)
    return maps
