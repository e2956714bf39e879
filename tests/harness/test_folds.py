"""From task files to folds: which prompts find a circuit, and which test it."""

import random
from itertools import product
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidycircuits_data import demo_prompts
from tidycircuits_harness.models.sources import find_model
from tidycircuits_harness.study.task import TaskSection
from tidycircuits_harness.tasks.encoder import model_encoder
from tidycircuits_harness.tasks.folds import dependence_warning
from tidycircuits_harness.tasks.task_file import file_rows
from tidycircuits_schemas.errors import InputError


def numbered(counts, n_groups=None):
    """Each row's answer is its number."""
    conditions = [name for name, n in zip("abc", counts, strict=False) for _ in range(n)]
    rows = [
        {"clean": [i], "corrupt": [9000 + i], "answer": i, "wrong": 1, "condition": condition}
        | {"set": str(i % (n_groups or len(conditions)))}
        for i, condition in enumerate(conditions)
    ]
    return pl.DataFrame(rows)


def read(folder, rows, encoder=None, **keys):
    rows.write_parquet(folder / "task.parquet")
    task = TaskSection(prompts="task.parquet", **({"folds": 5} | keys))
    return pl.from_arrow(file_rows(task, folder, lambda: encoder).rows)


@given(
    counts=st.lists(st.integers(24, 60), min_size=1, max_size=3),
    n_folds=st.integers(3, 6),
    n_groups=st.none() | st.integers(6, 20),
)
def test_each_row_finds_one_circuit_and_tests_all_others(
    tmp_path_factory, counts, n_folds, n_groups
):
    rows = numbered(counts, n_groups)
    group = {"group": "set"} if n_groups else {}

    prompts = read(tmp_path_factory.mktemp("folds"), rows, folds=n_folds, **group)

    train = prompts.filter(split="train")
    assert sorted(train["answer"]) == list(range(len(rows)))
    for draw in range(1, n_folds + 1):
        seen, unseen, held_out = (
            set(prompts.filter(draw=draw, split=split)["answer"])
            for split in ("train", "test", "validation")
        )
        assert unseen == set(range(len(rows))) - seen
        assert held_out < unseen
    if n_groups:
        assert train.group_by("unit").agg(pl.n_unique("draw"))["draw"].max() == 1
    else:
        sizes = train.group_by("condition", "draw").len().group_by("condition").agg("len")["len"]
        assert (sizes.list.max() - sizes.list.min()).max() <= 1


def test_the_order_of_rows_changes_nothing_and_the_seed_does(tmp_path):
    rows = numbered([30, 40])

    def dealt(rows, **keys):
        return read(tmp_path, rows, **keys).sort("condition", "draw", "split", "prompt")

    assert dealt(rows).equals(dealt(rows.reverse()))
    assert not dealt(rows).equals(dealt(rows, seed=1))


def test_most_prompts_keeps_matched_sets_whole(tmp_path):
    train = read(tmp_path, numbered([50, 50], 50), group="set", most_prompts=30).filter(
        split="train"
    )

    assert train["unit"].value_counts()["count"].to_list() == [2] * 30


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        (numbered([40, 7]), {}, "the condition b has 7 prompts, but each .* at least 20"),
        (numbered([30]), {"condition_columns": "set"}, "each of its 30 conditions has one row"),
        (numbered([50], 25), {"condition_columns": "set"}, "25 conditions, .* limited to 20"),
        (numbered([30, 30], 3), {"group": "set"}, "each condition needs 5, and . has 3"),
        (numbered([30]), {"group": "sets"}, "no column 'sets' for group; did you mean"),
    ],
)
def test_a_file_that_cannot_fill_the_folds_is_told_what_would(tmp_path, rows, keys, message):
    with pytest.raises(InputError, match=f"task.parquet.*{message}"):
        read(tmp_path, rows, **keys)


def test_a_column_that_decides_the_answer_can_be_the_condition(tmp_path, reference):
    encoder = model_encoder(find_model("gpt2", Path()))
    rows = [
        {"clean": f"{n} {noun}", "corrupted": f"{n} {other}", "plural": plural}
        for n in range(20)
        for noun, other, plural in (("cats", "cat", 1), ("dog", "dogs", 0))
    ]

    prompts = read(tmp_path, pl.DataFrame(rows), encoder, condition_columns="Plural")

    are, is_ = 389, 318
    assert set(prompts["condition", "answer"].rows()) == {("1", are), ("0", is_)}


def warning(n_templates, per_template, matched=False):
    """Prompts have six tokens of their template's, and two of their own."""
    chance = random.Random(0)
    rows = [
        (
            condition,
            (*[template + (0 if matched else 1000 * side)] * 6, *chance.sample(range(9999), 2)),
        )
        for (side, condition), template, _ in product(
            enumerate("ab"), range(n_templates), range(per_template)
        )
    ]
    chance.shuffle(rows)
    conditions, cleans = zip(*rows, strict=True)
    groups = [[row] for row in range(len(rows))]
    return dependence_warning([(clean, ()) for clean in cleans], conditions, groups)


def test_templates_and_matched_sets_that_are_not_named_get_a_warning():
    assert "about 12 templates" in warning(6, 20)
    assert "about 50 templates or matched sets" in warning(50, 1, matched=True)


def test_independent_prompts_get_none_even_from_one_template_a_condition(reference):
    task = TaskSection(prompts=str(demo_prompts()), folds=5)
    encoder = model_encoder(find_model("pythia-70m", Path()))

    demo = file_rows(task, Path(), lambda: encoder)

    assert not demo.notes
    assert warning(100, 1) is None
    assert warning(1, 100) is None
