"""What a linear map can read from the vectors, scored on prompts that it was not fitted to."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from scipy import stats

from tidycircuits.core.design import ranks_of
from tidycircuits.core.frames import Frame, Names
from tidycircuits.stats.arrays import NOT_NEGATIVE, SHARE, SIGNED_SHARE, Floats, Ints
from tidycircuits.verbs.general.samples import need
from tidycircuits.verbs.representation.samples import Sample, Value, Vectors, summarise

FOLDS = 5
_PENALTIES = np.logspace(-1, 6, 15)
Folds = list[tuple[Ints, Ints]]


def linear_probe(
    activations: Frame,
    *,
    by: Names = None,
    site: Names = None,
    group: str | None = None,
    kind: str = "full",
    split: str = "test",
    as_published: bool = False,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """How well a logistic probe tells the conditions apart, in five folds: rows per layer.

    accuracy    balanced over conditions
    shuffled    the same probe on shuffled labels
    excess      their difference
    bits        the mutual information of the table of true and predicted conditions

    No `group` (answer token) is in two folds, unless `as_published`. The unit is the draw.
    """

    def kernel(sample: Sample) -> Iterator[Value]:
        accuracy, bits = probe(sample, seed)
        labels = np.random.default_rng(seed).permutation(sample.labels)
        shuffled = probe(Sample(sample.x, labels, sample.groups, sample.conditions), seed)[0]
        chance = 1 / len(sample.conditions)
        yield from (Value("accuracy", accuracy, chance), Value("shuffled", shuffled, chance))
        yield Value("excess", accuracy - shuffled, 0)
        yield Value("bits", bits, most=np.log2(len(sample.conditions)))

    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split, group=group)
    values = vectors.values(kernel, grouped=not as_published)
    terms = {"accuracy": SHARE, "shuffled": SHARE, "excess": SIGNED_SHARE, "bits": NOT_NEGATIVE}
    return summarise(values, terms, "cross-validated logistic probe; t interval", conf_level)


def frequency_direction(
    activations: Frame,
    conditions: Frame,
    *,
    by: Names = None,
    site: Names = None,
    group: str | None = None,
    kind: str = "full",
    split: str = "test",
    as_published: bool = False,
    conf_level: float = 0.95,
    seed: int = 0,
) -> pl.DataFrame:
    """Held-out R² of the one direction that best predicts the rank of a prompt's condition.

    A ridge regression in five folds that share no `group`, with its penalty chosen inside each
    fold, so that noise gives about 0. `as_published` has plain folds and the penalty 1.
    Conditions without a rank are left out. The unit is the draw.
    """
    kernel = partial(_direction, ranks=ranks_of(conditions), fixed=as_published, seed=seed)
    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split, group=group)
    values = vectors.values(kernel, grouped=not as_published)
    return summarise(
        values, {"r_squared": (-np.inf, 1)}, "cross-validated ridge; t interval", conf_level
    )


def probe(sample: Sample, seed: int) -> tuple[float, float]:
    """The balanced accuracy of held-out predictions, and their information in bits."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    k, folds = sample.need_conditions(), _folds(sample.labels, sample.groups, seed)
    model = LogisticRegression(C=1, class_weight="balanced", solver="newton-cg")
    # In single precision, a processor's own rounding decides the closest predictions.
    x = sample.x.astype(np.float64)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        predicted = _held_out(model, x, sample.labels, folds)
    table = np.bincount(k * sample.labels + predicted, minlength=k * k).reshape(k, k)
    rows, columns, both = (
        stats.entropy(t, base=2) for t in (table.sum(1), table.sum(0), table.ravel())
    )
    return (table.diagonal() / table.sum(1)).mean(), max(rows + columns - both, 0)


def _direction(sample: Sample, ranks: dict[str, float], fixed: bool, seed: int) -> Iterator[Value]:
    from sklearn.linear_model import Ridge, RidgeCV

    y = np.array([ranks.get(name, np.nan) for name in sample.conditions])[sample.labels]
    ranked = np.isfinite(y)
    need(len(set(y[ranked])) > 1, "needs two conditions of different rank")
    sample.need_conditions()
    x, y = sample.x[ranked].astype(float), y[ranked]
    folds = _folds(sample.labels[ranked], sample.groups[ranked], seed)
    predicted = _held_out(Ridge(1) if fixed else RidgeCV(_PENALTIES, gcv_mode="svd"), x, y, folds)
    yield Value("r_squared", 1 - np.mean((y - predicted) ** 2) / y.var(), 0)


def _folds(labels: Ints, groups: Ints, seed: int) -> Folds:
    """Groups are shuffled within conditions and dealt out in turn."""
    spread = min(len(set(groups[labels == label])) for label in set(labels))
    need(
        spread >= FOLDS,
        f"{FOLDS} folds need {FOLDS} groups in each condition, and one has {spread}; "
        "if the task has few answers, pass the group prompt",
    )
    _, first, member = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort([np.random.default_rng(seed).random(len(first)), labels[first]])
    fold = order.argsort()[member] % FOLDS
    return [(np.flatnonzero(fold != i), np.flatnonzero(fold == i)) for i in range(FOLDS)]


def _held_out(model: Any, x: Floats, y: Any, folds: Folds) -> Any:
    from sklearn.model_selection import cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return cross_val_predict(make_pipeline(StandardScaler(), model), x, y, cv=folds)
