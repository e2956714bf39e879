"""What a vector's nearest neighbours say: about its condition, and about the space's dimension.

The search is our own. scikit-learn's `NearestNeighbors` cannot pass over a prompt's own group, and
breaks ties by the order of the rows; its `mutual_info_classif` takes one coordinate at a time.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from scipy.special import digamma

from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.result import Result, need
from tidycircuits.stats.arrays import NOT_NEGATIVE, SHARE, Floats, Ints
from tidycircuits.verbs.representation.samples import Sample, Vectors, draw_value, mean_over_draws
from tidycircuits_schemas.errors import InputError, option

_COMPONENTS = 10
_DIMENSION_KS = np.arange(5, 21)
_BLOCK = 4_000_000  # distances held at once


def knn_purity(
    activations: Frame,
    *,
    k: int = 10,
    by: Names = None,
    site: Names = None,
    group: str | None = None,
    kind: str = "full",
    split: str = "test",
    as_published: bool = False,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The share of a vector's `k` nearest neighbours that have its condition: a row per layer.

    Prompts with the same `group` (the answer token) are no neighbours, unless `as_published`.
    `chance` is the mean over all shuffles of the vectors. The unit is the draw.
    """
    _check_k(k)
    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split, group=group)
    values = vectors.measure(partial(_purity, k=k), grouped=not as_published)
    method = f"{k} Euclidean neighbours; t interval"
    return mean_over_draws(values, {"purity": SHARE}, method, conf_level)


def mutual_information(
    activations: Frame,
    *,
    k: int = 10,
    by: Names = None,
    site: Names = None,
    group: str | None = None,
    kind: str = "full",
    split: str = "test",
    as_published: bool = False,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Information between the condition and the first 10 principal components, per layer.

    Terms: `bits`, and `fraction` of log2(conditions). This is Ross's estimator from `k` neighbours
    of other groups. It is not floored, so noise gives 0 on average. `as_published` admits
    neighbours of the same group, leaves the k-th out of its count, and floors at 0. The unit is
    the draw.
    """
    _check_k(k)
    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split, group=group)
    kernel = partial(_information, k=k, as_published=as_published)
    values = vectors.measure(kernel, grouped=not as_published)
    least = 0 if as_published else -np.inf
    terms = {"bits": (least, np.inf), "fraction": (least, 1)}
    return mean_over_draws(values, terms, f"{k} neighbours; t interval", conf_level)


def intrinsic_dimension(
    activations: Frame,
    *,
    by: Names = None,
    site: Names = None,
    group: str | None = None,
    kind: str = "full",
    split: str = "test",
    as_published: bool = False,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Levina and Bickel's dimension of each condition's vectors, over 5 to 20 neighbours.

    Equal vectors count once, and neighbours are of other groups. `as_published` admits all
    neighbours and keeps the paper's stray factor k - 1. A row per layer and condition; the unit is
    the draw.
    """
    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split, group=group)
    kernel = partial(_dimension, as_published=as_published)
    values = vectors.measure_each_condition(kernel, grouped=not as_published)
    terms = {"dimension": NOT_NEGATIVE}
    return mean_over_draws(values, terms, "Levina-Bickel; t interval", conf_level)


def _purity(sample: Sample, k: int) -> Iterator[Result]:
    sample.need_conditions()
    purities = []
    chances = []
    for rows, distances in _distances(sample.x, sample.groups):
        alike = sample.labels[rows, None] == sample.labels
        kth = _kth(distances, k, f"a prompt has fewer than {k} neighbours of other groups")
        nearer = distances < kth
        tied = distances == kth
        tie_weight = (k - nearer.sum(axis=1)) / tied.sum(axis=1)  # ties share the places left
        n_alike = (nearer & alike).sum(axis=1) + tie_weight * (tied & alike).sum(axis=1)
        purities.append(n_alike / k)
        chances.append(alike.mean(axis=1, where=np.isfinite(distances)))
    chance = np.concatenate(chances).mean()
    yield draw_value("purity", np.concatenate(purities).mean(), chance=chance)


def _information(sample: Sample, k: int, as_published: bool) -> Iterator[Result]:
    from sklearn.decomposition import PCA

    n_conditions = sample.need_conditions()
    pca = PCA(min(_COMPONENTS, *sample.x.shape), svd_solver="covariance_eigh")
    components = pca.fit_transform(sample.x.astype(float))
    lacking = f"a prompt has fewer than {k} neighbours of its condition in other groups"
    nats = []
    for rows, distances in _distances(components, sample.groups):
        to_alike = np.where(sample.labels[rows, None] == sample.labels, distances, np.inf)
        radius = _kth(to_alike, k, lacking)
        n_all = np.isfinite(distances).sum(axis=1) + 1
        n_alike = np.isfinite(to_alike).sum(axis=1) + 1
        if as_published:
            near = np.maximum((distances < radius).sum(axis=1), 1)
            near_alike = np.array(k)
        else:
            near = (distances <= radius).sum(axis=1)
            near_alike = (to_alike <= radius).sum(axis=1)
        # Ross's estimator, for each prompt.
        nats.append(digamma(n_all) - digamma(n_alike) + digamma(near_alike) - digamma(near))
    bits = np.concatenate(nats).mean() / np.log(2)
    most = np.log2(n_conditions)  # which the estimator passes slightly if conditions lie apart
    bits = max(bits, 0) if as_published else min(bits, most)
    yield draw_value("bits", bits, chance=0, most=most)
    yield draw_value("fraction", bits / most, chance=0)


def _dimension(sample: Sample, as_published: bool) -> Result:
    x, first_row = np.unique(sample.x, axis=0, return_index=True)
    ks = _DIMENSION_KS
    most = ks.max()
    # Levina and Bickel's estimator has k - 1 here, and is unbiased with k - 2.
    numerators = (ks - 1) ** 2 if as_published else ks - 2
    estimates = []
    for _, distances in _distances(x, sample.groups[first_row]):
        _need_neighbours(distances, most, f"needs {most} distinct neighbours of other groups")
        nearest = np.sort(np.partition(distances, most - 1)[:, :most])
        logs = np.log(nearest) / 2  # the distances are squared
        # For each k, the sum over j < k of log(k-th distance / j-th distance).
        log_ratios = (ks - 1) * logs[:, ks - 1] - logs.cumsum(axis=1)[:, ks - 2]
        estimates.append(numerators / log_ratios)
    return draw_value("dimension", np.concatenate(estimates).mean())


def _distances(x: Floats, groups: Ints) -> Iterator[tuple[slice, Floats]]:
    """Squared distances from some rows to all, block by block; infinite within a group."""
    x = x - x.mean(0, dtype=np.float64)
    norms = (x * x).sum(axis=1)
    size = max(1, _BLOCK // len(x))
    for start in range(0, len(x), size):
        rows = slice(start, start + size)
        # Rounded to single precision, the distances to equal vectors tie as they should.
        block = (norms[rows, None] + norms - 2 * x[rows] @ x.T).astype(np.float32)
        block[block < 1e-12 * norms.max()] = 0
        block[groups[rows, None] == groups] = np.inf
        yield rows, block


def _kth(distances: Floats, k: int, lacking: str) -> Floats:
    """Each row's k-th smallest distance, as a column."""
    _need_neighbours(distances, k, lacking)
    return np.partition(distances, k - 1)[:, k - 1 : k]


def _need_neighbours(distances: Floats, k: int, lacking: str) -> None:
    need(np.isfinite(distances).sum(axis=1).min() >= k, lacking)


def _check_k(k: int) -> None:
    if k < 1:
        raise InputError(f"{option('k')} is {k}, but must be at least 1")
