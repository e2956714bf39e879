"""The calibrated MDL criterion on trained transformers whose abstraction is known.

    ./run python benchmarks/abstraction_trained.py --out verdicts.csv

A seed trains the control and its twin anew, and redraws splits, readouts, subspaces and nulls. The
searches run on the first three seeds. Exits with 1 if a true claim is missed more than once in ten,
or a wrong one is ever accepted.
"""

import tempfile
from copy import copy
from dataclasses import replace
from pathlib import Path

import torch

import tidycircuits as tc
from abstraction import main
from tidycircuits_harness.jobs.abstraction import equality
from tidycircuits_harness.jobs.abstraction.jobs import RunJobs
from tidycircuits_harness.jobs.abstraction.runs import runs_of
from tidycircuits_harness.jobs.abstraction.systems import EqualitySystem
from tidycircuits_harness.jobs.abstraction.task import Task
from tidycircuits_harness.jobs.session import Session
from tidycircuits_harness.running.local import do_in_turn
from tidycircuits_harness.running.plan import Plan
from tidycircuits_harness.study.mdl import MdlOptions
from tidycircuits_schemas.store.disk import DiskStore

N_SEARCHED = 3
WHOLE = [[site] for site in equality.WHOLE_SITES]
SHARED = [[equality.SHARED_SITE]] * 2
OUTPUT = (equality.N_BLOCKS, equality.N_TOKENS - 1)


def judge(system, seed, sites=None, hypothesis="H_agree", **options):
    if sites:
        named = dict(zip(system.task.variables, sites, strict=True))
        options |= {"candidate": {"hypothesis": hypothesis, "sites": named}, "search": False}
    (run,) = runs_of(system, "calibrated", MdlOptions.model_validate({"seed": seed} | options))
    with tempfile.TemporaryDirectory() as folder:
        store = DiskStore(Path(folder), create=True)
        plan = Plan(store, {}, RunJobs(run).work)
        do_in_turn(
            plan, Session(store, torch.device("cpu"), None, lambda _: None), plan.work, False
        )
        return tc.mdl_summary(folder).row(0, named=True)


def with_variables(system, hypothesis, **variables):
    """The same network and prompts under another abstraction. A variable has a bit per prompt."""
    prompts = [
        replace(prompt, values={name: bool(bits[i]) for name, bits in variables.items()})
        for i, prompt in enumerate(system.task.prompts)
    ]
    other = copy(system)
    other.task = Task(
        "other",
        variables=dict.fromkeys(variables, (False, True)),
        hypotheses={"H_agree": hypothesis},
        prompts=prompts,
    )
    other._meaning = equality.meaning_of_words(other.task)
    return other


def judged_cases(seed):
    control, twin = (EqualitySystem(twin=is_twin, model_seed=seed) for is_twin in (False, True))
    untrained = copy(control)
    untrained._trained = equality.build(seed, twin=False, trained=False)
    tokens = torch.tensor(equality.tokens_of(control.task))
    one, other = equality.planted_bits(tokens, twin=True).T
    rank = {"subspace": equality.RANK}

    yield "true: declared, whole vectors", judge(control, seed, WHOLE)
    yield "true: declared, two subspaces of one vector", judge(control, seed, SHARED, **rank)
    yield "twin: the same whole vectors", judge(twin, seed, WHOLE)
    yield "twin: the same subspaces", judge(twin, seed, SHARED, **rank)
    own = with_variables(twin, lambda one, other: ("no", "yes")[one == other], one=one, other=other)
    yield "borderline: the twin's own bits", judge(own, seed, WHOLE)
    yield "the wrong hypothesis", judge(control, seed, WHOLE, "H_both")
    for name, sites in {
        "exchanged": WHOLE[::-1],
        "a layer late": [[(2, 1)], [(2, 3)]],
        "a token early": [[(1, 0)], [(1, 2)]],
        "the shared vector, whole": [SHARED[0], WHOLE[1]],
    }.items():
        yield f"wrong sites: {name}", judge(control, seed, sites)
    yield "wrong sites: subspaces a layer early", judge(control, seed, [[(1, 4)]] * 2, **rank)
    yield "input copy: both letters", judge(control, seed, [[(1, 0), (1, 1)], [(1, 2), (1, 3)]])
    yield "output copy: for one variable", judge(control, seed, [[OUTPUT], WHOLE[1]])
    yield "output copy: in subspaces", judge(control, seed, [[OUTPUT]] * 2, **rank)
    answer = with_variables(control, lambda agree: ("no", "yes")[agree], agree=one == other)
    yield "output copy: the answer as a variable", judge(answer, seed, [[OUTPUT]])
    yield "random network: whole vectors", judge(untrained, seed, WHOLE)
    yield "random network: subspaces", judge(untrained, seed, SHARED, **rank)

    if seed < N_SEARCHED:
        one_map = {"maps": "default_dense", "budgets": 1, "hypotheses": "H_agree"}
        for name, options in {"the whole grid": {}, "subspaces": one_map | rank}.items():
            found = judge(control, seed, **options)
            print(f"seed {seed}, {name}: {found['hypothesis']} at {found['sites']}")
            yield f"true: searched, {name}", found
            yield f"twin: searched, {name}", judge(twin, seed, **options)
            yield f"random network: searched, {name}", judge(untrained, seed, **options)


if __name__ == "__main__":
    main(judged_cases, __doc__, n_seeds=10, most_missed=0.1, most_accepted=0)
