"""Dealing a file's rows into the draws and splits that it lacks, with no prompt in two of them.

A stratum is the rows that agree in all the keys that the file does give, such as one condition's.
A hand is one split of one draw.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tidycircuits_harness.study.task import TaskSection
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.entries import digest

Twins = tuple[tuple[int, ...], tuple[int, ...]]  # clean and corrupt token ids
Keys = dict[str, list[Any]]  # some of the columns condition, draw, split and prompt
Hand = TypeVar("Hand")

_SET_KEYS = ("condition", "draw", "split")
_DEFAULT_N_DRAWS = 3
# A chain of rows linked by their twins stays whole if it holds no more of a stratum than this.
_LARGEST_SHARE = 0.15


class Dealt(NamedTuple):
    keys: Keys  # those that the file lacks
    settings: dict[str, Any]  # that decided them
    order: Sequence[int]  # of the rows, once they are shuffled


def deal_rows(
    given: Keys, twins: Sequence[Twins], units: Sequence[str] | None, task: TaskSection
) -> Dealt:
    for setting, name in (("n_draws", "draw"), ("shares", "split")):
        if setting in task.model_fields_set and name in given:
            raise InputError(f"{setting} is given, but {task.files} has a {name} column of its own")
    rows = range(len(twins))
    if "draw" in given and "split" in given:
        return Dealt({}, {}, rows)

    strata = list(zip(*(given[name] for name in _SET_KEYS if name in given), strict=True))
    groups = grouped_rows(twins, strata, units, task.seed)
    settings: dict[str, Any] = {"seed": task.seed}
    shares = {"as given": 1.0}
    if "split" not in given:
        # Validation comes last, so that the rows of a very small file go to train and test.
        shares = {"train": task.shares.train, "test": task.shares.test}
        if task.shares.validation:
            shares["validation"] = task.shares.validation
        settings["shares"] = shares
    n_draws = 1
    if "draw" not in given:
        n_draws = _n_draws(task, groups, strata, groups_per_draw=min(2, len(shares)))
        settings["n_draws"] = n_draws

    hands = {
        (draw, split): share for split, share in shares.items() for draw in range(1, n_draws + 1)
    }
    hand_of = deal(groups, strata, hands)
    draws, splits = zip(*(hand_of[row] for row in rows), strict=True)
    keys: Keys = {}
    if "draw" not in given:
        keys["draw"] = list(draws)
    if "split" not in given:
        keys["split"] = list(splits)
    return Dealt(keys, settings, [row for group in groups for row in group])


def prompt_numbers(keys: Keys, order: Sequence[int]) -> list[int]:
    """Each row's number in its set. In a shuffled order, the first so many are a random sample."""
    sets = list(zip(*(keys[name] for name in _SET_KEYS), strict=True))
    n_numbered: Counter[Hashable] = Counter()
    numbers = [0] * len(sets)
    for row in order:
        numbers[row] = n_numbered[sets[row]]
        n_numbered[sets[row]] += 1
    return numbers


def _n_draws(
    task: TaskSection, groups: list[list[int]], strata: list[tuple[Any, ...]], groups_per_draw: int
) -> int:
    """As asked for, or else three, or as many as the smallest stratum has groups for."""
    n_groups = Counter(stratum for group in groups for stratum in {strata[row] for row in group})
    fewest, smallest_stratum = min((n, stratum) for stratum, n in n_groups.items())
    most_draws = max(1, fewest // groups_per_draw)
    highest_wanted = max(task.draws or [0])
    n_draws = task.n_draws or max(min(_DEFAULT_N_DRAWS, most_draws), highest_wanted)
    if n_draws > most_draws:
        raise InputError(
            f"{task.files} has {fewest} unrelated prompts of {', '.join(smallest_stratum)}, "
            f"which are too few for {n_draws} draws"
        )
    return n_draws


def grouped_rows(
    twins: Sequence[Twins], strata: Sequence[Hashable], units: Sequence[str] | None, seed: int
) -> list[list[int]]:
    """The rows of each of the `units`, or without any the `related_rows`, shuffled as those are."""
    if units is None:
        return related_rows(twins, strata, seed)
    rows_of = defaultdict(list)
    for row in sorted(range(len(twins)), key=lambda row: digest([seed, *twins[row]])):
        rows_of[units[row]].append(row)
    return [rows_of[unit] for unit in sorted(rows_of, key=lambda unit: digest([seed, unit]))]


def at_most(n_rows: int, groups: Sequence[Sequence[int]], conditions: Sequence[str]) -> list[int]:
    """So many rows of each condition, taken from the groups in turn, so that matches stay."""
    n_before: Counter[tuple[int, str]] = Counter()
    turns = {}
    for number, group in enumerate(groups):
        for row in group:
            turns[row] = n_before[number, conditions[row]], number
            n_before[number, conditions[row]] += 1
    taken: dict[str, list[int]] = defaultdict(list)
    for row in sorted(turns, key=lambda row: turns[row]):
        taken[conditions[row]].append(row)
    return sorted(row for rows in taken.values() for row in rows[:n_rows])


def related_rows(twins: Sequence[Twins], strata: Sequence[Hashable], seed: int) -> list[list[int]]:
    """The groups of rows that must stay together, shuffled in a way that row order cannot change.

    Rows are related if one's clean prompt is the other's clean or corrupt one. A shared corrupt
    prompt alone relates nothing, since it may be one baseline for all. Where each twin is just some
    other row's prompt, that chains most of a file together; such a chain is cut, but for its
    mirror images.
    """
    pairs = set(twins)
    cleans = {clean for clean, _ in pairs}
    stratum_sizes = Counter(strata)
    all_links = {(clean, corrupt) for clean, corrupt in pairs if corrupt in cleans}
    kept_links = {(clean, corrupt) for clean, corrupt in pairs if (corrupt, clean) in pairs}
    for chain in _components(twins, all_links):
        held = Counter(strata[row] for row in chain)
        if all(n <= _LARGEST_SHARE * stratum_sizes[stratum] for stratum, n in held.items()):
            kept_links |= {twins[row] for row in chain} & all_links

    hashes = [digest([seed, *pair]) for pair in twins]
    groups = [sorted(rows, key=lambda row: hashes[row]) for rows in _components(twins, kept_links)]
    return sorted(groups, key=lambda group: hashes[group[0]])


def _components(twins: Sequence[Twins], links: set[Twins]) -> list[list[int]]:
    """Rows by the connected component of their clean prompt."""
    import networkx as nx

    components = nx.utils.UnionFind()
    for clean, corrupt in links:
        components.union(clean, corrupt)
    rows_by_root = defaultdict(list)
    for row, (clean, _) in enumerate(twins):
        rows_by_root[components[clean]].append(row)
    return list(rows_by_root.values())


def deal(
    groups: Sequence[Sequence[int]], strata: Sequence[Hashable], shares: Mapping[Hand, float]
) -> dict[int, Hand]:
    """Each row's hand. A group goes whole to the hand that is furthest below its share.

    Shares hold within each stratum, and empty hands are served first, in the order of `shares`.
    """
    held: dict[Hand, Counter[Hashable]] = {hand: Counter() for hand in shares}
    hand_of = {}
    for group in sorted(groups, key=len, reverse=True):
        in_group = Counter(strata[row] for row in group)
        fullness = {
            hand: sum(held[hand][stratum] for stratum in in_group) / share
            for hand, share in shares.items()
        }
        emptiest = min(fullness, key=lambda hand: fullness[hand])
        held[emptiest].update(in_group)
        hand_of.update(dict.fromkeys(group, emptiest))
    return hand_of


def leaked_rows(twins: Sequence[Twins], splits: Sequence[str]) -> list[int]:
    """The rows of which either twin is a clean prompt of another split."""
    splits_of_clean = defaultdict(set)
    for (clean, _), split in zip(twins, splits, strict=True):
        splits_of_clean[clean].add(split)
    return [
        row
        for row, (pair, split) in enumerate(zip(twins, splits, strict=True))
        if any(splits_of_clean[prompt] - {split} for prompt in pair)
    ]
