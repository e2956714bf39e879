"""How far apart the conditions' centroids lie, and whether those distances follow their ranks."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from tidycircuits.core.design import ranks_of
from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.result import Result, need
from tidycircuits.stats.arrays import NOT_NEGATIVE, SIGNED_SHARE, UNBOUNDED, Floats
from tidycircuits.verbs.representation.samples import Sample, Vectors, draw_value, mean_over_draws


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
    with the root of the width even on noise. A row per layer; the unit is the draw.
    """

    def kernel(sample: Sample) -> Iterator[Result]:
        value = separations(sample, as_published=as_published).mean()
        yield draw_value("separation", value, chance=None if as_published else 0)

    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split, group=group)
    terms = {"separation": NOT_NEGATIVE if as_published else UNBOUNDED}
    return mean_over_draws(vectors.measure(kernel), terms, "centroids; t interval", conf_level)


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

    Distances are those of `separation`, and conditions without a rank are left out. A row per
    layer. The unit is the draw; `as_published` reads only the first.
    """
    kernel = partial(_rsa, ranks=ranks_of(conditions), as_published=as_published)
    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split, group=group)
    values = vectors.measure(kernel, one_draw=as_published)
    terms = {"correlation": SIGNED_SHARE}
    return mean_over_draws(values, terms, "Spearman; t interval", conf_level)


def separations(sample: Sample, *, as_published: bool) -> Floats:
    """The separation of each two conditions, in the order of `itertools.combinations`."""
    from scipy.spatial.distance import pdist

    n_conditions = sample.need_conditions()
    x = sample.x - sample.x.mean(axis=0, dtype=np.float64)
    parts = [x[sample.labels == label] for label in range(n_conditions)]
    need(min(map(len, parts)) > 1, "needs two prompts in each condition")
    need(any(np.ptp(part, axis=0).any() for part in parts), "no vector differs from its centroid")
    if as_published:
        centroids = [part.mean(axis=0) for part in parts]
        return np.asarray(pdist(centroids) / np.mean([part.std(axis=0) for part in parts]))

    n_pairs = _across_groups(np.ones((len(x), 1)), sample)
    need(n_pairs.all(), "needs two groups in each condition")
    products = _across_groups(x, sample) / n_pairs  # unbiased for those of the true centroids
    a, b = np.triu_indices(n_conditions, 1)
    squared_distances = products[a, a] + products[b, b] - 2 * products[a, b]
    within = np.mean([part.var(axis=0, ddof=1).sum() for part in parts])
    return np.asarray(squared_distances / within)


def _across_groups(x: Floats, sample: Sample) -> Floats:
    """For each two conditions, the sum of inner products over rows in different groups: [k, k].

    It is the sum over all pairs of rows, less that over the pairs within a group.
    """
    from scipy import sparse

    k = len(sample.conditions)
    # A subgroup is the rows of one group in one condition.
    subgroups, member = np.unique(sample.groups * k + sample.labels, return_inverse=True)
    group, label = np.divmod(subgroups, k)
    sums = sparse.csr_array((np.ones(len(x)), (member, np.arange(len(x))))) @ x
    totals = np.eye(k)[label].T @ sums

    # A group's subgroups lie next to each other, and there are at most k of them.
    within_groups = np.zeros((k, k))
    for shift in range(min(k, len(subgroups))):
        first = np.flatnonzero(group[shift:] == group[: len(group) - shift])
        second = first + shift
        products = (sums[first] * sums[second]).sum(axis=1)
        np.add.at(within_groups, (label[first], label[second]), products)
    return np.asarray(totals @ totals.T - within_groups - np.triu(within_groups, 1).T)


def _rsa(sample: Sample, ranks: dict[str, float], as_published: bool) -> Iterator[Result]:
    from scipy.spatial.distance import pdist
    from scipy.stats import spearmanr

    rank_distances = pdist([[ranks.get(name, np.nan)] for name in sample.conditions])
    ranked = np.isfinite(rank_distances)
    need(len(set(rank_distances[ranked])) > 1, "needs three conditions with ranks")
    distances = separations(sample, as_published=as_published)[ranked]
    need(np.ptp(distances), "all centroids are equally far apart")
    correlation = spearmanr(distances, rank_distances[ranked]).statistic
    yield draw_value("correlation", correlation, chance=0)
