"""Edges that one condition's circuits hold more often than another's."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep

import tidycircuits as tc
from dependent_edges import Design, stand_in
from designs import EDGES, edge_frame, random_circuits


def by_edge(rows):
    return {EDGES.index((row["src"], row["dst"])): row for row in rows.to_dicts()}


@given(st.integers(0, 1000), st.floats(0, 0.8))
def test_it_equals_a_count_over_all_labellings(seed, specific):
    circuits = random_circuits(2, 6, specific=specific, seed=seed)
    draws = range(1, 7)
    leads = {
        edge: [(edge in circuits["c0", d]) - (edge in circuits["c1", d]) for d in draws]
        for edge in range(len(EDGES))
    }
    leads = {edge: np.array(lead) for edge, lead in leads.items() if any(lead)}

    def z(lead, signs=1):
        return abs((lead * signs).sum()) / np.sqrt(abs(lead).sum())

    null = np.array([z(lead, s) for lead in leads.values() for s in product([1, -1], repeat=6)])
    p_values = [(null >= z(lead) - 1e-9).mean() for lead in leads.values()]

    found = by_edge(tc.presence_differences(edge_frame(circuits)))

    assert found.keys() == leads.keys()
    for name, expected in {
        "estimate": [lead.mean() for lead in leads.values()],
        "p_value": p_values,
        "p_adjusted": stats.false_discovery_control(p_values),
    }.items():
        assert [found[edge][name] for edge in leads] == pytest.approx(expected)


def test_its_interval_is_newcombes():
    rows = tc.presence_differences(edge_frame(random_circuits(2, 8, specific=0.5)), conf_level=0.9)

    for a, b, *ends in rows.select("share_a", "share_b", "conf_low", "conf_high").unique().rows():
        expected = confint_proportions_2indep(8 * a, 8, 8 * b, 8, method="newcomb", alpha=0.1)
        assert ends == pytest.approx(expected)


def test_planted_edges_are_named_with_their_side_and_few_others_are():
    planted = {0: "c0", 1: "c0", 2: "c0", 3: "c1", 4: "c1"}
    false_shares = []
    for seed in range(60):
        circuits = {
            (condition, draw): {e for e in kept | {*planted} if planted.get(e) in (None, condition)}
            for (condition, draw), kept in random_circuits(2, 12, seed=seed).items()
        }

        named = by_edge(tc.presence_differences(edge_frame(circuits)).filter(call="different"))

        assert {edge: named[edge]["larger_in"] for edge in planted} == planted
        false_shares.append(1 - len(planted) / len(named))
    assert np.mean(false_shares) <= 0.05


def test_five_draws_give_no_result_and_say_why():
    rows = tc.presence_differences(edge_frame(random_circuits(2, 5, specific=1)))

    assert rows["estimate"].to_list() == [None]
    assert "6 draws" in rows["reason"][0]


def test_unequal_numbers_of_prompts_give_no_result():
    design = Design(stand_in(), 6, [256, 64])
    edges = design.edges(1).drop("study").cast({"src": pl.String, "dst": pl.String})

    rows = tc.presence_differences(edges, prompts=design.prompts())

    assert tc.presence_differences(edges)["p_value"].count() > 0
    assert rows["p_value"].count() == 0


def test_where_edges_rise_and_fall_together_few_are_named_falsely():
    one, other = stand_in()

    alike = Design([one, one], 8, [256] * 2).named_edges(100)
    apart = Design([one, other], 8, [256] * 2).named_edges(30)

    assert (alike["named"] > 0).mean() <= 0.08
    assert apart["named"].mean() > 10
    assert apart["false"].mean() <= 0.05
