"""What `check` and `extract` say of a design beforehand, against what the analysis then does."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidycircuits as tc
from plain_models import save_tiny_model
from tidycircuits.stats.gap import within_draw_test
from tidycircuits_harness.jobs.circuits.shortfalls import least_p_value
from tidycircuits_harness.running.task_checks import check_task

BLOCK = "[[discovery]]\nmethod = 'eap'\nsize = 9\n"


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("shortfalls") / "toy")


def design(conditions="ab", n_draws=6, train=20, test=50):
    """Distinct prompts. `train` may give a number for each condition."""
    keys = [
        (condition, draw, split, prompt)
        for i, condition in enumerate(conditions)
        for draw in range(1, n_draws + 1)
        for split, n in (("train", np.resize(train, len(conditions))[i]), ("test", test))
        for prompt in range(n)
    ]
    rows = pl.DataFrame(keys, ["condition", "draw", "split", "prompt"], orient="row")
    digits = pl.int_range(pl.len()) // 50, pl.int_range(pl.len()) % 50
    return rows.with_columns(
        clean=pl.concat_list(1, *digits), corrupt=pl.concat_list(2, *digits), answer=3, wrong=4
    )


def repeating(prompts, split, n):
    """The first `n` prompts of a split are those of the first draw in every draw."""
    first = pl.col("clean", "corrupt").first().over("condition", "split", "prompt")
    same = (pl.col("split") == split) & (pl.col("prompt") < n)
    return prompts.with_columns(pl.when(same).then(first).otherwise(pl.col("clean", "corrupt")))


@pytest.fixture
def write(toy, tmp_path):
    def write(prompts, more=BLOCK, task="", second=""):
        prompts.write_parquet(tmp_path / "prompts.parquet")
        (tmp_path / "study.toml").write_text(
            f"models = ['{toy}', {second.replace('TOY', str(toy))}]\n"
            f"[task]\nprompts = 'prompts.parquet'\n{task}\n{more}"
        )
        return tmp_path / "study.toml"

    return write


def notes(study):
    return "\n".join(line for line in check_task(study) if line.startswith("note: "))


def best_verdict(prompts):
    """On circuits that have distinct edges in each condition, and get every prompt right."""
    cells = prompts.select("condition", "draw").unique()
    edges = cells.with_columns(src="condition", dst=pl.lit("logits"))
    tests = prompts.filter(split="test").select("draw", "prompt", test_condition="condition")
    outcomes = cells.join(tests, "draw").with_columns(correct=True)
    return tc.verdict(edges, outcomes, prompts=prompts)["verdict"].item()


@pytest.mark.parametrize(
    ("prompts", "said"),
    [
        (design(), None),
        (design("a"), "there is one condition"),
        (design("abcd", 1), "there is one draw, so there can be no verdict; 4 conditions need 2"),
        (design("ab", 5), "no p-value below 0.062, so the verdict can be genuine, but neither"),
        (design("ab", 3), "2 conditions need 6 complete draws"),
        (design("abc", 2), "3 conditions need 3 complete draws"),
        (design("abc", 3), None),
        (design("abcd", 2), None),
        (design().filter((pl.col("draw") < 5) | (pl.col("condition") == "a")), "every condition"),
        (
            design("abcd", 2, test=16),
            "has 32 distinct test prompts in all draws, and under 33 cannot show",
        ),
        (design("abc", 3, test=11), None),
        (repeating(design(test=30), "test", 30), "has 30 distinct test prompts in all draws"),
        (design(train=[20, 24]), "b has 1.20 times as many discovery prompts as a"),
        (design(train=[20, 22]), None),
        (repeating(design(), "train", 2), "share 10% of their discovery prompts"),
        (repeating(design(train=200), "train", 1), None),
    ],
)
def test_a_design_gets_a_note_just_when_it_cannot_reach_phantom(write, prompts, said):
    found = [note for note in notes(write(prompts)).splitlines() if "about 100" not in note]

    if said:
        assert said in found[-1]
    else:
        assert found == []
    assert (best_verdict(prompts) == "phantom") == (said is None)


@given(st.sets(st.sampled_from(list(product("abc", range(3)))), min_size=2))
def test_the_least_p_value_is_that_of_the_structural_test(cells):
    condition, draw = (
        np.unique(x, return_inverse=True)[1] for x in zip(*sorted(cells), strict=True)
    )

    if draw.any():
        _, least = within_draw_test(np.eye(len(cells)), condition, draw, 0)
    else:
        least = 1

    assert least_p_value(cells) == pytest.approx(least)


def test_each_cure_silences_its_note(write):
    unequal, undealt = design(train=[20, 24]), design(test=400).drop("draw", "prompt")

    assert "write prompts = 20 in [[discovery]]" in notes(write(unequal))
    assert notes(write(unequal, BLOCK + "prompts = 20")) == ""
    assert "write n_draws = 6 in [task]" in notes(write(undealt))
    assert "verdict" not in notes(write(undealt, task="n_draws = 6"))


def test_a_note_names_the_scoped_circuits_and_blocks_of_one_method_add_up(write):
    second = "{name = 'TOY', label = 'big', test_prompts = 5}"
    halves = f"{BLOCK}draws = [1, 2, 3]\n{BLOCK}draws = [4, 5, 6]\nmodels = 'toy'"

    found = notes(write(design(), halves, second=second)).splitlines()

    assert [note.split("), ")[0] for note in found] == [
        "note: for (model big, method eap, size 9, selection magnitude"
    ] * 2
    assert "in more of the task's draws" in found[0]
    assert "has 15 distinct test prompts in all draws" in found[1]


def test_extract_says_so_first_and_counts_the_circuits_of_its_store(write, cli, tmp_path):
    prompts, store = design("abcd", 2, train=2, test=17), tmp_path / "store"
    study = write(prompts, task="draws = [1]")

    assert "there is one draw" in cli("extract", study, "--store", store, "--dry-run").err
    assert "there is one draw" in cli("extract", study, "--store", store).err.split("[1/")[0]

    study = write(prompts, task="draws = [2]")
    assert "there is one draw" in notes(study)
    assert "verdict" not in cli("extract", study, "--store", store, "--dry-run").err


def test_without_discovery_the_stores_circuits_are_judged_if_it_has_any(write, cli, tmp_path):
    study, store = write(design().filter(split="train"), more=""), tmp_path / "store"
    assert "verdict" not in cli("extract", study, "--store", store, "--dry-run").err
    (tmp_path / "edges.csv").write_text("condition,draw,src,dst\na,1,input,m0\nb,1,input,m0\n")
    cli("import", store, tmp_path / "edges.csv", "--model", "toy")

    said = cli("extract", study, "--store", store, "--dry-run").err

    assert "there is one draw" in said
    assert "there are no test prompts" in said
