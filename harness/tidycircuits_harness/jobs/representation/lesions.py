"""The model with all the attention, or all the MLPs, of some layers mean-ablated."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from tidycircuits_harness.engine.ablation import final_stream, prepare_ablated
from tidycircuits_harness.engine.forward import unembed
from tidycircuits_harness.jobs.circuits.rows import twins
from tidycircuits_harness.jobs.representation.columns import rows_of
from tidycircuits_harness.jobs.representation.scoring import Choice
from tidycircuits_harness.jobs.representation.subject import Subject
from tidycircuits_harness.jobs.session import Bench
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.study.representation import Lesions
from tidycircuits_schemas.tables.representation import LESIONS


def lesion_work(subject: Subject, section: Lesions) -> Iterator[Work]:
    sets, layers = subject.sets("test"), subject.layers(section.layers)
    for draw in sorted({key.draw for key in sets}):
        keys = [key for key in sets if key.draw == draw]
        rows = pa.concat_tables((sets[key] for key in keys), promote_options="default")
        yield subject.work(
            LESIONS,
            {"model": subject.label, "draw": draw},
            f"lesions in draw {draw}",
            partial(_lesions, subject, layers, rows),
            partial(subject.cost, rows, passes=4, decodings=3),
            sets=keys,
            settings={"layers": layers, "conditions": sorted(key.condition for key in keys)},
        )


def _lesions(subject: Subject, layers: Sequence[int], rows: pa.Table, bench: Bench) -> pa.Table:
    """The means are over all conditions, so that they do not tell which one a prompt has."""
    model, parts, done = bench.model(subject.source), [], 0
    graph = model.graph
    lost = {
        "attention": [f"a{layer}.h{head}" for layer in layers for head in range(graph.n_heads)],
        "mlp": [f"m{layer}" for layer in layers],
    }
    for batch in prepare_ablated(model, *twins(rows), "mean_clean", bench.chunk):
        part = rows[done : (done := done + len(batch.model_final))]
        finals = {"none": batch.model_final}
        for lesion, nodes in lost.items():
            finals[lesion] = final_stream(model, batch, graph.full() & ~np.isin(graph.nodes, nodes))
        for lesion, final in finals.items():
            correct, right, _ = Choice.of(part).judge(model, unembed(model, final).log_softmax(-1))
            names = {name: part[name] for name in ("condition", "draw", "prompt")}
            key = {"model": subject.label, "lesion": lesion}
            parts.append(rows_of(LESIONS, key, correct=correct, prob=right.exp(), **names))
    return pa.concat_tables(parts)
