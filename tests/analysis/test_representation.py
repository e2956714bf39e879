"""Each measure finds a planted signal, stays at chance on noise, and agrees with a peer."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import stats
from scipy.spatial.distance import pdist, squareform
from sklearn.feature_selection import mutual_info_classif
from sklearn.neighbors import NearestNeighbors

import tidycircuits as tc
from tidycircuits.core.result import VOCABULARY

RANKS = pl.DataFrame({"condition": list("abcd"), "rank": [1, 2, 3, 4]})


def vectors(signal=0.0, *, n=60, d=12, draws=3, n_tokens=None, seed=0):
    """Four conditions, `signal` apart along one axis. With `n_tokens`, each condition has so many
    answers of its own, and a prompt's vector is nearly its answer's random one.
    """
    random = np.random.default_rng(seed)
    parts = []
    for draw in range(draws):
        for rank, condition in enumerate("abcd"):
            answers = np.arange(n) % (n_tokens or n)
            x = random.normal(size=(n, d))
            if n_tokens:
                x = random.normal(size=(n, d))[answers] + 0.01 * x
            x[:, 0] += signal * rank
            columns = {"prompt": range(n), "answer": answers + 1000 * rank, "vector": x}
            names = {"condition": condition, "draw": draw, "layer": 0, "site": "residual"}
            parts.append(pl.DataFrame(columns | names))
    return pl.concat(parts)


def estimate(rows, term=None):
    return (rows.filter(term=term) if term else rows)["estimate"].mean()


# The verb, its term, its value on noise with a tolerance, and its least value on the signal.
MEASURES = {
    "purity": (tc.knn_purity, "purity", 0.25, 0.03, 0.8),
    "probe": (tc.linear_probe, "accuracy", 0.25, 0.06, 0.8),
    "separation": (tc.separation, "separation", 0, 0.02, 3),
    "information": (tc.mutual_information, "bits", 0, 0.08, 1.3),
    "direction": (lambda v, **k: tc.frequency_direction(v, RANKS, **k), "r_squared", 0, 0.1, 0.9),
    "rsa": (lambda v, **k: tc.rsa(v, RANKS, **k), "correlation", 0, 0.6, 0.9),
    "selectivity": (
        lambda v, **k: tc.mlp_selectivity(v, site="residual", **k),
        "selective",
        0.01,
        0.05,
        1 / 12 - 1e-9,
    ),
}


@pytest.mark.parametrize("name", MEASURES)
def test_a_measure_is_at_chance_on_noise_and_finds_a_planted_signal(name):
    verb, term, chance, tolerance, least = MEASURES[name]

    noise = verb(vectors()).filter(term=term)
    planted = verb(vectors(5, draws=2))

    assert estimate(noise) == pytest.approx(chance, abs=tolerance)
    assert noise["chance"].item() == pytest.approx(chance, abs=0.01)
    assert estimate(planted, term) > least
    assert noise.columns == ["site", "layer", *VOCABULARY, "chance"]
    assert noise.select("n", "unit").row(0) == (3, "draw")


@pytest.mark.parametrize("name", [name for name in MEASURES if name != "rsa"])
def test_repeated_tokens_fool_only_the_published_measure(name):
    verb, term, chance, *_ = MEASURES[name]
    data = vectors(n_tokens=10, d=40, draws=1)

    assert estimate(verb(data), term) < chance + 0.15
    assert estimate(verb(data, as_published=True), term) > chance + 0.35


def test_the_shuffled_control_stays_at_chance_beside_a_perfect_probe():
    rows = tc.linear_probe(vectors(50, d=1, draws=2))

    assert estimate(rows, "accuracy") == 1
    assert estimate(rows, "bits") == pytest.approx(2)
    assert estimate(rows, "shuffled") == pytest.approx(0.25, abs=0.07)


def test_a_probe_that_confuses_two_of_three_conditions_has_its_closed_forms():
    data = vectors(n=10, draws=1).filter(pl.col("condition") != "d")
    # Only `a` stands apart, so in each fold all prompts of `b` and `c` get one answer.
    data = data.with_columns(vector=(data["condition"] == "a").to_numpy()[:, None].astype(float))

    rows = tc.linear_probe(data)

    assert estimate(rows, "accuracy") == pytest.approx(2 / 3)
    assert estimate(rows, "bits") == pytest.approx(np.log2(3) - 2 / 3)


def test_purity_information_and_selectivity_agree_with_other_libraries():
    data = vectors(1, draws=1)
    x, labels = data["vector"].to_numpy(), data["condition"].to_numpy()
    near = NearestNeighbors(n_neighbors=10).fit(x).kneighbors(return_distance=False)
    line = data.with_columns(vector=x[:, :1])
    nats = mutual_info_classif(x[:, :1], labels, n_neighbors=10, random_state=0)[0]
    p = stats.f_oneway(*(x[labels == c] for c in "abcd")).pvalue

    assert estimate(tc.knn_purity(data)) == pytest.approx((labels[near] == labels[:, None]).mean())
    assert estimate(tc.mutual_information(line), "bits") == pytest.approx(
        nats / np.log(2), abs=1e-3
    )
    assert estimate(tc.mlp_selectivity(data, site="residual")) == (p < 0.01).mean()


@given(st.integers(0, 1000), st.integers(2, 9))
def test_separation_is_the_mean_over_pairs_of_prompts_with_different_answers(seed, n_answers):
    data = vectors(1, n=9, d=3, draws=1, seed=seed).with_columns(pl.col("answer") % n_answers)
    x, answers = data["vector"].to_numpy().astype(np.float32), data["answer"].to_numpy()
    x, rows = x - x.mean(0), [np.flatnonzero(data["condition"] == c) for c in "abcd"]
    m = [
        [np.mean([x[i] @ x[j] for i in a for j in b if answers[i] != answers[j]]) for b in rows]
        for a in rows
    ]
    distances = [m[a][a] + m[b][b] - 2 * m[a][b] for a in range(4) for b in range(a)]

    expected = np.mean(distances) / np.mean([x[a].var(0, ddof=1).sum() for a in rows])
    assert estimate(tc.separation(data)) == pytest.approx(expected, abs=1e-4)


def test_equal_vectors_share_their_places_as_neighbours():
    data = vectors(draws=1)
    data = data.with_columns(vector=(np.arange(len(data)) % 2)[:, None] * np.ones(3))

    assert estimate(tc.knn_purity(data)) == pytest.approx(29 / 119)


@pytest.mark.parametrize("dimension", [2, 5])
def test_the_dimension_of_a_sphere_is_found_in_a_wider_space(dimension):
    data = vectors(n=300, d=dimension + 1, draws=1)
    x = data["vector"].to_numpy()
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(30, dimension + 1)))[0]
    data = data.with_columns(vector=x / np.linalg.norm(x, axis=1, keepdims=True) @ basis.T)

    assert estimate(tc.intrinsic_dimension(data)) == pytest.approx(dimension, rel=0.1)
    assert estimate(tc.intrinsic_dimension(data, as_published=True)) > 10 * dimension


def test_sparsity_has_its_closed_forms():
    noise = vectors(d=200, draws=1).with_columns(site=pl.lit("mlp_pre"))
    one, every = (
        noise.with_columns(vector=x) for x in (np.eye(240)[:, ::-1].copy(), np.ones((240, 9)))
    )

    assert estimate(tc.mlp_sparsity(noise)) == pytest.approx(np.sqrt(2) - 1, abs=0.01)
    assert estimate(tc.mlp_sparsity(one)) == pytest.approx(239 / 240)
    assert estimate(tc.mlp_sparsity(every)) == 0


def circuits(**found):
    """The model's vectors, and those of circuits made from them by the given functions."""
    model = vectors(1, d=30, draws=1).with_columns(kind=pl.lit("full"), found_on=None)
    parts = [
        model.with_columns(
            kind=pl.lit("discovered"),
            found_on=pl.lit(name),
            vector=make(model["vector"].to_numpy()),
        )
        for name, make in found.items()
    ]
    return pl.concat([model, *parts], how="vertical_relaxed").sample(
        fraction=1, shuffle=True, seed=0
    )


def test_cka_matches_prompts_and_is_the_unbiased_estimator():
    random = np.random.default_rng(1)
    turn, noise = np.linalg.qr(random.normal(size=(30, 30)))[0], random.normal(size=(240, 30))
    data = circuits(
        noisy=lambda x: x + noise, rotated=lambda x: 3 * x @ turn, unrelated=lambda _: noise
    )
    x = vectors(1, d=30, draws=1)["vector"].to_numpy()

    def u_centred(x):  # Szekely and Rizzo's, of squared distances
        d, n = squareform(pdist(x, "sqeuclidean")), len(x)
        u = d - (d.sum(0) + d.sum(1)[:, None]) / (n - 2) + d.sum() / (n - 1) / (n - 2)
        return squareform(u, checks=False) / np.linalg.norm(squareform(u, checks=False))

    noisy, rotated, unrelated = tc.linear_cka(data)["estimate"]
    assert noisy == pytest.approx(u_centred(x) @ u_centred(x + noise), abs=1e-5)
    assert (rotated, unrelated) == pytest.approx((1, 0), abs=0.02)
    between = tc.linear_cka(data, against="circuits").filter(found_on="noisy", other="rotated")
    assert estimate(between) == pytest.approx(noisy, abs=1e-5)
    assert estimate(tc.linear_cka(data, as_published=True)) > 0.25  # though the rows are unrelated


def test_cka_of_layers_compares_each_with_the_one_before():
    first = vectors(draws=1)
    layers = [first, first.with_columns(layer=1), vectors(draws=1, seed=1).with_columns(layer=2)]

    rows = tc.linear_cka(pl.concat(layers, how="vertical_relaxed"), against="layers")

    assert dict(rows.select("layer", "estimate").rows()) == pytest.approx({1: 1, 2: 0}, abs=0.03)


def test_selectivity_is_preserved_only_in_the_same_neurons():
    data = circuits(moved=lambda x: np.roll(x, 7, 1), same=lambda x: 2 * x)

    moved, same = tc.selectivity_preservation(data, site="residual")["estimate"]

    assert same == pytest.approx(1) and abs(moved) < 0.4


def test_the_order_of_rows_and_laziness_change_nothing():
    data = vectors(1, n=20, draws=2)

    shuffled = data.sample(fraction=1, shuffle=True, seed=0).cast({"draw": str}).lazy()

    assert_frame_equal(tc.linear_probe(shuffled), tc.linear_probe(data))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda v: v.filter(condition="a"), "needs two conditions"),
        (lambda v: v.with_columns(answer=pl.col("prompt") % 2), "pass the group prompt"),
        (lambda v: v.with_columns(vector=np.ones((len(v), 3))), "the same vector"),
    ],
)
def test_what_cannot_be_probed_is_null_with_its_reason(change, reason):
    rows = tc.linear_probe(change(vectors(draws=1)))

    assert rows["estimate"].count() == 0 and reason in rows["reason"][0]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([1.0, float("nan")], "prompt 2.*NaN"),
        ([1.0], "prompt 2.*not as long"),
        (None, "prompt 2.*empty"),
    ],
)
def test_a_bad_vector_is_named(bad, message):
    data = pl.DataFrame(
        {
            "condition": list("aabb"),
            "prompt": range(4),
            "vector": [[0.0, 1.0], [1.0, 0.0], bad, [2.0, 2.0]],
        }
    )

    with pytest.raises(tc.InputError, match=message):
        tc.separation(data)


@pytest.mark.parametrize("by", ["draw", "vector"])
def test_the_unit_and_the_data_make_no_groups(by):
    with pytest.raises(tc.InputError, match=f"`by` cannot be {by}"):
        tc.separation(vectors(n=5), by=by)


def test_convergence_needs_a_right_answer_that_stays():
    curves = {0: [0.1, 0.8, 0.2, 0.8], 1: [0.0, 0.1, 0.9, 0.9], 2: [0.01, 0.01, 0.01, 0.01]}
    rows = [("a", p, i, x, x > 0.5) for p, curve in curves.items() for i, x in enumerate(curve)]
    lens = pl.DataFrame(rows, ["condition", "prompt", "layer", "prob", "correct"], orient="row")

    assert estimate(tc.convergence_depth(lens), "depth") == (3 + 2) / 2 / 4
    assert estimate(tc.convergence_depth(lens, as_published=True), "layer") == (1 + 2 + 0) / 3


def test_a_layer_that_adds_nothing_counts_only_as_published():
    rows = [
        (0, "attention", 0.002),
        (0, "attention", -0.001),
        (0, "mlp", 0.0),
        (1, "attention", -1.0),
        (1, "mlp", 3.0),
    ]
    data = pl.DataFrame(rows, ["layer", "component", "logit"], orient="row").with_columns(
        condition=pl.lit("a"), prompt=0
    )

    assert estimate(tc.direct_attribution(data), "attention_share") == pytest.approx(1.001 / 4.001)
    assert (
        estimate(tc.direct_attribution(data, as_published=True), "attention_share")
        == (1 + 0.25) / 2
    )


def test_planted_roles_are_named_and_enriched():
    scores = [
        (0.9, 0, 0, 0, 1),
        (0, 0.5, 0, 0, 2),
        (0, 0, 0.4, 0, 2),
        (0, 0, 0, 0.4, 2),
        (0.05, 0.05, 0.05, 0.05, 4),
        (0.33, 0.21, 0, 0, 3.5),  # two scores pass, and neither leads
    ]
    attention = pl.DataFrame(
        [("m", "a", 0, i, *map(float, row)) for i, row in enumerate(scores)],
        [
            "model",
            "condition",
            "layer",
            "head",
            "bos",
            "previous",
            "duplicate",
            "induction",
            "entropy",
        ],
        orient="row",
    )
    uses = {"a0.h3": 15, "a0.h1": 12, "a0.h0": 11}
    edges = pl.DataFrame(
        [("m", f"c{i % 5}", i // 5, "input", dst) for dst, n in uses.items() for i in range(n)],
        ["model", "condition", "draw", "src", "dst"],
        orient="row",
    )

    roles = ["bos_sink", "previous_token", "duplicate_token", "induction", "diffuse", "diffuse"]
    assert tc.head_roles(attention)["role"].to_list() == roles
    assert tc.head_roles(attention, as_published=True)["role"][2:4].to_list() == [
        "induction",
        "diffuse",
    ]
    assert tc.head_universality(edges).filter("universal")["head"].to_list() == [1, 3]
    induction = tc.role_enrichment(attention, edges).filter(role="induction")
    assert induction["p_value"].item() == pytest.approx(stats.fisher_exact([[1, 0], [1, 4]]).pvalue)


def test_sink_ablation_averages_samples_then_circuits_then_draws(tmp_path):
    # The accuracy intact, without sinks, and without each of two samples of random edges.
    accuracies = {
        ("a", 1): (0.9, 0.8, 0.5, 0.3),
        ("b", 1): (0.7, 0.6, 0.6, 0.4),
        ("a", 2): (1.0, 0.9, 0.2, 0.4),
        ("b", 2): (0.8, 0.7, 0.7, 0.5),
        ("a", 3): (0.8, 0.4, 0.4, 0.4),
        ("b", 3): (0.6, 0.6, 0.5, 0.3),
    }
    kinds = [
        ("discovered", None),
        ("without_sinks", None),
        ("without_random", 1),
        ("without_random", 2),
    ]
    rows = [("discovered", None, "a", 4, "a", 0.1)]  # a draw in which no sinks were deleted
    for (condition, draw), values in accuracies.items():
        other = "b" if condition == "a" else "a"
        for (kind, replicate), value in zip(kinds, values, strict=True):
            rows.append((kind, replicate, condition, draw, condition, value))
            rows.append((kind, replicate, condition, draw, other, 0.0))
    columns = ["kind", "replicate", "condition", "draw", "test_condition", "accuracy"]
    metrics = pl.DataFrame(rows, columns, orient="row").with_columns(model=pl.lit("toy"))
    metrics.write_csv(tmp_path / "metrics.csv")
    tc.import_files(tmp_path / "store", [tmp_path / "metrics.csv"])

    result = tc.analyze(tc.open(tmp_path / "store"), "sinks")

    per_draw = {
        "intact": [0.8, 0.9, 0.7],
        "without_sinks": [0.7, 0.8, 0.5],
        "without_random": [0.45, 0.45, 0.4],
        "difference": [0.25, 0.35, 0.1],
    }
    assert result["term"].to_list() == list(per_draw)
    assert result["n"].to_list() == [3] * 4
    assert result["estimate"].to_list() == pytest.approx([np.mean(x) for x in per_draw.values()])
    assert result["std_error"].to_list() == pytest.approx([stats.sem(x) for x in per_draw.values()])
    interval = stats.ttest_1samp(per_draw["difference"], 0).confidence_interval()
    difference = result.filter(term="difference")
    assert difference.select("conf_low", "conf_high").row(0) == pytest.approx(tuple(interval))


def test_universal_heads_are_counted_as_in_the_reference(published):
    rows = tc.head_universality(published("edges"))

    counts = rows.group_by("model", maintain_order=True).agg(pl.col("universal").sum(), pl.len())
    assert counts.drop("model").rows() == [(37, 48), (84, 144), (169, 384)]
