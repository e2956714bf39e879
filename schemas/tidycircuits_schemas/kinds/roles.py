"""The roles of attention heads. The analysis counts them, and the harness ablates the sinks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

ROLES = ("bos_sink", "previous_token", "duplicate_token", "induction", "diffuse")
ROLE_SCORES = ("bos", "previous", "duplicate", "induction", "entropy")  # columns of `attention`

_CUT_OFFS = np.array([0.30, 0.20, 0.15, 0.15])  # of the scores before the entropy
_DUPLICATE = ROLE_SCORES.index("duplicate")
_INDUCTION = ROLE_SCORES.index("induction")
_ENTROPY = ROLE_SCORES.index("entropy")
_LEAD = 1.5
_FOCUSED_BITS = 3


def roles_of(scores: NDArray[np.floating[Any]], *, as_published: bool = False) -> list[str]:
    """Each head's role, from the means [heads, 5] of its `ROLE_SCORES`.

    The score that is largest beside its cut-off names the role, if it reaches the cut-off and
    either leads the next by half or the head is focused. The paper has no score for induction,
    and gives that name to duplicate-token heads.
    """
    ratios = scores[:, :_ENTROPY] / _CUT_OFFS
    if as_published:
        ratios[:, _INDUCTION] = ratios[:, _DUPLICATE]
        ratios[:, _DUPLICATE] = 0
    second, first = np.sort(ratios)[:, -2:].T
    is_focused = scores[:, _ENTROPY] < _FOCUSED_BITS
    has_role = (first >= 1) & ((first >= _LEAD * second) | is_focused)
    return [ROLES[i] for i in np.where(has_role, ratios.argmax(1), ROLES.index("diffuse"))]
