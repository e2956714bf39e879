"""Questions on the tokens of the task."""

import polars as pl

import tidycircuits as tc
from tidycircuits.questions.question import InReport, Part, Plot, Question
from tidycircuits.questions.readings import Finding, known, listed, number

_SCOPES = {"all": "Among all tokens", "pool": "In the pools from which prompts are made"}
_TERMS = {
    "length": "the mean length",
    "lowercase": "the share in lowercase",
    "capitalised": "the share capitalised",
    "word_start": "the share that start a word",
    "fragment": "the share that continue a word",
    "whole_word": "the share of word starts that are whole words",
}


def _read_profile(rows: pl.DataFrame) -> Finding:
    pools = known(rows).filter(scope="pool")
    differing = [
        name
        for term, name in _TERMS.items()
        if pools.filter(term=term)["estimate"].round(9).n_unique() > 1
    ]
    answer = "Among the tokens that prompts are made of, nothing else that was measured."
    if differing:
        answer = f"Among the tokens that prompts are made of: {listed(differing)}."
    said = [
        f"{_SCOPES[scope]}, {_compare_bands(bands)}."
        for (scope,), bands in rows.group_by("scope", maintain_order=True)
    ]
    if not rows.filter(term="whole_word")["estimate"].count():
        said.append(
            "Which word starts are whole words is unknown, so the pools may differ in that; "
            "counts made by `tidycircuits count` would tell."
        )
    return Finding(answer, " ".join(said))


def _compare_bands(bands: pl.DataFrame) -> str:
    """The range of what differs between the bands, and then what does not."""
    clauses = []
    alike = []
    for term, name in _TERMS.items():
        ordered = bands.filter(term=term).drop_nulls("estimate").sort("estimate")
        values = [f"{number(x)} ({band})" for x, band in ordered.select("estimate", "band").rows()]
        if ordered["estimate"].round(9).n_unique() > 1:
            clauses.append(f"{name} runs from {values[0]} to {values[-1]}")
        elif values:
            alike.append(f"{name} ({number(ordered['estimate'][0])})")
    if alike:
        clauses.append(f"the bands agree in {', '.join(alike)}")
    return "; ".join(clauses)


QUESTIONS: tuple[Question, ...] = (
    Question(
        "token-profile",
        tc.token_profile,
        "What else differs between the bands' tokens?",
        needs="tokens",
        plot=Plot(
            "plot_estimates",
            {"x": "band", "color": "scope", "label": "Mean or share"},
            terms={
                "log_frequency": "log frequency",
                "length": "letters",
                "lowercase": "in lowercase",
                "capitalised": "capitalised",
                "word_start": "starts a word",
                "fragment": "continues a word",
                "whole_word": "is a whole word",
            },
        ),
        report=InReport(
            part=Part.TASK,
            place=1,
            heading="What differs between the bands' tokens, besides frequency?",
            caption=(
                "All tokens in each band's range of frequency, and the pool that its prompts are "
                "made of. What differs between the pools is confounded with frequency."
            ),
            read=_read_profile,
        ),
    ),
)
