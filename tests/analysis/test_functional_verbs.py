"""The controls, the verbs on prompts and the sweep, on cases whose answers are known."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score

import tidycircuits as tc
from designs import edge_frame, metric_frame, random_circuits, random_results, term


def outcomes_of(**answers):
    common = {"draw": 1, "test_condition": "a"}
    return pl.concat(
        pl.DataFrame(
            common | {"condition": name, "prompt": range(len(x)), "correct": x > 0.5, "prob": x}
        )
        for name, x in answers.items()
    )


def test_random_baselines_compare_each_circuit_with_its_own_samples():
    own = metric_frame(np.full((2, 2, 2), 0.5), full=None).with_columns(
        replicate=pl.lit(None, pl.Int32)
    )
    samples = [
        own.with_columns(kind=pl.lit("random"), replicate=i, value=v)
        for i, v in enumerate([0.1, 0.1, 0.5, 0.5])
    ]

    result = tc.random_baselines(pl.concat([own, *samples]))

    assert result["estimate"].to_list() == pytest.approx([0.2, 0.5, 1, None, None])
    assert term(tc.random_baselines(pl.concat([own, *samples[:2]])), "z")["estimate"] is None


def test_derived_circuits_are_averaged_by_kind_and_sharing_over_test_draws(tmp_path):
    # Kind, condition, sharing, and the accuracies on a and on b in test draws 1 and 2.
    evaluations = [
        ("discovered", "a", None, (0.9, 0.5), (0.8, 0.6)),
        ("discovered", "b", None, (0.3, 0.7), (0.4, 1.0)),
        ("core", None, 1, (1.0, 0.8), (0.9, 0.9)),
        ("core", None, 2, (0.1, 0.3), (0.2, 0.6)),
        ("consensus", "a", 2, (0.8, 0.2), (0.6, 0.4)),
        ("consensus", "b", 2, (0.0, 0.6), (0.2, 0.4)),
        ("full", None, None, (1.0, 1.0), (1.0, 1.0)),
    ]
    rows = []
    for kind, condition, sharing, *by_draw in evaluations:
        for test_draw, accuracies in enumerate(by_draw, start=1):
            draw = test_draw if kind in ("discovered", "core") else None
            for test, value in zip("ab", accuracies, strict=True):
                rows.append((kind, condition, draw, sharing, test, test_draw, value))
    rows.append(("discovered", "a", 1, None, "a", 2, 0.0))  # on another draw, so it does not count
    columns = ["kind", "condition", "draw", "sharing", "test_condition", "test_draw", "value"]
    metrics = pl.DataFrame(rows, columns, orient="row")
    metrics = metrics.with_columns(model=pl.lit("toy"), metric=pl.lit("accuracy"))
    metrics.write_parquet(tmp_path / "metrics.parquet")
    tc.import_files(tmp_path / "store", tmp_path / "metrics.parquet")

    result = tc.analyze(tc.open(tmp_path / "store"), "derived")

    per_draw = {
        ("consensus", 2, "own"): [0.7, 0.5],
        ("consensus", 2, "cross"): [0.1, 0.3],
        ("core", 1, "own"): [0.9, 0.9],
        ("core", 2, "own"): [0.2, 0.4],
        ("discovered", None, "own"): [0.8, 0.9],
        ("discovered", None, "cross"): [0.4, 0.5],
    }
    estimated = result.drop_nulls("estimate")
    assert estimated.select("kind", "sharing", "term").rows() == list(per_draw)
    assert estimated["estimate"].to_list() == pytest.approx([0.6, 0.2, 0.9, 0.3, 0.85, 0.45])
    assert estimated["std_error"].to_list() == pytest.approx(stats.sem(list(per_draw.values()), 1))
    assert set(estimated.select("n", "unit").rows()) == {(2, "draw")}
    lacking = result.filter(pl.col("estimate").is_null())
    assert lacking.select("kind", "term").rows() == [("core", "cross")] * 2
    assert lacking["reason"].str.contains("no such test conditions").all()


def test_easier_test_sets_are_no_asymmetry_of_the_circuits():
    values = random_results(noise=0.001) + np.array([0, 0, 0.2, 0.2])
    ranks = pl.DataFrame({"condition": ["c0", "c1", "c2", "c3"], "rank": [1, 2, 3, 4]})

    result, paper = (
        tc.asymmetry(metric_frame(values), ranks, as_published=flag) for flag in (False, True)
    )

    total, test_set, circuit = result["estimate"]
    assert total == pytest.approx(test_set + circuit)
    assert test_set == pytest.approx(0.2, abs=0.03)
    assert term(paper, "total")["p_value"] < 0.001 < 0.05 < term(result, "circuit")["p_value"]
    assert "ranks" in tc.asymmetry(metric_frame(values), ranks.clear())["reason"].item()


def test_agreement_equals_scikit_learn_and_needs_shared_prompts():
    a, b = np.random.default_rng(0).random((2, 60))
    outcomes = outcomes_of(a=a, b=(a + b) / 2)

    kappa = term(tc.agreement(outcomes), "kappa")["estimate"]

    assert kappa == pytest.approx(cohen_kappa_score(a > 0.5, a + b > 1))
    with pytest.raises(tc.InputError, match="share no prompts"):
        tc.agreement(outcomes.with_columns(prompt=pl.int_range(pl.len())))


def test_two_modes_are_found_and_mere_skew_is_not():
    random = np.random.default_rng(0)

    split, skewed = tc.bimodality(
        outcomes_of(a=random.beta(0.2, 0.2, 200), b=random.beta(0.3, 4, 200))
    ).to_dicts()

    assert split["p_adjusted"] < 0.01 < 0.5 < skewed["p_adjusted"]
    assert skewed["estimate"] > 0.555


def test_thresholds_give_a_front_and_show_when_the_verdict_changes(tmp_path):
    for threshold, advantage, kl in [(0.1, 0.15, 0.7), (0.01, 0.0, 0.3), (0.001, 0.0, 0.4)]:
        circuits = {
            cell: sorted(kept)[: round(-20 * np.log10(threshold))]
            for cell, kept in random_circuits(specific=0.6).items()
        }
        metrics = metric_frame(random_results(level=0.8, advantage=advantage))
        metrics = pl.concat([metrics, metrics.with_columns(metric=pl.lit("kl"), value=kl)])
        for name, rows in (("edges", edge_frame(circuits)), ("metrics", metrics)):
            rows.with_columns(threshold=threshold).write_parquet(
                tmp_path / f"{name}{threshold}.parquet"
            )
    tc.import_files(tmp_path / "store", sorted(tmp_path.glob("*.parquet")))

    front, verdicts = (
        tc.analyze(tc.open(tmp_path / "store"), name) for name in ("pareto", "robustness")
    )

    marks = front.select("threshold", "on_front", "smallest_faithful").rows()
    assert marks == [(0.001, False, False), (0.01, True, True), (0.1, True, False)]
    assert verdicts["verdict"].to_list() == ["phantom", "phantom", "genuine"]
    assert not verdicts["holds"].any()
