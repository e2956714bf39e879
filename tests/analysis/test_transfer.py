"""The advantage and the efficiency of `transfer`, against plain loops."""

from itertools import permutations, product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tidycircuits as tc
from designs import metric_frame, random_results, term
from tidycircuits_schemas.tables import ABLATIONS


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
    values = random_results(seed=seed)
    random = np.random.default_rng(seed)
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


def test_each_ablation_has_the_rows_of_transfer_within_each_group():
    def results(model, ablation, seed):
        rows = metric_frame(random_results(seed=seed), core=0.4, model=model)
        return rows.with_columns(ablation=pl.lit(ablation))

    in_order = list(product(["pythia-70m", "pythia-160m"], ABLATIONS))
    parts = [results(model, ablation, seed) for seed, (model, ablation) in enumerate(in_order)]

    effects = tc.ablation_effects(pl.concat(reversed(parts)))

    assert effects.select("model", "ablation").unique(maintain_order=True).rows() == in_order
    for (model, ablation), part in zip(in_order, parts, strict=True):
        rows = effects.filter(model=model, ablation=ablation).drop("ablation")
        assert_frame_equal(rows, tc.transfer(part, ablation=ablation))
