"""Overlap between scored circuits, and its trend over ordered conditions."""

from itertools import combinations, permutations, product

import numpy as np
import polars as pl
import pytest
from scipy import stats

import tidycircuits as tc
from designs import EDGES, edge_frame, random_circuits, term
from tidycircuits.core.result import VOCABULARY
from tidycircuits.questions.catalogue import ANALYSES
from tidycircuits.report import render
from tidycircuits.report.answers import answer


def score_frame(k=3, n_draws=3, specific=1.0):
    random = np.random.default_rng(0)
    rows = []
    for c in range(k):
        own = specific * random.normal(size=len(EDGES))
        for draw in range(n_draws):
            values = (own + random.normal(size=len(EDGES))).round(1)  # with ties
            rows += [
                ("toy", f"c{c}", draw, *edge, v) for edge, v in zip(EDGES, values, strict=True)
            ]
    return pl.DataFrame(rows, ["model", "condition", "draw", "src", "dst", "score"], orient="row")


def cross_draw_means(values, measure):
    pairs = [(a, b) for a, b in combinations(values, 2) if a[1] != b[1]]
    return [
        np.mean([measure(values[a], values[b]) for a, b in pairs if (a[0] == b[0]) == same])
        for same in (True, False)
    ]


def by_cell(rows):
    return {key: part["score"].to_numpy() for key, part in rows.group_by("condition", "draw")}


def test_overlap_by_size_equals_python_sets_whatever_the_order_of_rows():
    rows = score_frame()

    found = tc.overlap_by_size(rows.sample(fraction=1, shuffle=True, seed=1), top_k=[40, 7, 999])

    for k in (7, 40):
        tops = {
            c: set(sorted(range(len(v)), key=lambda i: -abs(v[i]))[:k])
            for c, v in by_cell(rows).items()
        }
        within, between = cross_draw_means(tops, lambda a, b: len(a & b) / len(a | b))
        assert found.filter(top_k=k)["estimate"].to_list() == pytest.approx(
            [within, between, within - between]
        )
    assert term(found.filter(top_k=40), "between")["chance"] == 40 / (2 * len(EDGES) - 40)
    assert term(found.filter(top_k=40), "gap")["p_value"] < 0.05
    assert f"only {len(EDGES)} scored" in found.filter(top_k=999)["reason"][0]
    assert found.columns[2:14] == list(VOCABULARY)


@pytest.mark.parametrize(("selection", "transform"), [("magnitude", np.abs), ("signed", np.array)])
def test_score_correlation_equals_scipy_on_the_edges_that_all_circuits_score(selection, transform):
    rows = score_frame()

    found = tc.score_correlation(rows[1:], selection=selection)

    values = {cell: transform(v[1:]) for cell, v in by_cell(rows).items()}
    expected = cross_draw_means(values, lambda a, b: stats.spearmanr(a, b).statistic)
    assert found["estimate"][:2].to_list() == pytest.approx(expected)
    assert found["n_edges"].to_list() == [len(EDGES) - 1] * 3
    assert tc.score_correlation(rows.with_columns(score=1.0))["estimate"].null_count() == 3


def drifting(k, n_draws, flips, seed=0):
    random = np.random.default_rng(seed)
    circuits = {}
    for draw in range(n_draws):
        kept = random.random(len(EDGES)) < 0.5
        for c in range(k):
            kept = kept ^ (random.random(len(EDGES)) < flips)
            circuits[f"c{c}", draw] = set(np.flatnonzero(kept).tolist())
    return circuits


def ranks(k):
    return pl.DataFrame(
        {"condition": [f"c{c}" for c in range(k)], "rank": [4**c for c in range(k)]}
    )


def test_the_trend_and_its_test_equal_a_plain_regression_over_all_labellings():
    circuits = drifting(4, 2, 0.25)

    row = term(tc.overlap_trend(edge_frame(circuits), ranks(4)), "slope")

    def slope(draw, order):
        sets = [circuits[f"c{c}", draw] for c in order]
        points = [
            (j - i, len(sets[i] & sets[j]) / len(sets[i] | sets[j]))
            for i, j in combinations(range(4), 2)
        ]
        return np.polyfit(*zip(*points, strict=True), 1)[0]

    slopes = [[slope(draw, order) for order in permutations(range(4))] for draw in (0, 1)]
    null = np.array([np.mean(both) for both in product(*slopes)])
    interval = stats.ttest_1samp([slopes[0][0], slopes[1][0]], 0).confidence_interval()
    assert (row["estimate"], row["conf_low"]) == pytest.approx((null[0], interval.low))
    assert row["p_value"] == pytest.approx(np.mean(null <= null[0] + 1e-12))
    assert row["p_value"] < 0.05


def test_one_run_of_checkpoints_is_enough_but_three_or_unranked_ones_are_not():
    one_run = term(tc.overlap_trend(edge_frame(drifting(6, 1, 0.1)), ranks(6)), "slope")
    short = term(tc.overlap_trend(edge_frame(drifting(3, 1, 0.1)), ranks(3)), "slope")
    unranked = tc.overlap_trend(edge_frame(random_circuits()), ranks(2))

    assert (one_run["unit"], one_run["p_value"]) == ("circuit", pytest.approx(2 / 720))
    assert one_run["conf_high"] < 0
    assert short["p_value"] is None
    assert "untestable" in short["reason"]
    assert "needs three conditions with ranks" in unranked["reason"].item()


def test_the_report_reads_scored_and_ordered_circuits(tmp_path):
    score_frame(4, 2).write_parquet(tmp_path / "scores.parquet")
    tc.import_files(tmp_path / "store", tmp_path / "scores.parquet", top_k=99, order=[])

    names = ["overlap-by-size", "score-correlation", "overlap-trend"]
    answers = [answer(tc.open(tmp_path / "store"), ANALYSES[name]) for name in names]

    assert all(render.draw(shown.plot) for shown in answers)
    assert [shown.told.figures[0].text.split()[:3] for shown in answers] == [
        ["The", "gap", "is"],
        ["They", "correlate", "at"],
        ["With", "each", "step,"],
    ]
