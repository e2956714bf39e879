"""A bundle of work for a process of its own: `python -m` this module, with the bundle as JSON."""

import json
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tidycircuits_harness.engine.cuda import full_precision
from tidycircuits_harness.jobs.session import Bench, resolve_device
from tidycircuits_harness.running.local import do_in_turn
from tidycircuits_harness.running.plan import Plan
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.ledger import Ledger, Undone


@dataclass(frozen=True)
class Bundle:
    study: str
    store: str
    work: list[list[str]]  # each piece by the units that it makes
    device: str | None
    chunk: int | None
    progress: bool = True

    @full_precision()
    def __call__(self) -> None:
        """Failures go to the ledger, where the process that made the bundle finds them."""
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit would ignore scancel
        store = DiskStore(Path(self.store))
        say: Callable[[str], None] = partial(print, file=sys.stderr, flush=True)
        try:
            device = resolve_device(self.device)
            plan = Plan(Path(self.study), store, self.chunk)
            wanted = set(map(tuple, self.work))
            works = [work for work in plan.work if work.makes in wanted]
            if len(works) < len(wanted) or plan.clashes():
                raise InputError(f"{self.study} or its data changed while it was being run")
        except InputError as error:
            for makes in self.work:
                Ledger(store).fail(Undone("", makes, str(error), final=True))
            return
        bench = Bench(store, device, self.chunk, say if self.progress else lambda line: None)
        do_in_turn(plan, bench, works, bars=False, go_on=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        Bundle(**json.load(sys.stdin))()
