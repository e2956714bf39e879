"""Two sets of vectors of the same prompts, compared: of a circuit and the model, or two layers."""

from collections.abc import Callable, Iterator
from itertools import combinations, pairwise
from typing import Literal

import numpy as np
import polars as pl

from tidycircuits.core.frames import Frame, Names, check_choice, require
from tidycircuits.core.groups import Group, groups
from tidycircuits.core.result import Result, attempt, need
from tidycircuits.core.vectors import matrix
from tidycircuits.stats.arrays import SHARE, SIGNED_SHARE, Floats
from tidycircuits.verbs.representation.measurements import CIRCUIT_COLUMNS, measurement_keys
from tidycircuits.verbs.representation.neurons import neuron_anova
from tidycircuits.verbs.representation.samples import (
    LOCATION,
    DrawValues,
    Vectors,
    draw_value,
    in_prompt_order,
    mean_over_draws,
    per_draw,
)

Comparison = Callable[[pl.DataFrame, pl.DataFrame], Result]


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
    is compared with the one before. A row per layer and comparison; the unit is the draw.

    `as_published` compares the model's vectors of two conditions, row by row, without debiasing.
    Those prompts are unrelated, so it measures only the shape of the matrices.
    """

    def vectors_of(kind: str | None) -> Vectors:
        return Vectors(activations, by=by, site=site, kind=kind, split=split)

    comparisons: dict[str, Callable[[], DrawValues]] = {
        "model": lambda: compare_circuits(vectors_of(None), matched_cka, kind, with_model=True),
        "circuits": lambda: compare_circuits(vectors_of(None), matched_cka, kind, with_model=False),
        "layers": lambda: _between_layers(vectors_of("full")),
    }
    check_choice("comparison", against, list(comparisons))
    if as_published:
        values = _between_conditions(vectors_of("full"))
        return mean_over_draws(values, {"cka": SHARE}, "linear CKA by row; t interval", conf_level)
    method = "debiased linear CKA; t interval"
    return mean_over_draws(comparisons[against](), {"cka": SIGNED_SHARE}, method, conf_level)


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
    from scipy.stats import spearmanr

    vectors = Vectors(activations, by=by, site=site, kind=None, split=split, group=group)

    def compare(first: pl.DataFrame, second: pl.DataFrame) -> Result:
        a, b = (neuron_anova(vectors.sample(rows)).f for rows in _matched(first, second))
        need(np.ptp(a) and np.ptp(b), "all neurons are equally selective")
        return draw_value("correlation", spearmanr(a, b).statistic, chance=0)

    values = compare_circuits(vectors, compare, kind, with_model=True)
    terms = {"correlation": SIGNED_SHARE}
    return mean_over_draws(values, terms, "Spearman; t interval", conf_level)


def compare_circuits(
    vectors: Vectors, compare: Comparison, kind: str, *, with_model: bool
) -> DrawValues:
    """Per draw and layer, each circuit against the model, or against the other conditions'."""
    index = vectors.index.filter(kind=kind)
    # One slice holds the model and all the circuits.
    slice_keys = [name for name in vectors.keys if name not in CIRCUIT_COLUMNS]
    settings = [
        name for name in measurement_keys(index, None) if name not in (*slice_keys, "found_on")
    ]
    found_on = ["found_on"] if "found_on" in index else []

    def against_model(draw: Group) -> Iterator[Result]:
        rows = vectors.read(draw.key)
        model = rows.filter(kind="full")
        for circuit in groups(rows.filter(kind=kind), [*settings, *found_on]):
            yield attempt(compare, circuit.rows, model).with_columns(**circuit.key)

    def against_each_other(draw: Group) -> Iterator[Result]:
        for setting in groups(vectors.read(draw.key).filter(kind=kind), settings):
            for first, second in combinations(groups(setting.rows, found_on), 2):
                row = attempt(compare, first.rows, second.rows)
                yield row.with_columns(**setting.key, **first.key, other=second.key["found_on"])

    inner: dict[str, object] = {name: index.schema[name] for name in (*settings, *found_on)}
    if with_model:
        values = per_draw(index, slice_keys, against_model, inner)
    else:
        inner["other"] = pl.String
        values = per_draw(index, slice_keys, against_each_other, inner)
    location = [name for name in slice_keys if name in LOCATION]
    leading = [name for name in slice_keys if name not in LOCATION]
    return DrawValues(values, [*leading, *inner, *location])


def matched_cka(first: pl.DataFrame, second: pl.DataFrame) -> Result:
    x, y = map(matrix, _matched(first, second))
    return draw_value("cka", _cka(x, y, debiased=True), chance=0)


def _between_layers(vectors: Vectors) -> DrawValues:
    require(vectors.index, ["layer"])

    def compute(draw: Group) -> Iterator[Result]:
        # Read as they are needed, so that two layers are held at a time.
        layers = (
            Group(layer.key, vectors.read(draw.key | layer.key))
            for layer in groups(draw.rows, ["layer"])
        )
        for before, after in pairwise(layers):
            yield attempt(matched_cka, before.rows, after.rows).with_columns(**after.key)

    keys = [name for name in vectors.keys if name != "layer"]
    inner = {"layer": vectors.index.schema["layer"]}
    return DrawValues(per_draw(vectors.index, keys, compute, inner), vectors.keys)


def _between_conditions(vectors: Vectors) -> DrawValues:
    def by_row(first: pl.DataFrame, second: pl.DataFrame) -> Result:
        n = min(len(first), len(second))
        x, y = (matrix(in_prompt_order(rows))[:n] for rows in (first, second))
        return draw_value("cka", _cka(x, y, debiased=False))

    def compute(draw: Group) -> Iterator[Result]:
        for first, second in combinations(groups(vectors.read(draw.key), ["condition"]), 2):
            row = attempt(by_row, first.rows, second.rows)
            yield row.with_columns(**first.key, other=second.key["condition"])

    inner = {"condition": pl.String, "other": pl.String}
    values = per_draw(vectors.index, vectors.keys, compute, inner)
    return DrawValues(values, list(dict.fromkeys([*vectors.keys, *inner])))


def _matched(first: pl.DataFrame, second: pl.DataFrame) -> list[pl.DataFrame]:
    """The rows of the prompts that both have, in one order."""
    on = ["condition", "prompt"]
    both = require(first, on).select(on).join(second, on, "semi")
    need(len(both), "the two have no prompt in common; store the full model's activations too")
    return [in_prompt_order(rows.join(both, on, "semi")) for rows in (first, second)]


def _cka(x: Floats, y: Floats, *, debiased: bool) -> float:
    need(len(x) > 3, "needs four prompts")
    x = x - x.mean(axis=0, dtype=np.float64)
    y = y - y.mean(axis=0, dtype=np.float64)
    hsic = _debiased_hsic if debiased else _hsic
    of_x = hsic(x, x)
    of_y = hsic(y, y)
    need(min(of_x, of_y) > 0, "every prompt has the same vector here")
    return float(hsic(x, y) / np.sqrt(of_x * of_y))


def _hsic(x: Floats, y: Floats) -> float:
    """The Hilbert-Schmidt independence criterion of centred matrices, up to a constant factor."""
    return float(np.square(x.T @ y).sum())


def _debiased_hsic(x: Floats, y: Floats) -> float:
    """Song's unbiased estimator, in the space of features."""
    n = len(x)
    x_norms = np.square(x).sum(axis=1)
    y_norms = np.square(y).sum(axis=1)
    same_prompt = n / (n - 2) * x_norms @ y_norms
    any_two = x_norms.sum() * y_norms.sum() / ((n - 1) * (n - 2))
    return float(_hsic(x, y) - same_prompt + any_two)
