"""Noticing scores whose signs are reversed, as those of a loss are. No format records this."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidycircuits.io.importing.selecting import SelectionRules
from tidycircuits.stats.arrays import Floats
from tidycircuits_schemas.errors import argument_or_flag, option

_CLEARLY_NEGATIVE = -0.1  # a sum of scores, as a share of the sum of their magnitudes


def sign_warning(scores: pl.DataFrame, rules: SelectionRules, negated: bool) -> str | None:
    """What to tell the user of these `scores`, which are `negated` if the import has done so."""
    values = scores["score"].to_numpy()
    into_logits = (scores["dst"] == "logits").to_numpy()
    if rules.has_rule and rules.selection == "negated":
        if not _looks_reversed(-values, into_logits):
            return None
        return (
            "the highest scores seem to be of the edges that help the task, and "
            f"{option('selection', 'negated')} takes the lowest; {option('selection', 'signed')} "
            "takes the highest"
        )
    if not _looks_reversed(values, into_logits):
        return None
    harm = "Magnitudes are not affected, but a ranking by sign, as for CPR, would put"
    if rules.ranks_by_sign:
        harm = "The ranking by sign then puts"
    cure = argument_or_flag("with `negate=True, replace=True`", "with --negate --replace")
    if negated:
        cure = f"with {option('replace', True)} and no {option('negate')}"
    return (
        "the signs of the scores look reversed, since they add up to less than 0, both over all "
        f"edges and over those into logits. {harm} the edges that help the task last. If so, "
        f"import again {cure}"
    )


def _looks_reversed(scores: Floats, into_logits: NDArray[np.bool_]) -> bool:
    """The effects of the edges into `logits` add up to the model's gain over the empty circuit.

    That gain is positive on any task that the model can do. The sum over all edges must agree, so
    that one edge that works against the answer is not enough.
    """
    if not into_logits.any():
        return False
    # Most edges do nothing. Their effects are near 0, but their logits in a mask are far below.
    effects = scores - min(float(np.median(scores)), 0.0)
    return all(
        some.sum() < _CLEARLY_NEGATIVE * np.abs(some).sum()
        for some in (effects, effects[into_logits])
    )
