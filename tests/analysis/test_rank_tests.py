"""The p-value of every rank test against brute force, on small and on tied samples."""

from itertools import combinations, permutations, product

import numpy as np
import polars as pl
import pytest
from scipy import stats

import tidycircuits as tc

SAMPLES = {
    "untied": [0.3, 1.2, 0.1, 0.9, 2.5, 1.7, 3.1],
    "tied": [1, 1, 2, 1, 3, 3, 2],
    "nearly constant": [0, 0, 0, 0, 0, 1, 1],
}
LEVELS = np.array([0, 0, 0, 1, 1, 2, 2])
ORDERS = np.array(list(permutations(range(7))))
ALTERNATIVES = ["two-sided", "greater", "less"]


@pytest.fixture(params=SAMPLES)
def y(request):
    return np.array(SAMPLES[request.param], float)


def only(result):
    (row,) = result.to_dicts()
    return row


def tail(null, alternative="greater"):
    """The share of a null that is as extreme as its first value, which is the observed one."""
    null = {"two-sided": np.abs(null), "greater": null, "less": -null}[alternative]
    return np.mean(null >= null[0] - 1e-9)


def rises(level, ys):
    pairs = combinations(range(len(level)), 2)
    return sum(np.sign(level[j] - level[i]) * np.sign(ys[:, j] - ys[:, i]) for i, j in pairs)


def spearmans(x, ys):
    return stats.pearsonr(stats.rankdata(x), stats.rankdata(ys, axis=1), axis=1).statistic


def test_kruskal_wallis(y):
    null = stats.kruskal(*(y[ORDERS][:, i == LEVELS] for i in range(3)), axis=1)
    rows = pl.DataFrame({"g": LEVELS, "y": y})

    ours, paper = (
        only(tc.kruskal_wallis(rows, "y", group="g", as_published=flag)) for flag in (False, True)
    )

    assert ours["statistic"] == pytest.approx(null.statistic[0])
    assert ours["p_value"] == pytest.approx(tail(null.statistic)) and "exact" in ours["method"]
    assert paper["p_value"] == pytest.approx(null.pvalue[0])


@pytest.mark.parametrize("alternative", ALTERNATIVES)
def test_mann_whitney(y, alternative):
    u = stats.rankdata(y[ORDERS], axis=1)[:, :3].sum(1) - 6
    rows = pl.DataFrame({"g": list("aaabbbb"), "y": y})

    ours = only(tc.mann_whitney(rows, "y", group="g", alternative=alternative))

    assert (ours["statistic"], ours["p_value"]) == pytest.approx((u[0], tail(u - 6, alternative)))
    assert ("one-sided" in ours["method"]) == (alternative != "two-sided")


@pytest.mark.parametrize("alternative", ALTERNATIVES)
def test_wilcoxon_with_ties_that_rounding_hides_and_more_pairs_than_scipy_enumerates(alternative):
    tenths = np.array([1, 1, 1, -1, 2, 2, -2, 3, 3, 3, 1, -4, 5, 2, 1, 0])
    base = np.linspace(0.1, 1.6, 16)
    rows = pl.DataFrame(
        {"g": ["a"] * 16 + ["b"] * 16, "i": [*range(16)] * 2, "y": np.r_[base + tenths / 10, base]}
    )
    signed = np.sign(tenths[:15]) * stats.rankdata(np.abs(tenths[:15]))

    ours = only(tc.wilcoxon(rows, "y", group="g", unit="i", alternative=alternative))

    null = np.array(list(product([1, -1], repeat=15))) @ signed
    assert (ours["n"], ours["p_value"]) == pytest.approx((15, tail(null, alternative)))


def test_jonckheere(y):
    null = rises(LEVELS, y[ORDERS])

    ours = only(tc.jonckheere(pl.DataFrame({"rank": LEVELS, "y": y}), "y"))

    assert ours["p_value"] == pytest.approx(tail(null, "two-sided"))
    assert ours["statistic"] == pytest.approx(null[0] / null.std())


def test_spearman(y):
    x = np.array([1, 2, 2, 4, 5, 6, 7])
    rows = pl.DataFrame({"x": x, "y": y})

    ours, swapped = (only(tc.spearman(rows, *pair))["p_value"] for pair in ("xy", "yx"))

    assert ours == swapped == pytest.approx(tail(spearmans(x, y[ORDERS]), "two-sided"))


def test_spearman_permutes_within_strata():
    x, y = np.array([1, 2, 3, 4, 1, 2, 2, 4, 5]), np.array([1, 3, 2, 4, 11, 11, 13, 12, 15])
    first, second = (spearmans(x[s], list(permutations(y[s]))) for s in (slice(4), slice(4, 9)))
    rows = pl.DataFrame({"x": x, "y": y, "model": list("aaaabbbbb")})

    ours = only(tc.spearman(rows, "x", "y", strata="model"))

    assert ours["p_value"] == pytest.approx(tail(np.add.outer(first, second).ravel(), "two-sided"))


def test_kendall_w():
    measures = {"a": [1, 2, 3, 4], "b": [1, 1, 3, 4], "c": [2, 1, 4, 3]}
    ranks = [list(permutations(stats.rankdata(values))) for values in measures.values()]
    null = np.array(list(product(*ranks))).sum(1).var(1)
    rows = pl.DataFrame(measures | {"condition": list("wxyz")})

    ours, paper = (only(tc.kendall_w(rows, list("abc"), as_published=f)) for f in (False, True))

    assert ours["p_value"] == pytest.approx(tail(null))
    theirs = stats.friedmanchisquare(*np.transpose(list(measures.values())))
    assert (paper["statistic"], paper["p_value"]) == pytest.approx(tuple(theirs))


def four_tests(level, y):
    """Each verb's row for one sample, in which level 0 also stands against the others."""
    rows = pl.DataFrame({"rank": level, "rest": level > 0, "y": y})
    return [
        only(tc.kruskal_wallis(rows, "y", group="rank")),
        only(tc.mann_whitney(rows, "y", group="rest")),
        only(tc.jonckheere(rows, "y")),
        only(tc.spearman(rows, "rank", "y")),
    ]


def test_past_enumeration_a_seeded_sample_agrees_with_another():
    random, level = np.random.default_rng(1), np.repeat(range(3), 10)
    y = (random.normal(size=30) + level / 3).round()
    ys = np.vstack([y, random.permuted(np.tile(y, (40_000, 1)), axis=1)])
    ranks = stats.rankdata(ys, axis=1) - 15.5
    expected = [
        tail(np.square(ranks.reshape(-1, 3, 10).sum(2)).sum(1)),
        tail(ranks[:, :10].sum(1), "two-sided"),
        tail(rises(level, ys), "two-sided"),
        tail(ranks @ (level - 1), "two-sided"),
    ]

    found = four_tests(level, y)

    assert [row["p_value"] for row in found] == pytest.approx(expected, abs=0.015)
    assert all("sampled" in row["method"] for row in found)
    assert four_tests(level[::-1], y[::-1]) == found


def test_many_units_are_still_a_small_sample_if_nearly_all_tie():
    level, y = np.repeat([0, 1], [40, 360]), np.zeros(400)
    y[[0, 1, 399]] = 1

    found = [row["p_value"] for row in four_tests(level, y)]

    assert found == pytest.approx([stats.hypergeom.sf(1, 400, 3, 40)] * 4, abs=0.005)


def test_large_samples_use_the_limiting_distributions():
    level = np.repeat(range(3), 200)
    y = (np.random.default_rng(0).normal(size=600) + level / 10).round(1)
    expected = [
        stats.kruskal(*y.reshape(3, -1)),
        stats.mannwhitneyu(y[:200], y[200:]),
        stats.kendalltau(level, y),
        stats.spearmanr(level, y),
    ]

    found = four_tests(level, y)

    assert [row["p_value"] for row in found] == pytest.approx(
        [e.pvalue for e in expected], rel=0.03
    )
    assert all("approximation" in row["method"] for row in found)
