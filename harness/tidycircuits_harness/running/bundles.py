"""Doing work in other processes, a stage at a time, and trying again what they leave undone.

Such a process is `python -m` this module, with a bundle as JSON on its input.
"""

import json
import signal
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tidycircuits_harness.engine.cuda import full_precision
from tidycircuits_harness.jobs.session import Session, resolve_device
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.running.local import do_in_turn, progress_printer
from tidycircuits_harness.running.plan import Plan, StudyPlan
from tidycircuits_schemas.errors import InputError, counted, option, options_as_flags
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.ledger import Ledger, Undone


def _options_are_flags() -> bool:
    return option("chunk").startswith("--")


@dataclass(frozen=True)
class Bundle:
    """Some of a study's work, for a process that plans the study again."""

    study: str | dict[str, Any]  # a file, or what one would say
    store: str
    work: list[list[str]]  # each piece by the entries that it makes
    device: str | None
    chunk: int | None
    progress: bool = True
    from_a_command: bool = field(default_factory=_options_are_flags)  # for its messages

    @full_precision()
    def __call__(self) -> None:
        """Failures go to the ledger, where the process that made the bundle finds them."""
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit would ignore scancel
        with options_as_flags() if self.from_a_command else nullcontext():
            self._do()

    def _do(self) -> None:
        store = DiskStore(Path(self.store))
        try:
            device = resolve_device(self.device)
            study = Path(self.study) if isinstance(self.study, str) else self.study
            plan = StudyPlan(study, store, self.chunk)
            wanted = set(map(tuple, self.work))
            works = [work for work in plan.work if work.makes in wanted]
            if len(works) < len(wanted) or plan.clashes():
                raise InputError(f"{plan.path} or its data changed while it was being run")
        except InputError as error:
            for makes in self.work:
                Ledger(store).fail(Undone("", makes, str(error), final=True))
            return
        session = Session(store, device, self.chunk, progress_printer(self.progress))
        do_in_turn(plan, session, works, bars=False, go_on=True)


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
        n_bundles = len({work.model for work in ready}) if together else self.n_bundles
        parts = _split(ready, n_bundles)
        for work in ready:
            ledger.clear(work.makes)
        kinds = ", ".join(f"{n} {name}" for name, n in Counter(w.group for w in ready).items())
        self.say(f"Starting {counted(len(ready), 'job')} in {counted(len(parts), 'task')}: {kinds}")
        bundles = [replace(self.template, work=[list(w.makes) for w in part]) for part in parts]
        logs = self.launch(bundles)
        self.plan.store.refresh()
        for part, log in zip(parts, logs, strict=True):
            undone = [work for work in part if not self.plan.is_done(work)]
            for work in undone:
                killed = Undone("", work.makes, f"its task ended early; {log}")
                failure = ledger.failure(work.makes) or killed
                ledger.fail(replace(failure, label=work.label))
                if failure.final:
                    self._failures[work.id] += self.attempts
                else:  # the task died here, and the rest has not been tried
                    self._failures[work.id] += 1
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
    """At most `n` stretches of neighbours, which share models and preparations, of like cost."""
    if len(works) <= n:
        return [[work] for work in works]
    costs = np.array([max(work.cost().flops, 1) for work in works])
    midpoints = costs.cumsum() - costs / 2
    stretch_of = (n * midpoints / costs.sum()).astype(int)
    return [
        [works[i] for i in np.flatnonzero(stretch_of == stretch).tolist()]
        for stretch in np.unique(stretch_of)
    ]


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        Bundle(**json.load(sys.stdin))()
