"""What holds for all analyses, on the example stores and on designs like and unlike the paper's."""

import io

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tidycircuits as tc
from designs import DESIGNS, make_store
from possible import faults
from tidycircuits.questions.analyzing import NothingToShow
from tidycircuits.questions.catalogue import ANALYSES
from tidycircuits_data import examples

VOCABULARY = [
    "term",
    "n",
    "estimate",
    "std_error",
    "conf_low",
    "conf_high",
    "conf_level",
    "statistic",
    "p_value",
    "method",
    "unit",
    "reason",
]
DATA = {name for name, question in ANALYSES.items() if question.returns_data}
# The others need tables or kinds of circuit that these designs lack, and have tests of their own.
ON_CIRCUITS = [
    name
    for name, analysis in ANALYSES.items()
    if analysis.needs in ("circuits", "edges", "metrics", "outcomes") and "curve" not in name
]
ON_A_VALUE = [
    name
    for name, question in ANALYSES.items()
    if [option.name for option in question.options.values() if option.required] == ["value"]
]
FLAGS = dict.fromkeys(ON_A_VALUE, "--value n_edges") | {
    "equivalence": "--value accuracy --margin 0.1",
    "spearman": "--x n_edges --y accuracy",
    "fisher": "--table outcomes --x correct --y top5",
    "power": "--n-simulations 10 --n-draws 3",
    "bootstrap": "--value n_edges --n-resamples 99",
}
OPTIONS = {name: {"value": "accuracy"} for name in ON_A_VALUE} | {
    "equivalence": {"value": "accuracy", "margin": 0.1},
    "spearman": {"x": "n_edges", "y": "accuracy"},
    "power": {"n_simulations": 10, "n_draws": [3]},
}


@pytest.fixture(scope="module", params=DESIGNS)
def store(request, tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("design"), request.param)


@pytest.mark.parametrize("name", ON_CIRCUITS)
def test_results_share_one_vocabulary_and_explain_what_they_lack(store, cli, name, monkeypatch):
    monkeypatch.setattr(tc, "open", lambda _: store)
    arguments = ["analyze", store.path, name, *FLAGS.get(name, "").split(), "--format", "csv"]
    if name == "robustness" and store.circuits["threshold"].n_unique() == 1:
        assert "that the analysis robustness can use" in cli(*arguments, status=2).err
        return

    rows = pl.read_csv(io.StringIO(cli(*arguments).out), infer_schema_length=20_000)

    assert all(column.is_finite().all() for column in rows if column.dtype == pl.Float64)
    if store.circuits["threshold"].n_unique() > 1:
        assert rows["threshold"].drop_nulls().n_unique() == 2
    assert ("term" not in rows) == (name in DATA)
    if name not in DATA:
        start = rows.columns.index("term")
        assert rows.columns[start : start + len(VOCABULARY)] == VOCABULARY
        assert rows.drop_nulls("conf_low")["unit"].is_not_null().all()
        assert faults(name, rows) == {}


def example_faults(store, names, **options):
    """The faults of those analyses for which the store has anything, and how many those are."""
    found = {}
    n_run = 0
    for name in names:
        needs = ANALYSES[name].needs
        if name in DATA or not store.n_rows("outcomes" if needs == "metrics" else needs):
            continue
        try:
            rows = tc.analyze(store, name, **OPTIONS.get(name, {}), **options)
        except NothingToShow:
            continue
        found |= faults(name, rows, options.get("metric", "accuracy"))
        n_run += 1
    return found, n_run


@pytest.mark.parametrize("example", examples())
def test_no_result_of_an_example_store_is_impossible(example):
    # The stores' only columns of true and false are those of 100,000 outcomes, which take long.
    found, n_run = example_faults(tc.open(example), [name for name in ANALYSES if name != "fisher"])

    assert found == {}
    assert n_run >= (3 if example.startswith("mdl") else 55)


@pytest.mark.parametrize("metric", ["kl", "prob_diff", "faithfulness"])
def test_no_result_is_impossible_in_another_metric(metric):
    names = [name for name, question in ANALYSES.items() if "metric" in question.options]

    found, n_run = example_faults(tc.open("two-route"), names, metric=metric)

    assert found == {}
    assert n_run >= 10


@pytest.mark.parametrize(
    "call",
    [
        lambda e, m, o: tc.verdict(e, m),
        lambda e, m, o: tc.transfer(m, as_published=True),
        lambda e, m, o: tc.anatomy(e),
        lambda e, m, o: tc.draw_stability(e),
        lambda e, m, o: tc.hubs(e),
        lambda e, m, o: tc.k_sweep(m),
        lambda e, m, o: tc.bimodality(o),
        lambda e, m, o: tc.bootstrap(o, "prob", cluster="condition", n_resamples=99),
        lambda e, m, o: tc.permutation_test(o, "prob", group="condition", levels=["c0", "c1"]),
    ],
)
def test_shuffling_rows_changes_no_result(tmp_path, call):
    store = make_store(tmp_path, "like the paper")
    tables = store.edges, store.metrics, store.outcomes

    shuffled = (rows[np.random.default_rng(0).permutation(len(rows))] for rows in tables)

    assert_frame_equal(call(*shuffled), call(*tables))
