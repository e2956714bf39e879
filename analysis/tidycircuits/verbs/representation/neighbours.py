"""What a vector's nearest neighbours say: about its condition, and about the space's dimension."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from scipy.special import digamma

from tidycircuits.core.frames import Frame, Names
from tidycircuits.stats.arrays import NOT_NEGATIVE, SHARE, Floats, Ints
from tidycircuits.verbs.general.samples import need
from tidycircuits.verbs.representation.samples import Sample, Value, Vectors, summarise
from tidycircuits_schemas.errors import InputError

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

    def kernel(sample: Sample) -> Iterator[Value]:
        sample.need_conditions()
        purity, chance = [], []
        for rows, distances in _distances(sample.x, sample.groups):
            alike = sample.labels[rows, None] == sample.labels
            kth = _kth(distances, k, f"a prompt has fewer than {k} neighbours of other groups")
            nearer, tied = distances < kth, distances == kth
            left = (k - nearer.sum(1)) / tied.sum(1)  # ties share the places that are left
            purity.append(((nearer & alike).sum(1) + left * (tied & alike).sum(1)) / k)
            chance.append(alike.mean(1, where=np.isfinite(distances)))
        yield Value("purity", np.concatenate(purity).mean(), np.concatenate(chance).mean())

    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split, group=group)
    values = vectors.values(kernel, grouped=not as_published)
    return summarise(values, {"purity": SHARE}, f"{k} Euclidean neighbours; t interval", conf_level)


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
    values = vectors.values(kernel, grouped=not as_published)
    least = 0 if as_published else -np.inf
    terms = {"bits": (least, np.inf), "fraction": (least, 1)}
    return summarise(values, terms, f"{k} neighbours; t interval", conf_level)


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
    neighbours and keeps the paper's stray factor k - 1. The unit is the draw.
    """

    def kernel(sample: Sample) -> Iterator[Value]:
        x, first = np.unique(sample.x, axis=0, return_index=True)
        ks, found = _DIMENSION_KS, []
        for _, distances in _distances(x, sample.groups[first]):
            _kth(distances, ks[-1], f"needs {ks[-1]} distinct neighbours of other groups")
            logs = np.log(np.sort(np.partition(distances, ks[-1] - 1)[:, : ks[-1]])) / 2
            spread = (ks - 1) * logs[:, ks - 1] - logs.cumsum(1)[:, ks - 2]
            found.append(((ks - 1) ** 2 if as_published else ks - 2) / spread)
        yield Value("dimension", np.concatenate(found).mean())

    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split, group=group)
    values = vectors.values(kernel, grouped=not as_published, per_condition=True)
    return summarise(values, {"dimension": NOT_NEGATIVE}, "Levina-Bickel; t interval", conf_level)


def _information(sample: Sample, k: int, as_published: bool) -> Iterator[Value]:
    from sklearn.decomposition import PCA

    n_conditions, nats = sample.need_conditions(), []
    components = PCA(min(_COMPONENTS, *sample.x.shape), svd_solver="covariance_eigh")
    for rows, distances in _distances(
        components.fit_transform(sample.x.astype(float)), sample.groups
    ):
        own = np.where(sample.labels[rows, None] == sample.labels, distances, np.inf)
        kth = _kth(
            own, k, f"a prompt has fewer than {k} neighbours of its condition in other groups"
        )
        everyone, alike = (np.isfinite(d).sum(1) + 1 for d in (distances, own))
        if as_published:
            near, near_alike = np.maximum((distances < kth).sum(1), 1), np.array(k)
        else:
            near, near_alike = (distances <= kth).sum(1), (own <= kth).sum(1)
        nats.append(digamma(everyone) - digamma(alike) + digamma(near_alike) - digamma(near))
    bits = np.concatenate(nats).mean() / np.log(2)
    most = np.log2(n_conditions)  # which the estimator passes slightly if conditions lie apart
    bits = max(bits, 0) if as_published else min(bits, most)
    yield Value("bits", bits, 0, most)
    yield Value("fraction", bits / most, 0)


def _distances(x: Floats, groups: Ints) -> Iterator[tuple[slice, Floats]]:
    """Squared distances from some rows to all, block by block; infinite within a group."""
    x = x - x.mean(0, dtype=np.float64)
    norms, size = (x * x).sum(1), max(1, _BLOCK // len(x))
    for start in range(0, len(x), size):
        rows = slice(start, start + size)
        # Rounded to single precision, the distances to equal vectors tie as they should.
        block = (norms[rows, None] + norms - 2 * x[rows] @ x.T).astype(np.float32)
        block[block < 1e-12 * norms.max()] = 0
        block[groups[rows, None] == groups] = np.inf
        yield rows, block


def _kth(distances: Floats, k: int, lacking: str) -> Floats:
    """Each row's k-th smallest distance, as a column."""
    need(np.isfinite(distances).sum(1).min() >= k, lacking)
    return np.partition(distances, k - 1)[:, k - 1 : k]


def _check_k(k: int) -> None:
    if k < 1:
        raise InputError(f"k is {k}, but must be at least 1")
