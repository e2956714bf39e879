"""The built-in tasks, read back as text and held to their definitions."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Regex, Tokenizer, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tidycircuits_harness.models.sources import find_model
from tidycircuits_harness.study.task import TaskSection
from tidycircuits_harness.tasks.bands import Pool, study_bands
from tidycircuits_harness.tasks.builtin import builtin_rows
from tidycircuits_harness.tasks.encoder import Encoder, model_encoder
from tidycircuits_harness.tasks.lsc import lsc_prompts
from tidycircuits_harness.tasks.sentences import SentencePair, sample_pairs
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.entries import digest


@pytest.fixture(scope="module")
def pythia(reference):
    return model_encoder(find_model("pythia-70m", Path()))


def made(encoder, name, **keys):
    task = TaskSection(
        builtin=name, **{"splits": {"train": 30, "validation": 10, "test": 10}} | keys
    )
    rows = builtin_rows(task, Path(), encoder).rows.to_pylist()
    decode = encoder.tokenizer.decode
    for row in rows:
        assert row["clean"][0] == row["corrupt"][0] == encoder.tokenizer.bos_token_id
        assert len(row["clean"]) == len(row["corrupt"])
        row |= {"text": decode(row["clean"][1:]), "twin": decode(row["corrupt"][1:])}
        for name in ("answer", "wrong"):
            row[name] = [decode([token]) for token in row[f"{name}s"] or [row[name]]]
    return rows


def test_ioi_asks_for_the_name_that_is_not_repeated(pythia):
    for row in made(pythia, "ioi"):
        first, second, again = re.findall(r" [A-Z][a-z]+", row["text"])
        assert {*row["answer"], again} == {first, second}
        assert row["wrong"] == [again]
        assert (again == second) == row["condition"].startswith("abba")
        assert (row["text"].count(",") == 2) == row["condition"].endswith("far")
        assert re.findall(r" [A-Z][a-z]+", row["twin"]) == [first, second, *row["answer"]]


def test_sva_asks_for_the_verb_of_the_first_noun(pythia):
    rows = made(pythia, "sva")

    for row in rows:
        subject, other = re.search(r"[Tt]he \w+ \w+ (\w+)(?:.* the (\w+))?", row["text"]).groups()
        plural = subject.endswith("s")
        assert row["answer"] + row["wrong"] == ([" are", " is"] if plural else [" is", " are"])
        flipped = subject[:-1] if plural else f"{subject}s"
        assert row["twin"] == re.sub(rf"\b{subject}\b", flipped, row["text"])
        kind = other and ("same" if other.endswith("s") == plural else "opposite")
        assert row["condition"].endswith(kind or "adjacent")
    assert 0.4 < np.mean([row["answer"] == [" is"] for row in rows]) < 0.6


def test_greater_than_accepts_exactly_the_later_years(pythia):
    for row in made(pythia, "greater-than", draws=1):
        century, year = re.search(r"(\d\d)(\d\d)\D+\1$", row["text"]).groups()
        assert sorted(row["answer"]) == [f"{y:02}" for y in range(int(year) + 1, 100)]
        assert sorted(row["wrong"]) == [f"{y:02}" for y in range(int(year) + 1)]
        assert row["twin"] == row["text"].replace(century + year, f"{century}01")


def test_greater_than_asks_for_a_later_decade_where_each_digit_is_a_token(pythia):
    digits = Tokenizer.from_str(pythia.tokenizer.backend_tokenizer.to_str())
    apart = pre_tokenizers.Split(Regex(r"\d"), "isolated")
    digits.pre_tokenizer = pre_tokenizers.Sequence([apart, digits.pre_tokenizer])
    encoder = Encoder(PreTrainedTokenizerFast(tokenizer_object=digits, bos_token="<|endoftext|>"))

    for row in made(encoder, "greater-than", draws=1, conditions="between"):
        decade, last = map(int, re.search(r"\d\d(\d)(\d)", row["text"]).groups())
        assert sorted(map(int, row["answer"])) == list(range(decade + 1, 10))
        assert sorted(map(int, row["wrong"])) == list(range(decade + (last == 9)))


def test_a_name_is_read_in_any_spelling_and_a_misspelt_one_is_refused(pythia):
    assert TaskSection(builtin=" Greater_Than") == TaskSection(builtin="greater-than")
    with pytest.raises(InputError, match="builtin is 'oi'; did you mean 'ioi'"):
        made(pythia, "oi")


def test_more_draws_conditions_or_prompts_change_none_of_the_others(pythia):
    few = made(
        pythia, "ioi", draws=2, conditions="baba", splits={"train": 5, "validation": 0, "test": 5}
    )

    more = made(pythia, "ioi")

    assert len(few) == 10
    assert [row for row in few if row not in more] == []


def test_a_sentence_stays_in_one_split_even_when_the_templates_run_out():
    def write(condition, pick):
        a, b = pick.two(range(20))
        return SentencePair(f"{a} {b}", f"{b} {a}", [0], [1])

    homes = defaultdict(set)
    for draw in (1, 2, 3):
        for split, n in (("train", 150), ("validation", 25), ("test", 25)):
            pairs = sample_pairs(write, n, condition="a", draw=draw, split=split, seed=0)
            assert len({pair.clean for pair in pairs}) == n
            for text in (text for pair in pairs for text in pair[:2]):
                homes[text].add(split)

    assert all(len(splits) == 1 for splits in homes.values())
    with pytest.raises(InputError, match=r"splits\.test is 300, but .* only about"):
        sample_pairs(write, 300, condition="a", draw=1, split="test", seed=0)


def test_lsc_gives_the_prompts_of_release_0_1_and_variants_rearrange_them():
    pool = Pool(np.arange(1, 101), np.arange(1, 101) / 5050)
    standard, reverse, short = (
        lsc_prompts(pool, 0, 5, condition="control", draw=1, split="train", seed=0, layout=layout)
        for layout in ("standard", "reverse", "no_distractors")
    )

    assert digest(standard) == "59584d6c7adf9b7d"
    for a, b, c in zip(standard, reverse, short, strict=True):
        cue, target, filler = a["clean"][1:6], [a["answer"]], a["clean"][7:17]
        assert b["clean"] == [0, *target, *cue, *filler, *cue]
        assert c["clean"] == [0, *cue, *target, *cue]
        assert c["corrupt"] == [0, *cue, *target, *a["corrupt"][17:]]
        assert b["answer"] == c["answer"] == a["answer"]


def test_pile_counts_put_every_published_token_in_its_published_band(pythia, reference, published):
    bands = study_bands(
        TaskSection(builtin="lsc", token_counts="token_counts.parquet"), reference, pythia
    )

    assert "0.11, 0.65, 1.19, 1.73, 2.27" in bands.notes[-1]
    for band, rows in bands.tokens.items():
        theirs = set(published("prompts").filter(condition=band)["clean"].explode()) - {0}
        assert len(theirs) == 703
        assert theirs <= set(rows["token_id"].to_pylist())
        pooled = rows.filter(rows["pooled"])["token_id"].to_pylist()
        assert pooled == bands.pools[band].tokens.tolist()
