"""The neurons of the MLPs, one by one, from their pre-activations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import special

from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.result import Result, need
from tidycircuits.stats.arrays import SHARE, Floats
from tidycircuits.verbs.representation.samples import Sample, Vectors, draw_value, mean_over_draws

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

    A condition's prompts with the same `group` (answer token) are averaged first. A row per layer;
    the unit is the draw. `as_published` counts every prompt, and reads only the first draw.
    """

    def kernel(sample: Sample) -> Iterator[Result]:
        anova = neuron_anova(sample)
        p_values = special.fdtrc(anova.df, anova.df_error, anova.f)
        yield draw_value("selective", (p_values < _LEVEL).mean(), chance=_LEVEL)

    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split, group=group)
    values = vectors.measure(kernel, grouped=not as_published, one_draw=as_published)
    return mean_over_draws(values, {"selective": SHARE}, "ANOVA per neuron; t interval", conf_level)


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
    vectors = Vectors(activations, by=by, site=site, kind=kind, split=split)
    values = vectors.measure_each_condition(_gini)
    return mean_over_draws(values, {"gini": SHARE}, "t interval", conf_level)


def _gini(sample: Sample) -> Result:
    sizes = np.sort(np.abs(sample.x)).astype(float)
    width = sizes.shape[1]
    need(width > 1 and sizes.any(axis=1).all(), "needs two neurons, and no vector of zeros")
    # In sorted order, each value is larger than so many more than it is smaller than.
    excess_below = 2 * np.arange(width) + 1 - width
    gini = sizes @ excess_below / (width * sizes.sum(axis=1))
    half_normal = np.sqrt(2) - 1  # the index of that distribution, which a sample falls short of
    return draw_value("gini", gini.mean(), chance=half_normal * (width - 1) / width)


class NeuronAnova(NamedTuple):
    f: Floats  # [neurons]; 0 for a constant one
    df: int
    df_error: int


def neuron_anova(sample: Sample) -> NeuronAnova:
    """One-way analyses of variance, over the means of each condition's groups.

    scikit-learn's `f_classif` and SciPy's `f_oneway` get the error by subtracting sums of squares.
    For a neuron that depends only on the condition, rounding can then make F negative.
    """
    from scipy import sparse

    k = sample.need_conditions()
    subgroups, member, sizes = np.unique(
        sample.groups * k + sample.labels, return_inverse=True, return_counts=True
    )
    need(len(subgroups) > k, "needs two groups in a condition")
    averaging = sparse.csr_array((1 / sizes[member], (member, np.arange(len(member)))))
    x = averaging @ (sample.x - sample.x[0])
    labels = subgroups % k
    fitted = np.array([x[labels == label].mean(axis=0) for label in range(k)])[labels]
    df = k - 1
    df_error = len(subgroups) - k
    between = ((fitted - x.mean(axis=0)) ** 2).sum(axis=0) / df
    within = ((x - fitted) ** 2).sum(axis=0) / df_error
    return NeuronAnova(np.nan_to_num(between / within), df, df_error)
