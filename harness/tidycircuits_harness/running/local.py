"""The runner: it does work in this process, and commits its jobs."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import groupby

from tqdm import tqdm

from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.running.forecast import cure, is_out_of_memory, require_room
from tidycircuits_harness.running.plan import Plan
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.store.ledger import Ledger, Undone

Progress = Callable[[float], None]  # is told the share that is done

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
    for i, work in enumerate(works, start=1):
        name = f"[{i}/{len(works)}] {work.label}"
        started = time.perf_counter()
        summary = _do_if_ready(plan, session, work, _bar(name, bars), go_on=go_on)
        if summary is not None:
            session.say(f"{name}: {summary} ({time.perf_counter() - started:.0f} s)")


def do_in_stages(
    plan: Plan, session: Session, works: Sequence[Work], bars: bool, *, said: set[str]
) -> None:
    """`do_in_turn` with a bar for each stage, and a line for each that is not yet in `said`."""
    for stage, stretch in groupby(works, lambda work: work.stage):
        alike = list(stretch)
        if stage and stage not in said and any(map(plan.is_ready, alike)):
            session.say(stage)
            said.add(stage)
        with _bar("", bars and stage in said) as show:
            for i, work in enumerate(alike):
                part = nullcontext(partial(_show_part, show, i, len(alike)))
                _do_if_ready(plan, session, work, part, go_on=False)


def _show_part(show: Progress, n_before: int, n_parts: int, fraction: float) -> None:
    show((n_before + min(fraction, 1)) / n_parts)


@contextmanager
def _bar(name: str, shown: bool) -> Iterator[Progress]:
    """Of text, which a notebook redraws as a terminal does, and which would clutter a log."""
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    with tqdm(
        desc=name, total=1, bar_format=_BAR, leave=False, disable=not (shown and is_watched)
    ) as bar:

        def show(fraction: float) -> None:
            bar.update(min(fraction, 1) - bar.n)

        yield show


def _do_if_ready(
    plan: Plan, session: Session, work: Work, bar: AbstractContextManager[Progress], *, go_on: bool
) -> str | None:
    """The summary of its output, if it was done."""
    plan.store.refresh()  # others may be working on the store too
    if not plan.is_ready(work):
        return None
    ledger = Ledger(plan.store)
    ledger.clear(work.makes)
    try:
        require_room(plan, [work], session.device)
        with bar as show:
            return _do(work, session, show)
    except Exception as error:
        final = isinstance(error, InputError)
        cause = str(error) if final else f"{type(error).__name__}: {error}"
        ledger.fail(Undone(work.label, work.makes, cause, final))
        if not (final and go_on):
            raise
    return None


def _do(work: Work, session: Session, show: Progress) -> str:
    show(0)
    try:
        if work.prelude and any(map(session.lacks, work.prelude.makes)):
            _compute_and_commit(work.prelude, session, show)
        return _compute_and_commit(work, session, show)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"memory ran out for {work.label}; {cure(work.cost())}") from None


def _compute_and_commit(work: Work, session: Session, progress: Progress) -> str:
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
