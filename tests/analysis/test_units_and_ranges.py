"""The general verbs count units rightly, keep to a measure's range, and test only what varies."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import tidycircuits as tc
from designs import term


def only(result):
    (row,) = result.to_dicts()
    return row


def circuits(n_draws=3, models="m"):
    """`own` has a value for each circuit; `peak` and `dip` have one for each draw of a model."""
    random = np.random.default_rng(0)
    cells = product(models, range(n_draws), range(5))
    rows = pl.DataFrame(list(cells), ["model", "draw", "rank"], orient="row")
    peak = random.normal(size=len(rows) // 5).repeat(5)
    return rows.with_columns(
        condition=pl.format("c{}", "rank"), own=random.normal(size=len(rows)), peak=peak, dip=-peak
    )


def two_levels(a, b):
    levels = ["a"] * len(a) + ["b"] * len(b)
    return pl.DataFrame({"g": levels, "i": [*range(len(a)), *range(len(b))], "y": np.r_[a, b]})


def test_three_draws_are_three_units_however_many_conditions_repeat_them():
    rows = circuits()

    correlation = only(tc.spearman(rows, "peak", "dip"))
    mean = only(tc.estimate_mean(rows, "peak"))
    clustered, paper = (
        only(tc.cluster_metrics(rows, ["peak", "dip"], as_published=flag)) for flag in (False, True)
    )

    assert [correlation[k] for k in ("n", "unit", "p_value")] == [3, "draw", pytest.approx(2 / 6)]
    expected = stats.ttest_1samp(rows["peak"].unique(), 0).confidence_interval()
    assert (mean["conf_low"], mean["conf_high"]) == pytest.approx(expected)
    assert clustered["estimate"] is None and "one value per draw" in clustered["reason"]
    assert (paper["n"], paper["estimate"]) == (15, -1)


def test_a_measure_of_circuits_is_averaged_to_meet_one_of_draws():
    rows = circuits(6, "mn")
    draws = rows.group_by("model", "draw").agg(pl.col("own", "peak").mean()).partition_by("model")
    twice = pl.concat(rows.with_columns(seed=seed) for seed in (0, 1))

    scan = only(tc.simpson_scan(twice, ["own"], ["peak"]))

    within = np.mean([stats.spearmanr(part["own"], part["peak"]).statistic for part in draws])
    assert (scan["n"], scan["unit"], scan["estimate"]) == (12, "draw", pytest.approx(within))


def test_what_cannot_vary_with_the_condition_is_not_tested_and_joins_no_family():
    rows = circuits(models="mn").with_columns(
        mixed=pl.when(model="m").then("peak").otherwise("own"), flat=0.3
    )[1:]  # without one circuit, the conditions' means of `peak` differ

    tests = tc.compare_conditions(rows, ["peak", "mixed", "flat"])
    pairs = tc.permutation_test(rows, "peak", group="condition")
    concordance = only(tc.kendall_w(rows, ["own", "rank", "peak", "flat"]))

    made = tests.drop_nulls("p_value")
    assert made.select("model", "measure", "family_size").rows() == [("n", "mixed", 1)] * 2
    assert tests.filter(measure="peak")["reason"].str.contains("one value per draw").all()
    assert (pairs["level"].count(), pairs["p_value"].count()) == (10, 0)
    assert concordance["n"] == 2 and "without peak, flat" in concordance["reason"]


def test_the_variance_of_a_measure_of_draws_is_split_over_draws():
    rows = circuits(4, "mno")

    shares = tc.variance_decomposition(rows, "peak", factors=["model", "condition"])

    theirs = stats.f_oneway(*(part["peak"].unique() for part in rows.partition_by("model")))
    assert (term(shares, "model")["n"], term(shares, "model")["p_value"]) == pytest.approx(
        (12, theirs.pvalue)
    )
    assert term(shares, "condition")["estimate"] is None


def test_one_draw_does_not_show_that_the_condition_explains_everything():
    shares = tc.variance_decomposition(circuits(1), "own")

    assert shares["estimate"].count() == 0
    assert "could only be 1" in term(shares, "condition")["reason"]


def test_a_prediction_from_a_measure_of_draws_leaves_out_whole_draws():
    rows = circuits(8)

    ours = only(tc.loo_prediction(rows, "own", predictors=["peak"]))

    x, y, draw = (rows[name].to_numpy() for name in ("peak", "own", "draw"))
    held_out = cross_val_predict(
        LinearRegression(), x[:, None], y, groups=draw, cv=LeaveOneGroupOut()
    )
    assert (ours["n"], ours["estimate"]) == pytest.approx((8, r2_score(y, held_out)))
    assert only(tc.loo_prediction(circuits(), "own", predictors=["peak"]))["estimate"] is None


def test_a_simpson_scan_needs_two_models_that_have_both_measures():
    rows = circuits(models="mn").with_columns(half=pl.when(model="m").then("own"))

    alone = tc.simpson_scan(rows.filter(model="m"), ["rank"], ["own"])
    scan = tc.simpson_scan(rows, ["rank"], ["own", "half"])

    assert only(alone)["flag"] is None and "only one level" in only(alone)["reason"]
    assert scan["flag"].is_null().to_list() == [False, True]


def test_rounding_is_not_variation():
    rows = two_levels([0.1 + 0.2, 0.3, 0.3], [0.7, 0.7, 0.1 * 7])
    flat = two_levels([0.1 + 0.2] * 4, [0.3] * 4)

    assert term(tc.effect_size(rows, "y", group="g"), "d")["estimate"] is None
    assert only(tc.permutation_test(rows, "y", group="g"))["conf_low"] is None
    for block in (None, "i"):
        tested = tc.equivalence_test(rows, "y", group="g", margin=1, block=block)
        assert only(tested)["p_value"] is None
    for verb in (tc.kruskal_wallis, tc.mann_whitney, tc.permutation_test):
        assert only(verb(flat, "y", group="g"))["p_value"] is None
    assert only(tc.wilcoxon(flat, "y", group="g", unit="i"))["p_value"] is None
    assert only(tc.bootstrap(flat, "y"))["conf_low"] is None


@pytest.mark.parametrize("scale", [1e-20, 1e9])
def test_a_users_units_are_not_taken_for_rounding(scale):
    rows = two_levels([1.0, 2, 4], [3, 5, 9])
    columns = ["estimate", "conf_low", "conf_high"]

    for call in (
        lambda rows: tc.estimate_mean(rows, "y"),
        lambda rows: tc.permutation_test(rows, "y", group="g"),
    ):
        scaled = call(rows.with_columns(pl.col("y") * scale)).select(columns).to_numpy()
        assert scaled / scale == pytest.approx(call(rows).select(columns).to_numpy())


def test_only_our_own_measures_have_their_intervals_cut():
    values = np.array([0.7, 1.0, 0.99])
    low, high = stats.ttest_1samp(values, 0).confidence_interval()

    def upper(column, values=values, **others):
        return only(tc.estimate_mean(pl.DataFrame({column: values} | others), column))["conf_high"]

    assert (
        upper("accuracy") == upper("value", metric="prob") == upper("density", draw=[1, 2, 3]) == 1
    )
    assert [upper("y"), upper("density"), upper("value", metric="kl")] == pytest.approx([high] * 3)
    assert upper("accuracy", 100 * values) == pytest.approx(100 * high)
    apart = two_levels([1.0, 0.6], [0.0, 0.1]).rename({"y": "accuracy"})
    assert only(tc.permutation_test(apart, "accuracy", group="g"))["conf_high"] == 1
    assert 0 < low < 1 < high


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_the_interval_of_a_share_of_variance_covers_it_and_holds_its_estimate(share):
    run, condition, draw = np.indices((150, 5, 3)).reshape(3, -1)
    effect = (condition - 2) * np.sqrt(share / (1 - share) * (1 + 2 / 3) / 2)
    y = effect + draw + np.random.default_rng(0).normal(size=len(run))
    rows = pl.DataFrame({"run": run, "condition": condition, "draw": draw, "y": y})

    found = tc.variance_decomposition(rows, "y", factors=["condition", "draw"], by="run")

    found = found.filter(term="condition")
    assert found.select(pl.col("estimate").is_between("conf_low", "conf_high").all()).item()
    assert found.select(pl.lit(share).is_between("conf_low", "conf_high").mean()).item() > 0.93


def test_a_bootstrap_says_when_its_units_are_few_or_it_is_biased():
    rows = pl.DataFrame({"y": np.random.default_rng(0).normal(size=40), "i": np.arange(40) // 4})

    def reason(**options):
        return only(tc.bootstrap(rows, "y", n_resamples=200, **options))["reason"]

    assert reason() is None
    assert "under 20" in reason(cluster="i") and "under 20" in reason(strata="i")
    assert "biases" in reason(statistic=lambda y: len(set(y)), interval="percentile")


def test_a_row_says_when_its_test_and_its_interval_disagree():
    few, more = (two_levels(np.arange(n) + 10, np.arange(n)) for n in (3, 6))

    few, more = (only(tc.mann_whitney(rows, "y", group="g")) for rows in (few, more))

    assert few["conf_low"] > 0 and few["p_value"] == pytest.approx(0.1)
    assert "only the interval rules out 0" in few["reason"]
    assert more["reason"] is None


def test_a_p_value_too_small_for_a_float_is_not_0():
    rows = pl.DataFrame({"x": range(3000), "y": range(3000)})

    assert 0 < only(tc.spearman(rows, "x", "y"))["p_value"] < 1e-200
