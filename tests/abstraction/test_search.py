"""The batched search of the published criterion, against its steps taken one at a time."""

from itertools import product

import pytest

from tidycircuits_harness.jobs.abstraction.ioi import HYPOTHESES
from tidycircuits_harness.jobs.abstraction.locked import LockedSearch
from tidycircuits_harness.jobs.abstraction.planted import Unwired
from tidycircuits_harness.jobs.abstraction.runs import runs_of
from tidycircuits_harness.jobs.abstraction.systems import PlantedSystem
from tidycircuits_harness.study.mdl import MdlOptions


def obvious_search(probed, hypothesis, budget):
    """The sites before and after the sweep, or None if no proposal is disjoint."""

    def fit(v, group):
        return probed.readouts.fit("default_dense", [(v, group)])[0]

    def best_first(v, groups):
        return sorted((tuple(sorted(g)) for g in groups), key=lambda g: (fit(v, g).val_nll, g))

    def misses(groups):
        states, total = [fit(v, group).states for v, group in enumerate(groups)], 0
        for v, group in enumerate(groups):
            (answers,) = probed.patches.answers("val", v, [group])
            for base, source, y in zip(*probed.tuples.pairs("val", v), answers, strict=True):
                n1, n2, r = (z[source if i == v else base] for i, z in enumerate(states))
                total += y != HYPOTHESES[hypothesis](n1, n2, r + 1)
        return total

    def is_disjoint(groups):
        return len(set(sum(groups, ()))) == 3 * budget

    pools = [[g[0] for g in best_first(v, zip(probed.sites))[:8]] for v in range(3)]
    grown = [set(), set(), set()]
    for v, start in product(range(3), range(4)):
        group = (pools[v][start],)
        while len(group) < budget:
            group = best_first(v, [(*group, site) for site in pools[v] if site not in group])[0]
        grown[v].add(group)
    if not (proposals := sorted(filter(is_disjoint, product(*grown)))):
        return None
    first = incumbent = min(proposals, key=misses)
    for v in range(3):
        frozen = incumbent[v]
        for member, site in product(frozen, pools[v]):
            group = tuple(sorted({*frozen} - {member} | {site}))
            trial = (*incumbent[:v], group, *incumbent[v + 1 :])
            if is_disjoint(trial) and misses(trial) < misses(incumbent):
                incumbent = trial
    return first, incumbent


@pytest.mark.parametrize(("budget", "outcome"), [(2, "swept"), (4, "unevaluable")])
def test_the_search_takes_the_published_steps(budget, outcome):
    (run,) = runs_of(PlantedSystem(), "locked", MdlOptions())
    probed, hypotheses = run.probe(Unwired(run.task, 0)), ["H_true_other", "H_first"]

    records = LockedSearch(probed, "default_dense", hypotheses, probed.patches).guided(budget)

    expected = [obvious_search(probed, hypothesis, budget) for hypothesis in hypotheses]
    assert [record.groups for record in records] == [e[1] if e else () for e in expected]
    assert all(e[0] != e[1] if outcome == "swept" else e is None for e in expected)
