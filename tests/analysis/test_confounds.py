"""A gap that comes from the discovery prompts or from noise is not passed off as a difference."""

from itertools import combinations, product

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

import tidycircuits as tc
from designs import edge_frame, random_circuits, term
from tidycircuits.core.design import edge_rows
from tidycircuits.verbs.structure.jaccard import gap_of

CELLS = list(product(["c0", "c1", "c2", "c3"], [1, 2, 3]))
EDGES = edge_frame(random_circuits(specific=0.9))
RANKS = pl.DataFrame({"condition": ["c0", "c1", "c2", "c3"], "rank": range(4)})
SCORES = EDGES.select("src", "dst").unique().sort("src", "dst")
SCORES = (
    EDGES.select("model", "condition", "draw").unique(maintain_order=True).join(SCORES, how="cross")
)
SCORES = SCORES.with_columns(score=np.random.default_rng(0).normal(size=len(SCORES)))
TESTS = {
    "gap": lambda **tables: tc.jaccard_gap(EDGES, **tables),
    "by layer": lambda **tables: tc.jaccard_by(EDGES, "layer", **tables),
    "noise floor": lambda **tables: tc.noise_floor(EDGES, **tables),
    "trend": lambda **tables: tc.overlap_trend(EDGES, RANKS, **tables),
    "by size": lambda **tables: tc.overlap_by_size(SCORES, top_k=[20], **tables),
    "correlation": lambda **tables: tc.score_correlation(SCORES, **tables),
}


def prompt_frame(counts=None, clean=lambda c, d, i: f"{c} {d} {i}", split="train"):
    rows = [
        (c, d, split, i, clean(c, d, i))
        for c, d in CELLS
        for i in range((counts or {}).get(c, 256))
    ]
    return pl.DataFrame(rows, ["condition", "draw", "split", "prompt", "clean"], orient="row")


def circuit_frame(counts, **columns):
    rows = [("toy", c, d, 1, counts.get(c)) for c, d in CELLS]
    names = ["model", "condition", "draw", "n_edges", "n_prompts"]
    return pl.DataFrame(rows, names, orient="row").with_columns(**columns)


def gap(**tables):
    return term(tc.jaccard_gap(EDGES, **tables), "gap")


def reused(c, d, i):
    return f"{c} {i}"


@pytest.mark.parametrize("verb", TESTS)
@pytest.mark.parametrize(
    ("prompts", "told"),
    [
        (prompt_frame({"c1": 64}), "from 256 discovery prompts and those of c1 from 64"),
        (prompt_frame(clean=reused), "share 100% of their discovery prompts"),
    ],
)
def test_no_verb_tests_a_confounded_design(verb, prompts, told):
    sound, confounded = TESTS[verb](prompts=prompt_frame()), TESTS[verb](prompts=prompts)

    assert sound.equals(TESTS[verb]())
    assert confounded["estimate"].equals(sound["estimate"])
    assert confounded["p_value"].count() == 0 < sound["p_value"].count()
    tested = confounded.filter(sound["p_value"].is_not_null())
    assert all(told in reason for reason in tested["reason"])


@pytest.mark.parametrize(
    "prompts",
    [
        prompt_frame({"c1": 255}),
        prompt_frame().filter((pl.col("draw") > 1) | (pl.col("prompt") < 64)),
        prompt_frame(clean=lambda c, d, i: f"{c} {d * (i >= 2)} {i}"),
        prompt_frame({"c1": 64}, reused, split="test"),
    ],
    ids=["one fewer", "a small draw", "two in common", "test prompts"],
)
def test_harmless_designs_keep_their_test(prompts):
    assert gap(prompts=prompts) == gap()


def test_prompts_that_are_shared_within_draws_keep_the_test_and_say_what_it_measures():
    row = gap(prompts=prompt_frame(clean=lambda c, d, i: f"{d} {i}"))

    assert row | {"reason": None} == gap()
    assert "only what recurs" in row["reason"]


def test_the_recorded_count_comes_before_the_table_and_only_for_its_own_circuits():
    unequal, all_64 = prompt_frame({"c1": 64}), dict.fromkeys(RANKS["condition"], 64)
    late_repeats = prompt_frame(clean=lambda c, d, i: f"{c} {d * (i < 64)} {i}").reverse()

    assert gap(circuits=circuit_frame(all_64 | {"c0": 256}))["p_value"] is None
    assert gap(prompts=prompt_frame(), circuits=circuit_frame({"c1": 64}))["p_value"] is None
    assert gap(prompts=unequal, circuits=circuit_frame(all_64)) == gap()
    assert gap(prompts=late_repeats)["p_value"] is None
    assert gap(prompts=late_repeats, circuits=circuit_frame(all_64)) == gap()
    other_method = circuit_frame(all_64, method=pl.lit("eap"))
    assert gap(prompts=unequal, circuits=other_method)["p_value"] is None


def test_one_set_of_prompts_for_all_is_tested_with_a_caveat_unless_the_twins_differ():
    prompts = prompt_frame(clean=lambda c, d, i: str(i))
    options = {"circuits": None, "conf_level": 0.95, "seed": 0, "as_published": False}
    edges = edge_rows(EDGES, None, "discovered")

    alike = gap_of(edges, prompts=prompts, **options)
    twins = gap_of(edges, prompts=prompts.with_columns(corrupt="condition"), **options)

    assert alike.row.p_value == gap()["p_value"]
    assert "these prompts only" in alike.row.reason
    assert twins.row.p_value is None
    assert all("share discovery prompts" in test.caveat for test in (alike, twins))
    assert gap_of(edges, prompts=None, **options).caveat is None


def test_the_published_test_is_kept_and_flagged():
    row = gap(prompts=prompt_frame({"c1": 64}), as_published=True)

    assert row["p_value"] == gap(as_published=True)["p_value"]
    assert row["reason"].startswith("confounded")


def test_a_store_supplies_its_prompts(tmp_path):
    ids = pl.concat_list(pl.col("clean").rank("dense"))
    prompts = prompt_frame({"c1": 64}).with_columns(clean=ids, corrupt=ids, answer=1)
    prompts = prompts.with_columns(pl.col("corrupt").list.eval(pl.element() + 1))
    prompts.write_parquet(tmp_path / "prompts.parquet")
    EDGES.write_parquet(tmp_path / "edges.parquet")
    tc.import_files(tmp_path / "store", sorted(tmp_path.glob("*.parquet")))

    row = term(tc.analyze(tc.open(tmp_path / "store"), "jaccard"), "gap")

    assert row["p_value"] is None
    assert "prompts = N" in row["reason"]


def test_prompts_without_their_text_are_refused():
    with pytest.raises(tc.InputError, match="no column 'clean'"):
        gap(prompts=prompt_frame().drop("clean"))


def test_self_overlap_equals_python_sets_and_its_spread_a_blocked_regression():
    steady = random_circuits(3, 5, specific=0.9)
    noisy = random_circuits(3, 5, specific=0.6)
    circuits = steady | {cell: kept for cell, kept in noisy.items() if cell[0] == "c1"}

    result = tc.self_overlap(edge_frame(circuits))

    def mean(condition, without=None):
        own = [kept for (c, d), kept in circuits.items() if c == condition and d != without]
        return np.mean([len(a & b) / len(a | b) for a, b in combinations(own, 2)])

    means = {c: mean(c) for c in ("c0", "c1", "c2")}
    assert dict(result.drop_nulls("condition")["condition", "estimate"].rows()) == pytest.approx(
        means
    )
    pseudovalues = [{"c": c, "d": d, "y": 5 * mean(c) - 4 * mean(c, d)} for c, d in circuits]
    model = smf.ols("y ~ C(c, Treatment('c1')) + C(d)", pl.DataFrame(pseudovalues).to_pandas())
    fit, name = model.fit(), f"C(c, Treatment('c1'))[T.{max(means, key=means.get)}]"
    spread = term(result, "spread")
    assert [spread[column] for column in ("estimate", "p_value", "conf_low")] == pytest.approx(
        [fit.params[name], anova_lm(fit)["PR(>F)"].iloc[0], fit.conf_int(0.05 / 3)[0][name]]
    )
    flagged = term(tc.jaccard_gap(edge_frame(circuits)), "gap")
    assert f"unequally with themselves (c1 {means['c1']:.3f}" in flagged["reason"]
    assert flagged["p_value"] is not None
