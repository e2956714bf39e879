"""The site search of the published criterion, and its random-site null.

Residual bits on validation rise strictly with the misses, so the search counts misses.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from tidycircuits_harness.jobs.abstraction.network import Group, Groups, Patches, Site, with_site
from tidycircuits_harness.jobs.abstraction.records import Cell, Record, Subject
from tidycircuits_schemas.kinds.abstractions import MAPS, Ints, swapped

_POOL, _SEEDS, _RANDOM_PROPOSALS = 8, 4, 64


class LockedSearch:
    """The search under one map. `val` holds the validation tuples that steer it."""

    def __init__(self, subject: Subject, hyper: str, hypotheses: Sequence[str], val: Patches):
        self._subject, self._hyper, self._hypotheses, self._val = subject, hyper, hypotheses, val
        self._tables = np.array([subject.task.hypotheses[name] for name in hypotheses])

    def guided(self, budget: int) -> list[Record]:
        """A record per hypothesis, from the sites that read each variable best."""
        singles, variables = [(site,) for site in self._subject.sites], self._subject.variables
        pools = [[site for (site,) in self._ranked(v, singles)[:_POOL]] for v in variables]
        proposals = list(product(*(self._grown(v, pools[v], budget) for v in variables)))
        records = self._best(budget, proposals)
        for v in variables if records[0].groups else ():
            records = self._swept(records, v, pools[v])
        return records

    def random(self, budget: int, seed: int) -> list[Record]:
        """A record per hypothesis, from uniformly drawn sites."""
        sites, shape = self._subject.sites, (len(self._subject.variables), budget)
        random = np.random.default_rng([seed, list(MAPS).index(self._hyper), budget])
        draws = (random.choice(len(sites), shape, replace=False) for _ in range(_RANDOM_PROPOSALS))
        proposals = [tuple(tuple(sites[i] for i in sorted(row)) for row in draw) for draw in draws]
        return self._best(budget, proposals)

    def _ranked(self, v: int, groups: Sequence[Group]) -> list[Group]:
        fits = self._subject.readouts.fit(self._hyper, [(v, group) for group in groups])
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
            Record(Cell(name, self._hyper, budget), groups, len(proposals), len(disjoint))
            for name, groups in zip(self._hypotheses, chosen, strict=True)
        ]

    def _swept(self, records: list[Record], v: int, pool: list[Site]) -> list[Record]:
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
        subject, requests = self._subject, [r for groups in proposals for r in enumerate(groups)]
        states = np.array([fit.states for fit in subject.readouts.fit(self._hyper, requests)])
        misses = np.zeros((len(proposals), len(self._tables)), int)
        for v in subject.variables:
            base, source = self._val.tuples.pairs("val", v)
            observed = self._val.answers("val", v, [groups[v] for groups in proposals])
            for i, z in enumerate(np.split(states, len(proposals))):
                predicted = self._tables[:, swapped(z, subject.task.strides, v, base, source)]
                misses[i] += (predicted != observed[i]).sum(1)
        return misses


def _is_disjoint(groups: Groups) -> bool:
    return len({site for group in groups for site in group}) == sum(map(len, groups))


def _changes(groups: Groups, v: int, pool: list[Site]) -> list[Groups]:
    taken, own = {site for group in groups for site in group}, groups[v]
    return [
        (*groups[:v], with_site(own[:i] + own[i + 1 :], site), *groups[v + 1 :])
        for i in range(len(own))
        for site in pool
        if site not in taken
    ]
