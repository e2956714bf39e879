"""The check that a circuit under our hooks gives what the harness measures."""

import torch

import tidycircuits_harness as harness
from random_models import random_pairs
from tidycircuits.core.shapes import every_edge
from tidycircuits_harness.engine.ablation import final_stream, prepare_ablated
from tidycircuits_harness.engine.forward import predict
from tidycircuits_harness.models.loading import load_model
from tidycircuits_harness.models.sources import find_model
from tidycircuits_schemas.tables import ABLATIONS


def left_padded(prompts):
    longest = max(map(len, prompts))
    return torch.tensor([[0] * (longest - len(prompt)) + prompt for prompt in prompts])


def assert_hooks_give_our_log_probs(lens, folder, split):
    """For a random circuit, on prompts of several lengths, under every ablation."""
    source = find_model(str(folder), folder, split=split)
    model = load_model(source, torch.device("cpu")).model
    circuit = (
        every_edge(source.graph, split).select("src", "dst", "port").sample(fraction=0.7, seed=1)
    )
    keep = source.graph.mask(circuit.rows())
    clean, corrupt = ([p[i % 3 :] for i, p in enumerate(side)] for side in random_pairs(5)[:2])
    tokens = {"clean": left_padded(clean), "corrupt": left_padded(corrupt)}
    mask = (tokens["clean"] > 0).long()
    plain = lens(tokens["clean"], attention_mask=mask)

    for ablation in ABLATIONS:
        with harness.circuit_hooks(lens, circuit, ablation=ablation, attention_mask=mask, **tokens):
            logits = lens(tokens["clean"], attention_mask=mask)

        (batch,) = prepare_ablated(model, clean, corrupt, ablation)
        expected = predict(model, final_stream(model, batch, keep))
        torch.testing.assert_close(logits[:, -1].log_softmax(-1), expected, atol=1e-4, rtol=0)
        assert (logits - plain)[:, -1].abs().max() > 0.1
    assert torch.equal(lens(tokens["clean"], attention_mask=mask), plain)
    assert not (lens.cfg.use_split_qkv_input or lens.cfg.use_hook_mlp_in)
