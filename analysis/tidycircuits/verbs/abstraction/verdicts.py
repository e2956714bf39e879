"""The verdicts of both criteria in words, and as rows of the result vocabulary."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from tidycircuits.core.driver import Columns, per_group
from tidycircuits.core.groups import Group
from tidycircuits.core.result import Result
from tidycircuits.stats.intervals import too_few_to_bootstrap
from tidycircuits.verbs.abstraction.frontier import TIED_BITS, TOLERANCE
from tidycircuits_schemas.kinds.abstractions import ALPHA, FIDELITY, LEAST_UNITS, MARGIN
from tidycircuits_schemas.store.circuits import Row

CONF_LEVEL = 1 - 2 * ALPHA  # of the interval between two one-sided bounds
LOCKED_WARNING = (
    "A rejection under locked is no evidence about a model: that criterion also rejects the known "
    "truth of a planted network."
)
_BIASED = "resampling biases the best of the nulls, so the interval is extended to the estimate"
_RATE = f"{FIDELITY:.0%}"
_VERDICTS = {  # the kind of failure, and its meaning
    "supported": (None, "it describes the interventions more briefly than its nulls do"),
    "frontier_undefined": (
        "eligibility",
        "too few nulls have the same complexity, so there is no frontier",
    ),
    "not_within_best_bits": (
        "eligibility",
        f"the cost is over {TOLERANCE} bits per example above the best candidate's",
    ),
    "test_gap_lcb_nonpositive": ("null_gap", "the lower bound of the test gap is not above 0"),
    "shift_gap_nonpositive": ("null_gap", "the gap on the shift prompts is not above 0"),
    "not_the_claim": (
        "eligibility",
        "only the simplest candidate that is faithful on validation is judged",
    ),
    "no_faithful_cell": (
        "fidelity",
        f"away from copies, no candidate has {_RATE} hits in every stratum on validation",
    ),
    "underpowered": ("eligibility", f"a test stratum has under {LEAST_UNITS} independent units"),
    "task_not_solved": (
        "fidelity",
        f"the unpatched model is not shown to follow the hypothesis {_RATE} of the time",
    ),
    "unfaithful": ("fidelity", f"a test stratum is not shown to have {_RATE} hits"),
    "shift_unfaithful": ("fidelity", f"a stratum of the shift prompts has under {_RATE} hits"),
    "output_copy": (
        "copy",
        "it is faithful, but its sites cannot be told from sites that hold the answer",
    ),
    "input_copy": (
        "copy",
        "it is faithful, but the embeddings of its sites' tokens already do as much",
    ),
    "copies_not_checked": (
        "eligibility",
        "it is faithful and beats its nulls, but was not compared with its tokens' embeddings; "
        "measure it again, replacing the run",
    ),
    "nulls_not_run": (
        "eligibility",
        "it is faithful, but lacks the nulls to compare it with",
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
OF_CLAIMS = {"copies": pl.String}  # further columns, where the tables can show them


class Judgement(NamedTuple):
    """What a criterion made of one run."""

    candidates: pl.DataFrame  # with their gaps and verdicts
    n_test_groups: int  # that were resampled for the bounds
    note: str | None = None  # which qualifies every gap
    held_out: int | None = None  # the units that the gaps are over, if tuples are not independent
    is_exact: bool = False  # whether all tuples of a closed set were measured


def meaning_of(verdict: str) -> str:
    return _VERDICTS[verdict][1]


def verdicts_per_run(
    rows: pl.DataFrame,
    keys: Sequence[str],
    judge: Callable[[Group], Judgement],
    labels: Columns,
    further: Columns | None = None,
) -> pl.DataFrame:
    """A row per candidate of each run, named by its `labels`, with its test gap as the estimate."""
    inner = {**labels, "verdict": pl.String}
    extra = {**_EXTRAS, **(further or {})}

    def rows_of(run: Group) -> Iterator[Result]:
        judgement = judge(run)
        for candidate in judgement.candidates.iter_rows(named=True):
            kind, _ = _VERDICTS[candidate["verdict"]]
            row = _gap_row(candidate, judgement)
            row = row.with_columns(**{name: candidate.get(name) for name in (*inner, *extra)})
            yield row.with_columns(kind=kind)

    defaults = Result(term="gap_test", conf_level=CONF_LEVEL, unit="test group")
    # What rounding leaves of a gap is already 0.
    return per_group(rows, keys, rows_of, defaults, inner=inner, extra=extra, noise=0)


def _gap_row(candidate: Row, judgement: Judgement) -> Result:
    """Its reason starts with the meaning of the verdict, which also explains a missing gap."""
    meaning = meaning_of(candidate["verdict"])
    if detail := candidate.get("detail"):
        meaning += f" ({detail})"
    gap = candidate["gap_test"]
    row = Result(n=int(candidate["n_test"]), estimate=gap).noted(meaning)
    row = row.noted(candidate.get("copies"))
    if judgement.held_out:
        row = replace(row, n=judgement.held_out, unit="held-out unit")
    if gap is None:
        return row
    row = row.noted(judgement.note)

    low, high = candidate["conf_low"], candidate["conf_high"]
    if low is None:
        return row
    if judgement.is_exact:
        return replace(row, conf_low=gap, conf_high=gap, method="exact", unit="tuple")
    row = replace(
        row, conf_low=min(low, gap), conf_high=max(high, gap), method="percentile bootstrap"
    )
    row = row.noted(too_few_to_bootstrap(judgement.n_test_groups, "test group"))
    if not low - TIED_BITS <= gap <= high + TIED_BITS:
        return row.noted(_BIASED)
    return row
