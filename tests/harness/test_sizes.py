"""Sizes and selections of scored edges, against plain selection and the obvious hooks."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import tidycircuits as tc
from plain_models import Obvious
from plain_selection import greedily, on_a_path
from tidycircuits_harness import dry_run, extract
from tidycircuits_harness.discovery.attribution import select
from tidycircuits_harness.jobs.circuits.sizes import SizeSweep
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.graph import Graph
from toy_studies import toy_study

N_EDGES = 46  # of the toy
SPLITS = ("train", "validation", "test")


def jobs_of(store):
    return {job["id"]: job["kind"] for job in tc.open(store).jobs}


def sizes_of(store):
    return sorted(set(tc.open(store).circuits.filter(kind="discovered")["size"]))


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("size", [1, 7, 20, 45])
def test_greedy_selection_equals_the_plain_one(split, size):
    graph = Graph(3, 2, parallel=False, split=split)
    full = graph.full()
    scores = np.random.default_rng(size).integers(-9, 10, full.shape).astype(float)  # with ties

    def named(keep):
        return [
            (graph.nodes[src], graph.nodes[row // graph.ports], graph.row_ports[row])
            for row, src in np.argwhere(keep)
        ]

    kept = named(select(graph, scores, size, "greedy"))

    expected = on_a_path(greedily(dict(zip(named(full), scores[full], strict=True)), size))
    assert set(kept) == set(expected)


def test_a_fraction_is_rounded_down_and_is_the_same_circuit_as_its_number(write_study, tmp_path):
    store = tmp_path / "store"
    extract(write_study("method = 'eap'\nsize = [0.3, 20]"), store, progress=False)

    assert sizes_of(store) == [13, 20]  # 0.3 of the edges is 13.8
    assert extract(write_study("method = 'eap'\nsize = [13, 0.44]"), store, progress=False) == 0
    with pytest.raises(
        tc.InputError, match=r"discovery\[1\], size is 0.01, .* under one of the 46"
    ):
        extract(write_study("method = 'eap'\nsize = 0.01"), store, progress=False)


def test_mibs_grid_and_greedy_selection_have_names_of_their_own(write_study, tmp_path):
    block = "method = 'eap-ig'\nsize = 20\nselection = 'greedy'\ndraws = 1\n"
    study = write_study(
        [block, block + "integrate = 'inputs-mib'"], more="[controls]\ncurve = true"
    )
    extract(study, tmp_path / "store", progress=False)
    store = tc.open(tmp_path / "store")

    scorings = [job["settings"] for job in store.jobs if job["kind"] == "score"]
    assert {(job["variant"], job["steps"]) for job in scorings} == {
        ("inputs", 10),
        ("inputs-mib", 5),
    }
    cell = {"variant": "inputs-mib", "condition": "a"}
    scores = store.scores.filter(**cell).select("src", "dst", "score").rows()
    kept = store.edges.filter(kind="discovered", **cell).select("src", "dst").rows()
    assert set(kept) == set(on_a_path(greedily({edge[:2]: edge[2] for edge in scores}, 20)))
    curves = store.circuits.filter(kind="curve")
    assert set(curves["selection"]) == {"greedy", "magnitude", "signed"}


def plain_faithfulness(folder, store, metric):
    """A function from a cell and a size to its faithfulness on validation prompts."""
    obvious = Obvious(folder / "toy")

    @cache
    def faithfulness(condition, draw, size):
        cell = {"condition": condition, "draw": draw}
        prompts = store.prompts.filter(split="validation", **cell)
        clean, corrupt, answer, wrong = (
            prompts[name].to_list() for name in ("clean", "corrupt", "answer", "wrong")
        )
        scores = store.scores.filter(**cell).select("src", "dst", "score").rows()
        best = sorted(scores, key=lambda edge: -abs(edge[2]))[:size]
        model = obvious.plain(clean)

        def mean(log_q):
            if metric == "kl":
                return float((model.exp() * (model - log_q)).sum(-1).mean())
            return float((log_q[range(9), answer] - log_q[range(9), wrong]).mean())

        circuit = obvious.patched(clean, corrupt, on_a_path([edge[:2] for edge in best]))
        empty = mean(obvious.plain(corrupt))
        return (mean(circuit) - empty) / (mean(model) - empty)

    return faithfulness


@pytest.mark.parametrize(
    ("wanted", "metric", "draws"),
    [("0.8", "logit_diff", [1]), ("{at_least = 0.8, metric = 'kl', draws = [1, 2]}", "kl", [1, 2])],
)
def test_the_size_is_the_smallest_at_which_every_condition_is_faithful(
    tmp_path, cli, wanted, metric, draws
):
    write = toy_study(tmp_path, splits=SPLITS, solvable=True)
    path = tmp_path / "store"

    cli("extract", write(f"method = 'eap'\nfaithfulness = {wanted}"), "--store", path)

    store = tc.open(path)
    faithfulness = plain_faithfulness(tmp_path, store, metric)

    def smallest(conditions):
        cells = [(condition, draw) for condition in conditions for draw in draws]
        sizes = range(1, N_EDGES)
        return next(n for n in sizes if all(faithfulness(*cell, n) >= 0.8 for cell in cells))

    assert smallest("a") != smallest("b")
    assert store.circuits.filter(kind="discovered")["size"].to_list() == [smallest("ab")] * 4
    tried = store.metrics.filter(kind="sweep")
    assert set(tried["test_split"]) == {"validation"}
    assert set(tried["draw"]) == set(draws)
    worst_kl = tried.filter(metric="kl").group_by("size").agg(pl.max("value")).sort("size")
    assert tc.analyze(store, "pareto").select("size", "kl").rows() == worst_kl.rows()
    assert tc.validate(path) == []


def test_a_later_size_or_faithfulness_scores_nothing_again(tmp_path):
    write = toy_study(tmp_path, splits=SPLITS, solvable=True)
    store = tmp_path / "store"
    extract(write("method = 'eap'\nsize = 5"), store, progress=False)
    before = jobs_of(store)
    study = write("method = 'eap'\nsize = [5, 0.2]\nfaithfulness = 0.8")

    assert {row["job"] for row in dry_run(study, store)} == {"select", "derive", "evaluate"}
    extract(study, store, progress=False)

    after = jobs_of(store)
    assert before.items() <= after.items()
    assert {after[job] for job in after.keys() - before.keys()} == {"select", "derive", "evaluate"}
    assert len(sizes_of(store)) == 3
    assert extract(study, store, progress=False) == 0


def test_shards_that_are_run_again_choose_the_size_of_one_run(tmp_path):
    write = toy_study(tmp_path, splits=SPLITS, solvable=True)
    study = write("method = 'eap'\nfaithfulness = 0.8", more="[controls]\nderive = 'core'")
    extract(study, tmp_path / "one", progress=False)

    while sum(extract(study, tmp_path / "two", shard=f"{i}/2", progress=False) for i in (1, 2)):
        pass

    assert jobs_of(tmp_path / "two") == jobs_of(tmp_path / "one")


@pytest.mark.parametrize(
    ("splits", "wanted", "message"),
    [
        (("train", "test"), "0.8", "faithfulness needs validation prompts of condition a, draw 1"),
        (SPLITS, "{at_least = 0.8, draws = 7}", "faithfulness names draw 7"),
    ],
)
def test_a_faithfulness_that_cannot_be_measured_is_refused_before_any_work(
    tmp_path, cli, splits, wanted, message
):
    study = toy_study(tmp_path, splits=splits)(f"method = 'eap'\nfaithfulness = {wanted}")

    error = cli("extract", study, "--store", tmp_path / "store", status=2).err

    assert f"study.toml: in discovery[1], {message}" in error
    assert not (tmp_path / "store" / "jobs").exists()


def size_chosen(curve, n_edges=10_000, whole=5.0):
    """From a made-up faithfulness at each size, all of whose results count as stored."""
    source = SimpleNamespace(
        label="toy", graph=SimpleNamespace(n_edges=lambda: n_edges), checkpoints={}
    )

    def result(*values):
        test = SetKey("a", 1, "validation")
        return SimpleNamespace(source=source, test=test, makes=(), results=lambda *_: values)

    ranking = SimpleNamespace(
        whole=result(whole),
        empty=result(1.0),
        trial=lambda sizes: result(*(1 + 4 * curve(size) for size in sizes)),
        cuts=lambda sizes: sizes,
    )
    sweep = SizeSweep(0.9, "logit_diff", [[ranking]], store=None, precision=0.02)
    return sweep.choice.value, [size for sizes in sweep.families() for size in sizes]


@pytest.mark.parametrize("least", [1, 3, 37, 300, 4097, 9000])
def test_the_size_is_within_two_percent_of_the_least_after_few_trials(least):
    size, tried = size_chosen(lambda size: 0.95 if size >= least else 0.85)

    assert least <= size <= least / 0.98
    assert len(tried) == len(set(tried)) <= 14 + 2 * 7


def test_a_later_dip_in_faithfulness_does_not_raise_the_size():
    size, _ = size_chosen(lambda size: 0.95 if 50 <= size < 100 or size > 3000 else 0.5)

    assert size == 50


def test_no_size_is_chosen_if_only_the_whole_graph_will_do_or_the_model_has_no_gain():
    with pytest.raises(tc.InputError, match=r"no size short of all 10000 .* condition a has 0\.5"):
        size_chosen(lambda size: 0.5)
    with pytest.raises(
        tc.InputError, match=r"undefined .* condition a, .* no better than the empty"
    ):
        size_chosen(lambda size: 1, whole=0.5)
