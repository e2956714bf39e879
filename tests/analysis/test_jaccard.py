from itertools import combinations, permutations, product

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tidycircuits as tc
from designs import EDGES, edge_frame, random_circuits, term


def cross_draw_pairs(circuits):
    for a, b in combinations(circuits, 2):
        if a[1] != b[1]:
            yield a, b, len(circuits[a] & circuits[b]) / len(circuits[a] | circuits[b])


def plain_gap(circuits):
    pairs = list(cross_draw_pairs(circuits))
    within, between = ([j for a, b, j in pairs if (a[0] == b[0]) == same] for same in (True, False))
    return np.mean(within) - np.mean(between)


def plain_regression(circuits):
    pairs = list(cross_draw_pairs(circuits))
    design = [[a[0] == b[0], *(c in (a, b) for c in circuits)] for a, b, _ in pairs]
    return sm.OLS([j for *_, j in pairs], np.array(design, float)).fit().params[0]


def plain_jackknife(circuits, statistic):
    """The estimate, and its standard error from Tukey's pseudovalues over draws."""
    draws = {draw for _, draw in circuits}
    estimate = statistic(circuits)
    rests = [{cell: kept for cell, kept in circuits.items() if cell[1] != d} for d in draws]
    n = len(draws)
    return estimate, stats.sem([n * estimate - (n - 1) * statistic(rest) for rest in rests])


@pytest.mark.parametrize("missing", [None, ("c1", 2)])
@pytest.mark.parametrize("name", ["within", "between"])
def test_the_means_leave_out_one_draw_at_a_time(name, missing):
    circuits = random_circuits(3, 4, specific=0.5)
    circuits.pop(missing, None)

    row = term(tc.jaccard_gap(edge_frame(circuits)), name)

    def mean(some):
        pairs = cross_draw_pairs(some)
        return np.mean([j for a, b, j in pairs if (a[0] == b[0]) == (name == "within")])

    expected = stats.t.interval(0.95, 3, *plain_jackknife(circuits, mean))
    assert (row["conf_low"], row["conf_high"]) == pytest.approx(expected)


def test_two_draws_give_a_gap_and_a_test_but_no_interval():
    result = tc.jaccard_gap(edge_frame(random_circuits(5, 2, specific=0.9)))

    gap = term(result, "gap")
    assert gap["p_value"] == pytest.approx(1 / 120)
    assert (gap["conf_low"], gap["reason"]) == (None, "an interval needs three draws")
    assert "leaves out how draws differ" in term(result, "within")["reason"]


@pytest.mark.parametrize("as_published", [False, True])
def test_identical_circuits_have_a_gap_of_exactly_zero_and_no_interval(as_published):
    circuits = {cell: {1, 2, 3} for cell in product("abcde", (1, 2, 3))}

    result = tc.jaccard_gap(edge_frame(circuits), as_published=as_published)

    assert result["estimate"].to_list() == [1, 1, 0]
    assert result["conf_low"].is_null().all()
    assert result["reason"].str.contains("nothing varies").all()


@pytest.mark.parametrize("missing", [None, ("c1", 2)])
def test_the_gap_equals_a_plain_regression_and_a_plain_permutation_test(missing):
    circuits = random_circuits(3, 3, specific=0.15)
    circuits.pop(missing, None)

    gap = term(tc.jaccard_gap(edge_frame(circuits)), "gap")

    estimate, error = plain_jackknife(circuits, plain_regression)
    assert (gap["estimate"], gap["conf_low"], gap["conf_high"]) == pytest.approx(
        (estimate, *stats.t.interval(0.95, 4, estimate, error))
    )
    draws = [[cell for cell in circuits if cell[1] == d] for d in (1, 2, 3)]
    null = [
        plain_gap(
            {
                new: circuits[old]
                for cells, order in zip(draws, orders, strict=True)
                for new, old in zip(cells, order, strict=True)
            }
        )
        for orders in product(*map(permutations, draws))
    ]
    assert gap["p_value"] == pytest.approx(np.mean(np.array(null) >= plain_gap(circuits) - 1e-12))
    assert (gap["reason"] is None) == (missing is None)


def layer_of(edge):
    _, dst = EDGES[edge]
    return dst if dst == "logits" else dst[1]  # as in a2.h0 and m2


def test_each_layer_has_the_overlaps_of_the_edges_into_it(tmp_path):
    circuits = random_circuits(3, 3, specific=0.5)
    circuits["c0", 1] = {edge for edge in circuits["c0", 1] if layer_of(edge) != "2"}
    edge_frame(circuits).write_csv(tmp_path / "edges.csv")
    tc.import_files(tmp_path / "store", [tmp_path / "edges.csv"])

    result = tc.analyze(tc.open(tmp_path / "store"), "jaccard-by-layer")

    layers = ["0", "1", "2", "3", "logits"]
    assert result.select("layer", "term").rows() == list(
        product(layers, ["within", "between", "gap"])
    )
    for layer in layers:
        into_layer = {
            cell: {edge for edge in kept if layer_of(edge) == layer}
            for cell, kept in circuits.items()
        }
        pairs = list(cross_draw_pairs(into_layer))
        within = np.mean([index for a, b, index in pairs if a[0] == b[0]])
        between = np.mean([index for a, b, index in pairs if a[0] != b[0]])
        rows = result.filter(layer=layer)
        assert rows["estimate"].to_list() == pytest.approx([within, between, within - between])
        assert rows["n"].to_list() == [9, 9, 9]


def test_only_the_layer_in_which_conditions_differ_has_a_gap():
    rows = []
    for head, condition in enumerate("abcd"):
        for draw in (1, 2, 3):
            rows.append((condition, draw, "input", "a0.h0"))
            rows.append((condition, draw, "a0.h0", f"a1.h{head}"))
    edges = pl.DataFrame(rows, ["condition", "draw", "src", "dst"], orient="row")

    gaps = tc.jaccard_by(edges, "layer").filter(term="gap")

    assert gaps["layer"].to_list() == ["0", "1"]
    assert gaps["estimate"].to_list() == pytest.approx([0, 1])
    # Of the 24 * 24 ways to label the second and third draws, one matches the first.
    assert gaps["p_value"].to_list() == pytest.approx([1, 1 / 24**2])


@given(seed=st.integers(0, 999))
def test_the_order_of_rows_changes_nothing(seed):
    edges = edge_frame(random_circuits(3, 2, seed=seed))

    shuffled = edges.sample(fraction=1, shuffle=True, seed=seed).lazy()

    assert tc.jaccard_gap(shuffled).equals(tc.jaccard_gap(edges))


def test_twenty_conditions_are_sampled_and_the_p_value_is_never_zero():
    gap = term(tc.jaccard_gap(edge_frame(random_circuits(20, specific=0.5))), "gap")

    assert gap["p_value"] == 1 / 10_000


def test_small_designs_give_estimates_and_say_why_there_is_no_test():
    two = term(tc.jaccard_gap(edge_frame(random_circuits(2, 3, specific=0.9))), "gap")
    one = tc.jaccard_gap(edge_frame(random_circuits(4, 1)))

    assert two["conf_low"] > 0
    assert two["p_value"] is None
    assert "no p-value below 0.25" in two["reason"]
    assert term(one, "between")["estimate"] == pytest.approx(1 / 3, abs=0.05)
    assert term(one, "gap")["estimate"] is None
    assert "one draw" in term(one, "gap")["reason"]


def test_settings_and_replicates_are_never_pooled():
    parts = [
        edge_frame(random_circuits(seed=i)).with_columns(method=pl.lit(method), seed=seed)
        for i, (method, seed) in enumerate([("acdc", 0), ("acdc", 1), ("eap", 0)])
    ]

    gaps = tc.jaccard_gap(pl.concat(parts), by="model").filter(term="gap")

    assert gaps.select("discovery", "seed", "n").rows() == [
        ("acdc", 0, 12),
        ("acdc", 1, 12),
        ("eap", 0, 12),
    ]
    assert gaps["estimate"].to_list() == [term(tc.jaccard_gap(p), "gap")["estimate"] for p in parts]
    a_seed_per_draw = tc.jaccard_gap(parts[0].with_columns(seed="draw"))
    assert a_seed_per_draw.equals(tc.jaccard_gap(parts[0]))


def test_an_empty_circuit_overlaps_nothing_and_two_have_no_index():
    circuits = random_circuits(3, 2) | {("c0", 1): set()}

    def gap():
        sizes = [("toy", *cell, len(kept)) for cell, kept in circuits.items()]
        listed = pl.DataFrame(sizes, ["model", "condition", "draw", "n_edges"], orient="row")
        return term(tc.jaccard_gap(edge_frame(circuits), circuits=listed), "gap")

    assert gap()["estimate"] == pytest.approx(plain_gap(circuits))
    circuits["c1", 2] = set()
    assert gap()["estimate"] is None
    assert "empty" in gap()["reason"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda e: e.rename({"draw": "draws"}), "no column 'draw'; did you mean 'draws'"),
        (lambda e: pl.concat([e, e.head(1)]), "duplicate key"),
        (
            lambda e: e.with_columns(
                port=pl.when(draw=1).then(pl.lit("q")).otherwise(pl.lit("joint"))
            ),
            "different graphs",
        ),
        (lambda e: e.to_dicts(), "expected a frame of Polars, pandas or Arrow"),
    ],
)
def test_bad_frames_are_refused(spoil, message):
    with pytest.raises(tc.InputError, match=message):
        tc.jaccard_gap(spoil(edge_frame(random_circuits())))
