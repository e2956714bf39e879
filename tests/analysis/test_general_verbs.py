"""The general verbs against peer libraries, closed forms and plain loops."""

import subprocess
import sys
from itertools import combinations, permutations, product

import numpy as np
import pingouin
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from statsmodels.stats.multitest import multipletests

import tidycircuits as tc
from designs import term


def row(result):
    (only,) = result.to_dicts()
    return only


def interval(result):
    return result["conf_low"], result["conf_high"]


def two(a, b):
    return pl.DataFrame(
        {
            "g": ["a"] * len(a) + ["b"] * len(b),
            "y": np.r_[a, b],
            "i": [*range(len(a)), *range(len(b))],
        }
    )


@pytest.fixture
def grid():
    random = np.random.default_rng(0)
    cells = pl.DataFrame(
        list(product("mno", range(4), range(3))), ["model", "rank", "draw"], orient="row"
    )
    x, noise = random.normal(size=(2, len(cells)))
    size = cells["model"].rank("dense").to_numpy()
    return cells.with_columns(
        condition=pl.format("c{}", "rank"), x=x, y=x + noise + size + cells["rank"].to_numpy() / 2
    )


@pytest.mark.parametrize("prompts_per_draw", [1, 500])
def test_more_prompts_on_the_same_circuits_do_not_narrow_the_interval(prompts_per_draw):
    values = [0.7, 0.95, 0.8]
    rows = pl.concat([pl.DataFrame({"draw": [1, 2, 3], "y": values})] * prompts_per_draw)

    result = row(tc.estimate_mean(rows, "y", unit="draw"))

    assert (result["n"], result["unit"]) == (3, "draw")
    assert interval(result) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


@pytest.mark.parametrize("kind", ["percentile", "bca"])
def test_the_bootstrap_resamples_clusters_as_scipy_resamples_rows(kind):
    values = np.sort(np.random.default_rng(0).exponential(size=30))
    rows = pl.DataFrame({"y": np.repeat(values, 5), "cluster": np.repeat(np.arange(30), 5)})

    means, medians = (
        row(
            tc.bootstrap(
                rows, "y", cluster="cluster", statistic=statistic, interval=kind, n_resamples=999
            )
        )
        for statistic in (None, np.median)
    )

    for ours, statistic in ((means, np.mean), (medians, np.median)):
        theirs = stats.bootstrap([values], statistic, method=kind, n_resamples=999, rng=0)
        assert interval(ours) == pytest.approx(theirs.confidence_interval)
    assert means["n"] == 30


def test_strata_take_their_difference_out_of_the_bootstrap():
    noise = np.random.default_rng(0).normal(size=(2, 100))

    result = row(tc.bootstrap(two(noise[0], noise[1] + 50), "y", strata="g"))

    assert result["std_error"] == pytest.approx(np.sqrt(noise.var(1).sum() / 100) / 2, rel=0.03)


@pytest.mark.parametrize("verb", [tc.bootstrap, tc.estimate_mean])
def test_twenty_perfect_accuracies_are_flagged_as_degenerate(verb):
    result = row(verb(pl.DataFrame({"y": [1.0] * 20}), "y"))

    assert result["estimate"] == 1
    assert "degenerate" in result["reason"]


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
def test_the_permutation_test_equals_scipy_without_blocks_and_with_pairs(alternative):
    a, b = np.random.default_rng(1).normal([[1], [0]], size=(2, 6))
    options = {"alternative": alternative, "n_resamples": np.inf}

    for block, kind, t_test in (
        (None, "independent", stats.ttest_ind),
        ("i", "samples", stats.ttest_rel),
    ):
        ours = row(
            tc.permutation_test(two(a, b), "y", group="g", block=block, alternative=alternative)
        )
        theirs = stats.permutation_test(
            (a, b), lambda x, y: x.mean() - y.mean(), permutation_type=kind, **options
        )
        assert ours["p_value"] == pytest.approx(theirs.pvalue)
        assert interval(ours) == pytest.approx(t_test(a, b).confidence_interval())


def test_a_sampled_p_value_counts_the_observed_arrangement():
    result = row(tc.permutation_test(two(np.arange(150) + 500, np.arange(150)), "y", group="g"))

    assert result["p_value"] == 1 / 10_000


@given(order=st.permutations(range(6)))
def test_mantel_counts_ties_whatever_the_order_of_rows(order):
    pairs = [
        (a, b, 0.1 if (a, b) in [(1, 2), (3, 4)] else 0.7) for a, b in combinations([1, 2, 3, 4], 2)
    ]
    rows = pl.DataFrame([pairs[i] for i in order], ["a", "b", "x"], orient="row").with_columns(
        y="x"
    )

    assert row(tc.mantel(rows, "x", "y", pair=["a", "b"]))["p_value"] == pytest.approx(8 / 24)


def test_mantel_equals_a_plain_loop_and_a_constant_matrix_has_no_p_value():
    x, y = (m + m.T for m in np.random.default_rng(0).random((2, 5, 5)))
    i, j = np.triu_indices(5, 1)
    rows = pl.DataFrame(
        {"condition": i, "other_condition": j, "x": x[i, j], "y": y[i, j], "flat": 0.3}
    )

    result = row(tc.mantel(rows, "x", "y"))

    null = np.array(
        [stats.pearsonr(x[i, j], y[np.ix_(o, o)][i, j])[0] for o in permutations(range(5))]
    )
    assert (result["estimate"], result["p_value"]) == pytest.approx(
        (null[0], np.mean(null >= null[0] - 1e-12))
    )
    assert row(tc.mantel(rows, "x", "flat"))["p_value"] is None


def test_one_undefined_p_value_ruins_no_other():
    adjusted = tc.adjust_fdr(pl.DataFrame({"p_value": [0.01, 0.04, float("nan"), 0.03]}))

    assert adjusted["p_adjusted"].to_list() == pytest.approx([0.03, 0.04, None, 0.04])
    assert adjusted["family_size"].to_list() == [3] * 4


@given(p=st.lists(st.floats(0, 1), min_size=2, max_size=12))
def test_each_family_is_adjusted_as_statsmodels_does(p):
    rows = pl.DataFrame({"p_value": p, "term": [i % 2 for i in range(len(p))]})

    adjusted = tc.adjust_fdr(rows, family="term")

    for i in (0, 1):
        family = adjusted.filter(family=f"term {i}")["p_adjusted"].to_list()
        assert family == pytest.approx(multipletests(p[i::2], method="fdr_bh")[1])


def test_effect_sizes_have_the_sign_of_level_minus_reference():
    rows = two([4, 5, 6], [1, 2, 3])

    forward, swapped = (
        row(tc.mann_whitney(rows, "y", group="g", levels=pair)) for pair in (["a", "b"], ["b", "a"])
    )
    paired = row(tc.wilcoxon(two([1, 2, 3, 4, -20], [0] * 5), "y", group="g", unit="i"))

    assert (forward["estimate"], forward["level"], forward["reference"]) == (1, "a", "b")
    assert (swapped["estimate"], swapped["p_value"]) == (-1, pytest.approx(0.1))
    assert forward["conf_low"] < forward["conf_high"] == 1
    assert paired["estimate"] == pytest.approx(1 / 3)


def test_rank_tests_of_two_samples_equal_pingouin_and_scipy():
    a, b = np.random.default_rng(2).normal([[0.5], [0]], size=(2, 25)).round(1)
    rows = two(a, b)

    signed = row(tc.wilcoxon(rows, "y", group="g", unit="i", as_published=True))
    unpaired = row(tc.mann_whitney(rows, "y", group="g", as_published=True))

    theirs = pingouin.wilcoxon((a - b).round(1))
    assert signed["estimate"] == pytest.approx(theirs["RBC"].item())
    assert signed["p_value"] == pytest.approx(stats.wilcoxon((a - b).round(1)[a != b]).pvalue)
    assert unpaired["p_value"] == pytest.approx(pingouin.mwu(a, b)["p_val"].item())
    assert unpaired["estimate"] == pytest.approx(np.sign(a[:, None] - b).mean())


def test_effect_sizes_can_be_counted_by_hand():
    """The variances are 4 and 1. Of the nine pairs, seven are won and one is tied."""
    sizes = tc.effect_size(two([2, 4, 6], [1, 2, 3]), "y", group="g")

    d = 2 / np.sqrt(2.5)
    margin = 2.776445 * np.sqrt(2 / 3 + 1.6 / 12)  # the tabled t for 4 degrees of freedom
    assert sizes["estimate"].to_list() == pytest.approx([d, 7.5 / 9, 6 / 9])
    assert interval(term(sizes, "d")) == pytest.approx((d - margin, d + margin), abs=1e-6)


@pytest.mark.parametrize(("levels", "expected"), [("ab", [3, 1, 1]), ("ba", [-3, 0, -1])])
def test_either_level_may_be_a_single_value(levels, expected):
    sizes = tc.effect_size(two([5], [1, 2, 3]), "y", group="g", levels=list(levels))

    assert sizes["estimate"].to_list() == pytest.approx(expected)


@pytest.mark.parametrize("levels", ["ab", "ba"])
@pytest.mark.parametrize(
    ("block", "variance", "df"), [("i", 1 / 3, 2), (None, 4 / 3 + 1 / 3, 50 / 17)]
)
def test_equivalence_is_a_t_test_against_the_nearer_margin(levels, block, variance, df):
    """The differences are 1, 2 and 3. Unpaired, the degrees of freedom are Satterthwaite's."""
    rows = two([2, 4, 6], [1, 2, 3])

    result = row(
        tc.equivalence_test(rows, "y", group="g", levels=list(levels), margin=3, block=block)
    )

    t = (3 - 2) / np.sqrt(variance)
    assert (result["statistic"], result["p_value"]) == pytest.approx((t, stats.t.sf(t, df)))
    assert (abs(result["estimate"]), result["std_error"] ** 2) == pytest.approx((2, variance))
    assert interval(result) == pytest.approx(
        stats.t.interval(0.9, df, result["estimate"], np.sqrt(variance))
    )


def test_kendalls_w_can_be_counted_by_hand_whatever_pingouin_rounds(monkeypatch):
    """The sums of ranks are 4, 5 and 9, whose squares about their mean add to 14 of at most 18."""
    rows = pl.DataFrame({"condition": list("uvw"), "a": [1, 2, 3], "b": [1, 2, 3], "c": [2, 1, 3]})
    monkeypatch.setitem(pingouin.options, "round", 1)
    monkeypatch.setitem(pingouin.options, "round.column.W", 0)
    options = dict(pingouin.options)

    result = row(tc.kendall_w(rows, list("abc"), as_published=True))

    assert (result["estimate"], result["statistic"]) == pytest.approx((14 / 18, 14 / 3))
    assert result["p_value"] == pytest.approx(np.exp(-7 / 3))  # chi-squared with 2 df
    assert pingouin.options == options


_GLOBAL_SETTINGS = """
import warnings
import matplotlib, pandas, polars as pl, scipy.stats
import tidycircuits as tc

def settings():
    options = {name: pandas.get_option(name) for name in ("display.max_rows", "display.precision")}
    return list(warnings.filters), dict(dict.items(matplotlib.rcParams)), options

warnings.simplefilter("error")
before = settings()
rows = pl.DataFrame({"condition": list("aabb"), "x": [1, 2, 4, 8], "y": [1, 1, 2, 2]})
tc.variance_decomposition(rows, "y", factors=["condition", "x"])
tc.equivalence_test(rows, "x", group="condition", margin=1)
tc.effect_size(rows[1:], "x", group="condition")
tc.kendall_w(rows, ["x", "y"])
assert settings() == before
"""


def test_the_libraries_neither_warn_nor_change_a_global_setting():
    subprocess.run([sys.executable, "-c", _GLOBAL_SETTINGS], check=True)


def test_fisher_gives_the_tea_tasting_figures():
    rows = pl.DataFrame({"milk": [True] * 4 + [False] * 4, "said": [1, 1, 1, 0, 1, 0, 0, 0]})

    result = row(tc.fisher_exact(rows, "milk", "said"))

    assert (result["estimate"], result["p_value"]) == pytest.approx((9, 34 / 70))
    assert result["conf_low"] < 1 < 9 < result["conf_high"]
    assert (
        "infinite" in row(tc.fisher_exact(rows.with_columns(said="milk"), "milk", "said"))["reason"]
    )


def test_tests_over_several_levels_equal_their_formulas(grid):
    one = grid.filter(model="m")
    samples = [part["y"].to_numpy() for part in one.partition_by("rank")]

    kruskal, trend = row(tc.kruskal_wallis(one, "y", group="rank")), row(tc.jonckheere(one, "y"))
    concordance = row(tc.kendall_w(grid, ["x", "y", "rank"]))

    assert kruskal["statistic"] == pytest.approx(
        pingouin.kruskal(one.to_pandas(), dv="y", between="condition")["H"].item()
    )
    rises = sum((b[:, None] > a).sum() for a, b in combinations(samples, 2))
    z = (rises - (144 - 36) / 4) / np.sqrt((144 * 27 - 4 * 9 * 9) / 72)
    assert (trend["estimate"], trend["statistic"]) == pytest.approx((2 * rises / 54 - 1, z))
    means = grid.group_by("condition").agg(pl.col("x", "y", "rank").mean()).sort("condition")
    q = stats.friedmanchisquare(*means.drop("condition").rows()).statistic
    assert (concordance["estimate"], concordance["statistic"]) == pytest.approx((q / (3 * 3), q))


def test_a_nested_factor_has_only_the_degrees_of_freedom_that_are_left():
    """Seeds lie 1 and 2 from their model's mean, and each value lies 1 from its seed's."""
    rows = pl.DataFrame(
        {"model": list("mmmmnnnn"), "seed": list("aabbccdd"), "y": [0, 2, 2, 4, 5, 7, 9, 11]}
    )

    shares = tc.variance_decomposition(rows, "y", factors=["model", "model:seed"])

    assert shares["estimate"].to_list() == pytest.approx([72 / 100, 20 / 100, 8 / 100])
    assert shares["statistic"].to_list() == pytest.approx([72 / 2, 20 / 2 / 2, None])
    assert shares["p_value"][1] == pytest.approx((1 + 5 / 2) ** -2)  # F with 2 and 4 df
    assert shares["p_value"][0] == pytest.approx(2 * stats.t.sf(6, 4))


def test_variance_shares_equal_statsmodels_in_an_unbalanced_design(grid):
    rows = grid[2:]

    ours = tc.variance_decomposition(
        rows, "y", factors=["model", "condition", "draw", "model:condition"]
    )
    alone = term(tc.variance_decomposition(rows, "y", one_way=True), "model")

    theirs = sm.stats.anova_lm(
        smf.ols("y ~ model + condition + C(draw) + model:condition", rows.to_pandas()).fit(), typ=2
    )
    assert ours["estimate"].to_list() == pytest.approx(
        (theirs["sum_sq"] / theirs["sum_sq"].sum()).tolist()
    )
    assert ours["p_value"][:4].to_list() == pytest.approx(theirs["PR(>F)"][:4].tolist())
    assert alone["estimate"] == pytest.approx(smf.ols("y ~ model", rows.to_pandas()).fit().rsquared)
    shift = alone["conf_high"] / (1 - alone["conf_high"]) * len(rows)
    assert stats.ncf.cdf(alone["statistic"], 2, len(rows) - 3, shift) == pytest.approx(
        0.025, rel=1e-3
    )


def test_leave_one_out_equals_scikit_learn(grid):
    result = term(tc.loo_prediction(grid, "y", predictors=["x", "rank"]), "all")

    predicted = cross_val_predict(
        LinearRegression(),
        grid.select("x", "rank").to_numpy(),
        grid["y"].to_numpy(),
        cv=LeaveOneOut(),
    )
    assert result["estimate"] == pytest.approx(r2_score(grid["y"], predicted))


def test_the_simpson_scan_tells_reversal_from_attenuation(grid):
    size = pl.col("model").rank("dense") * 100
    rows = grid.with_columns(
        a=size + pl.col("rank"),
        against=size - pl.col("rank"),
        weak=size + pl.col("draw") + pl.col("rank") / 9,
        along=size + pl.col("rank"),
    )

    scan = tc.simpson_scan(rows, ["a"], ["against", "weak", "along"])
    stratified = row(tc.spearman(grid, "x", "y", strata="model"))

    assert scan["flag"].to_list() == ["reversal", "attenuation", "none"]
    assert scan["pooled"][0] == pytest.approx(stats.spearmanr(rows["a"], rows["against"])[0])
    within = np.mean(
        [stats.spearmanr(part["x"], part["y"])[0] for part in grid.partition_by("model")]
    )
    assert (stratified["estimate"], stratified["statistic"]) == pytest.approx(
        (within, within * np.sqrt(3 * 11))
    )


def test_clustering_puts_related_measures_side_by_side(grid):
    rows = grid.with_columns(minus_x=-pl.col("x"), near_draw=pl.col("draw") + pl.col("x") / 99)

    pairs = tc.cluster_metrics(rows, ["x", "draw", "minus_x", "near_draw"])

    order = pl.concat([pairs["x"], pairs["y"]]).unique(maintain_order=True).to_list()
    assert {*order[:2]} in [{"x", "minus_x"}, {"draw", "near_draw"}]


def test_the_trend_with_size_takes_the_model_as_its_unit():
    rows = pl.DataFrame(
        {
            "model": ["a", "b", "c", "d"],
            "n_parameters": [1e6, 1e7, 1e8, 1e9],
            "y": [0.1, 0.35, 0.5, 0.8],
        }
    )

    result = row(tc.size_trend(pl.concat([rows] * 15), "y"))

    fit = sm.OLS(rows["y"].to_numpy(), sm.add_constant([6, 7, 8, 9])).fit()
    assert (result["n"], result["estimate"], *interval(result)) == pytest.approx(
        (4, fit.params[1], *fit.conf_int()[1])
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: tc.estimate_mean(g.with_columns(y=float("nan")), "y"), "row 1: y is nan"),
        (lambda g: tc.estimate_mean(g, "model"), "must hold numbers"),
        (lambda g: tc.estimate_mean(g, "y", conf_level=95), "conf_level is 95"),
        (lambda g: tc.bootstrap(g, "y", n_resamples=10**9), "choose from 2 to 1,000,000"),
        (
            lambda g: tc.mann_whitney(g, "y", group="model", alternative="more"),
            "alternative 'more'",
        ),
        (lambda g: tc.fisher_exact(g, "x", "y"), "only true and false"),
    ],
)
def test_bad_arguments_are_named(grid, call, message):
    with pytest.raises(tc.InputError, match=message):
        call(grid)


def test_a_key_called_term_gives_way_only_where_the_verb_has_several():
    rows = pl.DataFrame({"term": list("ppppqqqq"), "level": list("aabb") * 2, "x": range(8)})

    means = tc.estimate_mean(rows, "x", by="term")
    effects = tc.effect_size(rows, "x", group="level", by="term")

    assert means.select("term", "estimate").rows() == [("p", 1.5), ("q", 5.5)]
    assert effects["term"].to_list() == ["d", "cles", "rank_biserial"] * 2
