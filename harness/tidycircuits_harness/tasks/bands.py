"""Pools of word tokens by frequency band, matched in length."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.files import read_table
from tidycircuits_schemas.tables import REAL, WHOLE, Column, Table

BANDS = ("low", "medium", "high", "very_high")
CONTROL = "control"

_WORD = re.compile("\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}([A-Za-z]+)")  # byte-level space
_TOKEN_COUNTS = Table(
    "token counts",
    "token",
    (Column("token_id", WHOLE, "", low=0), Column("count", REAL, "", low=0)),
    key=("token_id",),
    unit=(),
    signature=("token_id", "count"),
)


@dataclass(frozen=True)
class Pool:
    tokens: NDArray[np.int64]
    probabilities: NDArray[np.float64] | None  # None is uniform


def read_counts(path: Path) -> dict[int, float]:
    rows = read_table(path, [_TOKEN_COUNTS]).rows
    return dict(zip(rows["token_id"].to_pylist(), rows["count"].to_pylist(), strict=True))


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
    vocabulary: Mapping[str, int], counts: Mapping[int, float], *, proxy: bool, seed: int
) -> dict[str, Pool]:
    """Lowercase words by band, with equally many of each length, and their union as the control."""
    words = sorted(
        (token, match[1])
        for text, token in vocabulary.items()
        if (match := _WORD.fullmatch(text)) and counts.get(token)
    )
    if not words:
        raise InputError("no token is a space followed by letters and has a count")
    tokens = np.array([token for token, _ in words])
    frequency = np.array([counts[token] for token in tokens])
    length = np.array([len(word) if word.islower() else 0 for _, word in words])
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
