"""Dealing a file's rows into the draws and splits that it lacks, with no prompt in two of them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

from tidycircuits_schemas.store.jobs import digest

Twins = tuple[tuple[int, ...], tuple[int, ...]]  # clean and corrupt token ids
Hand = TypeVar("Hand")

# A chain of rows linked by their twins stays whole if it holds no more of a stratum than this.
_LARGEST_SHARE = 0.15


def related_rows(twins: Sequence[Twins], strata: Sequence[Hashable], seed: int) -> list[list[int]]:
    """The groups of rows that must stay together, shuffled in a way that row order cannot change.

    Rows are related if one's clean prompt is the other's clean or corrupt one. A shared corrupt
    prompt alone relates nothing, since it may be one baseline for all. Where each twin is just some
    other row's prompt, that chains most of a file together; such a chain is cut, but for its
    mirror images.
    """
    cleans, pairs, sizes = {clean for clean, _ in twins}, set(twins), Counter(strata)
    links = [pair for pair in pairs if pair[::-1] in pairs]
    for chain in _components(twins, [pair for pair in pairs if pair[1] in cleans]):
        held = Counter(strata[i] for i in chain)
        if all(n <= _LARGEST_SHARE * sizes[stratum] for stratum, n in held.items()):
            links += [twins[i] for i in chain if twins[i][1] in cleans]
    luck = [digest([seed, *pair]) for pair in twins]
    groups = [sorted(group, key=luck.__getitem__) for group in _components(twins, links)]
    return sorted(groups, key=lambda group: luck[group[0]])


def deal(
    groups: Sequence[Sequence[int]], strata: Sequence[Hashable], shares: Mapping[Hand, float]
) -> dict[int, Hand]:
    """Each row's hand. A group goes whole to the hand that is furthest below its share.

    Shares hold within each stratum, and empty hands are served first, in the order of `shares`.
    """
    held: dict[Hand, Counter[Hashable]] = {hand: Counter() for hand in shares}
    dealt = {}
    for group in sorted(groups, key=len, reverse=True):
        own = Counter(strata[i] for i in group)
        hand = min(shares, key=lambda h: sum(held[h][s] for s in own) / shares[h])
        held[hand].update(own)
        dealt.update(dict.fromkeys(group, hand))
    return dealt


def leaked_rows(twins: Sequence[Twins], splits: Sequence[str]) -> list[int]:
    """The rows of which either twin is a clean prompt of another split."""
    homes = defaultdict(set)
    for (clean, _), split in zip(twins, splits, strict=True):
        homes[clean].add(split)
    return [i for i, pair in enumerate(twins) if any(homes[twin] - {splits[i]} for twin in pair)]


def _components(twins: Sequence[Twins], links: Sequence[Twins]) -> list[list[int]]:
    """Rows by the connected component of their clean prompt."""
    parent = {clean: clean for clean, _ in twins}

    def root(prompt: tuple[int, ...]) -> tuple[int, ...]:
        while parent[prompt] != prompt:
            parent[prompt] = prompt = parent[parent[prompt]]
        return prompt

    for clean, corrupt in links:
        parent[root(clean)] = root(corrupt)
    groups = defaultdict(list)
    for i, (clean, _) in enumerate(twins):
        groups[root(clean)].append(i)
    return list(groups.values())
