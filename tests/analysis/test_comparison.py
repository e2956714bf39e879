"""Comparing conditions by their scores for each prompt, against SciPy and slow obvious versions."""

from itertools import combinations, product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tidycircuits as tc
from possible import faults
from tidycircuits.core.shapes import every_edge
from tidycircuits.stats.contrast import Contrast, PromptNoise
from tidycircuits_schemas.graph import Graph, prune_dead_ends
from tidycircuits_schemas.kinds.differences import TwoConditions, UnitScores, benjamini_hochberg

GRAPH = Graph(2, 3, parallel=False)
EDGES = every_edge(GRAPH, False).select("src", "dst", model=pl.lit("m")).with_row_index("position")
N = len(EDGES)
MEANS = np.random.default_rng(0).permutation(np.linspace(2, 0.2, N))


def scores(units=None, **by_condition):
    """`units` has each condition's. By default, every prompt is its own."""
    parts = []
    for condition, vectors in by_condition.items():
        own = [f"{condition}{i}" for i in range(len(vectors))]
        columns = {"vector": vectors.tolist(), "total": np.abs(vectors).sum(1)}
        columns |= {"unit": np.array(units[condition] if units else own).astype(str)}
        parts.append(pl.DataFrame(columns | {"model": "m", "condition": condition, "draw": 1}))
    return pl.concat(parts).with_row_index("prompt")


def noisy(n, seed, shift=0, sd=0.2):
    return MEANS + shift + np.random.default_rng(seed).normal(0, sd, (n, N))


def shares(vectors):
    return vectors / np.abs(vectors).sum(1, keepdims=True)


def in_order(rows):
    return EDGES.join(rows, ["src", "dst"], maintain_order="left")


def moved(position, amount):
    return amount * (np.arange(N) == position)


def test_an_edges_statistic_and_interval_are_welchs():
    a, b = noisy(30, 0), noisy(12, 1, sd=0.5)

    rows = in_order(tc.edge_differences(scores(a=a, b=b), EDGES))

    welch = stats.ttest_ind(shares(a), shares(b), equal_var=False)
    assert rows["statistic"].to_numpy() == pytest.approx(welch.statistic, rel=1e-4)
    assert rows["conf_low"].to_numpy() == pytest.approx(welch.confidence_interval().low, abs=1e-7)
    assert rows["p_adjusted"].to_numpy() == pytest.approx(
        stats.false_discovery_control(rows["p_value"])
    )
    assert not faults("edge-differences", rows)


def test_matched_sets_get_the_paired_test():
    common = noisy(15, 0)
    a, b = common + noisy(15, 1, sd=0.02), common + noisy(15, 2, sd=0.02)
    units = {"a": range(15), "b": range(15)}

    rows = in_order(tc.edge_differences(scores(units, a=a, b=b), EDGES))

    paired = stats.ttest_rel(shares(a), shares(b))
    assert rows["statistic"].to_numpy() == pytest.approx(paired.statistic, rel=1e-3, abs=1e-4)
    assert rows["conf_high"].to_numpy() == pytest.approx(
        paired.confidence_interval().high, abs=1e-7
    )
    assert rows.select("n", "unit").unique().rows() == [(15, "group of prompts")]


@given(st.integers(0, 5), st.integers(0, 5), st.integers(2, 6), st.integers(0, 99))
def test_every_labelling_has_the_moments_of_its_relabelled_data(n_a, n_b, n_shared, seed):
    random = np.random.default_rng(seed)
    sides = [
        UnitScores.of(
            random.normal(size=(n + n_shared, 3)),
            np.array([f"{name}{i}" for i in range(n)] + [f"s{i}" for i in range(n_shared)]),
        )
        for name, n in (("a", n_a), ("b", n_b))
    ]
    both = TwoConditions(*sides)
    labellings = both.labellings(5, random)

    every = both.moments(labellings)

    units = np.r_[np.arange(n_a + n_b), np.tile(n_a + n_b + np.arange(n_shared), 2)]
    for i, in_a in enumerate(labellings):
        influence = np.zeros((both.n_units, 3))
        for side, sign in ((in_a, 1), (~in_a, -1)):
            rows, n = both.rows[side], side.sum()
            influence[units[side]] += sign * (rows - rows.mean(0)) / np.sqrt(n * (n - 1))
        assert in_a.sum() == n_a + n_shared == len(set(units[in_a]))
        assert every.mean_a[i] == pytest.approx(both.rows[in_a].mean(0))
        assert every.variance[i] == pytest.approx((influence**2).sum(0))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_adjusted_p_values_are_scipys(p_values):
    ours = benjamini_hochberg(np.array(p_values))
    assert ours == pytest.approx(stats.false_discovery_control(p_values))


def test_the_p_value_of_structure_is_that_of_all_labellings():
    a, b = noisy(5, 0), noisy(6, 1, shift=moved(3, 0.3))
    both = shares(np.concatenate([a, b]))

    def statistic(in_a):
        test = stats.ttest_ind(both[list(in_a)], np.delete(both, in_a, 0), equal_var=False)
        return np.mean(test.statistic**2)

    row = tc.score_structure(scores(a=a, b=b), EDGES, size=5, n_permutations=19_999)

    every = np.array([statistic(in_a) for in_a in combinations(range(11), 5)])
    assert row["statistic"].item() == pytest.approx(every[0], rel=1e-4)
    assert row["p_value"].item() == pytest.approx(np.mean(every >= every[0]), abs=0.01)


def test_an_easier_condition_does_not_count_as_another_mechanism():
    a, b = noisy(60, 0), noisy(60, 1)

    plain, scaled = (tc.score_structure(scores(a=a, b=k * b), EDGES, size=5) for k in (1, 8))

    assert plain["p_value"].item() == scaled["p_value"].item() > 0.05


def test_the_moved_edge_and_its_source_are_named_and_the_rest_are_equivalent():
    src, dst = EDGES.filter(pl.col("src") == "a1.h2").select("src", "dst").row(0)
    position = EDGES.filter(src=src, dst=dst)["position"].item()
    given = scores(a=noisy(200, 0, sd=0.1), b=noisy(200, 1, moved(position, 0.12), sd=0.1))

    edges = tc.edge_differences(given, EDGES)
    nodes = tc.node_differences(given, EDGES)

    assert edges.select("src", "dst", "call", "larger_in").row(0) == (src, dst, "different", "b")
    assert nodes.select("node", "call", "larger_in").row(0) == (src, "different", "b")
    assert (edges["call"] == "equivalent").sum() >= N - 3


def test_noisy_prompts_leave_edges_undecided_and_not_equivalent():
    rows = tc.edge_differences(scores(a=noisy(8, 0, sd=1), b=noisy(8, 1, sd=1)), EDGES)

    assert set(rows["call"]) == {"undecided"}


def test_an_edge_that_differs_by_the_margin_is_seldom_called_equivalent():
    calls = []
    for seed in range(100):
        shift = moved(5, 0.05 * MEANS.max()) - moved(6, 0.05 * MEANS.max())  # the totals stay equal
        given = scores(a=noisy(30, 2 * seed), b=noisy(30, 2 * seed + 1, shift))
        calls += in_order(tc.edge_differences(given, EDGES, n_permutations=99))["call"][
            5:7
        ].to_list()

    assert calls.count("equivalent") <= 0.07 * len(calls)


@pytest.mark.parametrize(("named", "least", "most"), [(True, 0, 0.1), (False, 0.9, 1)])
def test_templates_fool_the_test_only_if_they_are_not_named(named, least, most):
    units = {"a": np.repeat(range(6), 8), "b": np.repeat(range(6, 12), 8)}
    rejected = []
    for seed in range(60):
        vectors = np.repeat(noisy(12, seed), 8, axis=0) + noisy(96, 1000 + seed)
        given = scores(units if named else None, a=vectors[:48], b=vectors[48:])
        rejected.append(tc.score_structure(given, EDGES, size=5)["p_value"].item() <= 0.05)

    assert least <= np.mean(rejected) <= most


def test_too_few_units_give_no_p_value_and_say_how_many_it_takes():
    given = scores(a=noisy(3, 0), b=noisy(3, 1, shift=moved(0, 9)))

    for rows in (tc.score_structure(given, EDGES, size=5), tc.edge_differences(given, EDGES)):
        assert not rows["p_value"].count()
        assert "four a condition" in rows["reason"][0]
    assert "different" not in rows["call"]


def test_one_condition_has_no_pairs_and_says_so():
    rows = tc.node_differences(scores(a=noisy(9, 0)), EDGES)

    assert rows.select("estimate", "reason").rows() == [(None, "there is only one condition")]


def test_vectors_of_another_length_are_refused():
    with pytest.raises(tc.InputError, match="another length"):
        tc.score_structure(scores(a=noisy(9, 0), b=noisy(9, 1)), EDGES.head(-1))


def circuit_of(vectors, size):
    top = np.argsort(-np.abs(vectors.mean(0)))[:size]
    keep = GRAPH.mask(EDGES[top].select("src", "dst").rows())
    return set(GRAPH.edges(prune_dead_ends(keep)))


def test_selection_frequencies_are_those_of_all_resamples():
    vectors = np.random.default_rng(0).normal(1, 1, (4, N))
    every = [circuit_of(vectors[list(rows)], 12) for rows in product(range(4), repeat=4)]

    rows = tc.edge_stability(scores(a=vectors), EDGES, size=12, n_resamples=4000)

    edges = rows.select("src", "dst").rows()
    exact = [np.mean([edge in circuit for circuit in every]) for edge in edges]
    assert rows["estimate"].to_numpy() == pytest.approx(exact, abs=0.03)
    assert set(rows.filter("in_circuit").select("src", "dst").rows()) == circuit_of(vectors, 12)


def test_noise_is_the_overlap_of_all_halvings():
    vectors = np.random.default_rng(0).normal(1, 0.7, (6, N))
    overlaps = []
    for half in combinations(range(6), 3):
        one, other = (
            circuit_of(vectors[list(half)], 20),
            circuit_of(np.delete(vectors, half, 0), 20),
        )
        overlaps.append(len(one & other) / len(one | other))

    row = tc.noise_overlap(scores(a=vectors), EDGES, size=20, n_resamples=2000)

    assert row["estimate"].item() == pytest.approx(np.mean(overlaps), abs=0.01)


def test_another_circuit_is_held_against_the_noise():
    circuits = {"same": noisy(40, 1, sd=1), "reversed": noisy(40, 1, 2.2 - 2 * MEANS)}
    others = pl.concat(
        pl.DataFrame(list(circuit_of(vectors, 25)), ["src", "dst"], orient="row").with_columns(
            model=pl.lit("m"), method=pl.lit(name), condition=pl.lit("a"), draw=1
        )
        for name, vectors in circuits.items()
    )

    rows = tc.noise_overlap(scores(a=noisy(40, 0, sd=1)), EDGES, others, size=25)

    p_values = {name.split(",")[0]: p for name, p in rows["other", "p_value"].rows() if name}
    assert p_values["reversed"] <= 0.05 < p_values["same"]


def test_a_swap_that_trades_the_circuits_has_the_share_one():
    """The model gains 4. Own circuits lead by 2 or so, and a random swap takes half of that."""
    leads = {"none": 1, "named": -1, "random": 0.5}
    rows = [
        {"model": "m", "condition": own, "other_condition": other, "test_condition": test}
        | {"draw": draw, "swapped": kind, "n_swapped": 5, "n_differing": 8}
        | {"value": 3 + (own == test) * lead * (1.8 + draw / 10)}
        | {"model_value": 5.0, "empty_value": 1.0}
        for (own, other), test, draw, (kind, lead) in product(
            ["ab", "ba"], "ab", [1, 2, 3], leads.items()
        )
    ]

    effects = dict(tc.swap_effects(pl.DataFrame(rows))["term", "estimate"].rows())

    assert effects == pytest.approx(
        {"before": 0.5, "after_named": -0.5, "after_random": 0.25}
        | {"excess": 0.75, "named": 1, "random": 0.25}
    )


def test_where_draws_are_folds_the_reaches_of_draws_and_prompts_add():
    noise = PromptNoise(total=0.0009, shared=0.0009, n_prompts=300)
    of_draws = stats.t.ppf(0.95, 4) * 0.04
    of_prompts = stats.t.ppf(0.95, 299) * 0.03

    apart, in_folds = (Contrast(0, 5, 5 * 0.04**2, noise, in_folds=flag) for flag in (False, True))

    assert apart.upper(0.05) == pytest.approx(np.hypot(of_draws, of_prompts))
    assert in_folds.upper(0.05) == pytest.approx(of_draws + of_prompts)
