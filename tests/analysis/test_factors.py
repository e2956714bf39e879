"""Another factor as the condition, and circuits that were found on the same prompts."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import tidycircuits as tc
from possible import faults


def circuit(sources, **labels):
    edges = pl.DataFrame({"src": [f"a{i // 12}.h{i % 12}" for i in sources], "dst": "logits"})
    labels = {"model": "gpt2", "condition": "x", "draw": 1} | labels
    return edges.with_columns(**{name: pl.lit(value) for name, value in labels.items()})


def two_methods(n_changed, **labels):
    """In each draw, the second swaps so many of the first's 40 edges for others, at random."""
    random = np.random.default_rng(0)
    parts = []
    for draw, n in enumerate(n_changed, start=1):
        order = random.permutation(80)
        parts.append(circuit(order[:40], method="one", draw=draw, **labels))
        parts.append(circuit(order[n : 40 + n], method="other", draw=draw, **labels))
    return pl.concat(parts)


def gap_rows(edges, **tables):
    rows = tc.jaccard_gap(tc.as_condition(edges, "method"), **tables)
    assert faults("jaccard", rows) == {}
    return {row["term"]: row for row in rows.to_dicts()}


def test_a_difference_that_no_other_draw_repeats_shows_in_the_pairs_alone():
    n_changed = np.array([8, 6, 9, 8, 10, 7])

    rows = gap_rows(two_methods(n_changed))

    test = stats.ttest_1samp(1 - (40 - n_changed) / (40 + n_changed), 0, alternative="greater")
    assert rows["paired"]["estimate"] == pytest.approx(((40 - n_changed) / (40 + n_changed)).mean())
    assert rows["paired_gap"]["p_value"] == pytest.approx(test.pvalue)
    assert rows["gap"]["p_value"] > 0.05
    assert "only what recurs" in rows["gap"]["reason"]


def test_equal_circuits_have_no_paired_gap():
    row = gap_rows(two_methods([0, 0, 0]))["paired_gap"]

    assert (row["estimate"], row["p_value"]) == (0, 1)


def test_what_may_differ_from_itself_gets_no_paired_gap():
    edges = two_methods([8, 6, 9])
    listed = edges.group_by("model", "method", "condition", "draw").len("n_edges")
    imported = tc.as_condition(listed.with_columns(n_prompts=pl.lit(None, pl.Int64)), "method")

    seeded = gap_rows(edges.with_columns(seed=0))

    assert seeded["paired"]["estimate"] < 1
    assert seeded["paired_gap"]["estimate"] is None
    assert "an imported circuit" in gap_rows(edges, circuits=imported)["paired_gap"]["reason"]


def test_the_old_conditions_are_not_pooled_and_are_not_paired_with_each_other():
    edges = pl.concat([two_methods([8, 6, 9]), two_methods([1, 2, 1], condition="y")])

    apart = tc.jaccard_gap(tc.as_condition(edges, "method")).filter(term="paired")
    together = tc.jaccard_gap(tc.as_condition(edges, ["method", "condition"]))

    assert apart["found_on"].to_list() == ["x", "y"]
    assert apart["estimate"][0] < 0.7 < 0.9 < apart["estimate"][1]
    assert together["term"].to_list() == ["within", "between", "gap"]


def test_a_circuit_without_a_size_is_compared_at_each_size():
    ours = [circuit(range(size), method="ours", size=size) for size in (10, 20)]
    edges = pl.concat([*ours, circuit(range(5), method="theirs", variant="v")], how="diagonal")

    pairs = tc.pairwise_overlap(tc.as_condition(edges, "method"))

    assert pairs.select("size", "jaccard").rows() == [(10, 0.5), (20, 0.25)]


def test_models_of_other_shapes_and_unknown_factors_are_refused():
    edges = pl.concat([circuit([0]), circuit([0], model="pythia-70m")])

    with pytest.raises(tc.InputError, match="an edge of one is no edge of the other"):
        tc.as_condition(edges, "model")
    with pytest.raises(tc.InputError, match="did you mean 'method'"):
        tc.as_condition(edges, "methods")
