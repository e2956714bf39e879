"""This package's parts of the report."""

import polars as pl

from tidycircuits.plots.estimates import plot_estimates
from tidycircuits.questions.readings import number
from tidycircuits.questions.section import Section

_SCOPES = {"all": "Among all tokens", "pool": "In the pools that prompts are made of"}
_TERMS = {
    "length": "the mean length",
    "lowercase": "the share in lowercase",
    "capitalised": "the share capitalised",
    "word_start": "the share that start a word",
    "fragment": "the share that continue a word",
    "whole_word": "the share of word starts that are whole words",
}


def _reading(rows: pl.DataFrame) -> str:
    """Per scope, what is the same in every band, and the range of what is not."""
    said = []
    for (scope,), part in rows.group_by("scope", maintain_order=True):
        clauses, same = [], []
        for term, name in _TERMS.items():
            known = part.filter(term=term).drop_nulls("estimate").sort("estimate")
            ends = [f"{number(x)} ({band})" for x, band in known.select("estimate", "band").rows()]
            if known["estimate"].round(9).n_unique() > 1:
                clauses.append(f"{name} runs from {ends[0]} to {ends[-1]}")
            elif ends:
                same.append(f"{name} ({number(known['estimate'][0])})")
        clauses += [f"the bands agree in {', '.join(same)}"] if same else []
        said.append(f"{_SCOPES[scope]}, {'; '.join(clauses)}.")
    if not rows.filter(term="whole_word")["estimate"].count():
        said.append(
            "Which word starts are whole words is unknown, so the pools may differ in that; "
            "counts made by `tidycircuits count` would tell."
        )
    return " ".join(said)


PARTS: dict[str, tuple[Section, ...]] = {
    "The task": (
        Section(
            "token-profile",
            "What else differs between the bands' tokens?",
            "Frequency, length, case and kind of all tokens in each band's range, and of the pool "
            "that its prompts are made of, with 95% intervals. What differs between the pools "
            "is confounded with frequency.",
            _reading,
            plot_estimates,
            {"x": "band", "color": "scope", "label": "Mean or share"},
        ),
    ),
}
