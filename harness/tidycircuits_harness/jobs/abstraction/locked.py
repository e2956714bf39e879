"""The site search of the published criterion, and its random-site null.

Residual bits on validation rise strictly with the misses, so the search counts misses.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from tidycircuits_harness.jobs.abstraction.network import Group, Groups, Patches, Site, with_site
from tidycircuits_harness.jobs.abstraction.records import GridCell, ProbedNetwork, Record
from tidycircuits_schemas.kinds.abstractions import MAPS, Ints, swapped

_POOL = 8  # the best single sites of a variable, from which its groups are made
_SEEDS = 4  # the best of them, from each of which a group is grown
_RANDOM_PROPOSALS = 64


class LockedSearch:
    """The search under one map. `val` holds the validation tuples that steer it."""

    def __init__(self, probed: ProbedNetwork, hyper: str, hypotheses: Sequence[str], val: Patches):
        self._probed = probed
        self._hyper = hyper
        self._hypotheses = hypotheses
        self._val = val
        self._tables = np.array([probed.task.hypotheses[name] for name in hypotheses])

    def guided(self, budget: int) -> list[Record]:
        """A record per hypothesis, from the sites that read each variable best."""
        variables = self._probed.variables
        singles = [(site,) for site in self._probed.sites]
        pools = [[site for (site,) in self._ranked(v, singles)[:_POOL]] for v in variables]
        proposals = list(product(*(self._grown(v, pools[v], budget) for v in variables)))
        records = self._best(budget, proposals)
        if not records[0].groups:  # no proposal is disjoint
            return records
        for v in variables:
            records = self._refined(records, v, pools[v])
        return records

    def random(self, budget: int, seed: int) -> list[Record]:
        """A record per hypothesis, from uniformly drawn sites."""
        sites = self._probed.sites
        shape = len(self._probed.variables), budget
        random = np.random.default_rng([seed, list(MAPS).index(self._hyper), budget])
        samples = (
            random.choice(len(sites), shape, replace=False) for _ in range(_RANDOM_PROPOSALS)
        )
        proposals = [
            tuple(tuple(sites[i] for i in sorted(row)) for row in sample) for sample in samples
        ]
        return self._best(budget, proposals)

    def _ranked(self, v: int, groups: Sequence[Group]) -> list[Group]:
        fits = self._probed.readouts.fit(self._hyper, [(v, group) for group in groups])
        losses = [fit.val_nll for fit in fits]
        return [group for _, group in sorted(zip(losses, groups, strict=True))]

    def _grown(self, v: int, pool: list[Site], budget: int) -> list[Group]:
        groups: list[Group] = [(site,) for site in pool[:_SEEDS]]
        for _ in range(budget - 1):
            options = [[with_site(g, site) for site in pool if site not in g] for g in groups]
            ranking = self._ranked(v, [group for some in options for group in some])
            groups = [min(some, key=ranking.index) for some in options]
        return list(dict.fromkeys(groups))

    def _best(self, budget: int, proposals: list[Groups]) -> list[Record]:
        disjoint = sorted(filter(_is_disjoint, proposals))
        none: list[Groups] = [()] * len(self._hypotheses)
        chosen = [disjoint[i] for i in self._misses(disjoint).argmin(0)] if disjoint else none
        return [
            Record(GridCell(name, self._hyper, budget), groups, len(proposals), len(disjoint))
            for name, groups in zip(self._hypotheses, chosen, strict=True)
        ]

    def _refined(self, records: list[Record], v: int, pool: list[Site]) -> list[Record]:
        """Try each one-site change to `v`'s group; the first with the fewest misses wins."""
        trials = [[record.groups, *_changes(record.groups, v, pool)] for record in records]
        every = list(dict.fromkeys(trial for some in trials for trial in some))
        misses = dict(zip(every, self._misses(every), strict=True))
        return [
            replace(record, groups=some[np.argmin([misses[trial][h] for trial in some])])
            for h, (record, some) in enumerate(zip(records, trials, strict=True))
        ]

    def _misses(self, proposals: Sequence[Groups]) -> Ints:
        """[proposals, hypotheses], on validation."""
        probed = self._probed
        requests = [request for groups in proposals for request in enumerate(groups)]
        states = np.array([fit.states for fit in probed.readouts.fit(self._hyper, requests)])
        misses = np.zeros((len(proposals), len(self._tables)), int)
        for v in probed.variables:
            base, source = self._val.tuples.pairs("val", v)
            observed = self._val.answers("val", v, [groups[v] for groups in proposals])
            for i, z in enumerate(np.split(states, len(proposals))):
                predicted = self._tables[:, swapped(z, probed.task.strides, v, base, source)]
                misses[i] += (predicted != observed[i]).sum(1)
        return misses


def _is_disjoint(groups: Groups) -> bool:
    return len({site for group in groups for site in group}) == sum(map(len, groups))


def _changes(groups: Groups, v: int, pool: list[Site]) -> list[Groups]:
    taken = {site for group in groups for site in group}
    changed = groups[v]
    return [
        (*groups[:v], with_site(changed[:i] + changed[i + 1 :], site), *groups[v + 1 :])
        for i in range(len(changed))
        for site in pool
        if site not in taken
    ]
