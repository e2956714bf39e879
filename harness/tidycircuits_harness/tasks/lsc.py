"""Literal sequence copying: after `BOS S1..S5 T R1..R10 S1..S5`, the model should say T."""

from typing import Any

import numpy as np

from tidycircuits_harness.tasks.bands import BANDS, CONTROL, Pool
from tidycircuits_harness.tasks.rows import set_random
from tidycircuits_schemas.errors import InputError

_CUE, _FILLER = 5, 10
# Which of the sampled tokens S1..S5 T R1..R10 stand before the repeated cue, and in what order.
_LAYOUTS = {
    "standard": [*range(_CUE + 1 + _FILLER)],
    "reverse": [_CUE, *range(_CUE), *range(_CUE + 1, _CUE + 1 + _FILLER)],
    "no_distractors": [*range(_CUE + 1)],
}
CONDITIONS = {  # each with its band and layout
    f"{band}_{layout}".removesuffix("_standard"): (band, layout)
    for layout in _LAYOUTS
    for band in (*BANDS, CONTROL)
}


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
    if len(pool.tokens) < 2 * _CUE + _FILLER + 2:
        raise InputError(
            f"the band {condition} has only {len(pool.tokens)} tokens; 22 are needed, which "
            "takes counts from a larger corpus"
        )
    random = set_random(seed, condition, draw, split)
    rows = []
    for prompt in range(n):
        seen = random.choice(pool.tokens, _CUE + 1 + _FILLER, replace=False, p=pool.probabilities)
        unseen = random.choice(np.setdiff1d(pool.tokens, seen), _CUE + 1, replace=False).tolist()
        context = [bos, *seen[_LAYOUTS[layout]].tolist()]
        rows.append(
            {
                "condition": condition,
                "draw": draw,
                "split": split,
                "prompt": prompt,
                "clean": context + seen[:_CUE].tolist(),
                "corrupt": context + unseen[:_CUE],
                "answer": int(seen[_CUE]),
                "wrong": unseen[_CUE],
            }
        )
    return rows
