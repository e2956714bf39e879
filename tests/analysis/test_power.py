import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

import tidycircuits as tc
from designs import edge_frame, metric_frame, random_circuits, random_results, term


def test_structural_power_is_the_tests_size_at_no_gap_and_near_the_normal_formula_otherwise():
    def power(gap):
        return term(tc.power(gap=gap, pair_sd=0.02, n_draws=[5], n_simulations=600), "structure")

    z = 0.007 / (0.02 * np.sqrt(1 / 50 + 1 / 200))
    assert 0.025 < power(0.0)["estimate"] < 0.075
    assert power(0.007)["estimate"] == pytest.approx(stats.norm.cdf(z - 1.645), abs=0.06)


def test_predicted_power_is_the_rate_at_which_the_verdict_finds_equivalence():
    edges, truth = edge_frame(random_circuits(specific=0.6)), {"advantage": 0.035, "noise": 0.02}
    verdicts = [
        tc.verdict(edges, metric_frame(random_results(**truth, seed=seed)))["verdict"].item()
        for seed in range(150)
    ]

    predicted = tc.power(
        advantage=0.035,
        cell_sd=0.02,
        circuit_sd=0.01,
        n_conditions=[4],
        n_draws=[3],
        n_simulations=1000,
    )

    rate = np.mean(np.array(verdicts) == "phantom")
    assert 0.3 < rate < 0.9
    assert term(predicted, "equivalence")["estimate"] == pytest.approx(rate, abs=0.1)


def test_a_pilot_gives_back_its_planted_noise():
    values = random_results(8, 30, advantage=0.02, noise=0.015)

    row = term(tc.power(metrics=metric_frame(values), n_draws=[3], n_simulations=2), "equivalence")

    found = [row[name] for name in ("advantage", "cell_sd", "circuit_sd", "condition_sd")]
    assert found == pytest.approx([0.02, 0.015, 0.01, 0], abs=0.0025)


def test_more_prompts_help_and_two_conditions_in_three_draws_are_untestable(cli):
    flags = "--gap 0.5 --pair-sd 0.01 --disagreement 0.1"
    flags += " --n-conditions 2 --n-draws 3 --n-prompts 20 2000"

    rows = pl.DataFrame(json.loads(cli("power", *flags.split(), "--format", "json").out))

    assert rows["enough"].to_list() == [False, False, True]
    assert "untestable" in rows["reason"][0]
