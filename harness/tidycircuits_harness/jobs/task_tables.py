"""What the store learns from a task."""

from collections.abc import Iterator

import pyarrow as pa

from tidycircuits_harness.jobs.descriptions import Fact, fact
from tidycircuits_harness.tasks.prompts import Prompts
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.tables import CONDITIONS, TEXT


def task_facts(prompts: Prompts, store: DiskStore) -> Iterator[Fact]:
    stored = {row["condition"]: row for row in store.read("conditions").to_pylist()}
    for condition in dict.fromkeys([*prompts.ranks, *prompts.factors]):
        rank, factors = prompts.ranks.get(condition), prompts.factors.get(condition, {})
        # A stored row stands unless it is contradicted: it may hold the user's own factors.
        if (old := stored.get(condition)) is not None:
            same_rank = rank in (None, old["rank"])
            if same_rank and all(old.get(name) in (None, v) for name, v in factors.items()):
                continue
        row = {"condition": condition, "rank": rank, **dict(sorted(factors.items()))}
        schema = pa.schema([*CONDITIONS.schema, *((name, TEXT) for name in sorted(factors))])
        yield fact("conditions", row, pa.Table.from_pylist([row], schema))
    for key, rows in prompts.sets.items():
        yield fact("prompts", key._asdict() | prompts.origin, rows)
    for band, rows in prompts.tokens.items():
        yield fact("tokens", {"band": band} | prompts.origin, rows)
