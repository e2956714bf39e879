"""The roles of attention heads. The analysis counts them, and the harness ablates the sinks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

ROLES = ("bos_sink", "previous_token", "duplicate_token", "induction", "diffuse")
ROLE_SCORES = ("bos", "previous", "duplicate", "induction", "entropy")  # columns of `attention`

_CUT_OFFS = np.array([0.30, 0.20, 0.15, 0.15])
_LEAD = 1.5
_FOCUSED_BITS = 3


def roles_of(scores: NDArray[np.floating[Any]], *, as_published: bool = False) -> list[str]:
    """Each head's role, from the means [heads, 5] of its `ROLE_SCORES`.

    The score that is largest beside its cut-off names the role, if it reaches the cut-off and
    either leads the next by half or the head is focused. The paper has no score for induction,
    and gives that name to duplicate-token heads.
    """
    ratios = scores[:, :4] / _CUT_OFFS
    if as_published:
        ratios[:, 3], ratios[:, 2] = ratios[:, 2], 0
    second, first = np.sort(ratios)[:, -2:].T
    named = (first >= 1) & ((first >= _LEAD * second) | (scores[:, 4] < _FOCUSED_BITS))
    return [ROLES[i] for i in np.where(named, ratios.argmax(1), -1)]
