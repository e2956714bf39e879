"""The verdict on studies with a known truth. `benchmarks/verdict_calibration.py` has more runs."""

import numpy as np
import pytest

import simulated_studies as sim
import tidycircuits as tc
from designs import edge_frame, random_circuits
from simulated_studies import Simulation, finding, level


@pytest.mark.parametrize(
    ("study", "allowed", "said"),
    [
        (
            Simulation(sim.ONE_FAILURE, 3),
            {"genuine", "inconclusive"},
            "c0 .* stand in for that of c1",
        ),
        (Simulation(sim.ONE_FAILURE, 10), {"genuine"}, "c0 and c1 are specialised"),
        (Simulation(sim.ONE_HARD_CONDITION, 10), {"genuine"}, "stand in for that of c0"),
        (Simulation(sim.ONE_IMPOSSIBLE_CONDITION, 10), {"inconclusive"}, "unfaithful on c2"),
        (Simulation(level(3, 0.5), 10, two_way=True), {"inconclusive"}, r"from chance \(0.5\)"),
        (Simulation(sim.FEEBLE_MODEL, 3, model=0.04), {"inconclusive"}, "The margin is too wide"),
        (Simulation(level(5, 1.0), 3, 1), {"inconclusive"}, "Equivalence is shown for 0 of 10"),
        (Simulation(sim.ONE_BETTER_CIRCUIT, 10), {"phantom"}, "cannot stand in for that of c0"),
    ],
    ids=[
        "one failure in three draws",
        "one failure",
        "one hard condition",
        "one impossible condition",
        "two-way at chance",
        "a feeble model",
        "one prompt a set",
        "one better circuit",
    ],
)
@pytest.mark.parametrize("leave_out", [(), ("outcomes", "prompts")], ids=["outcomes", "means"])
def test_designs_on_which_a_mean_misleads(study, allowed, said, leave_out):
    rows = study.verdicts(5, leave_out=leave_out)

    assert set(rows["verdict"]) <= allowed
    assert rows["reason"].str.contains(said).all()
    assert not rows["reason"].str.contains("interchangeable").any()
    assert (rows["conf_low"] < rows["conf_high"]).all()


def test_equal_scores_from_an_unknown_number_of_prompts_prove_nothing():
    study = Simulation(level(5, 1.0), 3, 1)
    metrics = study.tables(study.answers(np.random.default_rng(0)))["metrics"].drop("n")
    edges = edge_frame(random_circuits(5, specific=0.7))

    row = tc.verdict(edges, metrics).row(0, named=True)

    assert row["verdict"] == "inconclusive"
    assert "give their number (n)" in row["reason"]
    assert tc.power(metrics=metrics, n_simulations=2)["estimate"].count() == 0


@pytest.mark.parametrize(
    "study",
    [
        Simulation(level(3, 0.995, {(0, 0): 0.6, (1, 0): 0.5, (2, 0): 0.5}), 3),
        Simulation(sim.AT_THE_MARGIN, 6, agreement=0.5, one_test_set=True),
        Simulation(sim.AT_THE_MARGIN, 2, noise=np.array([0.3, 0.0]), agreement=0.6),
        Simulation(sim.AT_THE_MARGIN, 10, noise=0.15),
        Simulation(level(2, 1.0, {(0, 1): 0.9}), 5, noise=0.3),
        Simulation(level(2, 0.95) + 0.05 * np.eye(2), 5, 20),
    ],
    ids=[
        "one noisy condition",
        "one test set",
        "unequal noise",
        "ten draws",
        "skew",
        "the ceiling",
    ],
)
def test_each_side_of_a_crossovers_interval_misses_at_most_7_percent(study):
    random = np.random.default_rng(0)
    misses = []
    for _ in range(1000):
        pairs, bar = study.judged(study.answers(random))
        crossover = pairs[0].crossover
        misses.append([crossover.lower(bar.alpha) > 0.05, crossover.upper(bar.alpha) < 0.05])

    assert np.mean(misses, axis=0).max() <= 0.07
    assert np.any(misses)  # an interval that never missed would say nothing


def test_stated_looks_hold_the_error_that_peeking_exceeds():
    study = Simulation(sim.AT_THE_MARGIN, 10, 100, noise=0.3)
    random = np.random.default_rng(0)
    runs = [study.answers(random) for _ in range(500)]

    peeking = [sim.stopped(study, answers, range(3, 11), stated=False) for answers in runs]
    stated = [sim.stopped(study, answers, (3, 5, 10), stated=True) for answers in runs]

    assert peeking.count("genuine") / len(runs) > 0.07
    assert max(stated.count("genuine"), stated.count("equivalence")) / len(runs) <= 0.07


def test_three_draws_of_five_alike_conditions_are_shown_equivalent_within_a_tenth():
    study = Simulation(level(5), 3)
    random = np.random.default_rng(0)

    found = [finding(study.judged(study.answers(random), margin=0.1)[0]) for _ in range(200)]

    assert found.count("equivalence") / len(found) >= 0.9
