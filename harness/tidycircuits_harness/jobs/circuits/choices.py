"""Writing down the size that a study with folds has chosen, at which analyses then look."""

from dataclasses import dataclass

import pyarrow as pa

from tidycircuits_harness.jobs.circuits.rows import scores_entry
from tidycircuits_harness.jobs.circuits.searches import Search
from tidycircuits_harness.jobs.work import Goal, Output, Work, no_cost
from tidycircuits_schemas.store.entries import entry_name
from tidycircuits_schemas.tables.comparison import CHOICES

VERSION = 1  # raise it when a change gives another size


@dataclass(frozen=True)
class ChosenSize:
    metric: str
    at_least: float
    selections: list[Search]  # each cell's circuit of that size

    def work(self) -> Work:
        first = self.selections[0]
        assert first.chosen
        row = {name: first.circuit[name] for name in ("model", "method", "variant", "size")}
        row |= {"metric": self.metric, "at_least": self.at_least}
        entry = entry_name(CHOICES.name, *(row[name] for name in CHOICES.entry))
        inputs = [scores_entry(one.scored) for one in self.selections if one.scored]
        tables = {CHOICES.name: pa.Table.from_pylist([row], CHOICES.schema)}
        return Work(
            kind="choose",
            version=VERSION,
            goals=[Goal(entry, row, inputs)],
            compute=lambda session: Output(tables, f"{row['size']} edges"),
            cost=no_cost,
            model=first.source.label,
            label=f"{first.source.label}, {first.method.name}, the size",
            after=first.chosen.waits_for,
        )
