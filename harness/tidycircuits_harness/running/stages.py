"""Running work in other processes, a stage at a time, and trying again what they leave undone."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.running.bundle import Bundle
from tidycircuits_harness.running.plan import Plan
from tidycircuits_schemas.errors import counted
from tidycircuits_schemas.store.ledger import Ledger, Undone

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
        kinds = ", ".join(f"{n} {kind}" for kind, n in Counter(w.kind for w in ready).items())
        self.say(f"Starting {counted(len(ready), 'job')} in {counted(len(parts), 'task')}: {kinds}")
        logs = self.launch([replace(self.template, work=[[*w.makes] for w in p]) for p in parts])
        self.plan.store.refresh()
        for part, log in zip(parts, logs, strict=True):
            undone = [work for work in part if not self.plan.is_done(work)]
            for work in undone:
                killed = Undone("", work.makes, f"its task ended early; {log}")
                failure = ledger.failure(work.makes) or killed
                ledger.fail(replace(failure, label=work.label))
                self._failures[work.id] += self.attempts if failure.final else 1
                if not failure.final:  # the task died here, and the rest has not been tried
                    self._tell_of_loss(work, len(undone), log)
                    break

    def _tell_of_loss(self, work: Work, n_undone: int, log: str) -> None:
        tried = self._failures[work.id]
        then = f"Attempt {tried + 1} of {self.attempts} follows"
        self.say(
            f"A task was killed or crashed with {counted(n_undone, 'job')} undone; {log}. "
            + (then if self.may_try(work) else f"Giving up on {work.label}")
        )


def _split(works: Sequence[Work], n: int) -> list[list[Work]]:
    """At most `n` runs of neighbours, which share models and preparations, of like cost."""
    if len(works) <= n:
        return [[work] for work in works]
    costs = np.array([max(work.cost().flops, 1) for work in works])
    place = (n * (costs.cumsum() - costs / 2) / costs.sum()).astype(int)
    return [[works[i] for i in np.flatnonzero(place == part).tolist()] for part in np.unique(place)]
