"""Calibrated runs with no network, whose hits are set by the unit of each tuple's prompts."""

from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import polars as pl

from tidycircuits_harness.jobs.abstraction.jobs import parts_of
from tidycircuits_harness.jobs.abstraction.readouts import Readout
from tidycircuits_harness.jobs.abstraction.records import Record
from tidycircuits_harness.jobs.abstraction.rows import MdlRows
from tidycircuits_harness.jobs.abstraction.runs import runs_of
from tidycircuits_harness.jobs.abstraction.systems import StreamShape
from tidycircuits_harness.jobs.abstraction.task import Prompt, Task
from tidycircuits_harness.study.mdl import MdlOptions
from tidycircuits_schemas.kinds.abstractions import swapped

CANDIDATE = {"hypothesis": "agree", "sites": {"x": [(1, 0)], "y": [(1, 1)]}}


def agreement(n_units, **options):
    """Each unit shows every pair of bits, with and without a shift."""
    return Task(
        "simulated",
        variables={"x": (0, 1), "y": (0, 1)},
        hypotheses={"agree": lambda x, y: "yes" if x == y else "no"},
        prompts=[
            Prompt(f"{unit} {x} {y} {shift}", {"x": x, "y": y}, shift=shift, unit=unit)
            for unit, x, y, shift in product(range(n_units), (0, 1), (0, 1), (False, True))
        ],
        **options,
    )


class Claim:
    """A declared claim on a network that solves the task, and whose readouts are always right."""

    def __init__(self, task, seed=0, nulls=True, candidate=CANDIDATE):
        system = SimpleNamespace(
            task=task, label="simulated", shape=StreamShape(3, 2, 8), says_other=False, seed=seed
        )
        vars(system).update(pretrained=False, model_seed=None, untrained_seed=None)
        options = {"candidate": candidate, "search": False, "nulls": None if nulls else []}
        (self.run,) = runs_of(system, "calibrated", MdlOptions.model_validate(options))
        self.task, self.tuples = task, self.run.tuples
        table, tuples = task.hypotheses["agree"], self.tuples
        self.clean = table[task.strides @ task.values]
        self.target = table[
            swapped(task.values, task.strides, tuples.variable, tuples.base, tuples.source)
        ]
        self.base_unit, self.source_unit = task.units[tuples.base], task.units[tuples.source]
        self.is_held_out = np.isin(np.arange(task.units.max() + 1), self.units_of("test"))
        self.is_effective = self.target != self.clean[tuples.base]

    def units_of(self, split):
        return np.unique(self.task.units[self.run.readout_split == split])

    def tables(self, misses=False, best_null=None, swapping=None, reading=None):
        """`misses` are the claim's, and `best_null` those of one null; the others do nothing.

        By default, the tokens' embeddings change no answer, and are always read as 0.
        """
        run, rows = self.run, MdlRows(self.run)
        unmoved = self.clean[self.tuples.base]
        embeddings = self._record(
            unmoved if swapping is None else swapping,
            0 * self.task.values if reading is None else reading,
        )
        first, *nulls = parts_of(run)
        rows.add_run()
        rows.add_clean("model", self.clean)
        claim = replace(self._record(self.target ^ misses), embeddings=embeddings)
        rows.add_records(first, "model", [claim])
        for part in nulls:
            records = [replace(self._record(unmoved), replicate=i) for i in part.replicates]
            if part.arm == "permuted_answer":
                records = [replace(record, permutation=np.array([1, 0])) for record in records]
            elif best_null is not None:
                records[0] = self._record(self.target ^ best_null)
            rows.add_records(part, "model", records)
        return {name: pl.DataFrame(table) for name, table in rows.tables().items()}

    def _record(self, answers, states=None):
        declared = self.run.declared
        readouts = [Readout(z, 0.0, 8) for z in (self.task.values if states is None else states)]
        return Record(declared.cell, declared.groups, readouts=readouts, answers=answers)
