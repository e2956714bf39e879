"""The neurons of the MLPs, one by one, from their pre-activations."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy import sparse, special

from tidycircuits.core.frames import Frame, Names
from tidycircuits.stats.arrays import SHARE, Floats
from tidycircuits.verbs.general.samples import need
from tidycircuits.verbs.representation.samples import Sample, Value, Vectors, summarise

_LEVEL = 0.01


def mlp_selectivity(
    activations: Frame,
    *,
    by: Names = None,
    site: Names = "mlp_pre",
    group: str | None = None,
    kind: str = "full",
    split: str = "test",
    as_published: bool = False,
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The share of neurons that differ between conditions, by one-way ANOVA at p < 0.01.

    A condition's prompts with the same `group` (answer token) are averaged first. The unit is the
    draw. `as_published` counts every prompt, and reads only the first draw.
    """

    def kernel(sample: Sample) -> Iterator[Value]:
        f, df = f_statistics(sample)
        yield Value("selective", (special.fdtrc(*df, f) < _LEVEL).mean(), _LEVEL)

    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split, group=group)
    values = vectors.values(kernel, grouped=not as_published, one_draw=as_published)
    return summarise(values, {"selective": SHARE}, "ANOVA per neuron; t interval", conf_level)


def mlp_sparsity(
    activations: Frame,
    *,
    by: Names = None,
    site: Names = "mlp_pre",
    kind: str = "full",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """The Gini index of a prompt's absolute pre-activations, per condition and layer.

    It is 0 if all neurons are as active, and near 1 if one is; `chance` is that of Gaussian noise.
    The unit is the draw.
    """

    def kernel(sample: Sample) -> Iterator[Value]:
        sizes, width = np.sort(np.abs(sample.x)).astype(float), sample.x.shape[1]
        need(width > 1 and sizes.any(1).all(), "needs two neurons, and no vector of zeros")
        gini = sizes @ (2 * np.arange(width) + 1 - width) / (width * sizes.sum(1))
        yield Value("gini", gini.mean(), (np.sqrt(2) - 1) * (width - 1) / width)

    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split)
    values = vectors.values(kernel, per_condition=True)
    return summarise(values, {"gini": SHARE}, "t interval", conf_level)


def f_statistics(sample: Sample) -> tuple[Floats, tuple[int, int]]:
    """Each neuron's F over the means of a condition's groups, and the degrees of freedom."""
    k, n = sample.need_conditions(), len(sample.x)
    cells, member, sizes = np.unique(
        sample.groups * k + sample.labels, return_inverse=True, return_counts=True
    )
    need(len(cells) > k, "needs two groups in a condition")
    x = sparse.csr_array((1 / sizes[member], (member, np.arange(n)))) @ (sample.x - sample.x[0])
    means = np.array([x[cells % k == label].mean(0) for label in range(k)])[cells % k]
    between, within = ((means - x.mean(0)) ** 2).sum(0), ((x - means) ** 2).sum(0)
    df = k - 1, len(cells) - k
    return np.nan_to_num(between / df[0] / (within / df[1])), df  # a constant neuron has F = 0
