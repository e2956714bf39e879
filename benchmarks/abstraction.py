"""How often the calibrated MDL criterion accepts true and wrong claims about synthetic networks.

    ./run python benchmarks/abstraction.py --seeds 60 --out verdicts.csv

A seed redraws the networks, the splits, the readouts' starts and the nulls. Each case is measured
by the harness and judged by `tc.mdl_verdict`. Seeds that `--out` already holds are not run again.
Exits with 1 if more than 5% of a case's verdicts are wrong.
"""

import argparse
import sys
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl
import torch
import torch.nn.functional as F

import tidycircuits as tc
from tidycircuits_harness.jobs.abstraction.calibrated import (
    ClaimJudge,
    derangements,
)
from tidycircuits_harness.jobs.abstraction.jobs import parts_of
from tidycircuits_harness.jobs.abstraction.planted import N_TOKENS, Planted, Unwired
from tidycircuits_harness.jobs.abstraction.readouts import Readout
from tidycircuits_harness.jobs.abstraction.rows import MdlRows
from tidycircuits_harness.jobs.abstraction.runs import Run
from tidycircuits_harness.jobs.abstraction.search import SiteSearch
from tidycircuits_harness.jobs.abstraction.systems import PlantedSystem
from tidycircuits_harness.study.mdl import DeclaredCandidate, MdlOptions
from tidycircuits_schemas.kinds.abstractions import FIDELITY, swapped

SYSTEM = PlantedSystem()
TASK = SYSTEM.task
TRUE = "H_true_other"
TABLE = TASK.hypotheses[TRUE]
ORACLE = [[(1, token), (2, token)] for token in (4, 5, 6)]
KEPT = {"verdict": pl.String, "estimate": pl.Float64, "copies": pl.String}
UNUSED = [[(3, i), (3, i + 4)] for i in range(3)]


def last_layer(network):
    features = network.clean[:, -1].flatten(1).double()
    return features - features.mean(0)


def ridge(x, y):
    return torch.linalg.solve(x.T @ x + 1e-4 * torch.eye(x.shape[1]), x.T @ F.one_hot(y).double())


def competent(seed):
    """An unwired network whose head is fitted to the task: right answers, and no variables."""
    answers = torch.tensor(TABLE[TASK.strides @ TASK.values])
    return Unwired(TASK, seed, ridge(last_layer(Unwired(TASK, seed)), answers).float())


def training_prompts(run):
    """The train pairs of names, in both templates."""
    units = {p.unit for p, s in zip(TASK.prompts, run.readout_split, strict=True) if s == "train"}
    return np.array([i for i, prompt in enumerate(TASK.prompts) if prompt.unit in units])


# A method turns conditions, each a probed network, a replicate and a permutation, into records.


def hard_patch(run, cell, conditions):
    """The harness's own nulls, on networks set side by side so that all readouts fit at once."""
    networks = list(dict.fromkeys(probed for probed, *_ in conditions))
    records = []
    for probed, replicate, pi in conditions:
        record, offset = run.null(probed, cell, replicate, pi), N_TOKENS * networks.index(probed)
        groups = tuple(tuple((layer, t + offset) for layer, t in g) for g in record.groups)
        records.append(replace(record, groups=groups))
    return run.probe(SideBySide([probed.network for probed in networks])).measure(records)


class SideBySide:
    """Several networks as one, with each one's tokens after those of the one before."""

    def __init__(self, networks):
        self.networks, self.width = networks, networks[0].width
        self.clean = torch.cat([network.clean for network in networks], 2)

    def patched(self, groups, base, source):
        return np.concatenate(
            [
                self.networks[group[0][1] // N_TOKENS].patched(
                    [tuple((layer, token % N_TOKENS) for layer, token in group)], base, source
                )
                for group in groups
            ]
        )


def write_map(decoder, run, cell, conditions):
    """Decodes the last layer, evaluates the hypothesis, and writes a layer that says the answer."""
    rows, tuples, records = training_prompts(run), run.tuples, []
    for probed, replicate, pi in conditions:
        x, head = F.pad(last_layer(probed.network), (0, 1), value=1), probed.network.head
        if decoder == "nearest":
            states = TASK.values[:, torch.cdist(x, x).argmin(1)]
        else:
            fits = (ridge(x[rows], torch.tensor(z[rows])) for z in TASK.values)
            states = np.array([(x @ fit).argmax(1).numpy() for fit in fits])
        forced = (torch.linalg.pinv(head) @ head).argmax(1).numpy()  # by eight written layers
        answers = TABLE[swapped(states, TASK.strides, tuples.variable, tuples.base, tuples.source)]
        answers = forced[answers if pi is None else pi[answers]]
        records.append(steered(run, states, answers, replicate, pi))
    return records


def trained_map(run, cell, conditions):
    """Reads the variables from the last layer, and rewrites that layer with an MLP.

    Both are trained together through the frozen head, on interchanges among the training prompts.
    """
    generator, random = torch.Generator().manual_seed(run.seed), np.random.default_rng(run.seed)
    x = torch.stack([last_layer(probed.network).float().T for probed, *_ in conditions])
    heads = torch.stack([probed.network.head.T for probed, *_ in conditions])
    moves = np.array([np.arange(8) if pi is None else pi for *_, pi in conditions])
    owner = torch.arange(3).repeat_interleave(torch.tensor(TASK.sizes))[:, None]

    def weight(n_out, n_in, scale=1):
        drawn = scale * (2 * torch.rand(n_out, n_in, generator=generator) - 1) / n_in**0.5
        return drawn.repeat(len(conditions), 1, 1).requires_grad_()

    read, hidden, write = weight(18, 288, 0), weight(64, 18), weight(288, 64)

    def forward(x, v, base, source):
        logits = (read @ x).split(TASK.sizes, 1)
        code = torch.cat([part.softmax(1) for part in logits], 1)
        mixed = torch.where(owner == torch.tensor(v), code[..., source], code[..., base])
        return logits, heads @ write @ (hidden @ mixed).relu()

    rows = training_prompts(run)
    seen, values = x[..., rows], TASK.values[:, rows]
    labels = torch.tensor(values)[:, None].expand(-1, len(conditions), -1)
    optimiser = torch.optim.Adam([read, hidden, write], 0.03, fused=True)
    for _ in range(150):
        pairs = random.integers(3, size=128), *random.integers(len(rows), size=(2, 128))
        logits, said = forward(seen, *pairs)
        wanted = torch.tensor(moves[:, TABLE[swapped(values, TASK.strides, *pairs)]])
        loss = sum(map(F.cross_entropy, [said, *logits], [wanted, *labels])) * len(conditions)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    with torch.no_grad():
        logits, said = forward(x, run.tuples.variable, run.tuples.base, run.tuples.source)
    states = torch.stack([part.argmax(1) for part in logits], 1).numpy()
    return [
        steered(run, z, y, *condition[1:])
        for z, y, condition in zip(states, said.argmax(1).numpy(), conditions, strict=True)
    ]


def steered(run, states, answers, replicate, permutation):
    readouts = [Readout(z, 0.0, 288) for z in states]
    record = replace(run.declared, replicate=replicate, permutation=permutation)
    return replace(record, readouts=readouts, answers=answers)


class Trial:
    """The cases of one seed, which share their networks and all that was patched on them."""

    def __init__(self, seed):
        self.seed = seed
        self.grid = self.run()
        self.unwired = cache(lambda i: self.grid.probe(Unwired(TASK, self.grid.unwired_seed(i))))

    def run(self, sites=None, hypothesis=TRUE, hyper="default_dense", **options):
        named = dict(zip(TASK.variables, map(list, sites), strict=True)) if sites else None
        declared = named and DeclaredCandidate(hypothesis=hypothesis, map=hyper, sites=named)
        first_layer = 0 if sites and sites[0][0][0] == 0 else 1
        options = MdlOptions(seed=self.seed, candidate=declared, **options)
        return Run(SYSTEM, "calibrated", options, searches=not sites, first_layer=first_layer)

    def grid_for(self, probed):
        """The grid without the cells that cannot be faithful, which leaves the verdict as it is:
        those whose hypothesis fails without a patch, or whose sites fail with perfect readouts."""
        base = probed.tuples.base[probed.tuples.split == "val"]
        said, combinations = probed.network.answers[base], TASK.strides @ TASK.values[:, base]
        followed = [
            name
            for name, table in TASK.hypotheses.items()
            if (table[combinations] == said).mean() >= FIDELITY
        ]
        one_map = self.run(maps="default_dense", hypotheses=followed or TRUE)
        perfect = [Readout(z, 0.0, 0) for z in TASK.values]
        records = [replace(r, readouts=perfect) for r in one_map.candidates(probed)]
        judge = ClaimJudge(probed.task, probed.tuples, probed.network.answers)
        cells = [record.cell for record in records if judge.reaches_fidelity(record, "val")]
        if not cells:
            return one_map
        hypotheses, _, budgets = map(list, zip(*cells, strict=True))
        return self.run(hypotheses=hypotheses, budgets=budgets)

    def verdict(self, run, probed, method=hard_patch):
        if method is hard_patch:
            records = run.candidates(probed)
        else:
            records = method(run, None, [(probed, 0, None)])
        records, cell = run.with_claim_checked(probed, records)
        rows, (first, permuted, unwired) = MdlRows(run), parts_of(run)
        rows.add_run()
        rows.add_clean("model", probed.network.answers)
        rows.add_records(first, "model", records)
        if cell:
            moved = [(probed, *null) for null in enumerate(derangements(8, self.seed))]
            rows.add_records(permuted, "model", method(run, cell, moved))
            copies = [(self.unwired(i), i, None) for i in unwired.replicates]
            for i, record in enumerate(method(run, cell, copies)):
                rows.add_clean(f"unwired_{i}", self.unwired(i).network.answers)
                rows.add_records(unwired, f"unwired_{i}", [record])
        else:
            rows.add_not_run(permuted)
            rows.add_not_run(unwired)
        tables = {name: pl.DataFrame(table) for name, table in rows.tables().items()}
        return tc.mdl_verdict(tables).row(0, named=True)

    def cases(self):
        planted = self.grid.probe(Planted(TASK, self.seed))
        random = np.random.default_rng(self.seed).choice(len(planted.sites), (3, 2), replace=False)
        yield "true: the oracle", self.run(ORACLE), planted
        yield "true: the whole grid searched", self.grid_for(planted), planted
        for hypothesis in list(TASK.hypotheses)[1:]:
            yield f"{hypothesis} at the oracle's sites", self.run(ORACLE, hypothesis), planted
        for name, sites in {
            "N1 and N2 exchanged": [ORACLE[1], ORACLE[0], ORACLE[2]],
            "random sites": [[planted.sites[i] for i in row] for row in random],
            "readable but unused sites": UNUSED,
            "R alone at unused sites": [*ORACLE[:2], UNUSED[2]],
            "N1 at sites that also move N2": [[(0, 0), (0, 1)], *ORACLE[1:]],
            "input copies": [[(1, i), (1, i + 4)] for i in range(3)],
        }.items():
            yield name, self.run(sites), planted
        whole_layer = self.run([[(3, token)] for token in (4, 5, 6)], hyper="width=128")  # nominal
        for name, network in (
            ("unwired", Unwired(TASK, self.seed)),
            ("competent", competent(self.seed)),
        ):
            probed = self.grid.probe(network)
            yield f"{name}: the whole grid searched", self.grid_for(probed), probed
            searched = self.run(SiteSearch(probed, TRUE).best(2).groups, hyper="width=128")
            yield f"{name}: width=128 at searched sites", searched, probed
            for decoder in ("nearest", "ridge"):
                yield (
                    f"{name}: write map, {decoder}",
                    whole_layer,
                    probed,
                    partial(write_map, decoder),
                )
            yield f"{name}: trained map", whole_layer, probed, trained_map


def judged_cases(seed):
    trial = Trial(seed)
    return ((case, trial.verdict(*arguments)) for case, *arguments in trial.cases())


def rows_of(seed, cases):
    rows, started = [], time.process_time()
    for case, found in cases(seed):
        row = {"seed": seed, "case": case} | {name: found[name] for name in KEPT}
        rows.append(row | {"cpu_seconds": time.process_time() - started})
        started = time.process_time()
    return pl.DataFrame(rows, schema_overrides=KEPT)


def main(cases, description, n_seeds, most_missed=0.05, most_accepted=0.05):
    """`cases` gives a seed's verdicts by name: `true…` should pass, and `borderline…` may."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=n_seeds)
    parser.add_argument("--out", type=Path, help="a CSV file of verdicts, added to after each seed")
    options = parser.parse_args()
    done = (
        [pl.read_csv(options.out, schema_overrides=KEPT)]
        if options.out and options.out.exists()
        else []
    )
    for seed in sorted(set(range(options.seeds)) - set(done[0]["seed"] if done else ())):
        done.append(rows_of(seed, cases))
        print(f"seed {seed}: {done[-1]['cpu_seconds'].sum():.0f} CPU seconds", file=sys.stderr)
        if options.out:
            pl.concat(done).write_csv(options.out)

    rows, missed = pl.concat(done).filter(pl.col("seed") < options.seeds), []
    print("| Case | Accepted | Verdicts of the rest |\n|---|---|---|")
    for part in rows.partition_by("case", maintain_order=True):
        counts, case = dict(part["verdict"].value_counts(sort=True).rows()), part["case"][0]
        accepted = counts.pop("supported", 0)
        rest = ", ".join(f"`{verdict}` {n}" for verdict, n in counts.items())
        print(f"| {case} | {accepted} of {len(part)} | {rest} |")
        is_true = case.startswith("true")
        n_wrong = len(part) - accepted if is_true else accepted
        most = most_missed if is_true else most_accepted
        if n_wrong > most * len(part) and not case.startswith("borderline"):
            missed.append(case)
    print(f"\n{rows['cpu_seconds'].sum():.0f} CPU seconds")
    if missed:
        sys.exit(f"too many verdicts are wrong for: {'; '.join(missed)}")


if __name__ == "__main__":
    main(judged_cases, __doc__, n_seeds=60)
