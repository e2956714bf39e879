from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy import stats
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

import tidycircuits as tc
from plain_models import save_tiny_model
from tidycircuits_harness.tasks.bands import BANDS, Pool, band_pools, merge_order_counts
from tidycircuits_harness.tasks.lsc import lsc_prompts


@pytest.fixture(scope="module")
def language():
    """A tokenizer trained on made-up words with Zipf's frequencies, and its tokens' true counts."""
    random = np.random.default_rng(0)
    words = list(
        dict.fromkeys(
            "".join(random.choice(list("abcdefghij"), random.integers(3, 5))) for _ in range(3000)
        )
    )
    counts = {word: 20_000 // rank for rank, word in enumerate(words, start=4)}
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=3000, special_tokens=["<s>"], show_progress=False)
    tokenizer.train_from_iterator([f" {word}" * n for word, n in counts.items()], trainer)
    vocabulary = tokenizer.get_vocab()
    by_id = {vocabulary[f"Ġ{w}"]: n for w, n in counts.items() if f"Ġ{w}" in vocabulary}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>"), by_id


@pytest.mark.parametrize("proxy", [True, False])
def test_bands_rise_in_frequency_and_match_in_length(language, proxy):
    tokenizer, truth = language
    counts = merge_order_counts(tokenizer) if proxy else truth

    pools = band_pools(tokenizer.get_vocab(), counts, proxy=proxy, seed=0)

    bands = [pools[band].tokens.tolist() for band in BANDS]
    lengths = [Counter(map(len, tokenizer.convert_ids_to_tokens(band))) for band in bands]
    assert bands[0]
    assert all(length == lengths[0] for length in lengths)
    assert np.all(
        np.diff([np.median([truth[t] for t in band if t in truth]) for band in bands]) > 0
    )
    control = pools["control"]
    assert sorted(control.tokens) == sorted(np.concatenate(bands))
    weights = np.array([counts[token] for token in control.tokens])
    assert control.probabilities == pytest.approx(weights / weights.sum())


def test_prompts_repeat_their_cue_and_twins_replace_it_with_unseen_tokens():
    weights = np.arange(1.0, 1001)
    pool = Pool(np.arange(1, 1001), weights / weights.sum())

    rows = lsc_prompts(pool, 0, 300, condition="control", draw=1, split="train", seed=0)

    for row in rows:
        clean, corrupt = row["clean"], row["corrupt"]
        assert (len(clean), clean[0], clean[6], clean[17:]) == (22, 0, row["answer"], clean[1:6])
        assert corrupt[:17] == clean[:17]
        assert len({*corrupt, row["wrong"]}) == 23
    seen, unseen = (
        np.ravel([row["corrupt"][part] for row in rows]) for part in (slice(1, 17), slice(17, 22))
    )
    assert stats.kstest(seen / 1000, stats.beta(2, 1).cdf).pvalue > 0.01
    assert stats.kstest(unseen / 1000, "uniform").pvalue > 0.01
    for other in ({"draw": 2, "split": "train"}, {"draw": 1, "split": "test"}):
        assert (
            lsc_prompts(pool, 0, 1, condition="control", seed=0, **other)[0]["clean"]
            != rows[0]["clean"]
        )


@pytest.mark.parametrize("with_counts", [False, True])
def test_the_report_calls_merge_order_a_proxy_and_real_counts_none(
    language, cli, tmp_path, with_counts
):
    tokenizer, truth = language
    tokenizer.save_pretrained(save_tiny_model(tmp_path / "toy", n_tokens=3000))
    pl.DataFrame({"token_id": list(truth), "count": list(truth.values())}).write_csv(
        tmp_path / "counts.csv"
    )
    (tmp_path / "study.toml").write_text(
        'models = ["toy"]\n[task]\nbuiltin = "lsc"\nconditions = ["very_high", "control"]\n'
        "splits = { train = 4, test = 4 }\n" + 'token_counts = "counts.csv"' * with_counts
    )

    cli("extract", tmp_path / "study.toml", "--store", tmp_path / "store")
    cli("report", tmp_path / "store", "-o", tmp_path / "report.html")

    assert tc.open(tmp_path / "store").conditions.rows() == [("very_high", 4), ("control", None)]
    assert ("only a proxy" in (tmp_path / "report.html").read_text()) != with_counts
