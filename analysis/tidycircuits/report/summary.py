"""The answer of a comparison, in a few lines."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from tidycircuits.core.design import matching
from tidycircuits.core.groups import groups
from tidycircuits.core.scale import faithfulness_in
from tidycircuits.questions.analyzing import HOW_TO_GET, analyze
from tidycircuits.questions.comparison import (
    read_differences,
    read_held_out,
    read_noise,
    read_stability,
    read_structure,
    read_swap,
)
from tidycircuits.questions.readings import effect
from tidycircuits.store import StoreTables, as_store
from tidycircuits_schemas.errors import InputError, counted, first_few
from tidycircuits_schemas.store.about import read_about
from tidycircuits_schemas.store.circuits import Row
from tidycircuits_schemas.store.folder import StoreLike

_PAIRS_TOLD = 6
_CONDITIONS_TOLD = 6
_PAIR = ["condition_a", "condition_b"]
_HEADLINES = {
    "genuine": "genuine (the circuits are specialised)",
    "phantom": "phantom (the edges differ, but the circuits are not specialised)",
    "no_difference": "no difference (in function; none was detected in the edges)",
    "inconclusive": "inconclusive",
}


def summary(store: StoreLike, *, margin: float | None = None) -> str:
    """What `compare` prints: the circuits' size and faithfulness, and each pair's verdict.

    Paragraphs have an empty line between them. The first line of each is its headline. `margin` is
    that of `verdict`.
    """
    tables = as_store(store)
    if tables.choices.is_empty() or tables.prompt_scores.is_empty():
        raise InputError(
            f"{tables.path} holds no comparison; {HOW_TO_GET['prompt_scores']}. Other stores have "
            "their answer in the analysis `verdict`"
        )
    choices = tables.choices.to_dicts()
    paragraphs = [lines for choice in choices for lines in _of(tables, choice, margin)]
    paragraphs += [[warning] for warning in read_about(tables.path).warnings]
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def _of(store: StoreTables, choice: Row, margin: float | None) -> Iterator[list[str]]:
    own = {"model": choice["model"], "discovery": choice["method"], "variant": choice["variant"]}

    def rows_of(analysis: str, *keys: str, **options: Any) -> pl.DataFrame:
        rows = analyze(store, analysis, **options)
        return matching(rows, {key: own[key] for key in keys if key in rows})

    scored = store.prompt_scores.filter(model=choice["model"])
    counts = [f"{key['condition']} ({len(rows)})" for key, rows in groups(scored, ["condition"])]
    label = faithfulness_in(choice["metric"]).label
    listed = ", ".join(first_few(counts, _CONDITIONS_TOLD))
    headline = f"{choice['model']} on the prompts of {listed}"
    reached = f"each condition's {label} reaches {choice['at_least']}"
    if set(scored["condition"]) <= set(store.models["model"]):
        headline = f"Models on the same prompts: {listed}"
        reached = f"the {label} reaches {choice['at_least']} in each model that can do the task"
    held_out = rows_of("held-out", *own)
    yield [
        headline,
        f"Circuits have up to {counted(choice['size'], 'edge')} by {choice['method']}, with which "
        f"{reached}.",
        read_held_out(held_out),
        *_trend(rows_of("overlap-trend", *own)),
    ]
    if len(counts) == 1:
        stability = read_stability(rows_of("edge-stability", "model"))
        yield ["Stability", stability, *read_noise(rows_of("noise-overlap", "model")).splitlines()]
        return

    every_size = rows_of("pair-verdicts", *own, margin=margin, size="all")
    if "size" not in every_size:
        every_size = every_size.with_columns(size=choice["size"])
    pairs = every_size.filter(size=choice["size"]).sort(
        "estimate", descending=True, nulls_last=True
    )
    other_sizes = every_size.filter(pl.col("size") != choice["size"]).sort("size")
    structure = rows_of("score-structure", "model", size=choice["size"])
    nodes = rows_of("node-differences", "model")
    swaps = rows_of("swap", *own) if len(store.swaps) else None
    for pair in pairs.head(_PAIRS_TOLD).to_dicts():
        named = {name: pair[name] for name in _PAIR}
        lines = [f"{' and '.join(named.values())}: {_HEADLINES[pair['verdict']]}", _function(pair)]
        if pair["estimate"] is None:
            lines += _one_way(held_out, *named.values())
        lines += _across_sizes(matching(other_sizes, named))
        lines.append(f"Do the edges differ? {read_structure(matching(structure, named))}")
        lines.append(read_differences(matching(nodes, named)))
        if swaps is not None and pair["verdict"] == "genuine":
            lines.append(read_swap(matching(swaps, named)))
        yield lines
    if len(pairs) > _PAIRS_TOLD:
        yield [f"{len(pairs) - _PAIRS_TOLD} pairs with smaller crossovers are in `pair-verdicts`"]


def _function(pair: Row) -> str:
    """An open verdict gets its whole reason, which says what would decide it."""
    if pair["verdict"] == "inconclusive":
        return str(pair["reason"])
    side = "above" if pair["verdict"] == "genuine" else "within"
    return (
        f"The other's circuit loses {pair['b_on_a']:z.2f} on {pair['condition_a']} and "
        f"{pair['a_on_b']:z.2f} on {pair['condition_b']}. The mean, or crossover, is "
        f"{effect(pair | {'reason': None})}: {side} the margin of {pair['margin']:g}."
    )


def _trend(rows: pl.DataFrame) -> Iterator[str]:
    for row in rows.filter(term="slope").drop_nulls("estimate").to_dicts():
        yield f"With each step between conditions, the circuits' overlap changes by {effect(row)}."


def _one_way(held_out: pl.DataFrame, a: str, b: str) -> Iterator[str]:
    """A pair without a crossover may still have been scored on one of its conditions."""
    known = held_out.drop_nulls("estimate")
    for found_on, tested_on in ((a, b), (b, a)):
        for row in known.filter(condition=found_on, test_condition=tested_on).to_dicts():
            yield f"On {tested_on}, the circuit of {found_on} scores {effect(row)}."


def _across_sizes(others: pl.DataFrame) -> Iterator[str]:
    sizes = others.group_by("verdict", maintain_order=True).agg(pl.col("size").cast(pl.String))
    said = [f"{verdict.replace('_', ' ')} at {', '.join(at)}" for verdict, at in sizes.rows()]
    if said:
        yield f"At other sizes: {'; '.join(said)}."
