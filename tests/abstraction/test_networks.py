"""Patches and readouts, against slow and obvious versions of each."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from transformers import AutoModelForCausalLM

from plain_models import ARCHITECTURES, N_TOKENS, blocks_of, save_tiny_model
from tidycircuits_harness.jobs.abstraction.ioi import ioi_task
from tidycircuits_harness.jobs.abstraction.mini import build_mini, word_tokens
from tidycircuits_harness.jobs.abstraction.network import all_sites
from tidycircuits_harness.jobs.abstraction.planted import Planted, Unwired
from tidycircuits_harness.jobs.abstraction.readouts import Readouts, Training
from tidycircuits_harness.jobs.abstraction.transformer import Transformer, unwired
from tidycircuits_harness.jobs.abstraction.tuples import minimal_pairs
from tidycircuits_harness.models.loading import load_model
from tidycircuits_harness.models.sources import find_model

CPU = torch.device("cpu")
TASK = ioi_task("planted", 8)
TRUTH = TASK.hypotheses["H_true_other"]


def random_patches(network, n_groups, n_pairs):
    random, sites = np.random.default_rng(0), all_sites(network, 0)
    sizes = random.choice([1, 2, 4], n_groups)
    groups = [tuple(sites[i] for i in sorted(random.choice(len(sites), n, False))) for n in sizes]
    return [*groups, (sites[-1],), (sites[-2],)], *random.choice(len(network.clean), (2, n_pairs))


def hooked_answers(run, blocks, tokens, groups, base, source):
    """Layer 0 is what the first block reads, and every other layer what a block returns."""

    def stream_of(output):
        return output[0] if isinstance(output, tuple) else output

    def with_hooks(tokens, edit):
        with ExitStack() as hooks, torch.no_grad():
            add = hooks.enter_context
            add(blocks[0].register_forward_pre_hook(lambda _, args: edit(0, args[0])))
            for layer, block in enumerate(blocks, start=1):
                add(block.register_forward_hook(lambda _, x, y, at=layer: edit(at, stream_of(y))))
            return run(torch.tensor(tokens)).argmax(-1).tolist()

    given = {}
    with_hooks(tokens[source], lambda layer, stream: given.update({layer: stream.clone()}))

    def overwrite(group):
        def edit(layer, stream):
            for token in (token for at, token in group if at == layer):
                stream[:, token] = given[layer][:, token]

        return edit

    return [with_hooks(tokens[base], overwrite(group)) for group in groups]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_patches_give_the_answers_of_hooks_on_the_plain_model(architecture, tmp_path):
    folder = save_tiny_model(tmp_path / "toy", architecture)
    model = load_model(find_model(str(folder), tmp_path), CPU)[0]
    plain = AutoModelForCausalLM.from_pretrained(folder)
    blocks = [block.whole for block in blocks_of(plain)]
    tokens = np.random.default_rng(0).choice([5, 60], (30, 6))  # so that many share a prefix
    usual = plain(torch.tensor(tokens)).logits[:, -1].mean(0).detach()  # or one token always wins
    network = Transformer(replace(model, b_u=model.b_u - usual), tokens, np.arange(N_TOKENS), 37)
    groups, base, source = random_patches(network, 25, 20)

    found = network.patched(groups, base, source)

    run = lambda x: plain(x).logits[:, -1] - usual  # noqa: E731
    assert found.tolist() == hooked_answers(run, blocks, tokens, groups, base, source)
    assert (found != network.answers[base]).mean() > 0.15
    random_copy = Transformer(unwired(model, 0), tokens, np.arange(N_TOKENS))
    assert (random_copy.answers == network.answers).mean() < 0.2
    assert random_copy.clean.mean(-1).abs().max() < 1e-5 or model.architecture.norms_outputs


def test_the_engine_copy_of_the_mini_transformer_is_patched_like_the_module():
    task = ioi_task("mini_ioi", 4)
    module, tokens = build_mini(task, 0, trained=False), word_tokens(task)
    with torch.no_grad():
        for weight in module.parameters():
            weight += 0.2 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(1))
    network = Transformer(module.for_engine(CPU), tokens, np.arange(15))
    groups, base, source = random_patches(network, 25, 20)

    found = network.patched(groups, base, source)

    assert (tokens.shape, tokens.max()) == ((48, 10), 14)
    assert found.tolist() == hooked_answers(module, module.blocks, tokens, groups, base, source)
    assert (found != network.answers[base]).any()


def obvious_planted(values, family, overwrite):
    """One input through the planted network of seed 0, as its description reads."""
    generator = torch.Generator().manual_seed(0)
    shapes = [(8, 8), (8, 8), (2, 2), *[(6, 18)] * 4, *[(8, 12)] * 2]
    drawn = [torch.randn(s, generator=generator, dtype=torch.float64).numpy() for s in shapes]
    q, m, b = drawn[:3], drawn[3 + 2 * family :], drawn[7 + family]
    h = np.zeros((4, 9, 32))
    h[0, range(4), [*values, family]] = 1
    for layer in range(4):
        if layer:
            h[layer] = h[layer - 1]
        if layer in (1, 2):
            slots = [h[layer - 1, i, : len(q[i])] for i in range(3)]
            for i in range(3):
                half = np.split(np.arange(len(q[i])), 2)[layer - 1]
                h[layer, i + 4, half] += q[i][half] @ slots[i]
            h[layer, 7, 6 * layer - 6 : 6 * layer] += 0.2 * m[layer - 1] @ np.concatenate(slots)
        for site, vector in overwrite.items():
            if site[0] == layer:
                h[site] = vector
    n1, n2, r = (
        np.linalg.solve(q[i], np.r_[h[1, i + 4, : n // 2], h[2, i + 4, n // 2 : n]])
        for i, n in enumerate((8, 8, 2))
    )
    return h, ((n1 if r.argmax() else n2) + 0.35 * 0.25 * b @ h[3, 7, :12]).argmax()


def test_the_planted_network_is_the_published_one():
    network = Planted(TASK, 0)
    groups, base, source = random_patches(network, 30, 8)

    def run(i, overwrite):
        return obvious_planted(TASK.values[:, i], int(TASK.shift[i]), overwrite)

    expected = [
        [
            run(b, {site: run(s, {})[0][site] for site in group})[1]
            for b, s in zip(base, source, strict=True)
        ]
        for group in groups
    ]
    assert network.patched(groups, base, source).tolist() == expected
    assert network.codes[0][0, :3].tolist() == pytest.approx(
        [-2.310412, -0.373251, -1.060817], abs=1e-6
    )
    assert (network.answers == TRUTH[TASK.strides @ TASK.values]).all()


def test_an_unwired_network_guesses_and_a_whole_layer_carries_its_answer():
    networks = [Unwired(TASK, seed) for seed in range(20)]
    base, source = np.arange(224), np.arange(224)[::-1].copy()
    layers = [tuple((layer, token) for token in range(9)) for layer in range(4)]

    accuracy = np.mean([n.answers == TRUTH[TASK.strides @ TASK.values] for n in networks])

    assert accuracy == pytest.approx(1 / 8, abs=0.03)
    assert (networks[0].patched(layers, base, source) == networks[0].answers[source]).all()


@pytest.mark.parametrize("hyper", ["default_dense", "lambda=0.01", "rank=4", "width=32"])
def test_batched_readouts_match_a_torch_module_trained_on_one_row_per_tuple(hyper):
    network, tuples, steps = Planted(TASK, 0), minimal_pairs(TASK), 8
    counts = [tuples.readout_counts(split, TASK) for split in ("train", "val")]
    group = ((1, 5), (2, 7))
    requests = [(0, group), (1, ((0, 0), (1, 4))), (1, group), (2, group)]

    found = Readouts(network, TASK, Training(*counts, steps, steps, 3)).fit(hyper, requests)[2]

    x = torch.cat([F.pad(network.clean[:, layer, token], (0, 20)) for layer, token in group], 1)
    read = np.where(tuples.variable == 1, tuples.source, tuples.base)
    train, val, y = read[tuples.split == "train"], read[tuples.split == "val"], TASK.values[1]
    deviation = x[train].std(0, correction=0)
    x = ((x - x[train].mean(0)) / torch.where(deviation < 1e-8, 1, deviation)).float()
    fits = []
    for seed in (3, 4, 5) if hyper == "width=32" else (3,):
        torch.manual_seed(seed)
        module = {
            "rank=4": lambda: nn.Sequential(nn.Linear(64, 4, bias=False), nn.Linear(4, 8)),
            "width=32": lambda: nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 8)),
        }.get(hyper, lambda: nn.Linear(64, 8))()
        optimiser = torch.optim.Adam(module.parameters(), 0.05)
        for _ in range(steps):
            optimiser.zero_grad()
            loss = F.cross_entropy(module(x[train]), torch.tensor(y[train]))
            (loss + (0.01 * module.weight.abs().sum() if "lambda" in hyper else 0)).backward()
            optimiser.step()
        fits.append((F.cross_entropy(module(x[val]), torch.tensor(y[val])).item(), module))
    nll, best = min(fits, key=lambda fit: fit[0])
    assert found.val_nll == pytest.approx(nll, rel=1e-3)
    assert found.states.tolist() == best(x).argmax(1).tolist()
    assert (found.in_dim, found.nnz) == (64, 512 if "lambda" in hyper else None)
