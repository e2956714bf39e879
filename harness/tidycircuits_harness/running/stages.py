"""Running work in other processes, a stage at a time, and trying again what they leave undone."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tidycircuits_harness.plan import Plan
from tidycircuits_harness.running.bundle import Bundle
from tidycircuits_harness.work import Work
from tidycircuits_schemas.ledger import Entry, Ledger

# Runs bundles side by side until all have ended, and says for each where to read what happened.
Launch = Callable[[Sequence[Bundle]], list[str]]


@dataclass
class Stages:
    plan: Plan
    template: Bundle
    launch: Launch
    n_bundles: int
    attempts: int
    say: Callable[[str], None]
    _failures: Counter[str] = field(default_factory=Counter)

    def may_try(self, work: Work) -> bool:
        return self._failures[work.id] < self.attempts

    def run(self, ready: Sequence[Work], *, together: bool = False) -> None:
        """One stage; `together` makes a bundle per model."""
        ledger = Ledger(self.plan.store)
        parts = _split(ready, len({w.model for w in ready}) if together else self.n_bundles)
        for work in ready:
            ledger.clear(work.makes)
        again = sum(self._failures[work.id] > 0 for work in ready)
        self.say(
            f"Starting {len(ready)} jobs in {len(parts)} tasks" + f"; {again} again" * (again > 0)
        )
        logs = self.launch([replace(self.template, work=[[*w.makes] for w in p]) for p in parts])
        self.plan.store.refresh()
        for part, log in zip(parts, logs, strict=True):
            for work in (work for work in part if not self.plan.is_done(work)):
                killed = Entry("", work.makes, f"its task ended early; {log}")
                failure = ledger.failure(work.makes) or killed
                ledger.fail(replace(failure, label=work.label))
                self._failures[work.id] += self.attempts if failure.final else 1
                if not failure.final:  # the task died here, and the rest has not been tried
                    break


def _split(works: Sequence[Work], n: int) -> list[list[Work]]:
    """At most `n` runs of neighbours, which share models and preparations, of like cost."""
    if len(works) <= n:
        return [[work] for work in works]
    costs = np.array([max(work.cost().flops, 1) for work in works])
    place = (n * (costs.cumsum() - costs / 2) / costs.sum()).astype(int)
    return [[works[i] for i in np.flatnonzero(place == part).tolist()] for part in np.unique(place)]
