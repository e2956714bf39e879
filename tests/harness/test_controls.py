"""[controls], sweeps and order replicates, through the command, against sets and obvious hooks."""

from collections import Counter

import polars as pl
import pytest

import tidycircuits as tc
from plain_models import Obvious
from plain_selection import on_a_path
from tidycircuits_harness import extract
from tidycircuits_schemas.store.circuits import circuit_row
from toy_studies import assert_same_tables, toy_study

SEARCH = "method = 'acdc-fast'\nthreshold = 0.004"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("controls")


@pytest.fixture(scope="module")
def store(folder):
    blocks = [SEARCH, "method = 'eap'\nsize = 9\ncontrols = false"]
    more = (
        "[controls]\nall = true\nrandom = 3\ncore_plus_random = 2\nablations = ['resample', 'zero']"
    )
    extract(
        toy_study(folder, conditions="abc")(blocks, more=more), folder / "store", progress=False
    )
    return tc.open(folder / "store")


def edges(store, kind, **key):
    return set(store.edges.filter(kind=kind, method="acdc-fast", **key).select("src", "dst").rows())


def test_derived_circuits_are_the_sets_that_their_names_say(store):
    found = {c: edges(store, "discovered", condition=c, draw=1) for c in "abc"}
    count = Counter(edge for circuit in found.values() for edge in circuit)
    core, own = set.intersection(*found.values()), found["a"]
    every, cell = (
        own | edges(store, "complement", condition="a", draw=1),
        {"condition": "a", "draw": 1},
    )
    later = edges(store, "discovered", condition="a", draw=2)

    assert set(count.values()) == {1, 2, 3}
    for k in (1, 2, 3):
        assert edges(store, "core", draw=1, sharing=k) == {e for e in count if count[e] >= k}
    assert edges(store, "core_plus_specific", **cell) == core | {e for e in own if count[e] == 1}
    assert edges(store, "core_plus_own", **cell) == own
    assert edges(store, "outside_core", **cell) == own - core
    assert len(every) == 46 == len(own) + len(edges(store, "complement", **cell))
    assert edges(store, "consensus", condition="a", sharing=1) == own | later
    assert edges(store, "consensus", condition="a", sharing=2) == own & later
    samples = [frozenset(edges(store, "random", **cell, replicate=i)) for i in (1, 2, 3)]
    assert [len(sample) for sample in set(samples)] == [len(own)] * 3
    padded = edges(store, "core_plus_random", draw=1, replicate=2)
    assert core < padded
    assert len(padded) == round(sum(map(len, found.values())) / 3)
    assert set(store.circuits.filter(method="eap")["kind"]) == {"scored", "discovered", "curve"}


@pytest.mark.parametrize("ablation", ["resample", "zero"])
@pytest.mark.parametrize("granularity", ["edge", "source"])
def test_ablation_and_granularity_are_independent_choices(store, folder, ablation, granularity):
    obvious, prompts = (
        Obvious(folder / "toy"),
        store.prompts.filter(condition="b", draw=2, split="test"),
    )
    clean, kept = prompts["clean"].to_list(), edges(store, "core", draw=2, sharing=3)
    if granularity == "source":
        own = {"condition": "a", "draw": 1}
        every = edges(store, "discovered", **own) | edges(store, "complement", **own)
        kept = {edge for edge in every if edge[0] in {"input", *(src for src, _ in kept)}}
    ablated = obvious.zeros(clean) if ablation == "zero" else None

    log_q = obvious.patched(clean, prompts["corrupt"].to_list(), kept, ablated)

    view = {"ablation": ablation, "granularity": granularity, "test_condition": "b"}
    stored = store.outcomes.filter(kind="core", draw=2, sharing=3, **view)["prob"]
    assert stored.to_list() == pytest.approx(
        log_q[range(9), prompts["answer"].to_list()].exp(), rel=1e-3
    )


@pytest.mark.parametrize(
    ("analysis", "term", "options"),
    [
        ("transfer", "own_boost", {"metric": "prob"}),
        ("faithfulness", "completeness", {}),
        ("cross-draw", "ratio", {"metric": "prob"}),
        ("k-sweep", "recovery", {"metric": "prob"}),
        ("random", "random_boost", {}),
        ("random", "excess", {}),
        ("granularity", "inflation", {}),
        ("derived", "cross", {}),
        ("curve-areas", "cmd", {"metric": "kl"}),
        ("curve-areas", "cpr", {"metric": "kl"}),
    ],
)
def test_one_study_feeds_the_analyses_of_controls(store, analysis, term, options):
    assert tc.analyze(store, analysis, **options).filter(term=term)["estimate"].count()


def test_the_figure_of_derived_circuits_has_a_place_for_each_kind_and_level(store):
    figure = tc.plot_derived(tc.analyze(store, "derived"))

    assert {"discovered", "edges in 2+ conditions", "edges in 1+ draws"} < set(figure.data["x"])


@pytest.mark.parametrize(("selection", "merit"), [("magnitude", abs), ("signed", float)])
def test_a_curve_scales_its_metric_between_the_empty_circuit_and_the_model(
    store, folder, selection, merit
):
    obvious, expected = Obvious(folder / "toy"), []
    for (condition, draw), prompts in store.prompts.filter(split="test").group_by(
        "condition", "draw"
    ):
        twins, cell = (
            (prompts[t].to_list() for t in ("clean", "corrupt")),
            {"condition": condition, "draw": draw},
        )
        clean, corrupt = twins
        scores = store.scores.filter(**cell).select("src", "dst", "score").rows()
        best = sorted(scores, key=lambda edge: -merit(edge[2]))[:23]
        half = on_a_path([edge[:2] for edge in best])
        model = obvious.plain(clean)
        empty, circuit = (
            (model.exp() * (model - log_q)).sum(-1).mean()
            for log_q in (obvious.plain(corrupt), obvious.patched(clean, corrupt, half))
        )
        expected.append(float(1 - circuit / empty))

    curve = tc.analyze(store, "curve", metric="kl").filter(selection=selection)

    assert curve.filter(fraction=0.5)["estimate"].item() == pytest.approx(
        sum(expected) / 6, rel=1e-3
    )
    assert curve["estimate"][[0, -1]].to_list() == [0, 1]
    # Random weights prefer the right answer no more than the empty circuit does.
    assert "not clearly better" in tc.analyze(store, "curve")["reason"][0]


def test_a_new_draw_model_or_sample_adds_only_its_own_work_and_renews_the_votes(tmp_path, cli):
    write, controls = (
        toy_study(tmp_path, draws=(1, 2, 3)),
        "[controls]\nderive = ['union', 'core']\nrandom = {}",
    )
    grown, models = tmp_path / "grown", "'toy', {name = 'toy', label = 'twin'}"
    cli("extract", write(SEARCH, "draws = [1, 2]", more=controls.format(1)), "--store", grown)
    before = {job["id"]: job for job in tc.open(grown).jobs}

    progress = cli("extract", study := write(SEARCH, more=controls.format(2)), "--store", grown).err

    cli("extract", study, "--store", tmp_path / "whole")
    assert_same_tables(grown, tmp_path / "whole")
    assert progress.count("edges, KL") == 2
    assert tc.validate(grown) == []
    gone = before.keys() - {job["id"] for job in tc.open(grown).jobs}
    votes = {
        circuit_row(c)["circuit_id"]
        for c in tc.open(grown).circuits.filter(kind="consensus").to_dicts()
    }
    assert {
        before[name]["settings"].get("circuit_id") or before[name]["settings"]["first"]
        for name in gone
    } == votes
    assert (
        "Nothing to do"
        in cli(
            "extract", write(SEARCH, "draws = [1, 2]", more=controls.format(1)), "--store", grown
        ).err
    )
    listed = cli(
        "extract",
        write(SEARCH, models=models, more=controls.format(2)),
        "--store",
        grown,
        "--dry-run",
    ).out
    assert "twin" in listed
    assert "toy" not in listed


def test_a_sweep_picks_its_threshold_on_validation_prompts_by_the_stated_rule(tmp_path, cli):
    write = toy_study(tmp_path, draws=(1,), splits=("train", "validation", "test"), solvable=True)
    block = "method = 'acdc'\nseed = [0, 1]\nsweep = {{thresholds = [0.1, 0.01, 0.001, 1e-5], {}}}"

    for rule, flags, mark in [
        (
            "min_retention = 0.5, max_kl = 0.05",
            "--min-retention 0.5 --max-kl 0.05",
            "smallest_faithful",
        ),
        ("rule = 'best_in_range', size_range = [0, 0.5]", "--size-range 0 0.5", "best_in_range"),
    ]:
        cli("extract", write(block.format(rule)), "--store", path := tmp_path / mark)
        table = pl.read_csv(
            cli("analyze", path, "pareto", *flags.split(), "--format", "csv").out.encode()
        )
        store = tc.open(path)
        found = store.circuits.filter(kind="discovered")
        assert len(table) == 4
        assert 1e-5 < table.filter(mark)["threshold"].item() == found["threshold"].unique().item()
        assert sorted(found["seed"]) == [0, 0, 1, 1]
        assert set(store.metrics.filter(kind="sweep")["test_split"]) == {"validation"}

    error = cli("extract", write(block.format("max_kl = 1e-30")), "--store", path, status=2).err
    assert "no threshold gives the smallest circuit with retention of at least 0.8" in error


@pytest.mark.parametrize("solvable", [True, False])
def test_a_model_that_cannot_do_the_task_is_named_before_discovery(tmp_path, cli, solvable):
    study = toy_study(tmp_path, draws=(1,), solvable=solvable)(
        SEARCH + "\nobjective = 'logit_diff'"
    )

    progress = cli("extract", study, "--store", tmp_path / "store").err

    assert ("toy cannot do the task on condition b" in progress.split("edges, KL")[0]) != solvable
    assert set(tc.open(tmp_path / "store").edges["variant"]) == {"logit_diff"}


def test_split_ports_reach_the_store_and_come_back_as_the_same_circuit(tmp_path, cli):
    write = toy_study(tmp_path, "qwen2", conditions="a", draws=(1,))
    cli(
        "extract",
        write([SEARCH, "method = 'eap'\nsize = 200"], top="ports = 'split'"),
        "--store",
        tmp_path / "store",
    )

    store, obvious = tc.open(tmp_path / "store"), Obvious(tmp_path / "toy", split=True)
    prompts = store.prompts.filter(split="test")
    assert len(store.scores) == store.models["n_edges"].item() == 262
    for method in ("acdc-fast", "eap"):
        kept = store.edges.filter(method=method)
        named = [
            (s, d + f"<{p}>" * (p != "joint")) for s, d, p in kept["src", "dst", "port"].rows()
        ]
        log_q = obvious.patched(prompts["clean"].to_list(), prompts["corrupt"].to_list(), named)
        expected = log_q[range(9), prompts["answer"].to_list()].exp()
        assert set(kept["port"]) == {"q", "k", "v", "joint"}
        assert store.outcomes.filter(method=method)["prob"].to_list() == pytest.approx(
            expected, rel=1e-3
        )
