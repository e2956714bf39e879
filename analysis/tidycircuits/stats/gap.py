"""The test and the interval of the gap between within- and between-condition overlap.

`similarity` is a matrix over circuits, and `condition` and `draw` number each circuit's labels.
Only pairs from different draws are used, so that whatever a draw's circuits share cancels.
"""

from itertools import combinations

import numpy as np

from tidycircuits.stats.arrays import Floats, Ints
from tidycircuits.stats.intervals import Fit, jackknife
from tidycircuits.stats.resampling import MAX_ENUMERATED, n_relabellings, relabellings, upper_tail

LEAST_DRAWS = 3  # for an interval: with one left out, a pair of draws must remain
_QUICK_SAMPLE = 199


def all_pairs(n: int) -> tuple[Ints, Ints]:
    """The first and the second member of every pair among `n`, each pair once."""
    first, second = np.triu_indices(n, 1)
    return first, second


def pair_regression(values: Floats, first: Ints, second: Ints, same: Floats) -> Fit:
    """The coefficient of `same`, beside one effect for each circuit in the pairs it belongs to.

    Its standard error takes the pairs' residuals as independent, which holds only without a gap.
    The normal equations are summed directly: a design matrix of pairs by circuits, which
    statsmodels would need, grows with the cube of the circuits.
    """
    n = max(first.max(), second.max()) + 1
    both = np.column_stack([values, same])
    gram = np.zeros((n, n))
    sums = np.zeros((n, 2))
    for end, other in ((first, second), (second, first)):
        np.add.at(gram, (end, end), 1)
        np.add.at(gram, (end, other), 1)
        np.add.at(sums, end, both)
    effects, _, rank, _ = np.linalg.lstsq(gram, sums, rcond=1e-10)
    y, x = (both - effects[first] - effects[second]).T  # Frisch-Waugh: the effects are taken out
    if x @ x < 1e-9:
        return Fit(np.nan, np.nan, 0)
    estimate = x @ y / (x @ x)
    df = len(values) - int(rank) - 1
    variance = np.sum((y - estimate * x) ** 2) / df if df else np.nan
    return Fit(estimate, np.sqrt(variance / (x @ x)), df)


def jackknife_gap(values: Floats, first: Ints, second: Ints, same: Floats, draw: Ints) -> Fit:
    """The estimate of `pair_regression`, with a standard error from leaving out a draw at a time.

    A jackknife counts each pair's own noise at least twice, so on its usual degrees of freedom the
    interval is far too wide in three draws. Twice as many offset that: the factor is measured, in
    `benchmarks/structure_calibration.py`, and not derived.
    """
    estimate = pair_regression(values, first, second, same).estimate
    draws = np.unique(draw)
    if len(draws) < LEAST_DRAWS:
        return Fit(estimate, np.nan, 0)
    left_out = []
    for dropped in draws:
        kept = (draw[first] != dropped) & (draw[second] != dropped)
        rest = pair_regression(values[kept], first[kept], second[kept], same[kept])
        left_out.append(rest.estimate)
    fit = jackknife(estimate, np.array(left_out))
    return fit._replace(df=2 * fit.df)


def jackknife_mean(values: Floats, first: Ints, second: Ints) -> Fit:
    """The mean over pairs, with a standard error from leaving out one unit at a time.

    `first` and `second` number the two different units of each pair: its circuits, or their draws.
    """
    ends = np.concatenate([first, second])
    _, unit, counts = np.unique(ends, return_inverse=True, return_counts=True)
    sums = np.bincount(unit, np.tile(values, 2))
    if (counts == len(values)).any():
        return Fit(values.mean(), np.nan, 0)
    left_out = (values.sum() - sums) / (len(values) - counts)
    return jackknife(values.mean(), left_out)


def pseudovalues(similarity: Floats, condition: Ints, draw: Ints) -> Floats:
    """[draws, conditions]: Tukey's jackknife stand-in for each draw's self-overlap, or NaN."""
    table = np.full((draw.max() + 1, condition.max() + 1), np.nan)
    for code in np.unique(condition):
        members = np.flatnonzero(condition == code)
        n = len(members)
        if n < LEAST_DRAWS:
            continue
        pairs = similarity[np.ix_(members, members)]
        np.fill_diagonal(pairs, 0)
        mean = pairs.sum() / (n * (n - 1))
        left_out = (pairs.sum() - 2 * pairs.sum(axis=1)) / ((n - 1) * (n - 2))
        table[draw[members], code] = n * mean - (n - 1) * left_out
    return table


def within_draw_test(
    similarity: Floats, condition: Ints, draw: Ints, seed: int, *, quick: bool = False
) -> tuple[float, float]:
    """The p-value from permuting condition labels within draws, and the least that it can be.

    `quick` samples 199 labellings, which keeps the test's size and costs it a little power.
    """
    members = [np.flatnonzero(draw == d) for d in np.unique(draw)]
    n_conditions = condition.max() + 1
    sizes = [len(circuits) for circuits in members]
    # In a complete design only relative labels matter, so the first draw can stay as it is.
    first_stays = all(size == n_conditions for size in sizes)
    permuted_sizes = [1, *sizes[1:]] if first_stays else sizes
    if quick:
        orders, exact = relabellings(permuted_sizes, _QUICK_SAMPLE, seed, _QUICK_SAMPLE)
    else:
        orders, exact = relabellings(permuted_sizes, MAX_ENUMERATED, seed)

    # Per draw, the circuit that bears each label: one row per labelling, the observed one first.
    # An absent label points at an added circuit that is similar to nothing.
    bearers = []
    for i, (circuits, order) in enumerate(zip(members, orders, strict=True)):
        bearer = np.full((len(order) + 1, n_conditions), len(similarity))
        bearer[:, condition[circuits]] = circuits
        if i > 0 or not first_stays:
            bearer[1:, condition[circuits]] = circuits[order]
        bearers.append(bearer)
    padded = np.pad(similarity, (0, 1))
    within = np.sum([padded[a, b].sum(1) for a, b in combinations(bearers, 2)], axis=0)

    # Labels that occur in the same draws can trade places without changing the gap.
    occurrence = np.array([bearer[0] < len(similarity) for bearer in bearers])
    _, n_alike = np.unique(occurrence, axis=1, return_counts=True)
    least = n_relabellings(n_alike.tolist()) / n_relabellings(sizes)
    return upper_tail(within[1:], within[0], exact=exact), least
