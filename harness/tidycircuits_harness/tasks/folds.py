"""Cross-fitting: each fold of one data set gives circuits, which all the other folds test.

Draw d has fold d as its train split, the next fold as its validation split, and every fold but d
as its test split. So circuits come from different prompts, and no prompt tests its own circuit.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tidycircuits_harness.study.task import TaskSection
from tidycircuits_harness.tasks.advice import advice
from tidycircuits_harness.tasks.dealing import Twins, deal
from tidycircuits_schemas.errors import InputError, counted, option

AS_IN_COMPARE = {"folds": 5, "scoring": "auto"}  # keys of [task]
MOST_CONDITIONS = 20  # each circuit is tested on all of them
_LEAST_PER_FOLD = 4
_ENOUGH = 150  # prompts a condition, with which equivalence can usually be shown
_LEAST_COMPARED, _MOST_COMPARED = 20, 2000  # prompts, in the search for templates
_NEARLY_ALL = 0.8


class Placement(NamedTuple):
    """One of the sets that a row is in."""

    row: int
    draw: int
    split: str


def deal_folds(
    groups: Sequence[Sequence[int]], conditions: Sequence[str], task: TaskSection
) -> dict[int, int]:
    """Each row's fold, from 1, with the rows in their shuffled order."""
    assert task.folds
    _check_counts(groups, conditions, task, task.folds)
    fold_of = deal(groups, conditions, dict.fromkeys(range(1, task.folds + 1), 1.0))
    filled = Counter(name for name, _ in {(conditions[row], fold) for row, fold in fold_of.items()})
    condition, n_filled = filled.most_common()[-1]
    if n_filled < task.folds:
        raise InputError(
            f"{task.files}: the groups of {condition} are so uneven that they fill only "
            f"{n_filled} of {task.folds} folds; add groups, or give every group every condition"
        )
    return {row: fold_of[row] for group in groups for row in group}


def placements(fold_of: dict[int, int], n_folds: int) -> Iterator[Placement]:
    for row, fold in fold_of.items():
        yield Placement(row, fold, "train")
        yield Placement(row, fold - 1 or n_folds, "validation")
        yield from (Placement(row, draw, "test") for draw in range(1, n_folds + 1) if draw != fold)


def _check_counts(
    groups: Sequence[Sequence[int]], conditions: Sequence[str], task: TaskSection, n_folds: int
) -> None:
    n_rows = Counter(conditions)
    least = _LEAST_PER_FOLD * n_folds
    needed = f"each condition needs at least {least}, and may need {_ENOUGH} to show equivalence"
    if len(n_rows) > 1 and max(n_rows.values()) == 1:
        column = advice(in_study="condition_columns", in_compare=option("condition"))
        raise InputError(
            f"{task.files}: each of its {len(n_rows):,} conditions has one row, but {needed}; give "
            f"{column} a column whose values repeat"
        )
    if len(n_rows) > MOST_CONDITIONS:
        raise InputError(
            f"{task.files} has {len(n_rows):,} conditions, and folds are limited to "
            f"{MOST_CONDITIONS}"
        )
    condition, fewest = n_rows.most_common()[-1]
    if fewest < least:
        raise InputError(
            f"{task.files}: the condition {condition} has {counted(fewest, 'prompt')}, but {needed}"
        )
    n_groups = Counter(name for group in groups for name in {conditions[row] for row in group})
    condition, fewest = n_groups.most_common()[-1]
    if fewest < n_folds:
        what = f"value of {task.group}" if task.group else "unrelated prompt"
        cure = "; add some, or name none and claim nothing beyond the ones that you have"
        raise InputError(
            f"{task.files}: each fold takes at least one {what}, so each condition needs "
            f"{n_folds}, and {condition} has {fewest}{cure if task.group else ''}"
        )


def dependence_warning(
    twins: Sequence[Twins], conditions: Sequence[str], groups: Sequence[Sequence[int]]
) -> str | None:
    """If the `groups`, which count as independent, are near copies of far fewer prompts.

    A condition's only template is no cause: its prompts are an independent sample of that template.
    """
    rows = [group[0] for group in groups[:_MOST_COMPARED]]  # they are shuffled
    families = _families([twins[row][0] for row in rows])
    n_rows = Counter(conditions[row] for row in rows)
    n_members = Counter(zip(families, (conditions[row] for row in rows), strict=True))
    sole = {one for (one, name), n in n_members.items() if n >= _NEARLY_ALL * n_rows[name]}
    others = [family for family in families if family not in sole]
    if len(others) < _LEAST_COMPARED or len(set(others)) > len(others) / 2:
        return None
    column = advice(in_study='group = "NAME" in [task]', in_compare=option("group"))
    return (
        f"Warning: the prompts look like variants of about {len(set(families))} templates or "
        "matched sets, but count as independent, so differences between those may pass for "
        f"differences between conditions; name their column with {column}"
    )


def _families(prompts: Sequence[tuple[int, ...]]) -> list[int]:
    """Numbered. Two prompts of one length are of a family if most of their tokens agree."""
    import networkx as nx

    family = nx.utils.UnionFind()
    for length in set(map(len, prompts)):
        places = np.flatnonzero([len(prompt) == length for prompt in prompts])
        tokens = np.array([prompts[i] for i in places.tolist()])
        for prompt in tokens:
            family.union(*places[(tokens == prompt).mean(1) > 0.5].tolist())
    return [family[i] for i in range(len(prompts))]
