"""The pairwise rule against plain formulas, and on the tables that users have."""

import json
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import stats

import tidycircuits as tc
from designs import edge_frame, metric_frame, random_circuits, random_results
from simulated_studies import ONE_FAILURE, Simulation, level
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED

DIFFERENT = edge_frame(random_circuits(4, 6, specific=0.6))
INTERVAL = ["estimate", "conf_low", "conf_high"]


def simulated(study, seed=0):
    answers = study.answers(np.random.default_rng(seed))
    edges = edge_frame(random_circuits(len(study.means), study.n_draws, specific=0.6))
    return answers, {"edges": edges} | study.tables(answers)


def unbounded(values):
    """The scores as logits, whose intervals no limit of their range can widen."""
    metrics = metric_frame(values).with_columns(metric=pl.lit("logit_diff"))
    return {"metrics": metrics, "metric": "logit_diff"}


def test_a_crossover_and_its_losses_are_t_intervals_over_draws():
    values = random_results(4, 6, advantage=0.02, noise=0.02)

    for row in tc.pair_verdicts(DIFFERENT, **unbounded(values), margin=0.05).to_dicts():
        a, b = (int(row[name][1:]) for name in ("condition_a", "condition_b"))
        a_on_b = values[:, b, b] - values[:, a, b]
        b_on_a = values[:, a, a] - values[:, b, a]
        for columns, by_draw in (
            (INTERVAL, (a_on_b + b_on_a) / 2),
            (["a_on_b", "a_on_b_low", "a_on_b_high"], a_on_b),
            (["b_on_a", "b_on_a_low", "b_on_a_high"], b_on_a),
        ):
            interval = stats.ttest_1samp(by_draw, 0).confidence_interval(0.9)
            assert [row[name] for name in columns] == pytest.approx([by_draw.mean(), *interval])


def test_draws_that_agree_by_luck_leave_the_noise_of_their_prompts():
    study = Simulation(level(2, 0.7), 3, 200)
    n = 600
    one_draw = study.answers(np.random.default_rng(0))[0]
    answers = np.stack([np.roll(one_draw, draw, axis=-1) for draw in range(3)]).astype(int)
    tables = study.tables(answers.astype(bool))

    row = tc.pair_verdicts(DIFFERENT.clear(), **tables).row(0, named=True)

    losses = answers[0, 0, 0] - answers[0, 1, 0], answers[0, 1, 1] - answers[0, 0, 1]
    variance = sum(loss.var(ddof=1) / n + 2 / (n + 2) / n for loss in losses) / 4
    reach = stats.t.ppf(0.95, 2 * n - 1) * np.sqrt(variance)
    sides = row["conf_high"] - row["estimate"], row["estimate"] - row["conf_low"]
    assert min(sides) == pytest.approx(reach)


def test_near_the_ceiling_a_loss_is_bounded_by_the_spread_that_it_would_have_at_the_bound():
    values = np.ones((3, 2, 2))
    losses = np.array([0.02, 0.03, 0.04])
    values[:, 0, 1] -= losses

    row = tc.pair_verdicts(DIFFERENT.clear(), metric_frame(values, full=1.0)).row(0, named=True)

    plain = stats.ttest_1samp(losses, 0).confidence_interval(0.9)
    reach = plain.high - 0.03
    x = row["a_on_b_high"] - 0.03
    growth = 2 * x * (1 - 2 * 0.03) / (0.03 * 0.97)  # of (p (1 - p))², to first order
    assert x == pytest.approx(reach * np.sqrt(1 + growth), rel=0.03)
    assert row["a_on_b_low"] == pytest.approx(plain.low)


@given(seed=st.integers(0, 99), kept=st.sets(st.sampled_from(["c2", "c3"])))
def test_a_pair_is_the_same_beside_other_conditions_and_in_any_order_of_rows(seed, kept):
    means = np.random.default_rng(seed).uniform(0.75, 0.85, (4, 4))
    _, tables = simulated(Simulation(means, 6, 30, agreement=0.9), seed)
    is_kept = pl.all_horizontal(pl.col("^(test_)?condition$").is_in(["c0", "c1", *kept]))
    fewer = {
        name: rows.filter(is_kept.fill_null(True)).sample(fraction=1, shuffle=True, seed=seed)
        for name, rows in tables.items()
    }

    whole, part = (tc.pair_verdicts(**t, margin=0.1).row(0, named=True) for t in (tables, fewer))

    same = [*INTERVAL, "a_on_b_low", "b_on_a_high", "equivalent", "verdict", "gap", "gap_p_value"]
    assert [part[name] for name in same] == pytest.approx([whole[name] for name in same])


def test_one_pair_must_clear_the_margin_at_a_level_divided_by_the_number_of_pairs():
    values = np.full((6, 4, 4), 0.8) + np.linspace(-1e-3, 1e-3, 6)[:, None, None] * np.eye(4)
    crossovers = np.array([0.06, 0.07, 0.08, 0.09, 0.10, 0.11])
    values[:, 0, 1] = values[:, 0, 0] + values[:, 1, 1] - values[:, 1, 0] - 2 * crossovers

    def verdict(margin):
        return tc.verdict(DIFFERENT, **unbounded(values), margin=margin).row(0, named=True)

    bound = stats.ttest_1samp(crossovers, 0, alternative="greater").confidence_interval(
        1 - 0.05 / 6
    )
    assert verdict(bound.low - 1e-6)["verdict"] == "genuine"
    assert verdict(bound.low + 1e-6)["verdict"] == "inconclusive"
    assert "not when corrected for 6 pairs" in verdict(bound.low + 1e-6)["reason"]


def test_an_undecided_study_says_how_far_it_got_and_what_more_draws_would_do():
    values = random_results(4, 6, noise=0.002)
    values[:, 0, 1] -= 2 * np.array([0.01, 0.07, 0.02, 0.06, 0.03, 0.05])

    row = tc.verdict(DIFFERENT, **unbounded(values), margin=0.05).row(0, named=True)

    crossovers = (values[:, 0, 0] - values[:, 1, 0] + values[:, 1, 1] - values[:, 0, 1]) / 2
    mean = crossovers.mean()
    sd = crossovers.std(ddof=1)
    needed = next(n for n in range(7, 99) if mean + stats.t.ppf(0.95, n - 1) * sd / n**0.5 < 0.05)
    assert (row["verdict"], row["n_decided"], row["n_pairs"]) == ("inconclusive", 5, 6)
    assert "Equivalence is shown for 5 of 6 pairs" in row["reason"]
    assert f"about {needed} draws would decide it" in row["reason"]
    assert (row["condition_a"], row["condition_b"], row["worst_condition"]) == ("c0", "c1", "c1")


def test_a_pair_in_three_draws_is_untestable_in_structure_and_still_counts_as_equivalent():
    edges = DIFFERENT.filter(pl.col("draw") <= 3)
    metrics = metric_frame(random_results())

    pairs = tc.pair_verdicts(edges, metrics)

    assert set(pairs.select("verdict", "equivalent").rows()) == {("inconclusive", True)}
    assert pairs["reason"].str.contains("untestable").all()
    assert tc.verdict(edges, metrics)["verdict"].item() == "phantom"


def test_a_missing_result_costs_only_its_pairs_a_draw_and_a_missing_condition_the_verdict():
    metrics = metric_frame(random_results(4, 6))
    without_c3 = metrics.filter(pl.col("condition").ne_missing("c3"))

    assert tc.pair_verdicts(DIFFERENT, metrics[1:])["n"].to_list() == [5, 5, 5, 6, 6, 6]
    assert "c0, draw 1 has no result on c0" in tc.verdict(DIFFERENT, metrics[1:])["reason"].item()
    row = tc.verdict(DIFFERENT, without_c3).row(0, named=True)
    assert (row["verdict"], row["n_decided"], row["least_margin"]) == ("inconclusive", 3, None)
    assert "The circuits of c3 have not been evaluated" in row["reason"]
    assert tc.verdict(DIFFERENT, without_c3, rule="mean")["verdict"].item() == "phantom"


def test_a_verdict_is_given_only_at_a_stated_look_and_with_wider_intervals():
    given = unbounded(random_results(4, 6)) | {"edges": DIFFERENT, "margin": 0.05}

    plain, looked = (tc.pair_verdicts(**given, looks=looks) for looks in (None, (3, 6)))

    widths = [rows["conf_high"] - rows["conf_low"] for rows in (plain, looked)]
    ratio = stats.t.ppf(0.975, 5) / stats.t.ppf(0.95, 5)
    assert (widths[1] / widths[0]).to_list() == pytest.approx([ratio] * 6)
    assert "only at the looks (3, 5, 10)" in tc.verdict(**given, looks=(3, 5, 10))["reason"][0]


def test_one_test_set_is_recognised_by_its_prompts_its_draw_or_its_outcomes():
    _, tables = simulated(Simulation(level(2, 0.7), 6, agreement=0.8, one_test_set=True))
    edges, metrics, outcomes, prompts = tables.values()
    one_draw = [rows.with_columns(test_draw=1).unique() for rows in (metrics, outcomes)]

    def reach(metrics, **others):
        row = tc.pair_verdicts(edges, metrics, **others).row(0, named=True)
        return row["conf_high"] - row["estimate"]

    known = reach(metrics, outcomes=outcomes, prompts=prompts)
    assert known > 1.5 * reach(metrics)
    assert reach(one_draw[0], outcomes=one_draw[1]) == pytest.approx(known)
    assert reach(metrics, outcomes=outcomes) == pytest.approx(known, rel=0.01)
    assert known < reach(metrics, prompts=prompts) < 2.5 * known  # a bound, without outcomes


def test_the_advantage_also_widens_when_only_the_outcomes_show_one_test_set():
    _, tables = simulated(Simulation(level(2, 0.7), 6, agreement=0.8, one_test_set=True))
    del tables["prompts"]

    row = tc.verdict(**tables).row(0, named=True)
    by_mean = tc.verdict(**tables, rule="mean").row(0, named=True)

    assert row["conf_high"] == by_mean["conf_high"] == pytest.approx(row["crossover_high"])
    assert "share test prompts" in tc.power(**tables, n_draws=[3], n_simulations=2)["reason"][-1]


def test_a_pair_on_one_test_set_is_the_same_beside_a_condition_with_other_draws_and_sets():
    _, tables = simulated(Simulation(level(3, 0.8), 9, agreement=0.5, one_test_set=True))
    outcomes = tables["outcomes"]
    of_pair = pl.col("condition", "test_condition") != "c2"
    outcomes = outcomes.filter((pl.col("draw") <= 4) | (pl.col("condition") == "c2"))
    outcomes = outcomes.with_columns(
        test_draw=pl.when(test_condition="c2").then("test_draw").otherwise(1)
    )

    beside, alone = (
        tc.pair_verdicts(DIFFERENT.clear(), rows).select("n", *INTERVAL).row(0)
        for rows in (outcomes, outcomes.filter(pl.all_horizontal(of_pair)))
    )

    assert beside == pytest.approx(alone)


def test_the_advised_number_of_draws_is_the_first_that_decides_at_the_ceiling():
    def verdict(n_draws):
        return Simulation(level(2, 1.0), n_draws, 5).verdicts(1, structure=False).row(0, named=True)

    needed = int(re.search(r"about (\d+) draws", verdict(3)["reason"])[1])

    assert (verdict(needed - 1)["equivalent"], verdict(needed)["equivalent"]) == (False, True)


def test_draws_as_text_and_a_by_column_with_one_of_our_names_are_taken_as_they_are():
    def labelled(rows):
        rows = rows.with_columns(pl.col("^(test_)?draw$").cast(pl.String))
        return pl.concat(rows.with_columns(scale=pl.lit(name)) for name in ("large", "small"))

    edges = labelled(DIFFERENT)
    metrics = labelled(metric_frame(random_results(4, 6)))

    rows = tc.verdict(edges, metrics, by="scale")

    assert rows.select("scale", "verdict").rows() == [("large", "phantom"), ("small", "phantom")]
    assert "in accuracy" in tc.plot_verdict(rows).labels.x


def in_logits(seed, *, crossover=0.0, n_draws=4, n=60):
    """Outcomes in which the model gains 4 on c0 and 1 on c1, and own circuits keep 0.9 of that."""
    random = np.random.default_rng(seed)
    rows = []
    for draw, (t, gain) in ((d, c) for d in range(1, n_draws + 1) for c in enumerate([4.0, 1.0])):
        empty = random.normal(-1, 1, n)
        gains = gain * random.gamma(2, 0.5, n)
        scores = {("full", None): empty + gains, ("empty", None): empty}
        for s in range(2):
            kept = 0.9 - crossover * (s != t)
            scores["discovered", f"c{s}"] = empty + kept * gains + random.normal(0, 0.3, n)
        rows += [
            (kind, condition, draw if condition else None, f"c{t}", draw, prompt, score)
            for (kind, condition), some in scores.items()
            for prompt, score in enumerate(some)
        ]
    columns = ["kind", "condition", "draw", "test_condition", "test_draw", "prompt", "logit_diff"]
    frame = pl.DataFrame(rows, columns, orient="row", infer_schema_length=None)
    return frame.with_columns(model=pl.lit("toy"), correct=pl.col("logit_diff") > 0)


def test_logits_without_a_margin_are_judged_as_faithfulness_whose_interval_covers():
    edges = DIFFERENT.clear()
    rows = pl.concat(
        tc.pair_verdicts(edges, in_logits(seed, crossover=0.3), metric="logit_diff")
        for seed in range(100)
    )
    named = tc.pair_verdicts(edges, in_logits(0, crossover=0.3), metric="faithfulness")

    assert set(rows.select("scale", "margin").rows()) == {("faithfulness_logit_diff", 0.1)}
    assert rows["estimate"].mean() == pytest.approx(0.3, abs=0.005)
    assert ((rows["conf_low"] < 0.3) & (rows["conf_high"] > 0.3)).mean() >= 0.9
    assert (rows["verdict"] == "genuine").mean() >= 0.95
    assert named.select(INTERVAL).row(0) == rows.select(INTERVAL).row(0)


def test_logits_without_a_margin_or_an_empty_circuit_give_the_crossover_and_no_verdict():
    outcomes = in_logits(0, crossover=0.3).filter(pl.col("kind") != "empty")

    row = tc.pair_verdicts(DIFFERENT.clear(), outcomes, metric="logit_diff").row(0, named=True)

    assert (row["verdict"], row["margin"], row["scale"]) == ("inconclusive", None, "logit_diff")
    assert row["estimate"] == pytest.approx(0.3 * (4 + 1) / 2, abs=0.1)
    assert "empty circuit" in row["reason"]


def test_lower_is_better_in_kl_and_accuracy_then_shows_that_the_circuits_do_the_task():
    values = random_results(4, 6, advantage=0.15)
    accuracy = metric_frame(values)
    kl = accuracy.with_columns(metric=pl.lit("kl"), value=1 - pl.col("value"))

    def verdicts(**given):
        return tc.pair_verdicts(DIFFERENT, **given, margin=0.05).select("verdict", *INTERVAL)

    both = verdicts(metrics=pl.concat([accuracy, kl]), metric="kl")
    assert_frame_equal(both, verdicts(**unbounded(values)))
    assert set(both["verdict"]) == {"genuine"}
    assert set(verdicts(metrics=kl, metric="kl")["verdict"]) == {"inconclusive"}


@pytest.mark.parametrize("two_way", [False, True])
def test_the_command_and_the_verb_agree_and_both_know_chance(cli, tmp_path, two_way):
    _, tables = simulated(
        Simulation(level(3, 0.55), 10, model=0.95, agreement=0.9, two_way=two_way)
    )
    for name, rows in tables.items():
        rows.drop("chance", strict=False).write_parquet(tmp_path / f"{name}.parquet")
    tc.import_files(tmp_path / "store", sorted(tmp_path.glob("*.parquet")))
    store = tc.open(tmp_path / "store")

    printed = json.loads(cli("analyze", store.path, "verdict", "--format", "json").out)

    others = {"outcomes": store.outcomes, "prompts": store.prompts, "circuits": store.circuits}
    assert printed == tc.verdict(store.edges, store.metrics, **others).to_dicts()
    expected = "inconclusive" if two_way else "phantom"
    assert printed[0]["verdict"] == expected
    assert tc.verdict(store.edges, store.metrics)["verdict"].item() == expected
    assert ("chance (0.5)" in tc.verdict(store.edges, store.outcomes)["reason"].item()) == two_way


def test_the_quick_route_of_the_simulations_is_the_verb():
    study = Simulation(ONE_FAILURE, 3, 40, agreement=0.5)
    answers, tables = simulated(study)

    pairs, bar = study.judged(answers)

    rows = tc.pair_verdicts(**tables)
    bounds = [pair.crossover.upper(bar.alpha) for pair in pairs]
    assert rows["conf_high"].to_list() == pytest.approx(bounds)


@pytest.mark.parametrize("metric", METRIC_NAMED)
def test_the_positive_control_is_genuine_in_every_metric_and_its_twin_in_none(metric):
    control, twin = (
        tc.analyze(tc.open(name), "verdict", metric=metric)["verdict"].item()
        for name in ("two-route", "two-route-twin")
    )

    assert (control, twin) == ("genuine", "no_difference")


def test_the_replication_is_not_interchangeable_and_lacks_the_newer_metrics():
    store = tc.open("lsc")

    def ten_draws(analysis, **options):
        rows = tc.analyze(store, analysis, **options)
        return rows.filter(model="pythia-70m", discovery="acdc-fast", seed=0)

    narrow, wide = (ten_draws("verdict", margin=m).row(0, named=True) for m in (0.05, 0.1))
    assert (narrow["verdict"], narrow["interchangeable"]) == ("inconclusive", False)
    assert (
        "low cannot stand in for that of very_high: its loss on very_high is 0.128"
        in narrow["reason"]
    )
    assert "380 edges against 445" in narrow["reason"]
    assert (wide["verdict"], round(wide["least_margin"], 3)) == ("phantom", 0.061)
    for metric, crossover in {"accuracy": 0.047, "prob": 0.025, "kl": 0.077}.items():
        largest = ten_draws("pair-verdicts", metric=metric).sort("estimate").row(-1, named=True)
        assert (largest["condition_a"], largest["condition_b"]) == ("low", "very_high")
        assert largest["estimate"] == pytest.approx(crossover, abs=6e-4)
    for metric, reason in {"prob_diff": "lack the metric", "faithfulness": "empty circuit"}.items():
        row = ten_draws("verdict", metric=metric).row(0, named=True)
        assert (row["verdict"], row["estimate"]) == ("inconclusive", None)
        assert reason in row["reason"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rule pairs", "did you mean 'pairwise'"),
        ("--metric faithfullness", "did you mean 'faithfulness'"),
        ("--margin 5", "must be a fraction of accuracy"),
        ("--metric kl --margin -1", "must be a positive amount of KL"),
        ("--metric kl --chance 3", "state a margin too"),
        ("--chance 50", "must be the accuracy of guessing"),
        ("--looks 5 3", "must be rising numbers of draws"),
        ("--looks 3 6 --rule mean", "looks need the pairwise rule"),
    ],
)
def test_a_slip_in_the_criteria_is_named(cli, flags, message):
    assert message in cli("analyze", "two-route", "verdict", *flags.split(), status=2).err
