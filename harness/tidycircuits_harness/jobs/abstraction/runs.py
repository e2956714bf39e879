"""A run: one system under one design, with its tuples, its grid and the searches of its arms."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from math import ceil

import numpy as np

from tidycircuits_harness.jobs.abstraction import calibrated
from tidycircuits_harness.jobs.abstraction.locked import LockedSearch
from tidycircuits_harness.jobs.abstraction.network import Network, Patches
from tidycircuits_harness.jobs.abstraction.readouts import Training
from tidycircuits_harness.jobs.abstraction.records import GridCell, ProbedNetwork, Record
from tidycircuits_harness.jobs.abstraction.search import SiteSearch
from tidycircuits_harness.jobs.abstraction.subspaces import Subspaces
from tidycircuits_harness.jobs.abstraction.systems import System
from tidycircuits_harness.jobs.abstraction.transformer import Transformer
from tidycircuits_harness.jobs.abstraction.tuples import (
    ENOUGH_UNITS,
    Tuples,
    free_pairs,
    minimal_pairs,
    shuffled,
    split_prompts,
)
from tidycircuits_harness.study.mdl import DeclaredCandidate, MdlOptions
from tidycircuits_schemas.errors import InputError, counted, suggest
from tidycircuits_schemas.kinds.abstractions import (
    BUDGETS,
    LEAST_UNITS,
    MAPS,
    NULL_FAMILIES,
    Ints,
    sha,
)

_CALIBRATED_STEPS = 100


class Run:
    """A calibrated run makes one claim: it `searches` its grid, or has a `declared` candidate."""

    def __init__(
        self, system: System, design: str, options: MdlOptions, *, searches: bool, first_layer: int
    ) -> None:
        self.system = system
        self.task = system.task
        self.design = design
        self.first_layer = first_layer
        self.id = f"{options.name or self.task.name}-{design if searches else 'declared'}"
        self.rank = None if design == "locked" else options.subspace_of(searches)
        if self.rank:
            self.id += f"-subspace{self.rank}"
            self._check_rank(self.rank)
        self.seed = system.seed if options.seed is None else options.seed
        self.n_sites = (system.shape.n_layers - first_layer) * system.shape.n_tokens
        for name in options.hypotheses or ():
            self._check_hypothesis(name)
        # The order in which a study lists things decides nothing.
        asked = options.hypotheses or self.task.hypotheses
        self.hypotheses = [name for name in self.task.hypotheses if searches and name in asked]
        self.maps = [hyper for hyper in MAPS if searches and hyper in options.maps]
        self.budgets = [budget for budget in BUDGETS if searches and budget in options.budgets]
        self.nulls = [
            family
            for family in NULL_FAMILIES[design]
            if (options.nulls is None or family in options.nulls)
            and (family != "untrained_model" or system.untrained_seed is not None)
        ]
        needed = max(self.budgets, default=0) * (1 if self.rank else len(self.task.sizes))
        if needed > self.n_sites:
            raise InputError(
                f"the budget {max(self.budgets)} takes {needed} sites, and {system.label} has "
                f"{self.n_sites} on these prompts; give smaller budgets"
            )
        judged = options.candidate if design == "locked" or not searches else None
        self.declared = self._record(judged) if judged else None
        self.readout_split = None if design == "locked" else split_prompts(self.task, self.seed)

    @cached_property
    def tuples(self) -> Tuples:
        if self.readout_split is None:
            return minimal_pairs(self.task)
        return free_pairs(self.task, self.readout_split, self.seed)

    @cached_property
    def shuffled(self) -> Tuples:
        return shuffled(self.tuples, self.seed)

    def probe(self, network: Network) -> ProbedNetwork:
        """Shuffling keeps each readout's rows, so every arm on a network can share this."""
        if self.readout_split is None:
            train, val = (self.tuples.readout_counts(s, self.task) for s in ("train", "val"))
            steps = self.system.steps
        else:
            once = ((self.readout_split == split).astype(int) for split in ("train", "val"))
            train, val = (np.tile(counts, (len(self.task.sizes), 1)) for counts in once)
            steps = _CALIBRATED_STEPS, _CALIBRATED_STEPS
        training = Training(train, val, *steps, self.seed)
        subspaces = None
        if self.rank:
            assert isinstance(network, Transformer)
            subspaces = Subspaces(
                network, self.task, np.flatnonzero(train[0]), self.rank, self.seed
            )
        return ProbedNetwork(network, self.task, self.tuples, training, self.first_layer, subspaces)

    def locked_arm(
        self, probed: ProbedNetwork, arm: str, maps: Sequence[str]
    ) -> Iterator[list[Record]]:
        """The records of each map in turn."""
        val = Patches(probed.network, self.shuffled) if arm == "shuffled_pair" else probed.patches
        for hyper in maps:
            search = LockedSearch(probed, hyper, self.hypotheses, val)
            by_budget = [
                search.random(budget, self.seed) if arm == "random_site" else search.guided(budget)
                for budget in self.budgets
            ]
            yield probed.measure([record for some in by_budget for record in some], val)

    def candidates(self, probed: ProbedNetwork) -> list[Record]:
        """A calibrated run's measured records: the declared one, or one for each grid cell."""
        if self.declared:
            groups, frames = SiteSearch(probed, self.declared.cell.hypothesis).at(
                self.declared.groups
            )
            return probed.measure([Record(self.declared.cell, groups, frames=frames)])
        records = []
        for hypothesis, budget in product(self.hypotheses, self.budgets):
            groups, frames = SiteSearch(probed, hypothesis, avoids_copies=True).best(budget)
            cells = (GridCell(hypothesis, hyper, budget) for hyper in self.maps)
            records += [Record(cell, groups, frames=frames) for cell in cells]
        return probed.measure(records)

    def claim(self, clean: Ints, records: Sequence[Record]) -> Record | None:
        """`clean` are the network's answers without a patch."""
        if self.declared:
            return records[0]
        return calibrated.ClaimJudge(self.task, self.tuples, clean).choose(
            records,
            n_sites=self.n_sites,
            n_train=int(np.sum(self.readout_split == "train")),
            rank=self.rank,
            width=self.system.shape.width,
        )

    def with_claim_checked(
        self, probed: ProbedNetwork, records: Sequence[Record]
    ) -> tuple[list[Record], GridCell | None]:
        """The records, and the grid cell of the claim unless that has failed and needs no nulls."""
        clean = probed.network.answers
        chosen = self.claim(clean, records)
        if chosen is None:
            return list(records), None
        claim = probed.with_embeddings(chosen)
        judge = calibrated.ClaimJudge(self.task, self.tuples, clean)
        stands = (
            all(judge.reaches_fidelity(claim, split) for split in ("test", "shift"))
            and not self._lacking_units(claim.cell.hypothesis)
            and not judge.rests_on_copies(claim, self.system.shape.output)
        )
        checked = [claim if record is chosen else record for record in records]
        return checked, claim.cell if stands else None

    def null(
        self, probed: ProbedNetwork, cell: GridCell, replicate: int, permutation: Ints | None
    ) -> Record:
        """A calibrated null, yet to be measured. It gets the full search, or else the training."""
        search = SiteSearch(probed, cell.hypothesis, permutation)
        if self.declared and self.rank:
            groups, frames = search.at(self.declared.groups)
        else:
            groups, frames = search.best(cell.budget)
        return Record(cell, groups, replicate=replicate, permutation=permutation, frames=frames)

    def shortfalls(self) -> list[str]:
        """What will make a claim underpowered, which is known before any model is run."""
        hypotheses = [self.declared.cell.hypothesis] if self.declared else self.hypotheses
        affected = defaultdict(list)
        for hypothesis in hypotheses:
            if lack := self._lacking_units(hypothesis):
                affected[lack].append(hypothesis)
        return [
            f"a claim of {' or '.join(names)} will be underpowered: {lack}"
            for lack, names in affected.items()
        ]

    def _lacking_units(self, hypothesis: str) -> str | None:
        if self.task.closed or self.readout_split is None:
            return None
        fewest = calibrated.fewest_units(self.task, self.tuples, self.readout_split, hypothesis)
        if fewest >= LEAST_UNITS:
            return None
        n_units = len(set(self.task.units[~self.task.shift]))
        n_held_out = len(set(self.task.units[self.readout_split == "test"]))
        return (
            f"of the {n_units} units, a test stratum has {counted(fewest, 'held-out one')}, and "
            f"{LEAST_UNITS} are the least. Give {ceil(ENOUGH_UNITS * n_held_out / fewest)} units "
            "or more, or pass closed=True to the Task for a claim about these prompts alone"
        )

    def unwired_seed(self, replicate: int) -> int:
        return int(sha("unwired_model", self.seed, replicate)[:12], 16)

    def _check_rank(self, rank: int) -> None:
        if not self.system.is_transformer:
            raise InputError(
                f"subspaces are learnt in transformers, and {self.system.label} is none"
            )
        n_variables, width = len(self.task.sizes), self.system.shape.width
        if rank * n_variables > width:
            raise InputError(
                f"subspace is {rank}, but {counted(n_variables, 'variable')} must fit into the "
                f"{width} dimensions of one site; give at most {width // n_variables}"
            )

    def _check_hypothesis(self, name: str) -> None:
        if name not in self.task.hypotheses:
            raise InputError(
                f"the hypothesis {name!r} is unknown; {suggest(name, self.task.hypotheses)}"
            )

    def _record(self, declared: DeclaredCandidate) -> Record:
        self._check_hypothesis(declared.hypothesis)
        if set(declared.sites) != set(self.task.variables):
            raise InputError(
                f"the candidate has sites for {', '.join(declared.sites) or 'nothing'}, but the "
                f"variables are {', '.join(self.task.variables)}"
            )
        groups = tuple(tuple(sorted(declared.sites[name])) for name in self.task.variables)
        if {len(group) for group in groups} not in [{budget} for budget in BUDGETS]:
            raise InputError(
                "the candidate needs the same number of sites for each variable: 1, 2 or 4"
            )
        sites = [site for group in groups for site in group]
        n_layers, n_tokens, _ = self.system.shape
        for site in sites:
            layer, token = site
            if not (self.first_layer <= layer < n_layers and 0 <= token < n_tokens):
                raise InputError(
                    f"the candidate's site {list(site)} does not exist: under {self.design}, "
                    f"layers run from {self.first_layer} to {n_layers - 1}, and tokens from 0 to "
                    f"{n_tokens - 1}"
                )
            if any(among.count(site) > 1 for among in (groups if self.rank else [sites])):
                cure = "" if self.rank else "; variables can share a site only in a subspace each"
                raise InputError(f"the candidate uses the site {list(site)} twice{cure}")
        return Record(GridCell(declared.hypothesis, declared.map, len(groups[0])), groups)


def runs_of(system: System, design: str, options: MdlOptions) -> Iterator[Run]:
    """`calibrated` leaves out layer 0, where a readout would only read the prompt."""
    if design == "locked":
        yield Run(system, design, options, searches=True, first_layer=0)
        return
    if options.search:
        yield Run(system, design, options, searches=True, first_layer=1)
    if options.candidate:
        yield Run(system, design, options, searches=False, first_layer=1)
