"""What the store learns from a task."""

from collections.abc import Iterator

import pyarrow as pa

from tidycircuits_harness.facts import Fact, fact
from tidycircuits_harness.tasks.prompts import Prompts
from tidycircuits_schemas.store import DiskStore
from tidycircuits_schemas.tables import CONDITIONS


def task_facts(prompts: Prompts, store: DiskStore) -> Iterator[Fact]:
    stored = {row["condition"]: row for row in store.read("conditions").to_pylist()}
    for condition, rank in prompts.ranks.items():
        row = {"condition": condition, "rank": rank}
        if stored.get(condition, {}).get("rank") != rank:
            yield fact("conditions", row, pa.Table.from_pylist([row], CONDITIONS.schema))
    for key, rows in prompts.sets.items():
        yield fact("prompts", key._asdict() | prompts.origin, rows)
