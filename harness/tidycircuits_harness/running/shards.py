"""Dealing a study's work to shards that share nothing but the store."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from tidycircuits_harness.jobs.work import Work
from tidycircuits_schemas.errors import InputError


@dataclass(frozen=True)
class Shard:
    index: int  # from 0
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """Shards may be numbered from 0 or from 1, since 0 and N are the same one."""
        match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
        if not match or not int(match[1]) <= int(match[2]) > 0:
            raise InputError(f"--shard {text}: write I/N, with I from 1 to N, such as 2/8")
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def share(self, plan: Sequence[Work]) -> list[Work]:
        """This shard's work, in the order in which to try it.

        Searches, and work that waits for none, are dealt in turn. Other work goes to each shard
        that makes one of its inputs, so that the last of them to finish finds it ready.
        """
        makers = {unit: i for i, work in enumerate(plan) for unit in work.makes}
        parents = [{makers[unit] for unit in work.needs if unit in makers} for work in plan]
        dealt, turns = {}, Counter[tuple[str, str]]()
        for i, work in enumerate(plan):
            if work.dealt or not parents[i]:
                dealt[i] = turns[work.model, work.kind] + zlib.crc32(work.model.encode())
                turns[work.model, work.kind] += 1

        @cache
        def shards(i: int) -> frozenset[int]:
            own = [dealt[i] % self.count] if i in dealt else []
            return frozenset(own or [shard for parent in parents[i] for shard in shards(parent)])

        def is_another_shards_turn(i: int) -> bool:
            """Shards that find shared work ready at the same time start at different pieces."""
            return sorted(shards(i))[int(plan[i].id, 16) % len(shards(i))] != self.index

        mine = [i for i in range(len(plan)) if self.index in shards(i)]
        return [plan[i] for i in sorted(mine, key=is_another_shards_turn)]
