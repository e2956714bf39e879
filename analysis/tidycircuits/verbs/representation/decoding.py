"""What a linear map can read from the vectors, scored on prompts that it was not fitted to."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tidycircuits.core.design import ranks_of
from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.result import Result, need
from tidycircuits.stats.arrays import NOT_NEGATIVE, SHARE, SIGNED_SHARE, Floats, Ints
from tidycircuits.verbs.representation.samples import Sample, Vectors, draw_value, mean_over_draws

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

    def kernel(sample: Sample) -> Iterator[Result]:
        real = probe(sample, seed)
        shuffled_labels = np.random.default_rng(seed).permutation(sample.labels)
        shuffled = probe(replace(sample, labels=shuffled_labels), seed)
        n_conditions = len(sample.conditions)
        yield draw_value("accuracy", real.accuracy, chance=1 / n_conditions)
        yield draw_value("shuffled", shuffled.accuracy, chance=1 / n_conditions)
        yield draw_value("excess", real.accuracy - shuffled.accuracy, chance=0)
        yield draw_value("bits", real.bits, most=np.log2(n_conditions))

    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split, group=group)
    values = vectors.measure(kernel, grouped=not as_published)
    terms = {"accuracy": SHARE, "shuffled": SHARE, "excess": SIGNED_SHARE, "bits": NOT_NEGATIVE}
    return mean_over_draws(values, terms, "cross-validated logistic probe; t interval", conf_level)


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
    Conditions without a rank are left out. A row per layer; the unit is the draw.
    """
    kernel = partial(_direction, ranks=ranks_of(conditions), fixed_penalty=as_published, seed=seed)
    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split, group=group)
    values = vectors.measure(kernel, grouped=not as_published)
    terms = {"r_squared": (-np.inf, 1)}
    return mean_over_draws(values, terms, "cross-validated ridge; t interval", conf_level)


class ProbeScore(NamedTuple):
    """Of held-out predictions."""

    accuracy: float  # balanced over conditions
    bits: float  # their mutual information with the true conditions


def probe(sample: Sample, seed: int) -> ProbeScore:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import balanced_accuracy_score, mutual_info_score

    sample.need_conditions()
    folds = _folds(sample.labels, sample.groups, seed)
    model = LogisticRegression(C=1, class_weight="balanced", solver="newton-cg")
    # In single precision, a processor's own rounding decides the closest predictions.
    x = sample.x.astype(np.float64)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        predicted = _held_out(model, x, sample.labels, folds)
    return ProbeScore(
        accuracy=balanced_accuracy_score(sample.labels, predicted),
        bits=mutual_info_score(sample.labels, predicted) / np.log(2),
    )


def _direction(
    sample: Sample, ranks: dict[str, float], fixed_penalty: bool, seed: int
) -> Iterator[Result]:
    from sklearn.linear_model import Ridge, RidgeCV
    from sklearn.metrics import r2_score

    rank = np.array([ranks.get(name, np.nan) for name in sample.conditions])[sample.labels]
    ranked = np.isfinite(rank)
    y = rank[ranked]
    need(len(set(y)) > 1, "needs two conditions of different rank")
    sample.need_conditions()
    folds = _folds(sample.labels[ranked], sample.groups[ranked], seed)
    model = Ridge(1) if fixed_penalty else RidgeCV(_PENALTIES, gcv_mode="svd")
    predicted = _held_out(model, sample.x[ranked].astype(float), y, folds)
    yield draw_value("r_squared", r2_score(y, predicted), chance=0)


def _folds(labels: Ints, groups: Ints, seed: int) -> Folds:
    """Groups are shuffled within conditions and dealt out in turn.

    scikit-learn's `StratifiedGroupKFold` assigns them by a greedy search, which gives other folds
    for the same seed, and so other estimates.
    """
    fewest = min(len(set(groups[labels == label])) for label in set(labels))
    need(
        fewest >= FOLDS,
        f"{FOLDS} folds need {FOLDS} groups in each condition, and one has {fewest}; "
        "if the task has few answers, pass the group prompt",
    )
    _, first_row, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    shuffle = np.random.default_rng(seed).random(len(first_row))
    dealing_order = np.lexsort([shuffle, labels[first_row]])
    fold_of_group = dealing_order.argsort() % FOLDS
    fold = fold_of_group[group_of_row]
    return [(np.flatnonzero(fold != i), np.flatnonzero(fold == i)) for i in range(FOLDS)]


def _held_out(model: Any, x: Floats, y: Any, folds: Folds) -> Any:
    from sklearn.model_selection import cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return cross_val_predict(make_pipeline(StandardScaler(), model), x, y, cv=folds)
