"""`nested`, against finite differences, brute force and a plain ranking, and through `extract`."""

from functools import cache

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr

import tidycircuits as tc
from random_models import random_model, random_pairs
from tidycircuits_harness import dry_run, extract
from tidycircuits_harness.discovery import nested as nested_module
from tidycircuits_harness.discovery import stream
from tidycircuits_harness.discovery.attribution import attribute, select
from tidycircuits_harness.discovery.nested import loss_gradient, nested, with_sampled_tokens
from tidycircuits_harness.discovery.overfitting import overfitting, ratio_of_means
from tidycircuits_harness.discovery.ranking import ranking_scores
from tidycircuits_harness.discovery.search import Problem, Watcher
from tidycircuits_harness.discovery.stream import Pairs, PromptStream, order_of_groups
from tidycircuits_harness.engine.batch import prepare_chunks
from tidycircuits_harness.engine.divergence import Divergence
from tidycircuits_harness.engine.forward import predict
from tidycircuits_harness.engine.gradients import Linearised
from tidycircuits_harness.engine.objectives import OBJECTIVES
from tidycircuits_schemas.graph import Graph, prune_dead_ends
from toy_studies import assert_same_tables

GRAPH = Graph(2, 2, parallel=False)
PAIRS = Pairs(*random_pairs(20))
BLOCK = "method = 'nested'\nsteps = 20\nsize = [8, 20]"


def problem_of(model, pairs, objective="kl"):
    difference = OBJECTIVES[objective].difference
    batches = list(prepare_chunks(model, pairs.clean, pairs.corrupt))
    return Problem(model, batches, difference and difference(model, pairs.answers, pairs.wrong))


def plain_losses(model, group, weights, objective):
    """Each prompt's loss under soft weights, from whole distributions."""
    (batch,) = prepare_chunks(model, group.pairs.clean, group.pairs.corrupt)
    circuit = Linearised(model, batch, weights, 1)
    for span in circuit.whole_spans():
        circuit.advance(span, record=False)
    log_p, log_q = predict(model, batch.model_final), predict(model, circuit.final())
    if objective == "kl":
        return (log_p.exp() * (log_p - log_q)).sum(1)
    gaps = log_q - log_p if objective == "logit_diff" else log_q.exp() - log_p.exp()
    prompts = range(len(gaps))
    return (gaps[prompts, group.pairs.answers] - gaps[prompts, group.pairs.wrong]) ** 2


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("graph", [GRAPH, Graph(2, 2, parallel=True, split=True)])
def test_the_gradient_is_that_of_finite_differences(graph, objective):
    model = random_model(graph)
    group = PromptStream(model, PAIRS, n_steps=3, seed=0, chunk=3).at(0)
    full = torch.tensor(graph.full())
    generator = torch.Generator().manual_seed(0)
    weights, direction = torch.rand(2, *full.shape, generator=generator).double() * full
    floor = nested_module._LOSS_FLOOR * plain_losses(model, group, 0 * weights, objective).mean()

    def value(shift):
        losses = plain_losses(model, group, weights + shift * direction, objective)
        return float((losses + floor).log().sum())

    gradient = loss_gradient(model, group, weights, objective, jitter=0.5)

    slope = (value(1e-6) - value(-1e-6)) / 2e-6
    assert float((gradient * direction).sum()) == pytest.approx(slope, rel=1e-5)


def test_sampled_tokens_give_nearly_the_kl_of_all_tokens():
    model = random_model(GRAPH, n_tokens=30_000)
    group = PromptStream(model, PAIRS, n_steps=3, seed=0, chunk=None).at(0)
    (batch,) = group.batches

    sampled = with_sampled_tokens(model, group.token_shares, jitter=0.3)

    exact, rough = (Divergence(which, batch.model_final) for which in (model, sampled))
    assert len(sampled.w_u) < len(model.w_u) / 7
    assert float(rough.loss(batch.model_final)) == pytest.approx(0, abs=1e-12)
    assert rough.losses(batch.empty_final) == pytest.approx(exact.losses(batch.empty_final), 0.1)


def test_the_ranking_is_near_the_best_of_all_rankings():
    """In KL summed over all sizes. EAP-IG's is 30% above the best, and a random one's 200%."""
    graph = Graph(1, 3, parallel=False)
    model = random_model(graph)
    problem = problem_of(model, PAIRS)
    edges = frozenset(map(tuple, np.argwhere(graph.full())))

    @cache
    def best_up_to(kept):
        if not kept:
            return 0
        keep = np.zeros_like(graph.full())
        keep[tuple(zip(*kept, strict=True))] = True
        return problem.kl(keep) + min(best_up_to(kept - {last}) for last in kept)

    scores = nested(model, PAIRS)

    sizes = range(1, len(edges) + 1)
    ours = sum(problem.kl(select(graph, scores, size, "magnitude")) for size in sizes)
    assert 1 <= ours / best_up_to(edges) < 1.1


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_it_beats_eap_ig_on_its_own_objective(objective):
    graph = Graph(3, 4, parallel=True)
    model = random_model(graph)
    problem = problem_of(model, PAIRS, objective)
    options = {"objective": objective, "integrate": "inputs"}
    peer = attribute(model, problem.batches, PAIRS.answers, PAIRS.wrong, **options)

    ours = nested(model, PAIRS, objective=objective)

    def total(scores):
        return sum(problem.loss(select(graph, scores, size, "magnitude")) for size in (15, 30, 60))

    assert total(ours) < total(peer)


def test_a_seed_decides_the_ranking_and_neither_chunks_nor_memory_do(monkeypatch):
    model = random_model(GRAPH)
    usual = nested(model, PAIRS, steps=12)

    monkeypatch.setattr(stream, "working_bytes", lambda model: 0)

    assert np.array_equal(nested(model, PAIRS, steps=12, chunk=3), usual)
    assert not np.array_equal(nested(model, PAIRS, steps=12, seed=1), usual)


def test_a_run_resumed_from_any_checkpoint_gives_the_same_ranking():
    model = random_model(GRAPH)
    saved, progress = [], []
    whole = nested(model, PAIRS, steps=40, watcher=Watcher(progress.append, saved.append))

    assert [checkpoint.step for checkpoint in saved] == [16, 32]
    assert progress == [step / 40 for step in range(1, 41)]
    for checkpoint in saved:
        assert np.array_equal(nested(model, PAIRS, steps=40, start=checkpoint), whole)


def test_a_very_short_run_keeps_what_eap_ig_finds():
    graph = Graph(4, 4, parallel=False, split=True)
    model = random_model(graph)
    batches = prepare_chunks(model, PAIRS.clean, PAIRS.corrupt)
    options = {"objective": "kl", "integrate": "inputs-mib", "steps": 4}
    peer = np.abs(attribute(model, batches, PAIRS.answers, PAIRS.wrong, **options))

    ours = nested(model, PAIRS, steps=5)

    assert spearmanr(ours[graph.full()], peer[graph.full()]).statistic > 0.3


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 400), st.integers(0, 400))
def test_few_groups_are_in_use_at_once_and_all_are_used(n_groups, spare_steps):
    n_steps = n_groups + spare_steps

    order = order_of_groups(n_groups, n_steps, np.random.RandomState(0))

    first = {group: order.index(group) for group in set(order)}
    last = {group: step for step, group in enumerate(order)}
    in_use = [sum(first[g] <= step <= last[g] for g in first) for step in range(n_steps)]
    assert len(order) == n_steps
    assert max(in_use) <= 32
    assert set(order) == set(range(n_groups))


def test_each_prompt_is_prepared_once_and_few_are_held(monkeypatch):
    prepared = []

    def counting(model, clean, corrupt, chunk):
        prepared.extend(map(tuple, clean))
        return prepare_chunks(model, clean, corrupt, chunk)

    monkeypatch.setattr(stream, "prepare_chunks", counting)
    pairs = Pairs(*random_pairs(700))
    prompts = PromptStream(random_model(GRAPH), pairs, n_steps=300, seed=0, chunk=None)

    held = []
    for step in range(300):
        prompts.at(step)
        held.append(sum(len(group.pairs.clean) for group in prompts._held.values()))

    assert sorted(prepared) == sorted(map(tuple, pairs.clean))
    assert 200 < max(held) <= 256


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.booleans(), st.booleans(), st.integers(0, 99))
def test_an_edge_is_ranked_when_it_first_lies_on_a_path(parallel, split, seed):
    graph = Graph(2, 2, parallel, split)
    full = graph.full()
    merits = np.random.default_rng(seed).normal(size=full.shape) * full

    scores = ranking_scores(graph, merits)

    for level in merits[full]:
        circuit = prune_dead_ends(full & (merits >= level))
        assert np.array_equal(select(graph, scores, circuit.sum(), "magnitude"), circuit)
    n = graph.n_edges()
    assert np.sort(n / np.exp(scores[full])) == pytest.approx(np.arange(1, n + 1))


class Losses:
    def __init__(self, losses, empty=5.0):
        self.losses = lambda keep: losses
        self.loss = lambda keep: empty


@pytest.mark.parametrize(("ratio", "least", "most"), [(1, 0, 0), (1.25, 0, 0.05), (2, 0.9, 1)])
def test_how_often_overfitting_is_reported(ratio, least, most):
    random = np.random.default_rng(0)
    said, covered = [], []
    for _ in range(400):
        seen, unseen = random.exponential(0.3, (2, 128)) * [[1], [ratio]]
        said.append(bool(overfitting(Losses(seen), Losses(unseen), GRAPH.full())))
        _, low, high = ratio_of_means(unseen, seen)
        covered.append(low <= ratio <= high)

    assert least <= np.mean(said) <= most
    assert np.mean(covered) == pytest.approx(0.95, abs=0.03)


def test_overfitting_is_not_claimed_from_few_prompts_or_a_negligible_loss():
    seen = np.linspace(0.1, 0.2, 64)

    assert overfitting(Losses(seen), Losses(3 * seen), GRAPH.full())
    assert not overfitting(Losses(seen[:15]), Losses(3 * seen), GRAPH.full())
    assert not overfitting(Losses(seen / 100), Losses(3 * seen / 100), GRAPH.full())


def test_extract_cuts_later_sizes_without_learning_again(write_study, tmp_path):
    store = tmp_path / "store"
    forecast = dry_run(write_study(f"{BLOCK}\nseed = [0, 1]"), store)
    extract(write_study(f"{BLOCK}\nseed = [0, 1]"), store, progress=False)
    before = {job["id"] for job in tc.open(store).jobs}

    extract(write_study("method = 'nested'\nsteps = 20\nsize = 30"), store, progress=False)

    opened = tc.open(store)
    assert {job["kind"] for job in opened.jobs if job["id"] not in before} == {"select", "evaluate"}
    assert [row["jobs"] for row in forecast if row["job"] == "nested"] == [8]
    assert opened.circuits.filter(kind="scored")["seed"].value_counts()["count"].to_list() == [4, 4]
    edges = opened.edges.filter(kind="discovered", condition="a", draw=1, seed=0)
    small, middle, large = (set(edges.filter(size=n)["src", "dst"].rows()) for n in (8, 20, 30))
    assert small < middle < large
    assert not list(store.rglob("*.npz"))


def test_extract_goes_on_from_a_checkpoint(write_study, tmp_path, monkeypatch):
    study = write_study(BLOCK)
    extract(study, tmp_path / "whole", progress=False)
    steps = []

    def dying(*arguments):
        steps.append(1)
        if len(steps) == 18:
            raise KeyboardInterrupt
        return loss_gradient(*arguments)

    monkeypatch.setattr(nested_module, "loss_gradient", dying)
    with pytest.raises(KeyboardInterrupt):
        extract(study, tmp_path / "killed", progress=False)
    extract(study, tmp_path / "killed", progress=False)

    assert len(steps) == 18 + (20 - 16) + 3 * 20
    assert_same_tables(tmp_path / "whole", tmp_path / "killed")


def test_extract_warns_where_held_out_prompts_are_fitted_worse(write_study, tmp_path, capsys):
    """In condition a, the discovery twins differ in one place and the test twins in three."""
    study = write_study("method = 'nested'\nsteps = 20\nsize = 12")
    rows = []
    for seed, (condition, split) in enumerate([(c, s) for c in "ab" for s in ("train", "test")]):
        clean, corrupt, answer, wrong = random_pairs(64, seed=seed)
        if (condition, split) == ("a", "train"):
            corrupt = [[*a[:4], b[4], *a[5:]] for a, b in zip(clean, corrupt, strict=True)]
        columns = {"clean": clean, "corrupt": corrupt, "answer": answer, "wrong": wrong}
        rows.append(pl.DataFrame(columns | {"condition": condition, "draw": 1, "split": split}))
    pl.concat(rows).write_parquet(tmp_path / "shifted.parquet")
    study.write_text(
        study.read_text().replace('"prompts.parquet"', f"'{tmp_path / 'shifted.parquet'}'")
    )

    extract(study, tmp_path / "store")

    (warning,) = [line for line in capsys.readouterr().err.splitlines() if "overfitted" in line]
    assert "condition a" in warning
    assert "on 64 held-out prompts" in warning


def test_numbers_that_are_not_finite_are_not_hidden_by_ranks():
    model = random_model(GRAPH)
    model.layers[0].w_out[0, 0] = torch.nan

    assert np.isnan(nested(model, PAIRS, steps=2).sum())
