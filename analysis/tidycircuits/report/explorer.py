"""What the page's explorer shows: the edges of the circuits that were found, with their evidence.

Of each setting it is one record for explorer.js, in which all lists of edges have one order:

    edges       [source, destination, port]
    effects     by condition: each edge's [mean, low, high], or null
    sizes       for each size or threshold, and by condition: its draws, and in how many of them
                the circuit has each edge; and the edges that are shown to differ between pairs
    intervals   by the number of draws n: that of the share k / n in percent, for each k
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from tidycircuits.core.design import matching, with_defaults
from tidycircuits.core.groups import Key, groups
from tidycircuits.core.result import Undefined
from tidycircuits.core.scored import PART, by_circuit
from tidycircuits.plots.labels import group_name
from tidycircuits.report.answers import MAX_GROUPS_DRAWN, Answer
from tidycircuits.report.studied import replicate
from tidycircuits.stats.arrays import Floats
from tidycircuits.stats.intervals import wilson_interval
from tidycircuits.store import StoreTables, scored_circuits
from tidycircuits.verbs.comparison.scores import ScoresByPrompt, ScoreTable
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.kinds.circuits import MEANING_OF_RANKING
from tidycircuits_schemas.tables import EDGES

Record = dict[str, Any]
Effects = dict[str, list[list[float | None] | None]]

_SETTING = ("model", "discovery", "variant", "selection", "seed", "replicate")
_SIZE = ("threshold", "size")
_MOST_CELLS = 60_000  # edges times conditions, of one setting
_LEVEL = 0.95
_PLACE = "_place"


def explorer_data(store: StoreTables, answers: Mapping[str, Answer]) -> str | None:
    """As JSON, unless the store has no discovered edges."""
    edges = with_defaults(store.edges.filter(kind="discovered"), EDGES)
    circuits = with_defaults(store.circuits.filter(kind="discovered"), EDGES).drop_nulls("n_edges")
    if edges.is_empty():
        return None
    named_by = ["model", *(name for name in _SETTING[1:] if edges[name].n_unique() > 1)]
    settings = list(groups(edges, _SETTING))
    records: list[Record] = [
        {"name": group_name(key, named_by)}
        | _setting(store, key, rows, matching(circuits, key), answers)
        for key, rows in settings[:MAX_GROUPS_DRAWN]
    ]
    draw_counts = circuits.group_by(*_SETTING, *_SIZE, "condition").len()["len"].unique().sort()
    data = {
        "unit": replicate(store),
        "settings": records,
        "firstSetting": int(np.argmax([max(one["sizes"][0]["draws"]) for one in records])),
        "settingsLeftOut": len(settings) - len(records),
        "intervals": {n: [_share_bounds(k, n) for k in range(n + 1)] for n in draw_counts},
    }
    return json.dumps(data, separators=(",", ":"))


def _share_bounds(hits: int, n: int) -> list[int]:
    interval = wilson_interval(hits, n, _LEVEL)
    assert interval.low is not None and interval.high is not None
    return [round(100 * interval.low), round(100 * interval.high)]


def _setting(
    store: StoreTables,
    key: Key,
    rows: pl.DataFrame,
    circuits: pl.DataFrame,
    answers: Mapping[str, Answer],
) -> Record:
    conditions = [name for name in store.conditions["condition"] if name in circuits["condition"]]
    by_use = rows.group_by(EDGE).len().sort("len", *EDGE, descending=[True, False, False, False])
    edges = by_use.head(_MOST_CELLS // max(len(conditions), 1)).select(EDGE).with_row_index(_PLACE)
    meaning, effects = _effects(store, key, edges)
    sizes = [
        _size(size, matching(rows, size), found, edges, conditions)
        | {"tested": list(_tested(answers, key | size, edges, conditions))}
        for size, found in groups(circuits, _SIZE)
    ]
    chosen = store.choices.filter(model=key["model"], method=key["discovery"])["size"]
    values = [size["size"] for size, _ in groups(circuits, _SIZE)]
    return {
        "conditions": conditions,
        "edges": edges.select(EDGE).rows(),
        "edgesLeftOut": len(by_use) - len(edges),
        "effect": meaning,
        "effects": [effects.get(name) for name in conditions],
        "sizes": sizes,
        "firstSize": next((i for i, size in enumerate(values) if size in chosen), len(sizes) // 2),
    }


def _size(
    size: Key,
    rows: pl.DataFrame,
    circuits: pl.DataFrame,
    edges: pl.DataFrame,
    conditions: list[str],
) -> Record:
    placed = rows.join(edges, EDGE)
    counts = [
        np.bincount(placed.filter(condition=name)[_PLACE], minlength=len(edges)).tolist()
        for name in conditions
    ]
    return {
        "name": group_name(size, _SIZE),
        "draws": [len(circuits.filter(condition=name)) for name in conditions],
        "counts": counts,
    }


def _tested(
    answers: Mapping[str, Answer], key: Key, edges: pl.DataFrame, conditions: list[str]
) -> Iterator[Record]:
    """Of each pair that was tested: its edges that differ, as [edge, larger in, adjusted p]."""
    if "edge-differences" in answers:  # of scores, which every method and size shares
        rows, what = answers["edge-differences"].rows.filter(model=key["model"]), "score"
    elif "presence-differences" in answers:
        rows, what = answers["presence-differences"].rows, "presence"
        rows = matching(rows, {name: value for name, value in key.items() if name in rows})
    else:
        return
    for pair, tests in groups(rows.drop_nulls("p_adjusted"), ["condition_a", "condition_b"]):
        if set(pair.values()) <= set(conditions):
            different = tests.filter(call="different").join(edges, EDGE).sort(_PLACE)
            yield {
                "pair": [conditions.index(name) for name in pair.values()],
                "what": what,
                "different": [
                    [place, conditions.index(larger_in), _rounded(p_value)]
                    for place, larger_in, p_value in different[
                        _PLACE, "larger_in", "p_adjusted"
                    ].rows()
                ],
            }


def _effects(store: StoreTables, key: Key, edges: pl.DataFrame) -> tuple[str | None, Effects]:
    """What the effects are, in words, and each condition's."""
    if key["model"] in store.prompt_scores["model"]:
        return _over_prompts(store, key["model"], edges)
    return _over_draws(store, key, edges)


def _over_prompts(store: StoreTables, model: str, edges: pl.DataFrame) -> tuple[str, Effects]:
    table = ScoreTable(store.prompt_scores.filter(model=model), store.prompt_edges)
    first = next(groups(table.rows, ["discovery", "variant"]))
    scores = ScoresByPrompt(table, first.rows)
    recorded = scores.edges.with_row_index("_column").join(edges, EDGE)
    effects = {}
    for condition in scores.conditions:
        try:
            shares = scores.shares(condition).values
        except Undefined:
            continue
        values = np.full((len(shares), len(edges)), np.nan)
        values[:, recorded[_PLACE]] = shares[:, recorded["_column"]]
        effects[condition] = _means(values)
    meaning = (
        "its estimated effect on the answer, as a share of a prompt's total. The unit is "
        f"the {scores.unit}"
    )
    return meaning, effects


def _over_draws(store: StoreTables, key: Key, edges: pl.DataFrame) -> tuple[str | None, Effects]:
    scored = by_circuit(scored_circuits(store))
    of_method = {name: key[name] for name in ("model", "discovery", "variant", "seed")}
    effects = {}
    meaning = None
    for cell, circuits in groups(matching(scored.circuits, of_method), ["condition"]):
        circuits = circuits.unique("draw", keep="first", maintain_order=True)
        values = np.full((len(circuits), len(edges)), np.nan)
        for of_draw, part in zip(values, circuits[PART], strict=True):
            scores = scored.read(part).join(edges, EDGE)
            of_draw[scores[_PLACE]] = scores["score"]
            meaning = "the score that the method gave it. The unit is the draw"
            if MEANING_OF_RANKING in scores["meaning"]:
                meaning = f"{MEANING_OF_RANKING}, which is no effect size. The unit is the draw"
        effects[cell["condition"]] = _means(values)
    return meaning, effects


def _means(values: Floats) -> list[list[float | None] | None]:
    """The t interval of each column of [units, edges] that has no gap."""
    n = len(values)
    means = values.mean(0)
    if n < 2:
        return [None if np.isnan(mean) else [_rounded(mean), None, None] for mean in means]
    reach = special.stdtrit(n - 1, (1 + _LEVEL) / 2) * values.std(0, ddof=1) / np.sqrt(n)
    columns = zip(means, means - reach, means + reach, strict=True)
    return [None if np.isnan(column[0]) else list(map(_rounded, column)) for column in columns]


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.3g}")
