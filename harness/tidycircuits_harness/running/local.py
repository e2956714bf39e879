"""Doing work in this process."""

import time
from collections.abc import Sequence

from tqdm import tqdm

from tidycircuits_harness.jobs.session import Bench
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.running.memory import cure, is_out_of_memory, require_room
from tidycircuits_harness.running.plan import Plan
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.ledger import Ledger, Undone

_BAR = "{desc} {percentage:3.0f}%|{bar}| {remaining} left"


def do_in_turn(
    plan: Plan, bench: Bench, works: Sequence[Work], bars: bool, *, go_on: bool = False
) -> None:
    """Do each piece that is ready when its turn comes.

    A failure is noted and raised; with `go_on`, one that the input caused is only noted.
    """
    ledger = Ledger(plan.store)
    for i, work in enumerate(works, start=1):
        plan.store.refresh()  # others may be working on the store too
        if plan.is_ready(work):
            ledger.clear(work.makes)
            try:
                require_room(plan, [work], bench.device)
                _do(work, bench, f"[{i}/{len(works)}] {work.label}", bars)
            except Exception as error:
                final = isinstance(error, InputError)
                cause = str(error) if final else f"{type(error).__name__}: {error}"
                ledger.fail(Undone(work.label, work.makes, cause, final))
                if not (final and go_on):
                    raise


def _do(work: Work, bench: Bench, name: str, bars: bool) -> None:
    started = time.perf_counter()
    with tqdm(
        desc=name, total=1, bar_format=_BAR, leave=False, disable=None if bars else True
    ) as bar:
        bench.begin(lambda fraction: bar.update(min(fraction, 1) - bar.n))
        try:
            found = work.run(bench)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise InputError(f"memory ran out for {work.label}; {cure(work.cost())}") from None
    if not all(map(bench.store.owner, work.makes)):
        raise RuntimeError(f"{work.label} did not write all that it promised")
    bench.say(f"{name}: {found} ({time.perf_counter() - started:.0f} s)")
