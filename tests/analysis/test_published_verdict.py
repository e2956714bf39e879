"""The published tables of Bayat Makou et al. must give its figures, for 70m, 160m and 410m."""

import io
from functools import partial

import numpy as np
import polars as pl
import pytest

import tidycircuits as tc


@pytest.fixture
def analyze(cli, published_store):
    def run(*arguments):
        output = cli("analyze", published_store.path, *arguments, "--format", "csv").out
        return pl.read_csv(io.StringIO(output))

    return run


def column(rows, term, name="estimate"):
    return rows.filter(term=term)[name].to_list()


def test_jaccard_as_published(analyze):
    rows = analyze("jaccard", "--as-published")

    assert column(rows, "within") == pytest.approx([0.795, 0.589, 0.446], abs=5e-4)
    assert column(rows, "between") == pytest.approx([0.763, 0.557, 0.430], abs=5e-4)
    assert column(rows, "gap") == pytest.approx([0.032, 0.032, 0.016], abs=5e-4)
    assert column(rows, "gap", "p_value") == pytest.approx([8.0e-7, 8.6e-10, 2.2e-8], rel=0.02)
    assert column(rows, "gap", "conf_low") == pytest.approx([0.023, 0.024, 0.010], abs=1e-3)


def test_jaccard_calibrated(analyze, published):
    rows = analyze("jaccard")

    assert column(rows, "gap") == pytest.approx([0.0303, 0.0353, 0.0168], abs=5e-5)
    without = (published("edges").filter(pl.col("draw") != draw) for draw in (1, 2, 3))
    left_out = np.array([column(tc.jaccard_gap(edges), "gap") for edges in without])
    assert column(rows, "gap", "std_error") == pytest.approx(np.sqrt(2 * left_out.var(0)))
    assert column(rows, "gap", "p_value") == pytest.approx([39 / 14_400, 1 / 14_400, 72 / 14_400])


def test_transfer(analyze):
    rows = analyze("transfer")
    paper = analyze("transfer", "--as-published")

    assert column(rows, "efficiency") == pytest.approx([0.814, 0.926, 0.964], abs=1e-3)
    assert column(rows, "own_boost") == pytest.approx([0.122, 0.304, 0.450], abs=5e-4)
    assert column(rows, "cross_boost") == pytest.approx([0.099, 0.282, 0.434], abs=5e-4)
    assert column(rows, "advantage") == pytest.approx([0.0226, 0.0224, 0.0160], abs=5e-5)
    errors = column(rows, "advantage", "std_error")
    assert errors == pytest.approx([0.00289, 0.00442, 0.00324], abs=1e-5)
    assert column(rows, "advantage", "p_value") == pytest.approx([1.3e-5, 4.6e-6, 7.3e-5], rel=0.03)
    assert column(paper, "efficiency", "conf_low") == pytest.approx([0.74, 0.89, 0.95], abs=0.01)
    assert column(paper, "efficiency", "conf_high") == pytest.approx([0.91, 0.96, 0.98], abs=0.01)


def test_verdicts_by_the_mean_rule(analyze):
    analyze = partial(analyze, "verdict", "--rule", "mean")
    rows = analyze()
    zero = analyze("--ablation", "zero")

    assert rows["model"].to_list() == ["pythia-70m", "pythia-160m", "pythia-410m"]
    assert rows["verdict"].to_list() == ["phantom"] * 3
    assert rows["conf_low"].to_list() == pytest.approx([0.017, 0.014, 0.010], abs=5e-4)
    assert rows["conf_high"].to_list() == pytest.approx([0.028, 0.030, 0.022], abs=5e-4)
    assert rows["worst_bound"].to_list() == pytest.approx([0.078, 0.068, 0.056], abs=5e-4)
    assert rows["least_margin"].to_list() == pytest.approx([0.039, 0.034, 0.028], abs=5e-4)
    assert analyze("--margin", "0.02")["verdict"].to_list() == ["inconclusive"] * 3
    assert zero["verdict"].to_list() == ["inconclusive"] * 3
    assert zero["estimate"].to_list() == pytest.approx([0.012, 0, 0], abs=5e-4)
    assert zero["reason"].str.contains("unfaithful").to_list() == [False, True, True]


def test_the_pairwise_rule_needs_a_margin_of_a_tenth(analyze):
    narrow = analyze("verdict")
    wide = analyze("verdict", "--margin", "0.1")

    assert narrow["verdict"].to_list() == ["inconclusive"] * 3
    assert wide["verdict"].to_list()[1:] == ["phantom"] * 2
    widening = wide["least_margin"][1:] - pl.Series([0.097, 0.079])  # of the plain t bounds
    assert widening.is_between(0, 0.003).all()
    assert not wide["reason"].str.contains("interchangeable").any()


@pytest.mark.parametrize(
    ("metric", "crossovers"),
    [("accuracy", [0.047, 0.047]), ("prob", [0.069, 0.135]), ("kl", [0.113, 0.315])],
)
def test_the_largest_crossover_is_of_the_rarest_and_the_commonest_words(
    analyze, metric, crossovers
):
    rows = analyze("pair-verdicts", "--metric", metric).filter(pl.col("model") != "pythia-70m")

    largest = rows.filter(pl.col("estimate") == pl.col("estimate").max().over("model"))

    assert largest.select("condition_a", "condition_b").rows() == [("low", "very_high")] * 2
    assert largest["estimate"].to_list() == pytest.approx(crossovers, abs=6e-4)
    if metric == "accuracy":
        assert largest["b_on_a"].to_list() == pytest.approx([0.058, 0.083], abs=6e-4)
