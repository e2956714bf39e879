"""Two sets of vectors of the same prompts, compared: of a circuit and the model, or two layers."""

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations
from typing import Literal

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.core.frames import Frame, Names, Row, check_choice, key_types, require
from tidycircuits.core.groups import groups
from tidycircuits.stats.arrays import SHARE, SIGNED_SHARE, Floats
from tidycircuits.verbs.general.samples import need
from tidycircuits.verbs.representation.neurons import f_statistics
from tidycircuits.verbs.representation.samples import (
    PLACE,
    Value,
    Vectors,
    draw_values,
    evaluated,
    in_prompt_order,
    matrix,
    summarise,
)
from tidycircuits.verbs.representation.views import INSIDE, row_keys

Comparison = Callable[[pl.DataFrame, pl.DataFrame], Iterable[Value]]


def linear_cka(
    activations: Frame,
    *,
    against: Literal["model", "circuits", "layers"] = "model",
    by: Names = None,
    site: Names = None,
    kind: str = "discovered",
    split: str = "test",
    as_published: bool = False,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Debiased linear CKA on matched prompts, which is 0 on average for unrelated vectors.

    `against` the `model`, each circuit of this `kind` is compared with the full model; against
    `circuits`, with the other conditions' circuits; against `layers`, each layer of the full model
    is compared with the one before. The unit is the draw.

    `as_published` compares the model's vectors of two conditions, row by row, without debiasing.
    Those prompts are unrelated, so it measures only the shape of the matrices.
    """
    check_choice("comparison", against, ["model", "circuits", "layers"])
    alone = as_published or against == "layers"
    vectors = Vectors(activations, by=by, site=site, kind="full" if alone else None, split=split)
    if as_published:
        values = _between_conditions(vectors)
    elif against == "layers":
        values = _between_layers(vectors)
    else:
        values = compare_circuits(vectors, matched_cka, kind, with_model=against == "model")
    method = "linear CKA by row" if as_published else "debiased linear CKA"
    terms = {"cka": SHARE if as_published else SIGNED_SHARE}
    return summarise(values, terms, f"{method}; t interval", conf_level)


def selectivity_preservation(
    activations: Frame,
    *,
    by: Names = None,
    site: Names = "mlp_pre",
    group: str | None = None,
    kind: str = "discovered",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Whether the same neurons are selective in a circuit as in the model, per layer.

    Spearman's correlation, across neurons, of the F of `mlp_selectivity`. The unit is the draw.
    """
    vectors = Vectors(activations, by=by, site=site, kind=None, split=split, group=group)

    def compare(first: pl.DataFrame, second: pl.DataFrame) -> Iterator[Value]:
        a, b = (f_statistics(vectors.sample(rows))[0] for rows in _matched(first, second))
        need(np.ptp(a) and np.ptp(b), "all neurons are equally selective")
        yield Value("correlation", stats.spearmanr(a, b).statistic, 0)

    values = compare_circuits(vectors, compare, kind, with_model=True)
    return summarise(values, {"correlation": SIGNED_SHARE}, "Spearman; t interval", conf_level)


def compare_circuits(
    vectors: Vectors, compare: Comparison, kind: str, *, with_model: bool
) -> pl.DataFrame:
    """Per draw and place, each circuit against the model, or against the other conditions'."""
    index = vectors.index.filter(kind=kind)
    outer = [name for name in vectors.keys if name not in INSIDE]
    settings = [name for name in row_keys(index, None) if name not in (*outer, "found_on")]
    pair = [name for name in ("found_on",) if name in index]
    found: list[Row] = []
    for key, rows in vectors.slices([*outer, "draw"]) if len(index) else ():
        model = rows.filter(kind="full")
        for setting, part in groups(rows.filter(kind=kind), settings):
            circuits = list(groups(part, pair))
            if with_model:
                pairs = [(name, own, model) for name, own in circuits]
            else:
                pairs = [
                    (name | {"other": other["found_on"]}, own, others)
                    for (name, own), (other, others) in combinations(circuits, 2)
                ]
            for name, first, second in pairs:
                found += evaluated(key | setting | name, compare, first, second)
    types = key_types(index, [*(name for name in outer if name not in PLACE), *settings, *pair])
    types |= {} if with_model else {"other": pl.String}
    return draw_values(found, types | key_types(index, [name for name in outer if name in PLACE]))


def matched_cka(first: pl.DataFrame, second: pl.DataFrame) -> Iterator[Value]:
    yield Value("cka", _cka(*map(matrix, _matched(first, second)), debiased=True), 0)


def _between_layers(vectors: Vectors) -> pl.DataFrame:
    require(vectors.index, ["layer"])
    series = [*(name for name in vectors.keys if name != "layer"), "draw"]
    found: list[Row] = []
    last: tuple[Row, pl.DataFrame] | None = None
    for key, rows in vectors.slices([*series, "layer"]):
        if last and all(key[name] == last[0][name] for name in series):
            found += evaluated(key, matched_cka, last[1], rows)
        last = key, rows
    return draw_values(found, key_types(vectors.index, vectors.keys))


def _between_conditions(vectors: Vectors) -> pl.DataFrame:
    def by_row(first: pl.DataFrame, second: pl.DataFrame) -> Iterator[Value]:
        x, y = (
            matrix(in_prompt_order(rows))[: min(len(first), len(second))]
            for rows in (first, second)
        )
        yield Value("cka", _cka(x, y, debiased=False))

    found: list[Row] = []
    for key, rows in vectors.slices([*vectors.keys, "draw"]):
        for (name, first), (other, second) in combinations(groups(rows, ["condition"]), 2):
            found += evaluated(key | name | {"other": other["condition"]}, by_row, first, second)
    pair = {"condition": pl.String, "other": pl.String}
    return draw_values(found, key_types(vectors.index, vectors.keys) | pair)


def _matched(first: pl.DataFrame, second: pl.DataFrame) -> list[pl.DataFrame]:
    """The rows of the prompts that both have, in one order."""
    on = ["condition", "prompt"]
    both = require(first, on).select(on).join(second, on, "semi")
    need(len(both), "the two have no prompt in common; store the full model's activations too")
    return [in_prompt_order(rows.join(both, on, "semi")) for rows in (first, second)]


def _cka(x: Floats, y: Floats, *, debiased: bool) -> float:
    need(len(x) > 3, "needs four prompts")
    x, y = (a - a.mean(0, dtype=np.float64) for a in (x, y))

    def hsic(a: Floats, b: Floats) -> float:
        """Up to a constant factor; debiased, it is Song's estimator, in the space of features."""
        n, total = len(a), float(np.square(a.T @ b).sum())
        if not debiased:
            return total
        a, b = np.square(a).sum(1), np.square(b).sum(1)
        return float(total - n / (n - 2) * a @ b + a.sum() * b.sum() / ((n - 1) * (n - 2)))

    own = hsic(x, x), hsic(y, y)
    need(min(own) > 0, "every prompt has the same vector here")
    return float(hsic(x, y) / np.sqrt(own[0] * own[1]))
