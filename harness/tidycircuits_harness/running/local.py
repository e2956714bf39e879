"""The runner: it does work in this process, and commits its jobs."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import count, groupby

from tqdm import tqdm

from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.running import joining
from tidycircuits_harness.running.forecast import cure, is_out_of_memory, require_room
from tidycircuits_harness.running.joining import HeldResults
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
    numbers = count(1)
    for neighbours, holder in _neighbours(plan, works):
        with holder as held:
            for work in neighbours:
                name = f"[{next(numbers)}/{len(works)}] {work.label}"
                started = time.perf_counter()
                summary = _do_if_ready(plan, session, work, _bar(name, bars), held, go_on=go_on)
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
            numbers = count()
            for neighbours, holder in _neighbours(plan, alike):
                with holder as held:
                    for work in neighbours:
                        part = nullcontext(partial(_show_part, show, next(numbers), len(alike)))
                        _do_if_ready(plan, session, work, part, held, go_on=False)


def _neighbours(
    plan: Plan, works: Sequence[Work]
) -> Iterator[tuple[list[Work], AbstractContextManager[HeldResults | None]]]:
    """Each stretch of like work, and what holds its results back if they are many."""
    for joins, stretch in groupby(works, lambda work: work.joins):
        alike = list(stretch)
        are_many = joins is not None and len(alike) >= joining.FEWEST
        yield alike, joining.holding_results(plan.store) if are_many else nullcontext()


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
    plan: Plan,
    session: Session,
    work: Work,
    bar: AbstractContextManager[Progress],
    held: HeldResults | None,
    *,
    go_on: bool,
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
            return _do(work, session, show, held)
    except Exception as error:
        final = isinstance(error, InputError)
        cause = str(error) if final else f"{type(error).__name__}: {error}"
        ledger.fail(Undone(work.label, work.makes, cause, final))
        if not (final and go_on):
            raise
    return None


def _do(work: Work, session: Session, show: Progress, held: HeldResults | None) -> str:
    show(0)
    try:
        if work.prelude and any(map(session.lacks, work.prelude.makes)):
            _compute_and_commit(work.prelude, session, show, None)
        return _compute_and_commit(work, session, show, held)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"memory ran out for {work.label}; {cure(work.cost())}") from None


def _compute_and_commit(
    work: Work, session: Session, progress: Progress, held: HeldResults | None
) -> str:
    recipes = work.recipes(session.store)
    lacking = list(filter(session.lacks, work.makes))
    session.begin(recipes[0].id, progress)
    output = work.compute(session)
    jobs = [output.tables] if isinstance(output.tables, Mapping) else output.tables
    for recipe, tables in zip(recipes, jobs, strict=True):
        provenance = session.provenance(output.provenance)
        if held:
            held.add(lacking, recipe, tables, provenance)
        else:
            session.store.commit(recipe, tables, provenance)
        session.restart_clock()
    if not held and any(map(session.lacks, work.makes)):
        raise RuntimeError(f"{work.label} did not write all that it promised")
    if output.tidy_up:
        output.tidy_up()
    return output.summary
