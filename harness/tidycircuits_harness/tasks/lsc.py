"""Literal sequence copying: after `BOS S1..S5 T R1..R10 S1..S5`, the model should say T."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tidycircuits_harness.study.task import TaskSection
from tidycircuits_harness.tasks.bands import BANDS, CONTROL, Pool, study_bands
from tidycircuits_harness.tasks.encoder import Encoder
from tidycircuits_harness.tasks.rows import TaskRows, chosen, random_stream, sets_to_generate
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables import PROMPTS

_N_CUE = 5
_N_FILLER = 10
_N_SEEN = _N_CUE + 1 + _N_FILLER  # the cue, the target and the filler
_N_UNSEEN = _N_CUE + 1  # the twin's cue, and the wrong answer
# The places of S1..S5, T and R1..R10 among the sampled tokens.
_CUE = [*range(_N_CUE)]
_TARGET = _N_CUE
_FILLER = [*range(_TARGET + 1, _N_SEEN)]
# What stands before the repeated cue.
_LAYOUTS = {
    "standard": [*_CUE, _TARGET, *_FILLER],
    "reverse": [_TARGET, *_CUE, *_FILLER],
    "no_distractors": [*_CUE, _TARGET],
}
_CONDITIONS = {  # each with its band and layout
    f"{band}_{layout}".removesuffix("_standard"): (band, layout)
    for layout in _LAYOUTS
    for band in (*BANDS, CONTROL)
}


def lsc(task: TaskSection, folder: Path, encoder: Encoder) -> TaskRows:
    if encoder.bos is None:
        raise InputError("the task lsc needs a model whose tokenizer has a BOS token")
    conditions = chosen("condition", task.conditions or [*BANDS, CONTROL], list(_CONDITIONS))
    bands = study_bands(task, folder, encoder)
    rows = []
    for key, n in sets_to_generate(task, conditions):
        band, layout = _CONDITIONS[key["condition"]]
        rows += lsc_prompts(bands.pools[band], encoder.bos, n, **key, seed=task.seed, layout=layout)
    return TaskRows(
        pa.Table.from_pylist(rows, PROMPTS.schema),
        bands.origin,
        ranks={band: rank for rank, band in enumerate(BANDS, start=1)},
        tokens=bands.tokens,
        notes=bands.notes,
    )


def lsc_prompts(
    pool: Pool,
    bos: int,
    n: int,
    *,
    condition: str,
    draw: int,
    split: str,
    seed: int,
    layout: str = "standard",
) -> list[dict[str, Any]]:
    """Rows of `prompts`. The corrupt twin has five unseen tokens in place of the repeated cue.

    Each set has its own random stream, so adding a draw or a condition changes no other.
    """
    if len(pool.tokens) < _N_SEEN + _N_UNSEEN:
        raise InputError(
            f"the band {condition} has only {len(pool.tokens)} tokens; "
            f"{_N_SEEN + _N_UNSEEN} are needed, which takes counts from a larger corpus"
        )
    random = random_stream(seed, condition, draw, split)
    rows = []
    for prompt in range(n):
        seen = random.choice(pool.tokens, _N_SEEN, replace=False, p=pool.probabilities)
        unseen = random.choice(np.setdiff1d(pool.tokens, seen), _N_UNSEEN, replace=False).tolist()
        context = [bos, *seen[_LAYOUTS[layout]].tolist()]
        rows.append(
            {
                "condition": condition,
                "draw": draw,
                "split": split,
                "prompt": prompt,
                "clean": context + seen[_CUE].tolist(),
                "corrupt": context + unseen[:_N_CUE],
                "answer": int(seen[_TARGET]),
                "wrong": unseen[_N_CUE],
            }
        )
    return rows
