"""Which verdict each rule gives, and why."""

import numpy as np
import pytest

import tidycircuits as tc
from designs import edge_frame, metric_frame, random_circuits, random_results

DIFFERENT = edge_frame(random_circuits(specific=0.6))
ALIKE = edge_frame(random_circuits())
ONE_STANDS_OUT = np.array([0.13, 0, 0, 0])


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
