from itertools import permutations, product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidycircuits as tc
from designs import edge_frame, metric_frame, random_circuits, random_results, term

DIFFERENT = edge_frame(random_circuits(specific=0.6))
ALIKE = edge_frame(random_circuits())
ONE_STANDS_OUT = np.array([0.13, 0, 0, 0])


def plain_advantage(values):
    k = values.shape[1]
    return np.mean(
        [m[t, t] - np.mean([m[s, t] for s in range(k) if s != t]) for m in values for t in range(k)]
    )


def test_the_advantage_and_its_test_equal_plain_loops():
    values = random_results(3, 3, advantage=0.003)

    row = term(tc.transfer(metric_frame(values)), "advantage")

    null = [
        plain_advantage(np.array([m[list(order)] for m, order in zip(values, orders, strict=True)]))
        for orders in product(permutations(range(3)), repeat=3)
    ]
    assert row["estimate"] == pytest.approx(plain_advantage(values))
    assert row["p_value"] == pytest.approx(
        np.mean(np.array(null) >= plain_advantage(values) - 1e-12)
    )


@given(seed=st.integers(0, 999))
def test_test_difficulty_and_circuit_quality_cancel(seed):
    values, random = random_results(seed=seed), np.random.default_rng(seed)
    shifted = values + random.uniform(-0.1, 0.1, (3, 4, 1)) + random.uniform(-0.1, 0.1, (3, 1, 4))

    first, second = (term(tc.transfer(metric_frame(v)), "advantage") for v in (values, shifted))

    assert second == pytest.approx(first)


def test_efficiency_needs_a_core_that_the_circuits_clearly_beat():
    values = random_results(advantage=0.05)

    def efficiency(core):
        return term(tc.transfer(metric_frame(values, core=core)), "efficiency")

    own = values.diagonal(axis1=1, axis2=2).mean()
    assert efficiency(0.5)["estimate"] == pytest.approx(1 - plain_advantage(values) / (own - 0.5))
    assert efficiency(0.5)["conf_low"] < 0.8 < efficiency(0.5)["conf_high"]
    assert [efficiency(core)["estimate"] for core in (None, own - 1e-4)] == [None, None]
    assert "core" in efficiency(None)["reason"]


def test_many_outcomes_on_the_same_circuits_give_the_interval_of_their_means():
    metrics = metric_frame(random_results().round(2), full=None)
    outcomes = metrics.join(pl.DataFrame({"prompt": range(100)}), how="cross")
    outcomes = outcomes.with_columns(correct=pl.col("prompt") + 0.5 < pl.col("value") * 100)

    result = tc.transfer(outcomes.drop("metric", "value"))

    assert term(result, "advantage") == pytest.approx(term(tc.transfer(metrics), "advantage"))


@pytest.mark.parametrize(
    ("edges", "metrics", "expected", "reason"),
    [
        (DIFFERENT, metric_frame(random_results(advantage=0.02)), "phantom", "edges differ"),
        (ALIKE, metric_frame(random_results()), "no_difference", "No difference in edges"),
        (ALIKE, metric_frame(random_results(advantage=0.15)), "genuine", "are specialised"),
        (ALIKE.clear(), metric_frame(random_results(advantage=0.15)), "genuine", "are specialised"),
        (DIFFERENT, metric_frame(random_results(), full=None), "phantom", "edges differ"),
        (DIFFERENT, metric_frame(random_results(advantage=0.05)), "inconclusive", "Neither"),
        (DIFFERENT, metric_frame(random_results(level=0.2)), "inconclusive", "are unfaithful"),
        (
            DIFFERENT,
            metric_frame(random_results(level=0.2), full=None),
            "inconclusive",
            "may be unfaithful",
        ),
        (
            DIFFERENT,
            metric_frame(random_results() * 0, full=0.0),
            "inconclusive",
            "cannot do the task",
        ),
        (DIFFERENT, metric_frame(random_results()).clear(), "inconclusive", "not been evaluated"),
        (DIFFERENT.filter(draw=1), metric_frame(random_results(4, 1)), "inconclusive", "one draw"),
        (
            edge_frame(random_circuits(2)),
            metric_frame(random_results(2)),
            "inconclusive",
            "untestable",
        ),
    ],
)
@pytest.mark.parametrize("rule", ["pairwise", "mean"])
def test_each_rule_gives_its_verdict(edges, metrics, expected, reason, rule):
    row = tc.verdict(edges, metrics, rule=rule).row(0, named=True)

    assert row["verdict"] == expected
    assert reason in row["reason"]
    assert rule == "pairwise" or "interchangeable" not in row["reason"]


@pytest.mark.parametrize(
    ("metrics", "reason"),
    [
        (metric_frame(random_results(advantage=0.05)), "upper bound"),
        (metric_frame(random_results(advantage=-0.07)), "lower bound"),
        (metric_frame(random_results(advantage=ONE_STANDS_OUT)), "condition is c0"),
        (metric_frame(random_results())[1:], "c0, draw 1 has no result on c0"),
    ],
)
def test_the_mean_rule_names_what_keeps_it_from_a_verdict(metrics, reason):
    row = tc.verdict(DIFFERENT, metrics, rule="mean").row(0, named=True)

    assert row["verdict"] == "inconclusive"
    assert reason in row["reason"]


@pytest.mark.parametrize("rule", ["pairwise", "mean"])
def test_chance_raises_the_bar_and_the_least_margin_is_where_the_verdict_turns(rule):
    metrics = metric_frame(random_results(level=0.6, advantage=0.02))
    least = tc.verdict(DIFFERENT, metrics, rule=rule)["least_margin"].item()

    def verdict(**options):
        return tc.verdict(DIFFERENT, metrics, rule=rule, **options)["verdict"].item()

    assert (verdict(margin=least + 1e-6), verdict(margin=least - 1e-6)) == (
        "phantom",
        "inconclusive",
    )
    assert (verdict(chance=0.1), verdict(chance=0.5)) == ("phantom", "inconclusive")
