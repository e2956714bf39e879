"""The criteria's arithmetic, against the published test vectors and closed forms."""

import io
from math import comb, log2

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.stats import binomtest

import tidycircuits as tc
from tidycircuits.stats.effects import clopper_pearson
from tidycircuits.verbs.abstraction.frontier import (
    FrontierRule,
    fit_frontier,
    gap_bounds,
    resampled_frontier,
)
from tidycircuits.verbs.abstraction.lengths import error_rate, residual_bits
from tidycircuits_schemas.kinds.abstractions import (
    ALPHA,
    LEAST_UNITS,
    n_parameters,
    structural_bits,
)
from tidycircuits_schemas.tables.abstraction import TABLES

V4 = {
    100: ([10, 12, 14, 16, 18], [20, 22, 24, 26, 28]),
    102: ([1, 2, 3, 4], [5, 6, 7, 8, 9]),
    104: ([12, 16, 20, 24, 28], [30, 31, 32, 33, 34]),
    108: ([4, 6, 8, 10, 12], [5, 7, 9, 11, 13]),
}
V5 = [(100.5, 9, 11), (103, 6, 6), (104.2, 5, 13), (108, 3, 3)]


def table(nulls=V4, candidates=V5, declared=()):
    rows = [
        (f"{family}{start}-{i}", family, start, bits, bits)
        for start, families in nulls.items()
        for family, values in zip("ab", families, strict=True)
        for i, bits in enumerate(values)
    ]
    rows += [(f"c{i}", "candidate", *bits) for i, bits in enumerate(candidates)]
    rows += [(f"d{i}", "declared", *bits) for i, bits in enumerate(declared)]
    schema = {"record_id": str, "arm": str, "l_struct": float, "l_res_test": float}
    return pl.DataFrame(rows, schema | {"l_res_shift": float}, orient="row").with_columns(
        n_test=100
    )


def l_struct(hyper, budget, n_sites, d, n_names, n_train, codebook="primary"):
    p = sum(n_parameters(hyper, budget * d, c, None) for c in (n_names, n_names, 2))
    sizes = {"n_hypotheses": 4, "n_variables": 3, "n_sites": n_sites, "n_train": n_train}
    return p, structural_bits(hyper, budget, p, **sizes, codebook=codebook)


def test_v1_the_oracles_structural_bits():
    assert l_struct("default_dense", 2, 36, 32, 8, 873) == (
        1170,
        pytest.approx(5748.325362, abs=1e-6),
    )
    assert l_struct("default_dense", 2, 36, 32, 8, 873, "quantized")[1] == pytest.approx(
        18752.970224, abs=1e-6
    )
    assert sum(log2(comb(u, 2)) for u in (36, 34, 32)) == pytest.approx(27.385261)


@pytest.mark.parametrize(
    ("hyper", "setting", "p", "bits"),
    [
        ("default_dense", (36, 32, 8, 873), 594, 2922.6135),
        ("lambda=0.01", (36, 32, 8, 873), 594, 2924.1984),
        ("rank=4", (36, 32, 8, 873), 474, 2338.0082),
        ("width=32", (36, 32, 8, 873), 3762, 18399.6216),
        ("default_dense", (30, 128, 4, 72), 1290, 3999.7588),
        ("default_dense", (143, 768, 3, 21), 6152, 13537.8025),
    ],
)
def test_v2_structural_bits_of_one_site(hyper, setting, p, bits):
    assert l_struct(hyper, 1, *setting) == (p, pytest.approx(bits, abs=1e-4))


def l_res(k, val_misses, n_val, misses, n):
    epsilon = error_rate(pl.lit(val_misses), pl.lit(n_val), k)
    return pl.select(e=epsilon, bits=residual_bits(pl.lit(misses), pl.lit(n), epsilon, k)).row(0)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((8, 0, 291, 0, 292), (1 / 2910, 0.144790)),
        ((8, 0, 291, 1, 292), (1 / 2910, 14.458453)),
        ((8, 0, 291, 0, 1456), (1 / 2910, 0.721967)),
        ((5, 6, 24, 5, 24), (0.25, 27.885712)),
        ((4, 7, 7, 8, 8), (0.735714, 16.221960)),
    ],
)
def test_v3_residual_bits(counts, expected):
    assert l_res(*counts) == pytest.approx(expected, abs=1e-6)


@given(st.integers(2, 9), st.integers(1, 1500), st.floats(0, 1, exclude_max=True))
def test_validation_bits_rise_with_each_miss_so_the_search_may_count_misses(k, n, share):
    m = int(share * n)

    assert l_res(k, m, n, m, n)[1] < l_res(k, m + 1, n, m + 1, n)[1]


def test_v4_the_frontier():
    bins = tc.null_frontier(table())

    for split in ("test", "shift"):
        own = bins.filter(split=split)
        assert own["bin"].to_list() == [100, 102, 104, 108]
        assert own["quantile"].to_list() == pytest.approx([10.9, None, 13.8, 4.45])
        assert own["frontier"].to_list() == pytest.approx([12.35, None, 12.35, 4.45])


def test_v5_the_verdicts():
    rows = tc.frontier_verdict(table(declared=[(100, 12.35, 1)])).sort("record_id")

    assert rows.select("verdict", "kind", "best", "closest", "supported_class").rows() == [
        ("supported", None, False, False, True),
        ("frontier_undefined", "eligibility", True, False, False),
        ("shift_gap_nonpositive", "null_gap", False, True, False),
        ("not_within_best_bits", "eligibility", False, False, False),
        ("test_gap_lcb_nonpositive", "null_gap", False, False, False),
    ]
    assert rows["estimate"].to_list() == pytest.approx([3.35, None, 7.35, 1.45, 0], abs=1e-12)
    assert rows["gap_shift"][0] == pytest.approx(1.35)
    assert "stands in for its bound" in rows["reason"][0]


@pytest.mark.parametrize(("n_groups", "few"), [(4, True), (20, False)])
def test_a_bound_from_few_test_groups_says_so(n_groups, few):
    records = table()
    group_bits = records.select("record_id", bits=pl.col("l_res_test") / n_groups).join(
        pl.DataFrame({"group_id": range(n_groups)}), how="cross"
    )

    rows = tc.frontier_verdict(records, group_bits)

    says = rows["reason"].str.contains("under 20 test groups")
    assert says.to_list() == [few and low is not None for low in rows["conf_low"]]
    assert rows["conf_low"].count() == 3


V6 = {"c0": [3, 0, 0, 0], "a0-0": [1, 2, 2, 1], "b0-0": [2, 2, 0, 3]}


def test_v6_the_bootstrap():
    counts = np.array([[1, 1, 1, 1], [2, 0, 1, 1], [0, 0, 2, 2], [0, 3, 1, 0], [4, 0, 0, 0]])
    drawn, rule = {name: counts @ bits for name, bits in V6.items()}, FrontierRule(min_count=1)
    bins = fit_frontier(table({0: ([6], [7])}, []), ["a", "b"], rule, "test")

    gaps = resampled_frontier(bins, rule, drawn)[0] - drawn["c0"]

    assert gaps == pytest.approx([3.05, -0.9, 6, 6.1, -7.8])
    assert gap_bounds(gaps)[0] == pytest.approx(-6.42)


def group_bits():
    rows = [(name, f"g{i}", bits) for name, row in V6.items() for i, bits in enumerate(row)]
    return pl.DataFrame(rows[::-1], ["record_id", "group_id", "bits"], orient="row")


def test_the_bound_is_that_of_resumming_the_drawn_groups_one_draw_at_a_time():
    records = table({0: ([6], [7])}, [(0, 3, 3)])

    (row,) = tc.frontier_verdict(records, group_bits(), min_count=1, seed=4).to_dicts()

    own, *nulls = map(np.array, V6.values())
    draws = np.random.default_rng(4).integers(0, 4, size=(1000, 4))
    gaps = [np.quantile([n[d].sum() for n in nulls], 0.05) - own[d].sum() for d in draws]
    assert (row["conf_low"], row["conf_high"]) == pytest.approx(np.quantile(gaps, [0.05, 0.95]))
    assert (row["estimate"], row["verdict"]) == (pytest.approx(3.05), "test_gap_lcb_nonpositive")


def test_v8_the_bound_of_a_hit_rate():
    counts = pl.DataFrame({"hits": [28, 29, 187, 188, 0], "n": [28, 29, 200, 200, 9]})

    low, high = clopper_pearson(counts["hits"].to_numpy(), counts["n"].to_numpy(), ALPHA)

    expected = [0.898534, 0.901855, 0.898643, 0.904599, 0]
    assert low == pytest.approx(expected, abs=1e-6)
    assert high == pytest.approx(
        [binomtest(k, n).proportion_ci(0.9).high for k, n in counts.rows()]
    )
    assert LEAST_UNITS == 29


_FAMILY = st.lists(st.integers(0, 50), min_size=1, max_size=4)


@given(st.dictionaries(st.integers(0, 20), st.tuples(_FAMILY, _FAMILY), min_size=1), st.randoms())
def test_the_frontier_falls_keeps_its_mean_and_ignores_the_order_of_rows(nulls, random):
    records = table(nulls, [])
    order = random.sample(range(len(records)), len(records))

    bins = tc.null_frontier(records, min_count=1)

    assert_frame_equal(bins, tc.null_frontier(records[order], min_count=1))
    own = bins.filter(split="test")
    assert (own["frontier"].diff().drop_nulls() <= 1e-12).all()
    assert own["frontier"].mean() == pytest.approx(own["quantile"].mean())


def test_the_larger_family_is_thinned_in_the_order_of_the_published_hash():
    from hashlib import sha256

    records = table({6: ([100], range(10))}, [])
    digest = lambda i: sha256(f"0||shift||6||b||b6-{i}".encode()).hexdigest()  # noqa: E731

    bins = tc.null_frontier(records, min_count=1, quantile=0).filter(split="shift")

    assert bins.select("k", "frontier").row(0) == (1, min(range(10), key=digest))


def test_the_command_judges_a_file(cli, tmp_path):
    table({0: ([6], [7])}, [(0, 3, 3)]).write_csv(tmp_path / "records.csv", separator=";")
    group_bits().write_parquet(tmp_path / "groups.parquet")
    command = "frontier", tmp_path / "records.csv", "--min-count", 1, "--format", "csv"

    def read(*more):
        return pl.read_csv(io.StringIO(cli(*command, *more).out))

    assert read()["verdict"].to_list() == ["supported"]
    assert read("--group-bits", tmp_path / "groups.parquet")["kind"].to_list() == ["null_gap"]
    assert read("--bins")["frontier"].to_list() == pytest.approx([6.05, 6.05])
    assert "quantile is 5.0" in cli(*command, "--quantile", 5, status=2).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda t: [t.drop("l_struct")], "no column 'l_struct'"),
        (lambda t: [pl.concat([t, t.tail(1)])], "two records have the record_id 'c0'"),
        (lambda t: [t.filter(arm="candidate")], "there is no null"),
        (lambda t: [t.head(2)], "no record has the arm `candidate`"),
        (lambda t: [t.with_columns(n_test=pl.Series([4, 4, 5]))], "n_test must be one"),
        (lambda t: [t.with_columns(l_struct=pl.Series([0, None, 0]))], "row 2: l_struct is empty"),
        (lambda t: [t, group_bits()[1:]], "one row for the record b0-0 in each test group"),
        (
            lambda t: [t, group_bits().with_columns(bits=1)],
            "a0-0 sum to 4, but its l_res_test is 6",
        ),
    ],
)
def test_a_faulty_table_is_refused_by_name(arguments, message):
    with pytest.raises(tc.InputError, match=message):
        tc.frontier_verdict(*arguments(table({0: ([6], [7])}, [(0, 3, 3)])))


def test_a_verb_takes_a_store_its_path_or_its_tables():
    store = tc.open("mdl-gpt2-ioi")
    tables = {table.name: store.table(table.name) for table in TABLES}

    expected = tc.mdl_accounting(store)

    for source in (store.path, "mdl-gpt2-ioi", tables):
        assert_frame_equal(tc.mdl_accounting(source), expected)
    with pytest.raises(tc.InputError, match="its path or a dict of its tables, not DataFrame"):
        tc.mdl_accounting(tables["mdl_runs"])
