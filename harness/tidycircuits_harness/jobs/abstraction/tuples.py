"""Interchange interventions: which prompts are paired, and in which split."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from tidycircuits_harness.jobs.abstraction.task import Task
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.kinds.abstractions import Ints, sha, swapped

Words = NDArray[np.str_]
_N_TUPLES = {"val": 100, "test": 400, "shift": 400}  # per variable
_HELD_OUT = 6 / 28  # the share of units in each of val and test


@dataclass(frozen=True)
class Tuples:
    """Tuple `i` runs prompt `base[i]` with `variable[i]` taken from prompt `source[i]`."""

    group_id: Words
    split: Words
    variable: Ints
    base: Ints
    source: Ints

    def where(self, split: str, v: int) -> Ints:
        return np.flatnonzero((self.split == split) & (self.variable == v))

    def pairs(self, split: str, v: int) -> tuple[Ints, Ints]:
        rows = self.where(split, v)
        return self.base[rows], self.source[rows]

    def readout_counts(self, split: str, task: Task) -> Ints:
        """[V, n]: how often a readout sees each prompt: the source of its swaps, else the base."""
        read = (
            np.where(self.variable == v, self.source, self.base) for v in range(len(task.sizes))
        )
        n = len(task.prompts)
        return np.array([np.bincount(ids[self.split == split], minlength=n) for ids in read])


def minimal_pairs(task: Task) -> Tuples:
    """The tuples of `locked`: all IOI pairs that differ in one variable, split by hash."""
    names = list(task.variables)
    tuples = []
    spelt = [f"{n1},{n2},{r + 1}" for n1, n2, r in task.values.T]
    for shift, family in ((False, "canonical"), (True, "shift")):
        rows = []
        for base, source in product(np.flatnonzero(task.shift == shift), repeat=2):
            differing = np.flatnonzero(task.values[:, base] != task.values[:, source])
            if len(differing) == 1:
                ends = f"base:{spelt[base]}", f"source:{spelt[source]}"
                v = differing[0]
                rows.append((sha(task.name, family, *ends, names[v]), v, base, source))
        n_train = len(rows) * 3 // 5
        n_val = len(rows) // 5
        for i, (group_id, *rest) in enumerate(sorted(rows, key=lambda row: sha(row[0]))):
            if shift:
                split = "shift"
            elif i < n_train:
                split = "train"
            else:
                split = "val" if i < n_train + n_val else "test"
            tuples.append((group_id, split, *rest))
    return Tuples(*map(np.array, zip(*tuples, strict=True)))


def shuffled(tuples: Tuples, seed: int) -> Tuples:
    """Sources permuted within each variable's train and val tuples, never by the identity."""
    random = np.random.default_rng(seed)
    source = tuples.source.copy()
    for split, v in product(("train", "val"), np.unique(tuples.variable)):
        rows = order = tuples.where(split, v)
        while len(rows) > 1 and (order == rows).all():
            order = random.permutation(rows)
        source[rows] = tuples.source[order]
    return replace(tuples, source=source)


def split_prompts(task: Task, seed: int) -> Words:
    """Each prompt's split under `calibrated`. Train shows every value of every variable."""
    # A prompt that names no unit is a unit of its own.
    keys = [(0, i) if p.unit is None else (1, p.unit) for i, p in enumerate(task.prompts)]
    canonical = dict.fromkeys(key for key, shift in zip(keys, task.shift, strict=True) if not shift)
    number = {key: i for i, key in enumerate(canonical)}
    held_out = round(len(canonical) * _HELD_OUT)
    if held_out < 1:
        raise InputError(
            f"the prompts form {len(canonical)} units, too few for train, val and test"
        )
    n_train = len(canonical) - 2 * held_out
    labels = np.repeat(["val", "test", "train"], [held_out, held_out, n_train])
    units = [number.get(key, 0) for key in keys]
    random = np.random.default_rng([seed, 0])
    for _ in range(1000):
        splits = np.where(task.shift, "shift", random.permutation(labels)[units])
        unseen = [
            f"{name} = {value!r}"
            for (name, values), shown in zip(task.variables.items(), task.values, strict=True)
            for i, value in enumerate(values)
            if i not in shown[splits == "train"]
        ]
        if not unseen:
            return splits
    raise InputError(
        f"no split of the prompts shows every value in training, such as {unseen[0]}; "
        "give each value prompts in several units"
    )


def free_pairs(task: Task, splits: Words, seed: int) -> Tuples:
    """The tuples of `calibrated`: any two prompts of a split whose swap some prompt shows."""
    random = np.random.default_rng([seed, 1])
    parts = []
    occurring = task.strides @ task.values
    for (split, n), (v, name) in product(_N_TUPLES.items(), enumerate(task.variables)):
        members = np.flatnonzero(splits == split)
        base, source = np.repeat(members, len(members)), np.tile(members, len(members))
        allowed = np.flatnonzero(
            np.isin(swapped(task.values, task.strides, v, base, source), occurring)
        )
        drawn = random.choice(allowed, n)
        ids = [f"{split}:{name}:{i:03}" for i in range(n)]
        parts.append((ids, [split] * n, [v] * n, base[drawn], source[drawn]))
    return Tuples(*map(np.concatenate, zip(*parts, strict=True)))
