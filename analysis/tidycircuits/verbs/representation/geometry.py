"""How far apart the conditions' centroids lie, and whether those distances follow their ranks."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from scipy import sparse, stats
from scipy.spatial.distance import pdist

from tidycircuits.core.design import ranks_of
from tidycircuits.core.frames import Frame, Names
from tidycircuits.stats.arrays import NOT_NEGATIVE, SIGNED_SHARE, UNBOUNDED, Floats
from tidycircuits.verbs.general.samples import need
from tidycircuits.verbs.representation.samples import Sample, Value, Vectors, summarise


def separation(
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
    """The mean squared distance between centroids, over the total variance within conditions.

    Distances are estimated from pairs of prompts in different groups, so noise gives 0 at any
    width. `as_published` is the plain distance over the mean SD of one coordinate, which grows
    with the root of the width even on noise. The unit is the draw.
    """

    def kernel(sample: Sample) -> Iterator[Value]:
        yield Value(
            "separation", separations(sample, as_published).mean(), None if as_published else 0
        )

    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split, group=group)
    terms = {"separation": NOT_NEGATIVE if as_published else UNBOUNDED}
    return summarise(vectors.values(kernel), terms, "centroids; t interval", conf_level)


def rsa(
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
) -> pl.DataFrame:
    """Spearman's correlation of the distances between centroids with those between their ranks.

    Distances are those of `separation`, and conditions without a rank are left out. The unit is
    the draw; `as_published` reads only the first.
    """
    kernel = partial(_rsa, ranks=ranks_of(conditions), as_published=as_published)
    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split, group=group)
    values = vectors.values(kernel, one_draw=as_published)
    return summarise(values, {"correlation": SIGNED_SHARE}, "Spearman; t interval", conf_level)


def separations(sample: Sample, as_published: bool) -> Floats:
    """The separation of each two conditions, in the order of `itertools.combinations`."""
    k = sample.need_conditions()
    x = sample.x - sample.x.mean(0, dtype=np.float64)
    parts = [x[sample.labels == label] for label in range(k)]
    need(min(map(len, parts)) > 1, "needs two prompts in each condition")
    need(any(np.ptp(part, axis=0).any() for part in parts), "no vector differs from its centroid")
    if as_published:
        plain: Floats = pdist([p.mean(0) for p in parts]) / np.mean([p.std(0) for p in parts])
        return plain
    pairs = _across_groups(np.ones((len(x), 1)), sample)
    need(pairs.all(), "needs two groups in each condition")
    products = _across_groups(x, sample) / pairs
    a, b = np.triu_indices(k, 1)
    within = np.mean([part.var(0, ddof=1).sum() for part in parts])
    ratios: Floats = (products[a, a] + products[b, b] - 2 * products[a, b]) / within
    return ratios


def _across_groups(x: Floats, sample: Sample) -> Floats:
    """For each two conditions, the sum of inner products over rows in different groups: [k, k]."""
    k, n = len(sample.conditions), len(x)
    cells, member = np.unique(sample.groups * k + sample.labels, return_inverse=True)
    sums = sparse.csr_array((np.ones(n), (member, np.arange(n)))) @ x
    group, label = np.divmod(cells, k)
    totals, shared = np.eye(k)[label].T @ sums, np.zeros((k, k))
    for shift in range(
        min(k, len(cells))
    ):  # the cells of a group are neighbours, and there are at most k
        first = np.flatnonzero(group[shift:] == group[: len(group) - shift])
        products = (sums[first] * sums[first + shift]).sum(1)
        np.add.at(shared, (label[first], label[first + shift]), products)
    across: Floats = totals @ totals.T - shared - np.triu(shared, 1).T
    return across


def _rsa(sample: Sample, ranks: dict[str, float], as_published: bool) -> Iterator[Value]:
    apart = pdist([[ranks.get(name, np.nan)] for name in sample.conditions])
    ranked = np.isfinite(apart)
    need(len(set(apart[ranked])) > 1, "needs three conditions with ranks")
    distances = separations(sample, as_published)[ranked]
    need(np.ptp(distances), "all centroids are equally far apart")
    yield Value("correlation", stats.spearmanr(distances, apart[ranked]).statistic, 0)
