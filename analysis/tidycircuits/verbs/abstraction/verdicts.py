"""The verdicts of both criteria in words, and as rows of the result vocabulary."""

from collections.abc import Sequence

import polars as pl

from tidycircuits.core.frames import RESULT
from tidycircuits.stats.intervals import too_few_to_bootstrap
from tidycircuits.verbs.abstraction.calibrated import LEAST_TUPLES
from tidycircuits.verbs.abstraction.frontier import TIE, TOLERANCE
from tidycircuits_schemas.kinds.abstractions import ALPHA, FIDELITY, MARGIN

LOCKED_WARNING = (
    "A rejection under locked is no evidence about a model: that criterion also rejects the known "
    "truth of a planted network."
)
_BIASED = "resampling biases the best of the nulls, so the interval is extended to the estimate"
_RATE = f"{FIDELITY:.0%}"
_VERDICTS = {  # the kind of failure, and its meaning
    "supported": (None, "it describes the interventions more briefly than its nulls do"),
    "frontier_undefined": ("eligibility", "too few nulls have its complexity to compare it with"),
    "not_within_best_bits": (
        "eligibility",
        f"it costs more than {TOLERANCE} bits per example above the best candidate",
    ),
    "test_gap_lcb_nonpositive": ("null_gap", "the lower bound of its test gap is not above 0"),
    "shift_gap_nonpositive": ("null_gap", "its gap on the shift prompts is not above 0"),
    "not_the_claim": (
        "eligibility",
        "only the shortest cell that is faithful on validation is judged",
    ),
    "no_faithful_cell": ("fidelity", f"no cell has {_RATE} hits in every stratum on validation"),
    "underpowered": ("eligibility", f"a test stratum has under {LEAST_TUPLES} tuples"),
    "task_not_solved": (
        "fidelity",
        f"the unpatched model is not shown to follow the hypothesis {_RATE} of the time",
    ),
    "unfaithful": ("fidelity", f"a test stratum is not shown to have {_RATE} hits"),
    "shift_unfaithful": ("fidelity", f"a stratum of the shift prompts has under {_RATE} hits"),
    "nulls_not_run": (
        "eligibility",
        "it is faithful, but its cell lacks the nulls to compare it with",
    ),
    "null_competitive": ("null_gap", f"a null comes within {MARGIN} bits per tuple of it"),
}
_EXTRAS = {
    "kind": pl.String,
    "gap_shift": pl.Float64,
    "l_struct": pl.Float64,
    "bits_per_example": pl.Float64,
    "excess": pl.Float64,
    "best": pl.Boolean,
    "closest": pl.Boolean,
    "supported_class": pl.Boolean,
}


def as_result(
    judged: pl.DataFrame, keys: Sequence[str], n_groups: int, note: str | None = None
) -> pl.DataFrame:
    """A row per judged candidate, with its test gap as the estimate.

    `n_groups` test groups were resampled for its bounds, and `note` qualifies every gap.
    """
    gap, low, high = pl.col("gap_test"), pl.col("conf_low"), pl.col("conf_high")
    few = too_few_to_bootstrap(n_groups, "test group")
    verdict, has_gap = pl.col("verdict"), gap.is_not_null()
    detail = pl.format(" ({})", "detail").fill_null("") if "detail" in judged else pl.lit("")
    meaning = verdict.replace_strict({name: text for name, (_, text) in _VERDICTS.items()}) + detail
    kinds = {name: kind for name, (kind, _) in _VERDICTS.items()}
    rows = judged.with_columns(
        term=pl.lit("gap_test"),
        n="n_test",
        estimate="gap_test",
        conf_low=low.clip(upper_bound=gap),
        conf_high=high.clip(lower_bound=gap),
        conf_level=1 - 2 * ALPHA,
        method=pl.when(low.is_not_null()).then(pl.lit("percentile bootstrap")),
        unit=pl.lit("test group"),
        reason=pl.concat_str(
            meaning,
            pl.when(has_gap).then(pl.lit(note, pl.String)),
            pl.when(low.is_not_null()).then(pl.lit(few, pl.String)),
            pl.when((gap < low - TIE) | (gap > high + TIE)).then(pl.lit(_BIASED)),
            separator="; ",
            ignore_nulls=True,
        ),
        kind=verdict.replace_strict(kinds, return_dtype=pl.String),
    )
    columns = (
        (pl.col(name) if name in rows else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in (dict(RESULT) | _EXTRAS).items()
    )
    return rows.select(*keys, "verdict", *columns)
