"""One circuit: its drawing, its graph, and its results over prompts."""

import io

import networkx as nx
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tidycircuits as tc
from possible import faults
from tidycircuits.core.shapes import every_edge
from tidycircuits_schemas.graph import Graph

EVERY = every_edge(Graph(4, 6, parallel=False), split=True).select("src", "dst", "port")
EDGES = pl.DataFrame(
    [
        ("a", "input", "a0.h1", "k", 2.0),
        ("a", "a0.h1", "logits", "joint", -1.0),
        ("a", "input", "logits", "joint", 0.5),
        ("b", "input", "m1", "joint", 1.0),
        ("b", "m1", "logits", "joint", 1.0),
        ("b", "input", "logits", "joint", -3.0),
    ],
    ["condition", "src", "dst", "port", "strength"],
    orient="row",
).with_columns(model=pl.lit("toy"))


def texts(plot):
    from matplotlib.text import Text

    return {text.get_text() for text in plot.draw().findobj(Text)}


def layers(plot, geom):
    return [layer.geom.data for layer in plot.layers if type(layer.geom).__name__ == geom]


def test_one_circuit_is_drawn_with_its_names_ports_signs_and_strengths():
    plot = tc.plot_circuit(EDGES, conditions="a")

    drawn = plot.data.select("src", "dst", "sign", "width").unique().sort("width").rows()
    assert {"input", "a0.h1", "logits", "k", "positive", "negative"} <= texts(plot)
    assert drawn == [
        ("input", "logits", "positive", 0.5),
        ("a0.h1", "logits", "negative", 1),
        ("input", "a0.h1", "positive", 2),
    ]


def test_two_conditions_say_whose_each_edge_is_and_mark_only_what_passed_its_test():
    tested = EDGES.head(2).with_columns(
        condition_a=pl.lit("a"), condition_b=pl.lit("b"), call=pl.Series(["different", "undecided"])
    )

    plot = tc.plot_circuit(EDGES, differences=tested)

    whose = {(src, dst): name for src, dst, name in plot.data["src", "dst", "whose"].rows()}
    (marks,) = layers(plot, "geom_point")
    on_edges = plot.data.join(marks, ["x", "y"]).select("src", "dst").rows()
    assert whose["input", "logits"] == "in both"
    assert (whose["input", "a0.h1"], whose["m1", "logits"]) == ("only a", "only b")
    assert on_edges == [("input", "a0.h1")]
    assert any("No difference is tested" in text for text in texts(tc.plot_circuit(EDGES)))
    with pytest.raises(tc.InputError, match="no rows of a and b"):
        tc.plot_circuit(EDGES, differences=tested.with_columns(condition_b=pl.lit("c")))


@given(st.integers(1, 160), st.integers(0, 99))
def test_no_two_names_overlap_and_every_edge_runs_upwards(n_edges, seed):
    plot = tc.plot_circuit(EVERY.sample(n_edges, seed=seed))

    (nodes,) = layers(plot, "geom_rect")
    gaps = nodes.sort("x").select(pl.col("x").diff().over("y")).drop_nulls()
    rises = plot.data.group_by("path").agg(pl.col("y").diff().min())
    assert (gaps["x"] > 0.072).all()
    assert len(rises) == n_edges
    assert (rises["y"] > 0).all()


def test_a_large_circuit_is_counted_by_node():
    edges = EVERY.sample(161, seed=0)

    counts = dict(tc.plot_circuit(edges).data.select("node", "edges").rows())

    degrees = dict(tc.to_networkx(edges).degree)
    assert counts == {node: n for node, n in degrees.items() if node not in ("input", "logits")}


def test_strengths_come_from_a_table_of_scores_and_scores_alone_are_not_drawn():
    scores = EDGES.rename({"strength": "score"}).with_columns(kind=pl.lit("scored"))

    plot = tc.plot_circuit(EDGES.drop("strength"), conditions="b", scores=scores)

    assert set(plot.data["strength"]) == {1, -3}
    with pytest.raises(tc.InputError, match="top_edges"):
        tc.plot_circuit(scores)


def test_a_graph_keeps_parallel_ports_and_can_be_saved():
    edges = pl.DataFrame(
        {"src": "input", "dst": "a0.h1", "port": ["q", "v"], "strength": [1.0, None]}
    )

    graph = tc.to_networkx(edges)

    assert dict(graph["input"]["a0.h1"]) == {"q": {"strength": 1}, "v": {}}
    nx.write_graphml(graph, io.BytesIO())
    with pytest.raises(tc.InputError, match="filter it to one by its condition"):
        tc.to_networkx(EDGES)


def test_a_cut_that_holds_no_path_is_refused():
    scores = EDGES.filter(condition="a").rename({"strength": "score"})

    with pytest.raises(tc.InputError, match="no path from input to logits"):
        tc.top_edges(scores, 1)


def outcomes_of(circuit, full, empty):
    kinds = {"discovered": circuit, "full": full, "empty": empty}
    return pl.concat(
        pl.DataFrame({"kind": kind, "prompt": range(len(values)), "logit_diff": values})
        for kind, values in kinds.items()
    ).with_columns(condition=pl.lit("a"), test_condition=pl.lit("a"), draw=1)


def simulated(random, n, faithfulness, copies=1):
    gain = random.gamma(2, 1.5, n)
    empty = random.normal(-1, 1, n)
    circuit = empty + faithfulness * gain + random.normal(0, 0.5, n) * np.sqrt(gain)
    return [np.repeat(values, copies) for values in (circuit, empty + gain, empty)]


@pytest.mark.parametrize("faithfulness", [0, 0.85])
def test_the_interval_of_faithfulness_covers_at_its_level(faithfulness):
    random = np.random.default_rng(0)
    runs = [
        outcomes_of(*simulated(random, 30, faithfulness)).with_columns(test_draw=i)
        for i in range(300)
    ]

    rows = tc.circuit_results(pl.concat(runs))

    covers = (rows["conf_low"] <= faithfulness) & (faithfulness <= rows["conf_high"])
    assert 0.92 <= covers.mean() <= 0.98
    assert faults("circuit-results", rows) == {}


def test_copies_of_a_prompt_do_not_narrow_the_interval_if_their_unit_is_named():
    once, copied = (outcomes_of(*simulated(np.random.default_rng(1), 12, 0.8, n)) for n in (1, 5))
    units = pl.DataFrame({"prompt": range(60), "unit": np.arange(60) // 5})
    prompts = units.with_columns(condition=pl.lit("a"), draw=1, split=pl.lit("test"))

    row = tc.circuit_results(copied, prompts=prompts)

    columns = ["n", "estimate", "conf_low", "conf_high"]
    assert row.select(columns).row(0) == pytest.approx(
        tc.circuit_results(once).select(columns).row(0)
    )


def test_plain_metrics_have_the_textbook_intervals():
    values = simulated(np.random.default_rng(2), 20, 0.5)
    outcomes = outcomes_of(*values).with_columns(correct=pl.col("logit_diff") > 0)

    def interval(metric):
        rows = tc.circuit_results(outcomes, metric=metric).filter(kind="discovered")
        return rows.select("conf_low", "conf_high").row(0)

    wilson = stats.binomtest(int((values[0] > 0).sum()), 20).proportion_ci(method="wilson")
    assert interval("logit_diff") == pytest.approx(
        stats.ttest_1samp(values[0], 0).confidence_interval()
    )
    assert interval("accuracy") == pytest.approx(wilson)


def test_faithfulness_is_null_where_the_model_gains_nothing_or_a_baseline_is_lacking():
    circuit, full, empty = np.random.default_rng(3).normal(size=(3, 40))
    full += empty.mean() - full.mean() + 0.01
    outcomes = outcomes_of(circuit, full, empty)

    for rows, reason in ((outcomes, "not clearly better"), (outcomes.head(80), "the kind empty")):
        row = tc.circuit_results(rows).row(0, named=True)
        assert row["estimate"] is None
        assert reason in row["reason"]
