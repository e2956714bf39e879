"""Pools of word tokens by frequency band, matched in length."""

import json
import math
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tidycircuits_harness.study.task import TaskSection
from tidycircuits_harness.tasks.encoder import Encoder, printable
from tidycircuits_harness.tasks.token_counts import read_counts, read_standalone
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.entries import digest
from tidycircuits_schemas.tables.prompts import TOKENS

BANDS = ("low", "medium", "high", "very_high")
CONTROL = "control"

# A leading space, as byte-level and SentencePiece vocabularies spell it.
_WORD = re.compile(
    "[\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}\N{LOWER ONE EIGHTH BLOCK}]([A-Za-z]+)"
)


@dataclass(frozen=True)
class Pool:
    tokens: NDArray[np.int64]
    probabilities: NDArray[np.float64] | None  # None is uniform


@dataclass(frozen=True)
class Bands:
    pools: dict[str, Pool]
    tokens: dict[str, pa.Table]  # each band's rows of `tokens`
    origin: dict[str, Any]
    notes: list[str]


def study_bands(task: TaskSection, folder: Path, encoder: Encoder) -> Bands:
    vocabulary = encoder.tokenizer.get_vocab()
    proxy = task.token_counts is None
    if task.token_counts:
        counts = read_counts(folder / Path(task.token_counts).expanduser(), encoder)
    else:
        counts = merge_order_counts(encoder.tokenizer)
    standalone = _standalone_shares(task, folder, encoder)
    whole_words = None
    if standalone:
        whole_words = {token for token, share in standalone.items() if share > 0.5}
    pools = band_pools(vocabulary, counts, proxy=proxy, seed=task.seed, whole_words=whole_words)
    word_counts = np.array([counts[token] for token in _words(vocabulary, counts)])
    limits = band_limits(word_counts, proxy=proxy)

    origin = {
        "frequencies": "merge order" if proxy else "token counts",
        "token_counts": None if proxy else digest(counts),
    }
    if standalone:
        origin["standalone_counts"] = digest(standalone)
    notes = [f"each band has a pool of {len(pools[BANDS[0]].tokens):,} tokens"]
    to_per_million = None  # added to a log10 count, it gives log10 occurrences per million
    if not proxy:
        to_per_million = 6 - float(np.log10(math.fsum(counts.values())))
        listed = ", ".join(f"{limit + to_per_million:.2f}" for limit in limits)
        notes.append(f"the limits of the bands are {listed}, in log10 occurrences per million")

    ids = sorted(token for token in set(vocabulary.values()) if counts.get(token))
    log_counts = np.log10([counts[token] for token in ids])
    ranks = np.digitize(log_counts, limits)
    pooled = set(pools[CONTROL].tokens.tolist())
    rows_by_band: dict[str, list[dict[str, Any]]] = {band: [] for band in BANDS}
    for token, text, log_count, rank in zip(
        ids, encoder.texts(ids), log_counts.tolist(), ranks.tolist(), strict=True
    ):
        if not 1 <= rank <= len(BANDS):
            continue
        band = BANDS[rank - 1]
        # Rounded, since machines differ in the last bit of a logarithm, and rows are hashed.
        log_frequency = None if to_per_million is None else round(log_count + to_per_million, 4)
        rows_by_band[band].append(
            {
                "band": band,
                "rank": rank,
                "token_id": token,
                "text": printable(text),
                "log_frequency": log_frequency,
                "standalone": standalone.get(token),
                "pooled": token in pooled,
            }
        )
    tokens = {
        band: pa.Table.from_pylist(rows, TOKENS.schema)
        for band, rows in rows_by_band.items()
        if rows
    }
    return Bands(pools, tokens, origin, notes)


def _standalone_shares(task: TaskSection, folder: Path, encoder: Encoder) -> dict[int, float]:
    name = task.standalone_counts or task.token_counts
    if not name:
        return {}
    shares = read_standalone(folder / Path(name).expanduser(), encoder)
    if task.standalone_counts and not shares:
        raise InputError(f"{name}: no column 'standalone'; `tidycircuits count` writes one")
    return shares


def merge_order_counts(tokenizer: Any) -> dict[int, float]:
    """A stand-in for counts: by Zipf's law, one over the rank of the merge that made each token."""
    model = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    return {
        model["vocab"]["".join(pair)]: 1 / rank
        for rank, pair in enumerate(model.get("merges", []), start=1)
    }


def band_limits(counts: NDArray[np.float64], *, proxy: bool) -> NDArray[np.float64]:
    """The five limits, in log10 counts, of four bands of equal width.

    Real counts are cut into five bands between their 1st and 99th percentiles, and the rarest is
    left out: it holds word fragments that later merges made redundant. Merge order has no such
    tail, so it is cut into four.
    """
    low, high = np.percentile(np.log10(counts), [1, 99])
    if proxy:
        return np.linspace(low, high, len(BANDS) + 1)
    return np.linspace(low, high, len(BANDS) + 2)[1:]


def band_pools(
    vocabulary: Mapping[str, int],
    counts: Mapping[int, float],
    *,
    proxy: bool,
    seed: int,
    whole_words: Container[int] | None = None,
) -> dict[str, Pool]:
    """Lowercase words by band, with equally many of each length, and their union as the control.

    Tokens outside `whole_words` help to set the limits, and are then left out.
    """
    words = _words(vocabulary, counts)
    tokens = np.array(list(words))
    frequency = np.array([counts[token] for token in tokens])
    length = np.array([len(word) for word in words.values()])
    eligible = np.array([word.islower() for word in words.values()])
    if whole_words is not None:
        eligible &= np.array([token in whole_words for token in words])
    band_index = np.digitize(np.log10(frequency), band_limits(frequency, proxy=proxy)) - 1

    random = np.random.RandomState(seed)
    members: dict[str, list[int]] = {band: [] for band in BANDS}  # as indices of `tokens`
    for n_letters in range(1, length.max() + 1):
        candidates = {
            band: np.flatnonzero(eligible & (band_index == i) & (length == n_letters))
            for i, band in enumerate(BANDS)
        }
        n_each = min(map(len, candidates.values()))
        for band in BANDS:
            members[band].extend(random.permutation(candidates[band])[:n_each])
    pools = {band: Pool(tokens[sorted(members[band])], None) for band in BANDS}
    union = sorted(i for band in BANDS for i in members[band])
    pools[CONTROL] = Pool(tokens[union], frequency[union] / frequency[union].sum())
    return pools


def _words(vocabulary: Mapping[str, int], counts: Mapping[int, float]) -> dict[int, str]:
    """The letters of each counted token that is a space and then letters, in the order of ids."""
    words = []
    for text, token in vocabulary.items():
        match = _WORD.fullmatch(text)
        if match and counts.get(token):
            words.append((token, match[1]))
    if not words:
        raise InputError("no token is a space followed by letters and has a count")
    return dict(sorted(words))
