"""What the model's components do at the last position: attend, write to the logits, and copy."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from tidycircuits_harness.engine.answers import answer_ids, contrast
from tidycircuits_harness.engine.batch import padded
from tidycircuits_harness.engine.forward import ALL, inverse_scale, project, sum_of_heads
from tidycircuits_harness.jobs.circuits.rows import whole_model
from tidycircuits_harness.jobs.representation.activations import PromptPass
from tidycircuits_harness.jobs.representation.columns import Choice, rows_of
from tidycircuits_harness.jobs.representation.passes import Watched
from tidycircuits_harness.jobs.representation.scope import ModelScope
from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.jobs.work import Work
from tidycircuits_harness.study.representation import Representation
from tidycircuits_harness.tasks.prompts import SetKey
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.store.entries import digest
from tidycircuits_schemas.tables.representation import ATTENTION, ATTRIBUTION, COPYING

_MOST_TOKENS = 512
Measure = Callable[[Watched, Row, pa.Table], Iterator[pa.Table]]


def head_work(
    scope: ModelScope, section: Representation, key: SetKey, rows: pa.Table
) -> Iterator[Work]:
    prompt_pass = PromptPass(scope, whole_model(scope.source), key, rows)
    named = {"model": scope.label} | key._asdict()
    n_heads = scope.source.graph.n_layers * scope.source.graph.n_heads
    n_tokens = pc.sum(pc.list_value_length(rows["clean"])).as_py()
    for table, wanted, measure, bytes_per_head in (
        (ATTENTION, section.attention, _attention, 4 * n_tokens + 25 * len(rows)),
        (ATTRIBUTION, section.attribution, _attribution, 16 * len(rows)),
    ):
        if wanted:
            yield scope.work(
                table,
                named,
                f"{table.name}{prompt_pass.words}",
                partial(_measured, measure, prompt_pass, named),
                partial(scope.cost, rows, passes=0.3, written=n_heads * bytes_per_head),
                sets=[key],
            )


def copying_work(scope: ModelScope, sets: Sequence[pa.Table]) -> Iterator[Work]:
    """One token has no others to be compared with, so a task with one answer gives no work."""
    answers = np.unique(np.concatenate([rows["answer"] for rows in sets]))
    tokens = np.random.RandomState(0).permutation(answers)[:_MOST_TOKENS].tolist()
    size = 16 * scope.source.graph.n_layers * scope.source.graph.n_heads * len(tokens)
    if len(tokens) > 1:
        yield scope.work(
            COPYING,
            {"model": scope.label},
            "copy scores",
            partial(_copying, scope, tokens),
            partial(scope.cost, sets[0], passes=0.3, written=size),
            sets=[],
            settings={"answer_tokens": digest(tokens)},
        )


def _measured(measure: Measure, prompt_pass: PromptPass, key: Row, session: Session) -> pa.Table:
    parts: list[pa.Table] = []
    for rows, watched in prompt_pass.plain(session):
        parts += measure(watched, key, rows)
    return pa.concat_tables(parts)


def _attention(watched: Watched, key: Row, rows: pa.Table) -> Iterator[pa.Table]:
    model = watched.model
    prompts = rows["clean"].to_pylist()
    tokens, padding = padded(model, prompts)
    columns = torch.arange(len(tokens), device=tokens.device)
    real = columns >= padding[:, None]
    copies = real & (tokens == tokens[-1]).T & (columns < len(tokens) - 1)
    targets = {
        "bos": columns == padding[:, None],
        "previous": columns == len(tokens) - 2,
        "duplicate": copies,
        "induction": copies.roll(1, 1),
    }
    offsets = np.cumsum([0, *map(len, prompts)])
    for i in range(len(model.layers)):
        for head, weights in enumerate(watched.last_pattern(i)):
            yield rows_of(
                ATTENTION,
                key | {"layer": i, "head": head},
                prompt=rows["prompt"],
                entropy=torch.special.entr(weights).sum(1) / np.log(2),
                weights=pa.ListArray.from_arrays(offsets, weights[real].cpu().numpy()),
                **{name: (weights * target).sum(1) for name, target in targets.items()},
            )


def _attribution(watched: Watched, key: Row, rows: pa.Table) -> Iterator[pa.Table]:
    """The parts sum to the logit before any cap, but for the unembedding's own bias."""
    model = watched.model
    choice = Choice.of(rows)
    answer = answer_ids(model, choice.right).mean_row(model.w_u)
    directions = torch.stack([answer, contrast(model, choice.right, choice.rival)])
    directions = directions * inverse_scale(model, watched.residuals[-1][-1])
    writers: list[tuple[int, str, int | None, torch.Tensor]]
    writers = [(-1, "embedding", None, watched.trace.embedded[-1])]
    for i, layer in enumerate(model.layers):
        heads = watched.heads(i)[:, -1]
        outputs, bias = heads @ layer.w_o, layer.b_o
        if layer.attention_gain is not None:  # the norm's factor is held as it is in this pass
            factor = inverse_scale(model, sum_of_heads(layer, heads)) * layer.attention_gain
            outputs, bias = outputs * factor, bias * factor
        writers += [(i, "attention", h, output) for h, output in enumerate(outputs)]
        writers += [(i, "attention", None, bias), (i, "mlp", None, watched.mlp(i)[-1])]
    no_rival = rows["wrong"].is_null().to_numpy(zero_copy_only=False)
    for i, component, head, output in writers:
        logit, difference = (directions * output).sum(-1)
        yield rows_of(
            ATTRIBUTION,
            key | {"layer": i, "component": component, "head": head},
            prompt=rows["prompt"],
            logit=logit,
            logit_diff=pa.array(difference.cpu().numpy(), mask=no_rival),
        )


@torch.no_grad()
def _copying(scope: ModelScope, tokens: list[int], session: Session) -> pa.Table:
    model = session.model(scope.source)
    parts = []
    for i, layer in enumerate(model.layers):
        values = project(model, layer, ALL, model.embed[tokens][None, None])[:, 0].chunk(3, -1)[2]
        w_o = layer.w_o if layer.attention_gain is None else layer.w_o * layer.attention_gain
        for head, logits in enumerate(values @ (w_o @ model.w_u[tokens].T)):
            of_itself = logits.diagonal()
            beaten = (of_itself[:, None] - logits).sign().sum(1) / (len(tokens) - 1)
            parts.append(
                rows_of(
                    COPYING,
                    {"model": scope.label, "layer": i, "head": head},
                    token=pa.array(tokens),
                    logit=of_itself,
                    mean_logit=logits.mean(1),
                    percentile=(1 + beaten) / 2,
                )
            )
    return pa.concat_tables(parts)
