"""A user's task file, from its cells to token ids. The ids are GPT-2's."""

import json
import unicodedata
from collections import defaultdict
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from tidycircuits_harness.models.sources import find_model
from tidycircuits_harness.study.task import TaskSection
from tidycircuits_harness.tasks.dealing import deal, related_rows
from tidycircuits_harness.tasks.encoder import Encoder, model_encoder
from tidycircuits_harness.tasks.task_file import file_rows
from tidycircuits_schemas.errors import InputError

BOS, TWO, CATS, ONE, CAT, ARE, IS, WERE, WAS = 50256, 7571, 11875, 3198, 3797, 389, 318, 547, 373
HEADER = "clean,corrupt,answer,wrong\n"


@pytest.fixture(scope="module")
def gpt2(reference):
    return model_encoder(find_model("gpt2", Path()))


@pytest.fixture
def read(gpt2, tmp_path):
    def read(content, name="task.csv", **keys):
        if isinstance(content, pl.DataFrame):
            content.write_parquet(tmp_path / (name := "task.parquet"))
        else:
            (tmp_path / name).write_text(content, encoding="utf-8")
        return file_rows(TaskSection(prompts=name, **keys), tmp_path, lambda: gpt2)

    return read


def pair(source):
    (row,) = source.rows.to_pylist()
    return [row[name] for name in ("clean", "corrupt", "answer", "wrong", "answers", "wrongs")]


CATS_AS_TEXT = {"clean": "Two cats", "corrupt": "One cat"}
CATS_AS_IDS = {"clean": [BOS, TWO, CATS], "corrupt": [BOS, ONE, CAT]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", HEADER + "Two cats,One cat, are, is"),
        ("a.csv", 'Clean;Corrupted;Answer;Wrong Answer\nTwo cats;One cat;" are";" is"'),
        ("a.csv", HEADER + "<|endoftext|>Two cats,<|endoftext|>One cat, are, is"),
        ("a.csv", HEADER + f'"[{BOS}, {TWO}, {CATS}]",{BOS} {ONE} {CAT},{ARE},{IS}.0'),
        ("a.csv", f",clean,corrupted,correct_idx,incorrect_idx\n0,Two cats,One cat,{ARE},{IS}"),
        (
            "a.csv",
            f"clean,corrupted,country_idx,corrupted_country_idx\nTwo cats,One cat,{ARE},{IS}",
        ),
        ("a.jsonl", json.dumps(CATS_AS_TEXT | {"answer": " are", "wrong": [" is"]})),
        (
            "a.jsonl",
            '{"clean": "Two cats<predict> are</predict>", '
            '"corrupted": "One cat<predict> is</predict>"}',
        ),
        (
            "a.json",
            json.dumps(
                {
                    "seq_labels": ["n"],
                    "prompts": [CATS_AS_TEXT | {"answers": [" are"], "wrong_answers": [" is"]}],
                }
            ),
        ),
        (
            "a.json",
            json.dumps({"prompts": [CATS_AS_IDS | {"answers": [ARE], "wrong_answers": [IS]}]}),
        ),
        ("", pl.DataFrame([CATS_AS_TEXT | {"answer": [" are"], "wrong_id": IS}])),
        ("", pl.DataFrame([CATS_AS_IDS | {"answer": ARE, "wrong": " is"}])),
    ],
)
def test_every_form_gives_the_same_ids(read, name, content):
    assert pair(read(content, name)) == [*CATS_AS_IDS.values(), ARE, IS, None, None]


@pytest.mark.parametrize(
    "content",
    [
        HEADER + 'Two cats,One cat,"["" are"", "" were"", "" are""]","[\' is\', \' was\']"',
        f"clean,corrupted,answers_idx,corrupted_answers_idx\n"
        f'Two cats,One cat,"[{ARE}, {WERE}]",[{IS} {WAS}]',
        pl.DataFrame(
            [
                CATS_AS_IDS
                | {"answer": ARE, "wrong": IS, "answers": [ARE, WERE], "wrongs": [IS, WAS]}
            ]
        ),
    ],
)
def test_a_list_holds_alternatives(read, content):
    assert pair(read(content))[2:] == [ARE, IS, [ARE, WERE], [IS, WAS]]


@pytest.mark.parametrize("label", ["label", "correct_idx"])
def test_the_label_of_a_greater_than_file_is_a_year_and_no_token_id(read, gpt2, label):
    text = "The war ran from the year 17{} to the year 17".format

    *_, right, wrong = pair(read(f"clean,corrupted,{label}\n{text('96')},{text('01')},96"))

    assert sorted(gpt2.tokenizer.convert_ids_to_tokens(right)) == ["97", "98", "99"]
    assert len(wrong) == 97


def test_an_agreement_file_gets_its_verbs_and_two_way_scoring(read):
    source = read("clean,corrupted,group,plural\nTwo cats,One cat,a,1\nOne cat,Two cats,b,0")

    assert source.rows.select(["answer", "wrong", "two_way"]).to_pydict() == {
        "answer": [ARE, IS],
        "wrong": [IS, ARE],
        "two_way": [True, True],
    }


def test_the_study_chooses_among_columns(read):
    content = "clean,corrupted,corrupted_hard,next,answers\nTwo cats,Two cat,One cat, are, is"

    source = read(content, columns={"corrupt": "Corrupted Hard", "answer": "next"})

    assert pair(source)[:4] == [*CATS_AS_IDS.values(), ARE, None]


@pytest.mark.parametrize(
    ("bos", "adds", "start"), [("<s>", True, [0]), ("<s>", False, [0]), (None, False, [])]
)
def test_bos_comes_once_and_never_before_an_answer(tmp_path, bos, adds, start):
    words = Tokenizer(models.WordLevel({"<s>": 0, "a": 1, "b": 2, "c": 3, "?": 4}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    if adds:
        words.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    encoder = Encoder(PreTrainedTokenizerFast(tokenizer_object=words, bos_token=bos, unk_token="?"))

    def read(row):
        (tmp_path / "a.csv").write_text(HEADER + row)
        return file_rows(TaskSection(prompts="a.csv"), tmp_path, lambda: encoder)

    assert pair(read("a b,b a,c,a"))[:4] == [[*start, 1, 2], [*start, 2, 1], 3, 1]
    with pytest.raises(InputError, match='line 2: the tokenizer has no token for "d"'):
        read("a b,b a,d,a")


def test_an_answer_is_read_after_its_prompt_and_so_gains_no_space():
    vocabulary = {"▁run": 0, "▁ning": 1, "ning": 2, "▁": 3, "?": 4}
    pieces = Tokenizer(models.Unigram([(piece, -1.0) for piece in vocabulary], unk_id=4))
    pieces.pre_tokenizer = pre_tokenizers.Metaspace()
    encoder = Encoder(PreTrainedTokenizerFast(tokenizer_object=pieces))

    assert encoder.plain(["ning"]) == [[1]]
    assert (encoder.answer("run", "ning"), encoder.answer("run", " ning")) == ([2], [1])


CROSSED = HEADER + "a b c d,a b c d e, x, y\nTwo cats,One cat, are, is\na b c d e,a b c d, x, y\n"


def test_misaligned_pairs_are_named_and_dropped_only_on_request(read):
    with pytest.raises(InputError, match=r"line 2 has 5 and 6; .*line 4 has 6 and 5\. .*drop"):
        read(CROSSED)

    source = read(CROSSED, drop="misaligned")

    assert pair(source)[0] == [BOS, TWO, CATS]
    assert source.origin["dropped"] == 2
    assert source.place(0).endswith("line 3")


@pytest.mark.parametrize("cells", [" Tbilisi, is", " are,\"[' is', ' Tbilisi']\""])
def test_an_answer_of_several_tokens_is_refused_with_its_row_and_tokens(read, cells):
    content = f"{HEADER}Two cats,One cat, are, is\nTwo dogs,One dog,{cells}"

    with pytest.raises(InputError, match=r'line 3 has " Tbilisi", which is \d tokens: " T" "b'):
        read(content, drop="misaligned")
    assert read(content, drop="multi-token").origin["dropped"] == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("Two cats,One cat,are,is", '"are" has no leading space'),
        ("Two cats ,One cat ,are,is", "ends in a space"),
        ("Two cats, One cat, are, is", "one twin starts with a space"),
    ],
)
def test_a_doubtful_space_is_not_guessed_at(read, row, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read(HEADER + row)

    tidied, kept = (pair(read(HEADER + row, spaces=spaces)) for spaces in ("tidy", "keep"))
    assert tidied[:4] == [*CATS_AS_IDS.values(), ARE, IS] != kept[:4]


def test_a_missing_id_is_no_text_and_a_stray_column_does_no_harm(read):
    source = read("clean,corrupt,answer,wrong,condition,log,rank\n[1],[2],3,NA,a,\x1b[0m,top")

    assert pair(source)[2:4] == [3, None]
    assert (source.factors, source.ranks) == ({"a": {}}, {})


def test_an_accent_gives_the_same_tokens_however_it_was_saved(read):
    content = HEADER + "Two cafés,One cafés, café,"

    assert pair(read(unicodedata.normalize("NFD", content))) == pair(read(content))


def test_digits_after_a_sum_are_text(read, gpt2):
    source = read(HEADER + "3+4=,3+5=,7,8")

    assert gpt2.tokenizer.convert_ids_to_tokens(pair(source)[2:4]) == ["7", "8"]


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("clean,corupt,answer\na,b, c", {}, "needs a column 'corrupt'.*did you mean 'corupt'"),
        ("clean,corrupt\na,b", {}, "needs a column 'answer'"),
        (HEADER, {}, "has no rows"),
        (HEADER + "a,b, c,\na,, c,", {}, "line 3: corrupt is empty"),
        (HEADER + "a,b, c,\nb,a,, c", {}, "line 3: answer is empty"),
        (HEADER + f"Two cats,One cat,{ARE},{IS}", {}, "token ids belong under answer_id"),
        ('clean,corrupt,answer_ids\na,b,"5,335"', {}, "line 2: answer_ids is '5,335'"),
        (HEADER + "['a'],['b'], c,", {}, "line 2: clean is .* must be a list of token ids"),
        ("clean,corrupt,answers_idx\na,b,[print(1)]", {}, "must be a list of token ids"),
        (HEADER + "[1 2],[1 3],4,\n[1 x],[1 2],4,", {}, "line 3: clean is"),
        (HEADER + "a,b,[1.5],", {}, "must be a text, or a list"),
        ("clean,corrupt,answer,split\na,b, c,tset", {}, "did you mean 'test'"),
        ("clean,corrupt,answer,draw\na,b, c,1", {"n_draws": 2}, "has a draw column"),
        (HEADER + "a,b, c,\nc,d, c,", {"draws": [1, 2]}, "too few for 2 draws"),
        (HEADER + "a,b, c,", {"condition_columns": "language"}, "no column 'language'"),
        ("clean,corrupt,answer,condition\na,b, c,low\nb,a, c,Low.", {}, "line 3: .* nearly 'low'"),
        (HEADER + "a,b b, c,", {"drop": "misaligned"}, "leaves none"),
    ],
)
def test_a_bad_file_gets_its_cause(read, content, keys, message):
    with pytest.raises(InputError, match=message):
        read(content, **keys)


def numbered(n, **columns):
    """Pairs of ids, each followed by its mirror image."""
    twins = [([i // 2, i % 2], [i // 2, 1 - i % 2]) for i in range(n)]
    rows = pl.DataFrame(twins, ["clean", "corrupt"], orient="row")
    return rows.with_columns(answer=0, **columns)


def test_condition_columns_become_conditions_and_their_factors(read):
    row = pl.int_range(pl.len())
    rows = numbered(24, language=row % 2, size=row % 3, script=row % 2 + 10, rank=row % 6, id=row)

    source = read(rows, condition_columns=["language", "size"])

    assert source.factors["1/2"] == {"language": "1", "size": "2", "script": "11"}
    assert source.ranks == {f"{i % 2}/{i % 3}": i for i in range(6)}
    assert any(note.startswith("ignored: id;") for note in source.notes)


def test_draws_and_splits_have_their_shares_whatever_the_order_of_the_rows(read):
    rows = pl.concat([numbered(600, condition=pl.lit(name)) for name in "ab"])

    dealt, shuffled, reseeded = (
        pl.DataFrame(source.rows).sort("condition", "draw", "split", "prompt")
        for source in (
            read(rows),
            read(rows.sample(fraction=1, shuffle=True, seed=0)),
            read(rows, seed=1),
        )
    )

    sizes = dealt.group_by("condition", "draw", "split").len()
    assert len(sizes) == 2 * 3 * 3
    assert set(sizes.select("split", "len").rows()) == {
        ("train", 140),
        ("validation", 30),
        ("test", 30),
    }
    homes = dealt.group_by(pl.col("clean").list.first()).agg(pl.struct("draw", "split").n_unique())
    assert homes["draw"].max() == 1
    assert dealt.equals(shuffled)
    assert not dealt.equals(reseeded)


def test_a_file_keeps_its_own_splits_and_hears_of_their_leaks(read):
    source = read(numbered(40, split=pl.Series(["Train"] * 31 + ["dev"] * 9)), n_draws=2)

    assert source.rows["split"].to_pylist() == ["train"] * 31 + ["validation"] * 9
    assert set(source.rows["draw"].to_pylist()) == {1, 2}
    assert any(
        "another split: 2, the first at" in note and "row 31" in note for note in source.notes
    )


@pytest.mark.parametrize("corrupt", [lambda i: [0, 0], lambda i: [1, (i + 1) % 100]])
def test_one_baseline_or_a_chain_of_twins_does_not_hold_the_file_together(read, corrupt):
    rows = pl.DataFrame([{"clean": [1, i], "corrupt": corrupt(i), "answer": 0} for i in range(100)])

    splits = read(rows, n_draws=1, shares={"train": 80, "test": 20}).rows["split"].to_pylist()

    assert (splits.count("train"), splits.count("test")) == (80, 20)


@given(
    st.lists(st.tuples(st.integers(0, 15), st.integers(0, 15), st.sampled_from("ab")), min_size=1)
)
def test_equal_prompts_and_mirror_images_are_never_parted(rows):
    twins, strata = [((a,), (b,)) for a, b, _ in rows], [stratum for *_, stratum in rows]

    dealt = deal(related_rows(twins, strata, 0), strata, {"train": 0.6, "test": 0.4})

    homes = defaultdict(set)
    for i, (clean, corrupt) in enumerate(twins):
        homes[clean].add(dealt[i])
        if (corrupt, clean) in twins:
            homes[corrupt].add(dealt[i])
    assert all(len(hands) == 1 for hands in homes.values())
