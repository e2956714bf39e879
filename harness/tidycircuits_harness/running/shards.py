"""Dealing a study's work to shards that share nothing but the store."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from tidycircuits_harness.jobs.work import Work
from tidycircuits_schemas.errors import InputError, option


@dataclass(frozen=True)
class Shard:
    index: int  # from 0
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """Shards may be numbered from 0 or from 1, since 0 and N are the same one."""
        match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", str(text))
        number, count = map(int, match.groups()) if match else (0, 0)
        if count == 0 or number > count:
            raise InputError(f"{option('shard', text)}: write I/N, with I from 1 to N, such as 2/8")
        return cls(number % count, count)

    def share(self, plan: Sequence[Work]) -> list[Work]:
        """This shard's work, in the order in which to try it.

        Searches, and work that waits for none, are dealt in turn. Other work goes to each shard
        that makes one of its inputs, so that the last of them to finish finds it ready.
        """
        makers = {entry: i for i, work in enumerate(plan) for entry in work.makes}
        parents = [{makers[entry] for entry in work.needs if entry in makers} for work in plan]
        dealt = {}
        turns = Counter[tuple[str, str]]()
        for i, work in enumerate(plan):
            if work.dealt or not parents[i]:
                first_shard = zlib.crc32(work.model.encode())  # so that not all models start at one
                dealt[i] = first_shard + turns[work.model, work.group]
                turns[work.model, work.group] += 1

        @cache
        def shards(i: int) -> frozenset[int]:
            if i in dealt:
                return frozenset([dealt[i] % self.count])
            return frozenset(shard for parent in parents[i] for shard in shards(parent))

        def is_another_shards_turn(i: int) -> bool:
            """Shards that find shared work ready at the same time start at different pieces."""
            sharers = sorted(shards(i))
            return sharers[int(plan[i].id, 16) % len(sharers)] != self.index

        mine = [i for i in range(len(plan)) if self.index in shards(i)]
        return [plan[i] for i in sorted(mine, key=is_another_shards_turn)]
