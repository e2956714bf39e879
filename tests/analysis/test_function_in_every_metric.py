"""Every functional verb in every metric, against plain arithmetic on the table's own arrays."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import optimize, stats

import tidycircuits as tc
from designs import metric_frame, term
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED

D = 4
K = 3
SAMPLES = 4
RANKS = pl.DataFrame({"condition": ["c0", "c1", "c2"], "rank": [1, 2, 3]})
STORED = {  # each from a made-up quality between 0 and 1
    "accuracy": lambda q: q,
    "top5_accuracy": np.sqrt,
    "prob": np.square,
    "kl": lambda q: -np.log(q),
    "logit_diff": lambda q: 8 * q - 3,
    "prob_diff": lambda q: 2 * q**3 - 0.2 * q - 0.8 * q**4 - 0.1,
}
BASES = {"faithfulness": "logit_diff"} | {
    f"faithfulness_{name}": name for name in ("logit_diff", "prob_diff", "kl")
}


def qualities():
    """Arrays [draw, circuit, test condition]. Entry d of `other` is tested on draw d + 1."""
    random = np.random.default_rng(0)

    def about(level, n_circuits=1):
        return np.reshape(level, (-1, 1)) + random.uniform(-0.04, 0.04, (D, n_circuits, K))

    return {
        "discovered": about(0.6, K) + 0.15 * np.eye(K),
        "source": about(0.8, K),
        "zero": about(0.3, K) + 0.1 * np.eye(K),
        "other": about(0.7, K),
        "complement": about(0.15, K),
        "core_plus_random": about(0.5, K),
        **{f"random {i}": about(0.2 + 0.18 * i, K) for i in range(SAMPLES)},
        "core": about([0.85, 0.8, 0.45], K),  # by level of sharing
        "full": about(0.95),
        "empty": about(0.1),
        "empty zero": about(0.06),
    }


QUALITY = qualities()


def table():
    rows = []
    for name, quality in QUALITY.items():
        kind = "discovered" if name in ("source", "zero", "other") else name.split()[0]
        of_a_draw = kind not in ("full", "empty")
        for (d, s, t), q in np.ndenumerate(quality):
            if name == "other" and s != t:
                continue
            row = {
                "model": "toy",
                "kind": kind,
                "condition": f"c{s}" if of_a_draw and kind != "core" else None,
                "draw": d + 1 if of_a_draw else None,
                "sharing": s + 1 if kind == "core" else None,
                "replicate": int(name[-1]) if kind == "random" else None,
                "test_condition": f"c{t}",
                "test_draw": (d + 1) % D + 1 if name == "other" else d + 1,
                "ablation": "zero" if "zero" in name else "resample",
                "granularity": "source" if name == "source" else "edge",
            }
            rows += [row | {"metric": metric, "value": of(q)} for metric, of in STORED.items()]
    return pl.DataFrame(rows, infer_schema_length=None)


TABLE = table()


class Plain:
    """What each term should be. Each method gives estimates in the order of the result's rows."""

    def __init__(self, metric):
        self.metric = metric
        self.sign = -1 if metric == "kl" else 1

    def scaled(self, name):
        of = STORED[BASES.get(self.metric, self.metric)]
        full = of(QUALITY["full"])
        empty = of(QUALITY["empty zero" if name == "zero" else "empty"])
        if name == "other":
            full = np.roll(full, -1, 0)
            empty = np.roll(empty, -1, 0)
        return (of(QUALITY[name]) - empty) / (full - empty)

    def level(self, name):
        return self.scaled(name) if self.metric in BASES else STORED[self.metric](QUALITY[name])

    def gain(self, name):
        return self.scaled(name) if self.metric == "kl" else self.level(name)

    def better(self, name):
        return self.sign * self.level(name)

    def transfer(self, name="discovered"):
        levels = self.level(name)
        better = self.better(name)
        core = self.better("core")[:, -1]
        advantage = own(better) - cross(better)
        boosts = [(own(better) - core).mean(), (cross(better) - core).mean()]
        return {
            "own": own(levels).mean(),
            "cross": cross(levels).mean(),
            "advantage": advantage.mean(),
            "worst_advantage": advantage.mean(0).max(),
            "own_boost": boosts[0],
            "cross_boost": boosts[1],
            "efficiency": boosts[1] / boosts[0],
        }

    def transfer_matrix(self):
        return {self.metric: self.level("discovered").mean(0)}

    def faithfulness(self):
        bounded = self.metric in ("accuracy", "top5_accuracy", "prob", "prob_diff")
        rest = self.level("complement").clip(0) if bounded else self.scaled("complement")
        return {
            "circuit": own(self.level("discovered")).mean(0),
            "model": self.level("full").mean(0),
            "retention": (own(self.gain("discovered")) / self.gain("full")[:, 0]).mean(0),
            "completeness": 1 - own(rest).mean(0),
        }

    def generalization_gap(self):
        return {"gap": (own(self.better("discovered")) - cross(self.better("discovered"))).mean(0)}

    def asymmetry(self):
        (low, up), (down, high) = self.better("discovered").mean(0)[::2, ::2]
        return {
            "total": up - down,
            "test_set": (up + high - low - down) / 2,
            "circuit": (low + up - down - high) / 2,
        }

    def cross_draw(self):
        return {
            "own": own(self.level("discovered")).mean(),
            "other": own(self.level("other")).mean(),
            "ratio": own(self.gain("other")).mean() / own(self.gain("discovered")).mean(),
        }

    def recovery(self):
        return (self.gain("core") / own(self.gain("discovered")).mean(0)).mean(0)

    def k_sweep(self):
        swept = self.level("core")
        circuit = own(self.level("discovered")).mean(0)
        return {
            "value": swept.mean((0, 2)),
            "recovery": self.recovery().mean(1),
            "gap_closed": ((swept - swept[:, -1:]) / (circuit - swept[:, -1:])).mean((0, 2)),
        }

    def critical_sharing(self):
        return {"recovery": [levels[levels >= 0.95][-1] for levels in self.recovery().T]}

    def random_baselines(self):
        circuit = own(self.better("discovered"))
        core = self.better("core")[:, -1]
        samples = np.array([own(self.better(f"random {i}")) for i in range(SAMPLES)])
        return {
            "excess": (circuit - samples).mean(),
            "percentile": (circuit > samples).mean(),
            "z": ((circuit - samples.mean(0)) / samples.std(0)).mean(),
            "own_boost": (circuit - core).mean(),
            "random_boost": (self.better("core_plus_random").mean(1) - core).mean(),
        }

    def derived_results(self):
        rest = self.level("complement")
        return {"own": own(rest).mean(), "cross": cross(rest).mean()}

    def granularity_gap(self):
        return {
            "edge": own(self.level("discovered")).mean(),
            "source": own(self.level("source")).mean(),
            "inflation": own(self.better("source") - self.better("discovered")).mean(),
        }

    def ablation_effects(self):
        both = [self.transfer(name) for name in ("discovered", "zero")]
        return {name: [terms[name] for terms in both] for name in ("own", "cross", "advantage")}


def own(values):
    return np.array([[m[t, t] for t in range(K)] for m in values])


def cross(values):
    return np.array([[np.delete(m[:, t], t).mean() for t in range(K)] for m in values])


VERBS = {
    name: getattr(tc, name)
    for name in (
        "transfer",
        "transfer_matrix",
        "faithfulness",
        "generalization_gap",
        "cross_draw",
        "k_sweep",
        "critical_sharing",
        "random_baselines",
        "granularity_gap",
        "ablation_effects",
    )
}
VERBS["asymmetry"] = partial(tc.asymmetry, conditions=RANKS)
VERBS["derived_results"] = lambda *a, **k: tc.derived_results(*a, **k).filter(kind="complement")
NUMBERS = ["n", "estimate", "std_error", "conf_low", "conf_high", "p_value"]
every_verb = pytest.mark.parametrize("verb", VERBS)


def with_values(rows, chosen, value):
    return rows.with_columns(value=pl.when(**chosen).then(value).otherwise("value"))


@every_verb
@pytest.mark.parametrize("metric", METRIC_NAMED)
def test_each_term_equals_plain_arithmetic_and_lies_in_its_interval(verb, metric):
    rows = VERBS[verb](TABLE, metric=metric)

    for name, expected in getattr(Plain(metric), verb)().items():
        found = rows.filter(term=name)
        assert found["estimate"].to_list() == pytest.approx(np.ravel(expected)), name
        holds = found["estimate"].is_between(found["conf_low"], found["conf_high"])
        assert holds.all(ignore_nulls=False), name


@pytest.mark.parametrize("as_published", [False, True])
@pytest.mark.parametrize("verb", ["transfer", "generalization_gap", "asymmetry"])
def test_an_error_rate_gives_the_effects_and_p_values_of_the_accuracy(verb, as_published):
    accuracy = TABLE.filter(metric="accuracy")
    errors = accuracy.with_columns(metric=pl.lit("kl"), value=1 - pl.col("value"))

    first, second = (
        VERBS[verb](rows, metric=metric, as_published=as_published)
        .filter(~pl.col("term").is_in(["own", "cross"]))
        .select(NUMBERS)
        for rows, metric in ((accuracy, "accuracy"), (errors, "kl"))
    )

    assert_frame_equal(first, second)


@every_verb
def test_faithfulness_ignores_the_units_and_the_zero_of_the_logit_difference(verb):
    changed = with_values(TABLE, {"metric": "logit_diff"}, 2.5 * pl.col("value") - 40)

    assert_frame_equal(*(VERBS[verb](rows, metric="faithfulness") for rows in (TABLE, changed)))


def test_a_task_without_wrong_answers_takes_its_faithfulness_from_kl():
    open_ended = TABLE.filter(~pl.col("metric").str.ends_with("_diff"))

    rows = tc.transfer(open_ended, metric="faithfulness")

    expected = Plain("faithfulness_kl").transfer()
    assert rows["estimate"].to_list() == pytest.approx(list(expected.values()))


@every_verb
@pytest.mark.parametrize(
    ("metric", "metrics", "reason"),
    [
        ("prob_diff", TABLE.filter(metric="kl"), "the results lack the metric prob_diff"),
        ("faithfulness", TABLE.filter(pl.col("kind") != "empty"), "faithfulness needs results of"),
        ("faithfulness", with_values(TABLE, {"kind": "empty"}, 9), "faithfulness is undefined on"),
    ],
    ids=["not stored", "no empty circuit", "a model below it"],
)
def test_a_metric_that_cannot_be_had_is_null_with_its_reason(verb, metric, metrics, reason):
    rows = VERBS[verb](metrics, metric=metric)

    assert len(rows)
    assert rows["estimate"].count() == rows["p_value"].count() == 0
    assert rows["reason"].fill_null("").str.starts_with(reason).all()


def test_a_column_that_differs_between_metrics_does_not_repeat_an_evaluation_that_lacks_one():
    metrics = TABLE.remove(metric="prob").with_columns(spread=pl.col("value") / 10)

    assert tc.transfer(metrics, metric="prob")["reason"].str.contains("lack the metric").all()


@every_verb
@pytest.mark.parametrize(
    ("metric", "gone"),
    [("faithfulness", {"kind": "empty"}), ("prob_diff", {"metric": "prob_diff"})],
)
def test_a_metric_in_some_draws_gives_what_those_alone_give_and_says_so(verb, metric, gone):
    # Draw 4 is tested across on draw 1, and draw 3 on draw 4: pair 3 with 1 instead.
    moved = pl.when(draw=3, test_draw=4).then(1).otherwise("test_draw")
    whole = TABLE.with_columns(test_draw=moved)
    alone = whole.filter(pl.col("test_draw") < D, pl.col("draw").ne_missing(D))

    rows = VERBS[verb](whole.remove(test_draw=D, **gone), metric=metric)

    assert_frame_equal(rows.select(NUMBERS), VERBS[verb](alone, metric=metric).select(NUMBERS))
    assert rows.drop_nulls("estimate")["reason"].fill_null("").str.contains("left out").all()


def test_a_condition_without_a_scale_is_not_skipped_in_a_mean_over_conditions():
    noise = pl.col("test_draw").replace_strict({1: 0.1, 2: 0.2, 3: 0.1, 4: 9.0})
    chosen = {"test_condition": "c1", "metric": "logit_diff"}
    metrics = with_values(TABLE, {"kind": "empty", **chosen}, 0)
    metrics = with_values(metrics, {"kind": "full", **chosen}, noise)

    cells = tc.transfer_matrix(metrics, metric="faithfulness")

    assert cells["estimate"].is_null().to_list() == [False, True, False] * K
    for verb in ("transfer", "k_sweep", "random_baselines", "granularity_gap", "cross_draw"):
        rows = VERBS[verb](metrics, metric="faithfulness")
        assert rows["estimate"].count() == 0
        assert rows["reason"].str.contains("undefined on c1").all()


def test_two_unequal_draws_give_a_scale_in_kl_where_the_model_cannot_be_beaten():
    metrics = TABLE.filter(pl.col("test_draw") < 3, metric="kl")
    metrics = with_values(metrics, {"kind": "full"}, 0)
    metrics = with_values(metrics, {"kind": "empty"}, 2 * pl.col("test_draw"))

    row = term(tc.transfer(metrics, metric="faithfulness"), "own")

    kl = own(STORED["kl"](QUALITY["discovered"]))[:2]
    assert row["estimate"] == pytest.approx(np.mean(1 - kl / [[2], [4]]))


def test_a_control_that_lacks_the_metric_voids_only_its_own_terms():
    one_sample = TABLE.remove(kind="random", replicate=0, metric="prob")
    one_level = TABLE.remove(kind="core", sharing=K, metric="prob")

    random = tc.random_baselines(one_sample, metric="prob")
    transfer = tc.transfer(one_level, metric="prob")
    critical = tc.critical_sharing(one_level, metric="prob")

    assert random.drop_nulls("estimate")["term"].to_list() == ["own_boost", "random_boost"]
    assert transfer["estimate"].is_null().to_list() == [False] * 4 + [True] * 3
    assert critical["sharing"].count() == critical["estimate"].count() == 0
    for rows in (random, transfer, critical):
        assert rows.filter(pl.col("estimate").is_null())["reason"].str.contains("lack the").all()
    assert (
        tc.critical_sharing(TABLE, target=9)["reason"].to_list()
        == ["no level reaches the target"] * K
    )


@pytest.mark.parametrize(
    ("metric", "void"), [("kl", {"retention", "completeness"}), ("logit_diff", {"completeness"})]
)
def test_ratios_that_need_the_empty_circuit_say_so(metric, void):
    rows = tc.faithfulness(TABLE.remove(kind="empty"), metric=metric)

    rows = rows.filter(pl.col("estimate").is_null())

    assert set(rows["term"]) == void
    assert rows["reason"].str.contains("the empty circuit").all()


def test_completeness_counts_from_a_two_way_tasks_chance_level_and_retention_stays_a_plain_ratio():
    metrics = TABLE.filter(metric="accuracy").with_columns(chance=0.5)

    def estimates(rows, name):
        return rows.filter(term=name)["estimate"].to_list()

    rows = tc.faithfulness(with_values(metrics, {"kind": "complement"}, 0.6))
    retention = (own(QUALITY["discovered"]) / QUALITY["full"][:, 0]).mean(0)
    assert estimates(rows, "retention") == pytest.approx(retention)
    assert estimates(rows, "completeness") == pytest.approx([0.8] * K)
    assert estimates(tc.faithfulness(metrics), "completeness") == [1] * K


def test_faithfulness_counts_from_the_circuit_without_any_edge_at_both_granularities():
    scores = [("full", "edge", 5.0), ("empty", "edge", 1.0), ("empty", "source", 3.0)]
    scores += [("discovered", "edge", 4.0), ("discovered", "source", 4.0)]
    metrics = pl.DataFrame(scores, ["kind", "granularity", "value"], orient="row").with_columns(
        condition=pl.lit("a"), test_condition=pl.lit("a"), draw=1, metric=pl.lit("logit_diff")
    )

    rows = tc.granularity_gap(metrics, metric="faithfulness").filter(kind="discovered")

    assert rows["estimate"].to_list() == [3 / 4, 3 / 4, 0]


def test_deleting_sinks_is_judged_in_the_direction_of_the_metric():
    scores = [("discovered", 0.8), ("without_sinks", 0.7), ("without_random", 0.4)]
    accuracy = pl.DataFrame(scores, ["kind", "value"], orient="row").with_columns(
        condition=pl.lit("a"), test_condition=pl.lit("a"), draw=1, metric=pl.lit("accuracy")
    )
    kl = accuracy.with_columns(metric=pl.lit("kl"), value=1 - pl.col("value"))

    assert tc.sink_ablation(accuracy)["estimate"].to_list() == pytest.approx([0.8, 0.7, 0.4, 0.3])
    assert tc.sink_ablation(kl, metric="kl")["estimate"][-1] == pytest.approx(0.3)
    assert "lack the metric prob" in tc.sink_ablation(kl, metric="prob")["reason"][-1]


@every_verb
def test_intervals_of_two_noisy_draws_stay_within_the_range_of_their_term(verb):
    metrics = TABLE.filter(pl.coalesce("draw", "test_draw") < 3, metric="accuracy")
    metrics = metrics.with_columns(value=np.random.default_rng(0).uniform(0.01, 1, len(metrics)))
    shares = ["own", "cross", "other", "accuracy", "circuit", "model", "value", "edge", "source"]
    ranges = dict.fromkeys([*shares, "completeness", "percentile"], (0, 1))
    ranges |= dict.fromkeys(["retention", "recovery", "ratio"], (0, np.inf))
    ranges |= dict.fromkeys(["z", "efficiency", "gap_closed"], (-np.inf, np.inf))

    rows = VERBS[verb](metrics).drop_nulls("conf_low")

    assert len(rows)
    for name, low, high in rows.select("term", "conf_low", "conf_high").rows():
        least, most = (-1, 1) if verb == "asymmetry" else ranges.get(name, (-1, 1))
        assert least <= low <= high <= most, name


@every_verb
def test_results_that_never_vary_are_called_degenerate(verb):
    levels = {"discovered": 0.7, "core": 0.7 if verb == "critical_sharing" else 0.1, "full": 0.9}
    constant = pl.col("kind").replace_strict(levels, default=0.3)
    metrics = TABLE.filter(metric="accuracy").with_columns(value=constant)

    rows = VERBS[verb](metrics).drop_nulls("estimate")

    assert len(rows)
    assert (rows["conf_high"] - rows["conf_low"] < 1e-12).all()
    assert rows["reason"].fill_null("").str.contains("degenerate").all()


def test_the_ends_of_the_efficiency_are_where_a_t_test_of_the_boosts_rejects():
    values = QUALITY["discovered"]
    own_boost, cross_boost = ((side(values) - 0.4).mean(1) for side in (own, cross))

    row = term(tc.transfer(metric_frame(values, core=0.4)), "efficiency")

    def beyond(ratio):
        return stats.ttest_1samp(cross_boost - ratio * own_boost, 0).pvalue - 0.05

    ends = [optimize.brentq(beyond, row["estimate"], far) for far in (0, 2)]
    assert [row["conf_low"], row["conf_high"]] == pytest.approx(ends)


def outcomes(n_prompts=30):
    keys = TABLE.filter(kind="discovered").select("condition", "draw", "test_condition").unique()
    rows = keys.sort(pl.all()).join(pl.DataFrame({"prompt": range(n_prompts)}), how="cross")
    prob = np.random.default_rng(0).random(len(rows))
    return rows.with_columns(
        prob=prob,
        correct=prob > 0.1,
        top5=prob > 0.02,
        kl=-np.log(prob),
        prob_diff=pl.lit(None, pl.Float64),
    )


def test_the_verbs_on_prompts_read_the_column_of_their_metric():
    rows = outcomes()

    top5 = tc.agreement(rows, metric="top5_accuracy")
    kl = tc.bimodality(rows, metric="kl")

    assert_frame_equal(top5, tc.agreement(rows.with_columns(correct="top5")))
    x = rows.filter(condition="c0", test_condition="c0", draw=1)["kl"]
    coefficient = (stats.skew(x) ** 2 + 1) / stats.kurtosis(x, fisher=False)
    assert kl["estimate"][0] == pytest.approx(coefficient)


@pytest.mark.parametrize(
    ("verb", "metric", "reason"),
    [
        (tc.agreement, "kl", "right or wrong"),
        (tc.agreement, "prob_diff", "lack the metric prob_diff"),
        (tc.agreement, "faithfulness", "one prompt has none"),
        (tc.bimodality, "accuracy", "not only as 0 or 1"),
        (tc.bimodality, "prob_diff", "lack the metric prob_diff"),
        (tc.bimodality, "faithfulness", "one prompt has none"),
    ],
)
def test_the_verbs_on_prompts_say_why_a_metric_does_not_suit(verb, metric, reason):
    rows = verb(outcomes(), metric=metric)

    assert len(rows)
    assert rows["estimate"].count() == 0
    assert rows["reason"].fill_null("").str.contains(reason).all()


def test_intervals_from_few_prompts_are_possible_values_and_hold_their_estimate():
    few = outcomes(5).filter(pl.col("draw") < 3)

    agreement = tc.agreement(few)
    bimodality = tc.bimodality(few, conf_level=0.5)

    for row in [*agreement.to_dicts(), *bimodality.to_dicts()]:
        least = -1 if row["term"] == "kappa" else 0
        assert least <= row["conf_low"] <= row["estimate"] <= row["conf_high"] <= 1
    assert bimodality["reason"].fill_null("").str.contains("too narrow").all()


@pytest.fixture(scope="module")
def two_route():
    return tc.open("two-route")


@pytest.mark.parametrize("metric", METRIC_NAMED)
def test_the_positive_control_has_an_advantage_in_every_metric(two_route, metric):
    row = term(tc.transfer(two_route.metrics, metric=metric), "advantage")

    assert row["conf_low"] > 0
    assert row["p_value"] < 0.05


@pytest.mark.parametrize(
    ("metric", "reason"),
    [("prob_diff", "lack the metric prob_diff"), ("faithfulness", "of the empty circuit")],
)
def test_an_older_store_gives_the_reason_on_the_command_line(cli, metric, reason):
    printed = cli("analyze", "lsc", "transfer", "--metric", metric, "--format", "csv").out

    rows = pl.read_csv(printed.encode())
    assert rows["estimate"].count() == 0
    assert rows["reason"].fill_null("").str.contains(reason).all()
