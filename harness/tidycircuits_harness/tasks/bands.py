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
import pyarrow.compute as pc
from numpy.typing import NDArray

from tidycircuits_harness.study.task import Task
from tidycircuits_harness.tasks.encoding import Encoder, printable
from tidycircuits_harness.tasks.token_counts import read_counts, read_standalone
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.jobs import digest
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


def study_bands(task: Task, folder: Path, encoder: Encoder) -> Bands:
    vocabulary, proxy = encoder.tokenizer.get_vocab(), task.token_counts is None
    if task.token_counts:
        counts = read_counts(folder / Path(task.token_counts).expanduser(), encoder)
    else:
        counts = merge_order_counts(encoder.tokenizer)
    standalone = {}
    if name := task.standalone_counts or task.token_counts:
        standalone = read_standalone(folder / Path(name).expanduser(), encoder)
    if task.standalone_counts and not standalone:
        raise InputError(f"{name}: no column 'standalone'; `tidycircuits count` writes one")
    whole = {token for token, share in standalone.items() if share > 0.5} if standalone else None
    pools = band_pools(vocabulary, counts, proxy=proxy, seed=task.seed, whole_words=whole)

    limits = band_limits(np.array([counts[t] for t in _words(vocabulary, counts)]), proxy=proxy)
    shift = None if proxy else 6 - float(np.log10(math.fsum(counts.values())))
    ids = sorted(token for token in set(vocabulary.values()) if counts.get(token))
    frequency = np.log10([counts[token] for token in ids])
    pooled = set(pools[CONTROL].tokens.tolist())
    rows = [
        {
            "band": BANDS[rank - 1],
            "rank": rank,
            "token_id": token,
            "text": printable(text),
            # Rounded, since machines differ in the last bit of a logarithm, and rows are hashed.
            "log_frequency": None if shift is None else round(log_count + shift, 4),
            "standalone": standalone.get(token),
            "pooled": token in pooled,
        }
        for token, text, log_count, rank in zip(
            ids,
            encoder.texts(ids),
            frequency.tolist(),
            np.digitize(frequency, limits).tolist(),
            strict=True,
        )
        if 1 <= rank <= len(BANDS)
    ]
    table = pa.Table.from_pylist(rows, TOKENS.schema)
    tokens = {b: part for b in BANDS if len(part := table.filter(pc.field("band") == b))}

    origin = {
        "frequencies": "merge order" if proxy else "token counts",
        "token_counts": None if proxy else digest(counts),
    } | ({"standalone_counts": digest(standalone)} if standalone else {})
    notes = [f"each band has a pool of {len(pools[BANDS[0]].tokens):,} tokens"]
    if shift is not None:
        listed = ", ".join(f"{limit + shift:.2f}" for limit in limits)
        notes.append(f"the limits of the bands are {listed}, in log10 occurrences per million")
    return Bands(pools, tokens, origin, notes)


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
    return np.linspace(low, high, 5 if proxy else 6)[-5:]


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
    length = np.array(
        [
            len(word) if word.islower() and (whole_words is None or token in whole_words) else 0
            for token, word in words.items()
        ]
    )
    band = np.digitize(np.log10(frequency), band_limits(frequency, proxy=proxy)) - 1

    random = np.random.RandomState(seed)
    chosen: list[list[int]] = [[] for _ in BANDS]
    for n_letters in range(1, length.max() + 1):
        groups = [np.flatnonzero((band == i) & (length == n_letters)) for i in range(len(BANDS))]
        for members, group in zip(chosen, groups, strict=True):
            members.extend(random.permutation(group)[: min(map(len, groups))])
    pools = {name: Pool(tokens[sorted(m)], None) for name, m in zip(BANDS, chosen, strict=True)}
    union = sorted(i for members in chosen for i in members)
    return pools | {CONTROL: Pool(tokens[union], frequency[union] / frequency[union].sum())}


def _words(vocabulary: Mapping[str, int], counts: Mapping[int, float]) -> dict[int, str]:
    """The letters of each counted token that is a space and then letters, in the order of ids."""
    words = sorted(
        (token, match[1])
        for text, token in vocabulary.items()
        if (match := _WORD.fullmatch(text)) and counts.get(token)
    )
    if not words:
        raise InputError("no token is a space followed by letters and has a count")
    return dict(words)
