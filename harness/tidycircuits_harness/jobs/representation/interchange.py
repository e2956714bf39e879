"""Interchange patching: one place of a run takes the value that another prompt gives it."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from tidycircuits_harness.jobs.representation.columns import rows_of
from tidycircuits_harness.jobs.representation.pairs import Pairs, patchers, routes
from tidycircuits_harness.jobs.representation.passes import Place
from tidycircuits_harness.jobs.representation.subject import Subject
from tidycircuits_harness.jobs.session import Bench
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.study.representation import Interchange
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.tables.representation import INTERCHANGE


def interchange_work(subject: Subject, section: Interchange) -> Iterator[Work]:
    places = subject.places(section.sites, section.layers, section.positions, subject.sets("test"))
    settings = section.model_dump(exclude={"between"}) | {"layers": subject.layers(section.layers)}
    for route in routes(subject, section.between):
        pairs, key = route.pairs(subject, "test", section.pairs), route.key(subject)
        size = 20 * len(places) * len(pairs.base)
        yield subject.work(
            INTERCHANGE,
            key,
            f"interchange {route.words}",
            partial(_interchange, subject, key, pairs, places),
            partial(subject.cost, pairs.base, passes=2, decodings=1.5 * len(places), written=size),
            sets=route.sets("test"),
            settings=settings,
        )


def _interchange(
    subject: Subject, key: Row, pairs: Pairs, places: Sequence[Place], bench: Bench
) -> pa.Table:
    return pa.concat_tables(
        rows_of(
            INTERCHANGE, key | place._asdict(), **patcher.columns(place, lambda _, theirs: theirs)
        )
        for patcher in patchers(bench, bench.model(subject.source), pairs, places)
        for place in places
    )
