"""Parts of a study that apply to only some of its models, draws, methods or edge orders."""

from itertools import product

import polars as pl
import pytest

import tidycircuits as tc
from tidycircuits_harness import dry_run, extract
from toy_studies import toy_study

MODELS = '{ name = "toy", label = "big", test_prompts = 4 }, { name = "toy", label = "small" }'
SEARCHES = [
    "method = 'acdc-fast'\nthreshold = 0.004\nmodels = ['small']",
    "method = 'acdc-fast'\nthreshold = 0.004\nmodels = ['small']\nseed = 1\ndraws = [1]",
    "method = 'eap'\nsize = 9\ndraws = [1, 2]",
]
CONTROLS = """
[[controls]]
derive = ["core"]

[[controls]]
methods = ["acdc-fast"]
seeds = [0]
draws = [1, 2]
derive = ["k_sweep", "union", "complement"]
granularities = ["source"]
random = 2
cross_draw = true

[[controls]]
models = ["big"]
draws = [2]
ablations = ["zero"]

[representation]
models = ["small"]
methods = ["eap"]
draws = [1]
lens_inside = ["discovered"]
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scopes")
    path = toy_study(folder, draws=(1, 2, 3))(SEARCHES, models=MODELS, more=CONTROLS)
    extract(path, folder / "store", progress=False)
    return path


def distinct(rows, *columns):
    return set(rows.select(columns).rows())


def test_each_block_reaches_only_what_it_names(study):
    store = tc.open(study.parent / "store")
    circuits, metrics = store.circuits, store.metrics
    cell = "model", "method", "seed", "draw"
    found = {("small", "acdc-fast", *own) for own in [(0, 1), (0, 2), (0, 3), (1, 1)]}
    found |= {(model, "eap", None, draw) for model in ("small", "big") for draw in (1, 2)}
    first_two = {("small", "acdc-fast", 0, draw) for draw in (1, 2)}
    elsewhere = metrics.filter(pl.col("draw") != pl.col("test_draw"))

    assert distinct(circuits.filter(kind="discovered"), *cell) == found
    assert distinct(metrics.filter(kind="core", sharing=2), *cell) == found
    assert distinct(metrics.filter(kind="core", sharing=1), *cell) == first_two
    assert distinct(elsewhere, *cell) == first_two
    assert set(elsewhere["test_draw"]) == {1, 2}
    zeroed = {("big", "eap", None, 2), ("big", "none", None, None)}
    assert distinct(metrics.filter(ablation="zero"), *cell) == zeroed
    assert set(metrics.filter(model="big")["test_draw"]) == {1, 2}
    assert "missing" not in tc.status(store)
    assert distinct(store.lens, *cell) == {("small", "eap", None, 1)}


def test_a_vote_counts_only_the_draws_of_its_block(study):
    edges = tc.open(study.parent / "store").edges.filter(method="acdc-fast", seed=0, condition="a")
    found = edges.filter(kind="discovered")

    union = distinct(edges.filter(kind="consensus"), "src", "dst")

    assert union == distinct(found.filter(pl.col("draw") < 3), "src", "dst")
    assert union != distinct(found, "src", "dst")
    assert dry_run(study, study.parent / "store") == []


@pytest.mark.parametrize(
    ("verb", "chosen"),
    [
        (tc.random_baselines, {"term": "excess"}),
        (tc.cross_draw, {"term": "ratio"}),
        (tc.k_sweep, {"term": "recovery", "sharing": 1}),
        (tc.granularity_gap, {"term": "inflation"}),
        (tc.faithfulness, {"term": "completeness"}),
    ],
)
def test_a_control_in_some_draws_gives_what_those_draws_alone_give(study, verb, chosen):
    metrics = tc.open(study.parent / "store").metrics.filter(model="small")
    alone = metrics.filter(pl.col("draw") < 3, method="acdc-fast", seed=0)

    among = verb(metrics, metric="prob").filter(discovery="acdc-fast", seed=0, **chosen)

    expected = verb(alone, metric="prob").filter(**chosen)["estimate"]
    assert among["estimate"].to_list() == pytest.approx(expected.to_list())
    assert set(among["n"]) == {2}


def test_a_model_is_scored_on_its_first_test_prompts_and_another_number_is_refused(study, cli):
    store = tc.open(study.parent / "store")
    other = study.with_name("other.toml")
    other.write_text(study.read_text().replace("test_prompts = 4", "test_prompts = 5"))
    big, small = (
        store.outcomes.filter(model=model, method="eap", kind="discovered", ablation="resample")
        for model in ("big", "small")
    )

    refused = cli("extract", other, "--store", store.path, status=2)

    assert big["kl"].to_list() == pytest.approx(small.filter(pl.col("prompt") < 14)["kl"], abs=1e-5)
    assert distinct(store.metrics, "model", "n") == {("big", 4), ("small", 9)}
    assert "test_prompts was 4 and is now 5" in refused.err


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("[controls]\nmodels = ['tyo']", "in controls, the study has no model 'tyo'"),
        ("[controls]\ndraws = [7]", "in controls, the task has no draw 7"),
        ("[[controls]]\n[[controls]]\nmethods = 'eap'", "in controls[2], the study has no method"),
        ("[representation]\nseeds = [3]", "in representation, the study has no seed 3"),
        (
            "[[controls]]\nderive = 'union'\n[[controls]]\nderive = 'union'\ndraws = [1, 2]",
            "over different draws",
        ),
    ],
)
def test_a_scope_that_cannot_be_meant_is_refused(tmp_path, cli, more, message):
    study = toy_study(tmp_path, draws=(1, 2, 3))(more=more)

    assert message in cli("extract", study, "--store", tmp_path / "store", status=2).err
    assert not (tmp_path / "store").exists()


def test_a_search_in_some_conditions_is_evaluated_on_those_alone(tmp_path, cli):
    write = toy_study(tmp_path, conditions="abc")
    eap = "method = 'eap'\nsize = 9\n"
    models = '{ name = "toy", label = "big" }, { name = "toy", label = "small" }'
    searches = [f"{eap}models = ['small']", f"{eap}models = ['big']\nconditions = ['a', 'c']"]

    extract(write(searches, models=models), tmp_path / "store", progress=False)

    metrics = tc.open(tmp_path / "store").metrics
    for model, conditions in (("small", "abc"), ("big", "ac")):
        found = metrics.filter(model=model, kind="discovered")
        assert distinct(found, "condition", "test_condition") == set(product(conditions, repeat=2))
        assert set(metrics.filter(model=model)["test_condition"]) == set(conditions)
    unknown = write(f"{eap}conditions = ['z']")
    assert (
        "no condition 'z'" in cli("extract", unknown, "--store", tmp_path / "other", status=2).err
    )
