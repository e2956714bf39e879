"""Interchange patching and lesions.

An interchange gives one site of a pass the value that another prompt gives it. A lesion
mean-ablates all the attention, or all the MLPs, of some layers.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from tidycircuits_harness.engine.ablation import final_stream, prepare_ablated
from tidycircuits_harness.engine.forward import unembed
from tidycircuits_harness.jobs.circuits.rows import twins
from tidycircuits_harness.jobs.representation.columns import Choice, rows_of
from tidycircuits_harness.jobs.representation.pairs import Pairs, patchers, routes
from tidycircuits_harness.jobs.representation.passes import Place
from tidycircuits_harness.jobs.representation.scope import ModelScope
from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.study.representation import Interchange, Lesions
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.tables.representation import INTERCHANGE, LESIONS


def interchange_work(scope: ModelScope, section: Interchange) -> Iterator[Work]:
    places = scope.places(section.sites, section.layers, section.positions, scope.sets("test"))
    settings = section.model_dump(exclude={"between"}) | {"layers": scope.layers(section.layers)}
    for route in routes(scope, section.between):
        pairs = route.pairs(scope, "test", section.pairs)
        key = route.key(scope)
        size = 20 * len(places) * len(pairs.base)
        yield scope.work(
            INTERCHANGE,
            key,
            f"interchange {route.words}",
            partial(_interchange, scope, key, pairs, places),
            partial(scope.cost, pairs.base, passes=2, decodings=1.5 * len(places), written=size),
            sets=route.sets("test"),
            settings=settings,
        )


def _interchange(
    scope: ModelScope, key: Row, pairs: Pairs, places: Sequence[Place], session: Session
) -> pa.Table:
    return pa.concat_tables(
        rows_of(
            INTERCHANGE, key | place._asdict(), **patcher.columns(place, lambda _, theirs: theirs)
        )
        for patcher in patchers(session, session.model(scope.source), pairs, places)
        for place in places
    )


def lesion_work(scope: ModelScope, section: Lesions) -> Iterator[Work]:
    sets = scope.sets("test")
    layers = scope.layers(section.layers)
    for draw in sorted({key.draw for key in sets}):
        keys = [key for key in sets if key.draw == draw]
        rows = pa.concat_tables((sets[key] for key in keys), promote_options="default")
        yield scope.work(
            LESIONS,
            {"model": scope.label, "draw": draw},
            f"lesions in draw {draw}",
            partial(_lesions, scope, layers, rows),
            partial(scope.cost, rows, passes=4, decodings=3),
            sets=keys,
            settings={"layers": layers, "conditions": sorted(key.condition for key in keys)},
        )


def _lesions(
    scope: ModelScope, layers: Sequence[int], rows: pa.Table, session: Session
) -> pa.Table:
    """The means are over all conditions, so that they do not tell which one a prompt has."""
    model = session.model(scope.source)
    graph = model.graph
    lost = {
        "attention": [f"a{layer}.h{head}" for layer in layers for head in range(graph.n_heads)],
        "mlp": [f"m{layer}" for layer in layers],
    }
    parts = []
    done = 0
    for batch in prepare_ablated(model, *twins(rows), "mean_clean", session.chunk):
        part = rows.slice(done, len(batch.model_final))
        done += len(part)
        finals = {"none": batch.model_final}
        for lesion, nodes in lost.items():
            finals[lesion] = final_stream(model, batch, graph.full() & ~np.isin(graph.nodes, nodes))
        for lesion, final in finals.items():
            correct, right, _ = Choice.of(part).judge(model, unembed(model, final).log_softmax(-1))
            names = {name: part[name] for name in ("condition", "draw", "prompt")}
            key = {"model": scope.label, "lesion": lesion}
            parts.append(rows_of(LESIONS, key, correct=correct, prob=right.exp(), **names))
    return pa.concat_tables(parts)
