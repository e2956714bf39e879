from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from random_models import random_model, random_pairs
from tidycircuits_harness.engine.ablation import final_stream, prepare_ablated
from tidycircuits_harness.engine.answers import Prediction, Targets
from tidycircuits_harness.engine.batch import prepare, prepare_chunks
from tidycircuits_harness.engine.divergence import Anchor, Divergence
from tidycircuits_harness.engine.forward import block, unembed
from tidycircuits_harness.engine.outcomes import MEASUREMENTS, measure_outcomes
from tidycircuits_schemas.graph import Graph, whole_sources
from tidycircuits_schemas.tables import OUTCOMES


def log_probs(model, clean, corrupt, keep):
    final = final_stream(model, prepare(model, clean, corrupt), keep)
    return unembed(model, final).log_softmax(-1).double()


def assert_close(ours, theirs):
    torch.testing.assert_close(ours.double(), theirs.double(), atol=5e-5, rtol=0)


def random_circuit(graph, density, seed):
    return graph.full() & (np.random.default_rng(seed).random(graph.full().shape) < density)


@settings(max_examples=8)
@given(density=st.floats(0.1, 0.95), differing=st.integers(0, 7), seed=st.integers(0, 999))
def test_any_circuit_equals_the_obvious_hooks(tiny, density, differing, seed):
    clean, corrupt, *_ = random_pairs(3, differing=differing, seed=seed)
    keep = random_circuit(tiny.graph, density, seed)

    expected = tiny.obvious.patched(clean, corrupt, tiny.edges(keep))

    assert_close(log_probs(tiny.model, clean, corrupt, keep), expected)


def test_all_edges_give_the_model_and_none_the_corrupt_pass(tiny):
    clean, corrupt, *_ = random_pairs(5)
    full = tiny.graph.full()

    assert_close(log_probs(tiny.model, clean, corrupt, full), tiny.obvious.plain(clean))
    assert_close(log_probs(tiny.model, clean, corrupt, full & False), tiny.obvious.plain(corrupt))
    assert (tiny.obvious.plain(clean) - tiny.obvious.plain(corrupt)).abs().max() > 0.5


def test_prompts_of_different_lengths_give_together_what_they_give_alone(tiny):
    pairs = [random_pairs(1, n, differing=k, seed=n)[:2] for n, k in [(3, 3), (7, 2), (5, 4)]]
    keep = random_circuit(tiny.graph, 0.7, 0)

    together = log_probs(tiny.model, [a[0] for a, _ in pairs], [b[0] for _, b in pairs], keep)

    alone = [tiny.obvious.patched(*pair, tiny.edges(keep)) for pair in pairs]
    assert_close(together, torch.cat(alone))


@pytest.mark.parametrize("chunk", [1, 2, 5])
def test_outcomes_cover_every_prompt_whatever_the_chunk(tiny, chunk):
    clean, corrupt, _, wrong = random_pairs(5)
    keep = random_circuit(tiny.graph, 0.7, 1)
    log_p = tiny.obvious.plain(clean)
    log_q = tiny.obvious.patched(clean, corrupt, tiny.edges(keep))
    ranked = log_q.argsort(descending=True)
    answers = [int(ranked[i, place]) for i, place in enumerate([0, 1, 4, 5, 0])]

    batches = prepare_chunks(tiny.model, clean, corrupt, chunk)
    circuit, model = measure_outcomes(tiny.model, batches, [keep, None], answers, wrong)

    assert circuit["correct"].tolist() == [True, False, False, False, True]
    assert circuit["top5"].tolist() == [True, True, True, False, True]
    assert circuit["prediction"].tolist() == ranked[:, 0].tolist()
    assert_close(circuit["prob"], log_q[range(5), answers].exp())
    assert_close(circuit["logit_diff"], log_q[range(5), answers] - log_q[range(5), wrong])
    assert_close(circuit["kl"], (log_p.exp() * (log_p - log_q)).sum(1))
    assert_close(model["prob"], log_p[range(5), answers].exp())


def test_several_answers_count_together(tiny):
    clean, corrupt, *_ = random_pairs(2)
    log_p = tiny.obvious.plain(clean)
    first, second = log_p.argsort(descending=True).tolist()
    answers, wrong = [[first[9], first[0]], second[1:5]], [[first[1]], second[:1] + second[-2:]]

    batches = [prepare(tiny.model, clean, corrupt)]
    (found,) = measure_outcomes(tiny.model, batches, [None], answers, wrong)
    (two_way,) = measure_outcomes(tiny.model, batches, [None], answers, wrong, [True, True])

    right, rival = ([log_p[i, ids] for i, ids in enumerate(side)] for side in (answers, wrong))
    pairs = list(zip(right, rival, strict=True))
    assert found["correct"].tolist() == [True, False]
    assert two_way["correct"].tolist() == [a.exp().sum() > b.exp().sum() for a, b in pairs]
    assert_close(found["prob"], torch.stack([a.exp().sum() for a in right]))
    assert_close(found["logit_diff"], torch.stack([a.mean() - b.mean() for a, b in pairs]))


@pytest.mark.parametrize(
    ("right", "wrong", "top_1", "two_way"),
    [
        (0, 1, True, True),
        (1, 2, False, True),
        (2, 1, False, False),
        (2, 3, False, False),  # a tie
        ([3, 0], 1, True, True),
        ([1, 2], 0, False, True),
        (0, [1, 2], True, False),
        ([2, 2], 1, False, False),  # a token counts once
    ],
)
def test_each_prompt_is_correct_by_its_own_scoring(right, wrong, top_1, two_way):
    log_probs = torch.tensor([[0.35, 0.25, 0.2, 0.2]] * 2).log()
    targets = Targets.of([right, right], [wrong, wrong], [False, True], like=log_probs)

    assert Prediction(log_probs, targets).correct.tolist() == [top_1, two_way]


def test_every_column_of_outcomes_but_its_keys_and_chance_is_measured():
    assert set(OUTCOMES.names) - set(MEASUREMENTS) == {*OUTCOMES.key, "chance"}


@pytest.mark.parametrize("site", ["head", "attention", "mlp"])
def test_an_edit_that_silences_a_site_equals_zero_weights_there(site):
    model = random_model(Graph(1, 2, parallel=False))
    (layer,) = model.layers
    names = {"head": ["w_o"], "attention": ["w_o", "b_o"], "mlp": ["w_out", "b_out"]}[site]
    silent = replace(layer, **{name: torch.zeros_like(getattr(layer, name)) for name in names})
    batch = prepare(model, *random_pairs(3)[:2])
    stream = batch.clean.embedded

    def silence(at, value):
        return torch.zeros_like(value) if at == site else value

    edited = block(model, 0, stream, batch.context, silence)

    assert_close(edited, block(replace(model, layers=(silent,)), 0, stream, batch.context))
    assert (edited - block(model, 0, stream, batch.context)).abs().max() > 0.1


@pytest.mark.parametrize("ablation", ["zero", "mean_corrupt", "mean_clean"])
def test_zeros_and_means_equal_the_obvious_hooks_whatever_the_chunk(tiny, ablation):
    """The prompts have two lengths, and the last chunk is short."""
    groups = [random_pairs(3, 7)[:2], random_pairs(2, 4, seed=1)[:2]]
    clean, corrupt = (groups[0][twin] + groups[1][twin] for twin in (0, 1))
    keep = random_circuit(tiny.graph, 0.7, 2)
    twin = 1 if ablation == "mean_corrupt" else 0
    long, short = (tiny.obvious.run(group[twin])[1] for group in groups)
    means = {
        name: torch.cat([y[:, :3].mean(0), torch.cat([y[:, 3:], short[name]]).mean(0)])
        for name, y in long.items()
    }
    means = tiny.obvious.zeros(groups[0][0]) if ablation == "zero" else means
    expected = [
        tiny.obvious.patched(*group, tiny.edges(keep), {k: v[-n:] for k, v in means.items()})
        for group, n in zip(groups, (7, 4), strict=True)
    ]

    for chunk in (1, 2, 5):
        batches = prepare_ablated(tiny.model, clean, corrupt, ablation, chunk)
        finals = torch.cat([final_stream(tiny.model, batch, keep) for batch in batches])
        assert_close(unembed(tiny.model, finals).log_softmax(-1), torch.cat(expected))


def test_at_source_level_a_node_that_sends_one_edge_sends_all():
    graph = Graph(2, 1, parallel=True)

    keep = whole_sources(graph, graph.mask([("m0", "m1")]))

    assert set(graph.edges(keep)) == {
        *(("input", dst) for dst in graph.nodes[1:]),
        *(("m0", dst) for dst in ("a1.h0", "m1", "logits")),
    }


def test_the_estimated_rise_in_kl_is_unbiased_and_knows_its_error():
    model = random_model(Graph(1, 2, True), n_tokens=3000)
    generator = torch.Generator().manual_seed(0)
    own, anchor, step, other = torch.randn(4, 40, 32, generator=generator, dtype=torch.float64)
    before = anchor + 0.1 * step
    after = before + 0.05 * other
    log_p, *log_q = (unembed(model, final).log_softmax(-1) for final in (own, before, after))
    kl = [float((log_p.exp() * (log_p - q)).sum(-1).mean()) for q in log_q]
    divergence = Divergence(model, own)

    runs = torch.stack(
        [Anchor(divergence, anchor, generator).rise(before, after) for _ in range(200)]
    )

    z = (runs[:, 0] - (kl[1] - kl[0])) / runs[:, 1]
    assert float(divergence.measure(after)[0]) == pytest.approx(kl[1])
    assert abs(z.mean()) < 0.25
    assert 0.6 < z.std() < 1.15
