"""Task files as NumPy, R and other tools write them, whose types must not be guessed wrongly."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidycircuits_harness.tasks.answer_lists import alternatives
from tidycircuits_harness.tasks.encoder import Encoder
from tidycircuits_harness.tasks.file_columns import read_task_file, written_pairs


@pytest.fixture(scope="module")
def gpt2(hub_tokenizer):
    return Encoder(hub_tokenizer("openai-community/gpt2"))


@pytest.fixture
def read(gpt2, tmp_path):
    def run(source, **columns):
        if isinstance(source, str):
            (tmp_path / "task.csv").write_text(source)
            source = tmp_path / "task.csv"
        return written_pairs(read_task_file(source, columns), lambda: gpt2)

    return run


def test_a_run_of_years_is_text(read, cases, gpt2):
    (pair,), _ = read(cases / "years.csv")
    assert pair.clean == "1704, 1719, 1742, 17"
    assert [gpt2.text([id_]) for id_ in pair.right] == [str(year) for year in range(43, 100)]


def test_bare_numbers_are_text_before_a_spaced_answer_and_otherwise_ids(read):
    (pair,), _ = read("clean,corrupt,answer\n1 2 3,5 6 7, 4\n")
    assert (pair.clean, pair.right) == ("1 2 3", [" 4"])
    (pair,), notes = read("clean,corrupt,answer\n1 2 3,5 6 7,4\n")
    assert (pair.clean, pair.right) == ([1, 2, 3], [4])
    assert "read as token ids" in notes[0]


def test_numpys_lists_have_no_commas(read, cases):
    pairs, _ = read(cases / "numpy-lists.csv")
    assert {tuple(pair.right) for pair in pairs} == {("1", "2")}


@given(st.lists(st.text("ab Q'\"\\,[]é", min_size=1, max_size=4), min_size=1, max_size=30))
def test_a_list_of_answers_is_read_however_it_was_printed(answers):
    array = np.array(answers)
    as_r_has_it = f"c({', '.join(json.dumps(answer) for answer in answers)})"
    printed = [json.dumps(answers), str(answers), str(array), repr(array), str(list(array))]
    for cell in (*printed, as_r_has_it):
        assert alternatives(cell) == answers


@pytest.mark.parametrize("text", ["[", "c(", "[Q]", "[MASK]", "'a' 'b'", "[Q 'a']"])
def test_what_is_no_list_is_one_answer(text):
    assert alternatives(text) == [text]


def test_the_bare_na_of_r_is_no_answer_and_a_quoted_one_is(read, cases):
    pairs, _ = read(cases / "r-na.csv")
    assert {tuple(pair.wrong) for pair in pairs} == {()}

    (pair,), _ = read('"clean","corrupt","answer","wrong"\n"a,NA,\nNA","b (","NA",NA\n')
    assert pair == ("a,NA,\nNA", "b (", ["NA"], [])


def test_an_na_that_may_be_text_is_pointed_out(read):
    (pair,), notes = read("clean,corrupt,answer,wrong\na (,b (,A,NA\n")
    assert pair.wrong == ["NA"]
    assert "an answer NA is read as that text" in notes[0]


@pytest.mark.parametrize("as_parquet", [False, True])
def test_nested_fields_are_columns(read, cases, tmp_path, as_parquet):
    source = cases / "nested.jsonl"
    if as_parquet:
        pl.read_ndjson(source).write_parquet(source := tmp_path / "task.parquet")
    named = {
        "corrupt": "s2_io_flip_counterfactual.prompt",
        "answer": "metadata.indirect_object",
        "wrong": "metadata.subject",
    }

    pairs, _ = read(source, **named)

    assert [(pair.right, pair.wrong) for pair in pairs] == [
        ([" Anna"], [" Paul"]),
        ([" Mark"], [" Lisa"]),
    ]
    assert pairs[0].corrupt == "After Anna and Paul ate, Anna threw a ball to"
    assert read(source)[0] == pairs


def test_check_takes_the_names_of_columns(cli, cases, gpt2):
    swapped = ["answer=metadata.subject", "wrong=metadata.indirect_object"]
    said = cli("check", cases / "nested.jsonl", "--model", "gpt2", "--column", *swapped).out
    assert 'right    " Paul"' in said


def test_check_says_when_nothing_could_be_evaluated(cli, cases, gpt2):
    said = cli("check", cases / "one-clean-prompt.csv", "--model", "gpt2").out
    assert "all rows went to one split, so nothing can be evaluated" in said
    assert "ready" not in said
