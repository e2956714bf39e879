"""The runner: it does work in this process, and commits its jobs."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence

from tqdm import tqdm

from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.running.forecast import cure, is_out_of_memory, require_room
from tidycircuits_harness.running.plan import Plan
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.ledger import Ledger, Undone

_BAR = "{desc} {percentage:3.0f}%|{bar}| {remaining} left"


def warn(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def progress_printer(progress: bool) -> Callable[[str], None]:
    return warn if progress else lambda line: None


def do_in_turn(
    plan: Plan, session: Session, works: Sequence[Work], bars: bool, *, go_on: bool = False
) -> None:
    """Do each piece that is ready when its turn comes.

    A failure is noted and raised; with `go_on`, one that the input caused is only noted.
    """
    ledger = Ledger(plan.store)
    for i, work in enumerate(works, start=1):
        plan.store.refresh()  # others may be working on the store too
        if not plan.is_ready(work):
            continue
        ledger.clear(work.makes)
        try:
            require_room(plan, [work], session.device)
            _do(work, session, f"[{i}/{len(works)}] {work.label}", bars)
        except Exception as error:
            final = isinstance(error, InputError)
            cause = str(error) if final else f"{type(error).__name__}: {error}"
            ledger.fail(Undone(work.label, work.makes, cause, final))
            if not (final and go_on):
                raise


def _do(work: Work, session: Session, name: str, bars: bool) -> None:
    started = time.perf_counter()
    with tqdm(
        desc=name, total=1, bar_format=_BAR, leave=False, disable=None if bars else True
    ) as bar:

        def show(fraction: float) -> None:
            bar.update(min(fraction, 1) - bar.n)

        try:
            if work.prelude and any(map(session.lacks, work.prelude.makes)):
                _compute_and_commit(work.prelude, session, show)
            summary = _compute_and_commit(work, session, show)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise InputError(f"memory ran out for {work.label}; {cure(work.cost())}") from None
    session.say(f"{name}: {summary} ({time.perf_counter() - started:.0f} s)")


def _compute_and_commit(work: Work, session: Session, progress: Callable[[float], None]) -> str:
    recipes = work.recipes(session.store)
    session.begin(recipes[0].id, progress)
    output = work.compute(session)
    jobs = [output.tables] if isinstance(output.tables, Mapping) else output.tables
    for recipe, tables in zip(recipes, jobs, strict=True):
        session.store.commit(recipe, tables, session.provenance(output.provenance))
        session.restart_clock()
    if any(map(session.lacks, work.makes)):
        raise RuntimeError(f"{work.label} did not write all that it promised")
    if output.tidy_up:
        output.tidy_up()
    return output.summary
