"""The paper's other figures, at the precision at which they are printed: 70m, 160m, then 410m."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import tidycircuits as tc

MODELS = ["pythia-70m", "pythia-160m", "pythia-410m"]
PAPER = (("as_published", True),)
ZERO = (*PAPER, ("ablation", "zero"))


def assert_printed(values, printed):
    numbers = printed.replace("/", " ").split()
    assert len(values) == len(numbers)
    for value, text in zip(values, numbers, strict=True):
        assert value == pytest.approx(
            float(text), abs=0.5001 * 10 ** -len(text.partition(".")[2])
        ), values


def per_model(rows, expression):
    return [rows.filter(model=model).select(expression).item() for model in MODELS]


@pytest.fixture(scope="module")
def analysis(published_store):
    return cache(lambda name, options=(): tc.analyze(published_store, name, **dict(options)))


@pytest.mark.parametrize(
    ("name", "options", "chosen", "printed"),
    [
        (
            "size",
            (),
            {},
            "389 398 417 419 424 / 1451 1478 1400 1331 1372 / 3976 3813 3447 3296 3375",
        ),
        (
            "jaccard-by-component",
            PAPER,
            {"term": "within"},
            ".699 .925 .985 / .478 .715 .957 / .344 .552 .869",
        ),
        (
            "jaccard-by-component",
            PAPER,
            {"term": "between"},
            ".657 .910 .971 / .440 .695 .928 / .328 .540 .844",
        ),
        (
            "sharing",
            (),
            {"term": "edges"},
            "77 54 47 53 302 / 631 408 296 283 713 / 2792 1436 965 709 1303",
        ),
        ("sharing", (), {"term": "edges_at_least", "level": 3}, "402 1292 2976"),
        ("sharing", (), {"term": "into_heads", "level": 1}, ".93 .83 .75"),
        ("core", (), {"term": "core_fraction"}, ".737 .507 .364"),
        ("core", (), {"term": "common_fraction"}, ".655 .378 .243"),
        ("core", (), {"term": "majority_jaccard"}, ".876 .770 .700"),
        (
            "stability",
            (),
            {"scope": "all", "term": "share"},
            ".16 .13 .71 / .33 .22 .45 / .46 .24 .30",
        ),
        ("stability", (), {"scope": "universal", "in_draws": 3}, ".979 .959 .948"),
        ("stability", (), {"scope": "specific", "in_draws": 3}, ".012 .017 .016"),
        ("stability", (), {"term": "cramers_v"}, ".58 .54 .53"),
        ("stability", PAPER, {"scope": "one condition"}, ".87 .12 .01 / .87 .12 .01 / .89 .10 .01"),
        ("stability", PAPER, {"scope": "every condition", "in_draws": 3}, ".86 .69 .56"),
        ("anatomy", (), {"term": "edge_fraction"}, ".309 .123 .044"),
        ("anatomy", (), {"term": "skip_fraction"}, ".622 .802 .887"),
        ("anatomy", (), {"term": "head_participation"}, ".850 .682 .559"),
        ("anatomy", (), {"term": "head_entropy"}, ".907 .782 .719"),
        ("anatomy", (), {"term": "density"}, ".149 .078 .041"),
        ("anatomy", (), {"term": "diameter"}, "2.53 3.33 3.87"),
        ("anatomy", (), {"term": "clustering"}, ".713 .703 .687"),
        ("anatomy", (), {"term": "path_length"}, "1.71 1.89 2.01"),
        ("faithfulness", (), {"term": "model", "model": MODELS[0]}, ".301 .400 .502 .670 .596"),
        (
            "transfer-matrix",
            (),
            {"condition": "low"},
            ".243 .323 .359 .468 .433 / .890 .920 .919 .914 .905 / .947 .976 .978 .951 .964",
        ),
        (
            "transfer-matrix",
            (),
            {"condition": "very_high"},
            ".231 .327 .394 .550 .489 / .833 .887 .929 .951 .930 / .864 .929 .969 .963 .964",
        ),
        (
            "generalization",
            PAPER,
            {"method": "t interval"},
            "-.15 -.05 .01 .19 .12 / -.02 .01 .03 .06 .04 / -.02 .02 .02 .03 .03",
        ),
        ("asymmetry", (), {}, ".138 .160 -.021 / .057 .048 .008 / .047 .026 .021"),
        (
            "k-sweep",
            (),
            {"term": "value"},
            ".474 .453 .398 .352 .295 / .957 .944 .923 .854 .618 / .980 .978 .967 .9055 .514",
        ),
        ("k-sweep", (), {"term": "recovery", "sharing": 5}, ".714 .669 .533"),
        ("k-sweep", (), {"term": "recovery", "sharing": 3}, ".962 1.000 1.002"),
        ("k-sweep", (), {"term": "gap_closed", "sharing": 3}, ".993 1.009 1.009"),
        ("cross-draw", (), {"term": "ratio"}, ".990 .998 .999"),
        ("random", (), {"term": "random_boost"}, ".014 .028 .024"),
        ("granularity", (), {"term": "source"}, ".513 .954 .989"),
        ("granularity", (), {"term": "inflation"}, ".22 .34 .48"),
        ("ablations", (), {"ablation": "zero", "term": "own"}, ".353 .130 .001"),
        ("ablations", (), {"ablation": "zero", "term": "own_boost"}, "-.115 .127 .001"),
        ("ablations", (), {"ablation": "zero", "term": "cross_boost"}, "-.127 .127 .002"),
        ("transfer", PAPER, {"term": "boost_d"}, ".49 .42 .22"),
        # For 70m under zero ablation, the paper's 0.18 takes the core per draw, unlike its other d.
        ("transfer", ZERO, {"term": "boost_d", "model": MODELS[1]}, ".00"),
        ("transfer", ZERO, {"term": "boost_d", "model": MODELS[2]}, "-.16"),
        ("agreement", (), {"term": "agreement"}, ".899 .917 .954"),
        ("agreement", (), {"term": "kappa"}, ".78 .51 .49"),
    ],
)
def test_estimates(analysis, name, options, chosen, printed):
    assert_printed(analysis(name, options).filter(True, **chosen)["estimate"].to_list(), printed)


@pytest.mark.parametrize(
    ("name", "options", "chosen", "column", "printed"),
    [
        ("generalization", PAPER, {}, "p_value", ".22 .021 .030"),
        ("asymmetry", (), {"term": "circuit"}, "p_value", ".10 .29 .009"),
        ("critical-sharing", (), {}, "sharing", "3 3 3 3 2 / 3 3 3 3 3 / 3 3 4 4 4"),
        ("kruskal", (("value", "model_accuracy"),), {"model": MODELS[0]}, "statistic", "13.5"),
        ("kruskal", (("value", "model_accuracy"),), {"model": MODELS[0]}, "estimate", ".95"),
        ("kruskal", (*PAPER, ("value", "model_accuracy")), {"model": MODELS[0]}, "p_value", ".009"),
        ("kruskal", (("value", "accuracy"),), {"model": MODELS[0]}, "statistic", "12.7"),
        ("kruskal", (("value", "accuracy"),), {"model": MODELS[0]}, "estimate", ".87"),
        ("jonckheere", (("value", "model_accuracy"),), {"model": MODELS[0]}, "statistic", "3.84"),
        ("power", (("n_draws", (3,)),), {}, "formula_d", "1.22 1.45 1.02"),
        ("power", (("n_draws", (3,)),), {}, "formula_cles", ".81 .85 .76"),
        ("power", (("n_draws", (3,)),), {}, "formula_draws", "3 2 3"),
        ("power", (("n_draws", (3,)),), {}, "formula_power", "1.00 1.00 1.00"),
    ],
)
def test_other_columns(analysis, name, options, chosen, column, printed):
    assert_printed(
        analysis(name, options).filter(True, **chosen)[column].drop_nulls().to_list(), printed
    )


def test_features_equal_the_released_table(published_store, published):
    names = {
        "n_edges": "n_edges",
        "edge_fraction": "size_fraction",
        "skip_fraction": "skip_fraction",
        "head_fraction": "attn_fraction",
        "mlp_fraction": "mlp_fraction",
        "logits_fraction": "resid_fraction",
        "head_participation": "head_participation_rate",
        "active_heads": "active_heads",
        "edges_per_head": "mean_edges_per_head",
        "core_edges": "n_universal",
        "core_fraction": "universal_fraction",
        "model_accuracy": "base_accuracy",
        "accuracy": "circuit_accuracy",
        "kl": "circuit_kl_div",
        "retention": "retention_ratio",
        "completeness": "completeness",
    }
    key, features = ["model", "condition", "draw"], published_store.features

    ours = features.drop_nulls("rank").sort(key).select(list(names)).to_numpy()

    assert ours == pytest.approx(
        published("features").sort(key).select(names.values()).to_numpy(), abs=1e-6
    )
    for name, printed in {
        "model_accuracy": ".494 .959 .988",
        "accuracy": ".417 .922 .964",
        "retention": ".841 .962 .975",
        "kl": ".251 .292 .320",
    }.items():
        assert_printed(per_model(features, pl.col(name).mean()), printed)
    assert features["completeness"].min() >= 1 - 1 / 225 - 1e-9


def test_the_model_explains_most_of_the_variance_in_accuracy(analysis):
    assert analysis("variance")["estimate"][:3].to_list() == pytest.approx(
        [0.927, 0.032, 0], abs=1e-3
    )


def test_derived_circuits(published_store):
    edges = published_store.edges
    cores, outside = tc.combine_circuits(edges), tc.outside_core(edges)
    unions = tc.combine_circuits(edges, at_least="any")

    assert per_model(
        tc.combine_circuits(edges, over="draw", at_least="majority"), pl.len() / 5
    ) == pytest.approx([404, 1336, 3160], abs=0.5)
    assert_printed(per_model(outside, pl.len() / 15), "108 693 2279")
    assert_printed(per_model(tc.subtract_circuits(unions, cores), pl.len() / 3), "231 1617 5901")
    features = tc.circuit_features(
        cores.with_columns(kind=pl.lit("discovered"), condition=pl.lit("all"))
    )
    assert features["n_edges"].to_list() == [297, 297, 311, 694, 723, 723, 1283, 1301, 1324]
    assert (features["pieces"] == 1).all()
    nodes = pl.concat_list("src", "dst").explode().n_unique()
    assert_printed(np.divide(per_model(cores, nodes), per_model(edges, nodes)), ".91 .83 .68")


def test_pairs_of_circuits_and_of_conditions(analysis):
    rare, common = ["low", "medium"], ["high", "very_high"]
    pairs = analysis("pairs").filter(draw=pl.col("other_draw"))

    def inside(first, second):
        forward = pl.col("containment").filter(
            pl.col("condition").is_in(first), pl.col("other_condition").is_in(second)
        )
        back = pl.col("other_containment").filter(
            pl.col("condition").is_in(second), pl.col("other_condition").is_in(first)
        )
        return per_model(pairs, forward.append(back).mean())

    assert_printed(inside(common, rare), ".831 .737 .644")
    assert_printed(inside(rare, common), ".883 .687 .557")
    affinity = tc.spearman(analysis("condition-pairs"), "affinity", "rank_distance", by="model")
    assert_printed(affinity["estimate"], "-.93 -.77 -.37")


def test_figures_that_the_paper_computes_in_its_own_way(published_store):
    edges, edge = published_store.edges, ["model", "src", "dst"]
    unions = tc.combine_circuits(edges, over="draw", at_least="any")
    growth = np.divide(per_model(unions, pl.len() / 5), per_model(edges, pl.len() / 15))
    assert_printed(growth, "1.18 1.41 1.63")

    everywhere = edges.filter(pl.col("condition").n_unique().over(edge) == 5, condition="low")
    low_band = tc.draw_stability(everywhere).filter(scope="all", term="share")
    assert_printed(low_band["estimate"], ".08 .10 .82 / .12 .17 .71 / .17 .22 .60")

    own = published_store.metrics.filter(
        kind="discovered",
        metric="accuracy",
        ablation="resample",
        condition=pl.col("test_condition"),
    )
    same = pl.col("draw") == pl.col("test_draw")
    circuits = own.group_by("model", "condition", "draw", maintain_order=True).agg(
        own=pl.col("value").filter(same).mean(), other=pl.col("value").filter(~same).mean()
    )

    def ratio(rows):
        own, other = circuits.select("own", "other").to_numpy()[rows.astype(int)].mean(0)
        return other / own

    resampled = tc.bootstrap(
        circuits.with_row_index(),
        "index",
        statistic=ratio,
        interval="percentile",
        by="model",
        n_resamples=1999,
    )
    assert resampled["conf_low"].to_list() == pytest.approx([0.94, 0.99, 0.99], abs=0.01)
    assert resampled["conf_high"].to_list() == pytest.approx([1.05, 1.01, 1.01], abs=0.01)


def test_per_prompt_counts(analysis, published_store):
    joined_by_number = tc.agreement(published_store.outcomes.with_columns(test_draw=1))

    for rows, n, right, wrong in [
        (analysis("agreement"), 3375, "981 2692 3003", "1687 97 43"),
        (joined_by_number, 1125, "32 579 810", "168 0 0"),
    ]:
        assert_printed(rows.filter(term="always_right")["estimate"] * n, right)
        assert_printed(rows.filter(term="always_wrong")["estimate"] * n, wrong)
    assert per_model(analysis("bimodality"), (pl.col("p_value") < 0.05).sum()) == [0, 5, 0]
    assert per_model(analysis("bimodality"), (pl.col("estimate") > 0.555).sum()) == [75, 56, 31]


def test_the_control_circuit_is_best_on_few_test_sets(analysis):
    cells = analysis("transfer-matrix")

    best = cells.filter(
        pl.col("estimate") >= pl.col("estimate").max().over("model", "test_condition") - 1e-9
    )

    assert per_model(best, (pl.col("condition") == "control").sum()) == [4, 1, 1]


def test_the_threshold_rules(published):
    sweep = published("sweep").rename({"kl_div": "kl"})
    totals = dict(zip(MODELS, [1324, 11467, 80581], strict=True))
    sweep = sweep.with_columns(
        edge_fraction=pl.col("n_edges") / pl.col("model").replace_strict(totals)
    )

    marked = tc.pareto_front(sweep)

    assert marked["on_front"].equals(sweep["is_pareto_optimal"])
    assert marked.filter("smallest_faithful")["threshold"].to_list() == [1.58e-3, 1.58e-3, 6.31e-4]
    ranges = [(0.15, 0.35), (0.06, 0.15), (0.03, 0.08)]
    best = [
        tc.pareto_front(sweep.filter(model=m), size_range=r).filter("best_in_range")
        for m, r in zip(MODELS, ranges, strict=True)
    ]
    assert [choice["threshold"].item() for choice in best] == [1.58e-3, 6.31e-4, 1e-4]


def test_concordance_and_prediction_on_the_released_features(published):
    features = published("features")
    ranked = [
        "circuit_accuracy",
        "retention_ratio",
        "edge_fraction",
        "skip_fraction",
        "convergence_layer",
        "final_prob_correct",
    ]
    structural = [
        "edge_fraction",
        "skip_fraction",
        "attn_fraction",
        "mlp_fraction",
        "resid_fraction",
        "head_participation_rate",
        "active_heads",
        "mean_edges_per_head",
        "n_universal",
        "universal_fraction",
    ]
    representational = [
        "convergence_layer",
        "final_prob_correct",
        "peak_probe_accuracy",
        "peak_probe_layer",
        "peak_separation_ratio",
        "peak_mi_probe",
        "peak_mi_probe_layer",
        "peak_efficiency",
    ]

    assert_printed(tc.kendall_w(features, ranked, by="model")["estimate"], ".189 .033 .500")
    for predictors, printed in [
        (structural, "-.093 .283 -.200"),
        (representational, "-.258 .070 -.288"),
    ]:
        scores = tc.loo_prediction(
            features, "retention_ratio", predictors=predictors, by="model", as_published=True
        )
        assert_printed(
            per_model(scores.filter(pl.col("term") != "all"), pl.col("estimate").max()), printed
        )
