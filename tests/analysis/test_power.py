"""`power` against formulas, and against the rate at which the verdict is really given."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

import tidycircuits as tc
from designs import edge_frame, metric_frame, random_circuits, random_results, term
from simulated_studies import ONE_FAILURE, Simulation, finding


def test_structural_power_is_the_tests_size_at_no_gap_and_near_the_normal_formula_otherwise():
    def power(gap):
        return term(tc.power(gap=gap, pair_sd=0.02, n_draws=[5], n_simulations=600), "structure")

    z = 0.007 / (0.02 * np.sqrt(1 / 50 + 1 / 200))
    assert 0.025 < power(0.0)["estimate"] < 0.075
    assert power(0.007)["estimate"] == pytest.approx(stats.norm.cdf(z - 1.645), abs=0.06)


@pytest.mark.parametrize(
    ("rule", "advantage", "goal", "verdict"),
    [
        ("mean", 0.035, "equivalence", "phantom"),
        ("mean", 0.065, "genuine", "genuine"),
        ("pairwise", 0.0, "equivalence", "phantom"),
        ("pairwise", 0.085, "genuine", "genuine"),
    ],
)
def test_predicted_power_is_the_rate_at_which_the_verdict_is_given(rule, advantage, goal, verdict):
    edges = edge_frame(random_circuits(specific=0.6))
    noise = {"mean": 0.02, "pairwise": 0.015}[rule]
    studies = (random_results(advantage=advantage, noise=noise, seed=seed) for seed in range(120))
    verdicts = [tc.verdict(edges, metric_frame(v), rule=rule)["verdict"].item() for v in studies]

    predicted = tc.power(
        rule=rule,
        advantage=advantage,
        cell_sd=noise,
        circuit_sd=0.01,
        n_conditions=[4],
        n_draws=[3],
        n_simulations=1000,
    )

    rate = np.mean(np.array(verdicts) == verdict)
    assert 0.3 < rate < 0.9
    assert term(predicted, goal)["estimate"] == pytest.approx(rate, abs=0.1)


def test_a_pilots_one_failing_pair_stays_in_every_simulated_study():
    study = Simulation(ONE_FAILURE, 3)
    random = np.random.default_rng(0)
    pilot = replace(study, n_draws=30)

    predicted = tc.power(**pilot.tables(pilot.answers(random)), n_draws=[3], n_prompts=[225])

    rate = np.mean(
        [finding(study.judged(study.answers(random))[0]) == "genuine" for _ in range(300)]
    )
    assert 0.3 < rate < 0.9
    assert term(predicted, "genuine")["estimate"] == pytest.approx(rate, abs=0.1)
    assert term(predicted, "equivalence")["estimate"] == 0


def test_looks_add_up_and_hold_the_error_at_the_margin(cli):
    flags = "--advantage 0.05 --disagreement 0.2 --n-conditions 2 --n-prompts 225 --looks 3 5 10"

    output = cli("power", *flags.split(), "--n-simulations", "3000", "--format", "json").out

    for name in ("equivalence", "genuine"):
        rows = pl.DataFrame(json.loads(output)).filter(term=name)
        assert rows["n_draws"].to_list() == [3, 5, 10]
        assert rows["estimate"].is_sorted()
        assert 0.01 < rows["estimate"][-1] < 0.05


def test_a_pilot_gives_back_its_planted_noise():
    values = random_results(8, 30, advantage=0.02, noise=0.015)

    row = term(tc.power(metrics=metric_frame(values), n_draws=[3], n_simulations=2), "equivalence")

    found = [row[name] for name in ("advantage", "cell_sd", "circuit_sd", "condition_sd")]
    assert found == pytest.approx([0.02, 0.015, 0.01, 0], abs=0.0025)


def test_more_prompts_help_and_two_conditions_in_three_draws_are_untestable(cli):
    flags = "--gap 0.5 --pair-sd 0.01 --disagreement 0.1"
    flags += " --n-conditions 2 --n-draws 3 --n-prompts 20 2000"

    rows = pl.DataFrame(json.loads(cli("power", *flags.split(), "--format", "json").out))

    assert rows["term"].to_list() == ["structure", *["equivalence", "genuine"] * 2]
    assert rows["enough"].to_list() == [False, False, False, True, False]
    assert "untestable" in rows["reason"][0]
