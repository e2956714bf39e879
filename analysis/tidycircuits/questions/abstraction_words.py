"""Hypotheses, candidates and criteria for a reader who has not met our names for them."""

import polars as pl

from tidycircuits.plots.words import capitalised
from tidycircuits.questions.claims import NOT_SHOWN, YES
from tidycircuits.questions.readings import Finding, listed, number
from tidycircuits.store import StoreTables
from tidycircuits.verbs.abstraction.frontier import TOLERANCE
from tidycircuits.verbs.abstraction.verdicts import LOCKED_WARNING
from tidycircuits_schemas.kinds.abstractions import FIDELITY, MAPS, MARGIN, N_NULLS, hyper_value
from tidycircuits_schemas.store.circuits import Row

_OF_IOI = {
    "N1": "the first name",
    "N2": "the second name",
    "R": "which of the two is repeated",
    "H_true_other": "the answer is the name that is not repeated",
    "H_first": "the answer is the first name",
    "H_second": "the answer is the second name",
    "H_rep": "the answer is the name that is repeated",
}
_OF_EQUALITY = {
    "left": "whether the first two letters are equal",
    "right": "whether the last two letters are equal",
    "H_agree": "the answer is yes if both pairs are equal, or neither is",
    "H_both": "the answer is yes if both pairs are equal",
}
# The variables and hypotheses of the built-in settings. A user's own are known by name alone.
BUILT_IN = {
    **dict.fromkeys(["planted", "mini_ioi", "gpt2_ioi"], _OF_IOI),
    **dict.fromkeys(["equality", "equality_twin"], _OF_EQUALITY),
}
_READOUTS = {
    "linear_dense": "linear readouts",
    "linear_sparse_l1": "sparse linear readouts (L1 penalty {:g})",
    "linear_lowrank": "linear readouts of rank {:g}",
    "mlp1_relu": "MLP readouts of width {:g}",
}
_ROLES = {
    "best": "Of the searched candidates, the one with the fewest bits",
    "claim": "The simplest faithful candidate",
    "closest": "The searched candidate that comes closest",
    "declared": "The declared candidate",
}
_DEMANDS = {
    "calibrated": (
        f"On held-out prompts, at least {FIDELITY:.0%} hits in every kind of swap. The sites must "
        "not merely repeat the prompt's tokens or hold the answer. And the candidate must need "
        f"{MARGIN} bits a swap fewer than the best of its nulls, which must be {N_NULLS} models "
        f"with random weights and up to {N_NULLS} shufflings of the answers."
    ),
    "locked": (
        f"The candidate must be the one with the fewest bits, to within {TOLERANCE} bits an "
        "example, unless it is declared. It must also need fewer bits than the best 5% of the "
        "nulls of its own complexity, which have random sites, shuffled pairs of prompts or an "
        "untrained model. It does not ask for hits."
    ),
}
_CRITERIA = {"calibrated": "calibrated", "locked": "published"}
_DISAGREEMENT = (
    "The published criterion's nulls can contain the truth. A correct swap stays correct when the "
    "pairs are shuffled, so such a null can need as few bits as a true candidate, which then "
    "cannot beat it. And the candidate with the fewest bits often has too few nulls of its "
    "complexity to be judged at all. The calibrated criterion's nulls have nothing to find."
)


def with_claims(store: StoreTables, rows: pl.DataFrame) -> pl.DataFrame:
    """With what each row's hypothesis `claims`, as in "that the answer is the first name"."""
    settings = dict(store.table("mdl_runs").select("run_id", "setting").rows())
    claims = []
    for run, hypothesis in rows.select("run_id", "hypothesis").rows():
        claim = BUILT_IN.get(settings[run], {}).get(hypothesis)
        claims.append(f"that {claim}" if claim else f"“{hypothesis}”")
    return rows.with_columns(claims=pl.Series(claims, dtype=pl.String))


def overall_support(rows: pl.DataFrame) -> Finding:
    """From the rows of `mdl_summary`. The calibrated criterion decides, where it was run."""
    calibrated, locked = (rows.filter(design=design) for design in _CRITERIA)
    if calibrated.is_empty():
        return _support(locked)
    finding = _support(calibrated)
    if locked.is_empty():
        return finding
    return finding._replace(figures=f"{finding.figures} {_support(locked).answer}".strip())


def _support(rows: pl.DataFrame) -> Finding:
    """By the runs of one criterion."""
    design = rows["design"][0]
    subject = f"The {_CRITERIA[design]} criterion"
    if rows["n_supported"].sum():
        supported = rows.filter(verdict="supported")
        claims = supported["claims"].unique(maintain_order=True)
        what = f"the hypothesis {listed(claims)}" if len(claims) else "a candidate"
        limits = supported["reason"].str.split("; ").list.slice(1).explode().drop_nulls()
        said = ["Its sites are shown to suffice, not to be the only ones."]
        said += [f"{capitalised(limit)}." for limit in limits.unique(maintain_order=True)]
        return Finding(f"{subject} supports {what}.", " ".join(said), YES)
    if design == "locked":
        answer = (
            f"{subject} supports none. That is no evidence about a model, since it rejects "
            "even an abstraction that is wired into a network."
        )
        return Finding(answer, short="Undecided")
    failures = (
        f"The declared candidate, for the hypothesis {row['claims']}, fails: {row['reason']}."
        if row["role"] == "declared"
        else f"The search fails: {row['reason']}."
        for row in rows.to_dicts()
    )
    limit = "Other variables or sites may still explain the model."
    figures = " ".join([*dict.fromkeys(failures), limit])
    return Finding(f"{subject} supports none of those tried.", figures, NOT_SHOWN)


def read_run(rows: pl.DataFrame) -> Finding:
    """The candidates that decide one run."""
    return Finding("\n".join(_candidate(row) for row in rows.to_dicts()))


def _candidate(row: Row) -> str:
    readouts = _READOUTS[MAPS[row["hyper"]]].format(hyper_value(row["hyper"]))
    is_supported = "supported" if row["verdict"] == "supported" else "not supported"
    why = row["reason"].removesuffix(f". {LOCKED_WARNING}")
    text = (
        f"{_ROLES[row['role']]} is {is_supported}: {why}. It tests the hypothesis {row['claims']}. "
        f"It has {readouts} at {row['sites']}."
    )
    if row["estimate"] is None:
        return text
    bound = "exact" if row["method"] == "exact" else f"lower bound {number(row['conf_low'])}"
    return (
        f"{text} Its test gap is {number(row['estimate'])} bits ({bound}), and on the shift "
        f"prompts {number(row['gap_shift'])}."
    )


def explain_criteria(rows: pl.DataFrame) -> dict[str, str]:
    supports = dict(rows.group_by("design").agg(pl.max("n_supported") > 0).rows())
    explained = {
        f"What the {name} criterion demands": _DEMANDS[design]
        for design, name in _CRITERIA.items()
        if design in supports
    }
    if len(supports) == len(_CRITERIA):
        disagree = supports["calibrated"] and not supports["locked"]
        explained["Why they disagree" if disagree else "Why they can disagree"] = _DISAGREEMENT
    return explained
