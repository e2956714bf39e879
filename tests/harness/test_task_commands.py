"""`check`, `count`, and a task file all the way into a store."""

import gzip
import json
import re
from collections import Counter

import polars as pl
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

import tidycircuits as tc
from plain_models import save_tiny_model
from tidycircuits_harness.tasks import token_counts
from tidycircuits_harness.tasks.bands import band_pools
from tidycircuits_harness.tasks.encoder import Encoder
from tidycircuits_harness.tasks.token_counts import read_counts, read_standalone
from tidycircuits_schemas.errors import InputError

ANIMALS = ["cat", "dog", "hen", "owl", "pig", "rat"]
TEXTS = ["The cat is here, the catapult is not.\nThe café's dogs are", "dog =owl", " catnip"]


@pytest.fixture(scope="module")
def tokenizer():
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator([f"The old {a} is {a}s are" for a in ANIMALS], trainer)
    return PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token="<s>")


@pytest.fixture
def toy(tokenizer, tmp_path):
    tokenizer.save_pretrained(folder := save_tiny_model(tmp_path / "toy"))
    return folder


@pytest.fixture
def study(toy, tmp_path):
    rows = [
        f"The {age}{a}s,The {age}{a}, are, is,{age.strip() or 'new'}"
        for a in ANIMALS
        for age in ("", "old ")
    ]
    rows += ["The old cats,The cat, are, is,old", "The hens,The hen, cluck, is,new"]
    (tmp_path / "task.csv").write_text("\n".join(["clean,corrupt,answer,wrong,Age", *rows]))

    def write(keys='drop = ["misaligned", "multi-token"]'):
        (tmp_path / "study.toml").write_text(
            f'models = ["toy"]\n[task]\nprompts = "task.csv"\ncondition_columns = "age"\n{keys}\n'
            '[[discovery]]\nmethod = "eap"\nsize = 10'
        )
        return tmp_path / "study.toml"

    return write


def test_check_of_a_file_advises_its_own_flags_and_can_deal_as_compare_does(study, toy, cli):
    file = study().with_name("task.csv")
    rows = [f"The {a}s {b},The {a} {b}, are, is" for a in ANIMALS for b in ANIMALS]
    file.write_text(
        "\n".join(["clean,corrupt,answer,wrong", *rows, "The old cats,The cat, are, is"])
    )
    command = ["check", file, "--model", toy]

    refused = cli(*command, status=2).err
    of_study, of_compare = (cli(*command, "--drop", *more).out for more in ([], ["--as-compare"]))

    assert "pass --drop" in refused
    assert "add --as-compare" in of_study
    assert "draw 5: 7 train, 8 validation, 29 test" in of_compare
    assert "verdict" not in of_compare
    assert of_compare.endswith("36 pairs are ready for toy\n")


def test_check_shows_tokens_and_names_faulty_rows_without_weights(study, toy, cli, tmp_path):
    (toy / "model.safetensors").unlink()

    out, err = cli("check", tmp_path / "task.csv", "--model", toy, "--rows", 99, status=2)

    assert '"<s>" "The" " old" " owls"' in out
    assert re.search(
        r'misaligned: .*task.csv, line 14 has 4 and 3\n +clean +"<s>" "The" " old"', out
    )
    assert re.search(r'multi-token: .*task.csv, line 15 has " cluck", which is \d tokens', out)
    assert "line 14" in err
    assert cli("check", study()).out.endswith("12 pairs are ready for toy\n")
    assert "needs --model" in cli("check", tmp_path / "task.csv", status=2).err


def test_a_text_file_becomes_a_store_with_its_ids_factors_and_dropped_count(
    study, tokenizer, cli, tmp_path
):
    path = tmp_path / "store"
    assert "line 14 has 4 and 3" in cli("extract", study(""), "--store", path, status=2).err
    assert not path.exists()

    cli("extract", study(), "--store", path)

    store = tc.open(path)
    assert store.conditions.rows() == [("new", None, "new"), ("old", None, "old")]
    assert sorted(
        map(tokenizer.decode, store.prompts.filter(condition="new")["clean"].to_list())
    ) == [f"<s>The {a}s" for a in ANIMALS]
    assert {job["settings"]["dropped"] for job in store.jobs if job["kind"] == "prompts"} == {2}
    assert len(store.circuits.filter(kind="discovered")) == 2 * 3
    assert tc.validate(path) == []
    assert "Nothing to do" in cli("extract", study(), "--store", path).err


def test_counts_equal_a_plain_tally_from_every_kind_of_file(
    toy, tokenizer, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(token_counts, "_PIECE_CHARACTERS", 5)
    (corpus := tmp_path / "corpus").mkdir()
    for i, text in enumerate(TEXTS):
        (corpus / f"{i}.txt").write_text(text, encoding="utf-16", newline="\r\n")
        (corpus / f"{i}.txt.gz").write_bytes(gzip.compress(text.encode()))
    (corpus / ".DS_Store").write_text("dog")
    lines = "".join(json.dumps({"text": text}) + "\n" for text in [*TEXTS, None])
    (corpus / "a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    pl.DataFrame({"text": TEXTS}).write_parquet(corpus / "a.parquet")
    pl.DataFrame({"n": 1, "text": TEXTS}).write_csv(corpus / "a.csv", quote_style="always")

    cli("count", corpus, corpus / "0.txt", "--model", toy, "-o", tmp_path / "counts.csv")

    tally = Counter(token for text in TEXTS for token in tokenizer.encode(text))
    counts = read_counts(tmp_path / "counts.csv", Encoder(tokenizer))
    assert counts == {token: 5 * n for token, n in tally.items()}
    shares = read_standalone(tmp_path / "counts.csv", Encoder(tokenizer))
    cat, dogs = tokenizer.encode(" cat dogs")
    assert (shares[cat], shares[dogs]) == (pytest.approx(1 / 3), 1)


@pytest.mark.parametrize(
    ("name", "content", "output", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}', "c.csv", "line 2: no column 'text'"),
        ("a.jsonl", '{"text": [1, 2]}', "c.csv", "line 1: text must hold text"),
        ("a.jsonl", '{"text": "a"}\n{"te', "c.csv", "line 2: not a JSON object"),
        ("a.txt.gz", "plain", "c.csv", "cannot be read as a corpus"),
        ("a.txt", "", "c.csv", "no text to count"),
        ("a.txt", "cat", "c.xls", "must end in"),
        ("a.csv", "text\ncat", "a.csv", "would be part of the corpus"),
    ],
)
def test_a_bad_corpus_gets_its_cause(toy, cli, tmp_path, name, content, output, message):
    (tmp_path / name).write_text(content)

    error = cli("count", tmp_path / name, "--model", toy, "-o", tmp_path / output, status=2).err

    assert message in error
    assert (tmp_path / name).read_text() == content


def test_counts_of_another_tokenizer_are_refused(tokenizer, tmp_path):
    (tmp_path / "counts.csv").write_text("token_id,text,count\n260, horse,5\n261, cow,3")

    with pytest.raises(InputError, match='token 260 is "horse" there'):
        read_counts(tmp_path / "counts.csv", Encoder(tokenizer))


def test_fragments_leave_the_pools_and_do_not_move_the_limits():
    vocabulary = {f"Ġ{a}{b}{c}": 0 for a in "abcdefgh" for b in "abcdefgh" for c in "abcdefgh"}
    vocabulary = {text: i for i, text in enumerate(vocabulary)}
    counts = {i: 1.01**i for i in vocabulary.values()}

    every, whole = (
        band_pools(vocabulary, counts, proxy=False, seed=0, whole_words=words)
        for words in (None, range(0, 512, 2))
    )

    assert all(whole["control"].tokens % 2 == 0)
    assert (len(every["low"].tokens), len(whole["low"].tokens)) == (100, 50)
    assert set(whole["low"].tokens) < set(every["low"].tokens)
