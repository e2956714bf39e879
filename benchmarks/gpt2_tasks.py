"""`nested` against EAP-IG on GPT-2, at equal numbers of kept edges, on held-out prompts.

    ./run python benchmarks/gpt2_tasks.py REFERENCE WORK_FOLDER ioi

The task is `ioi` or `greater-than`, with the prompts of Hanna, Pezzelle and Belinkov (2024). All
goes through `extract`, so a stopped run resumes. EAP-IG is shown at its best: at each size, under
whichever objective and selection gives the lowest KL on the test prompts.
"""

import argparse
from bisect import bisect_left
from itertools import product
from pathlib import Path
from typing import NamedTuple

import polars as pl
from tabulate import tabulate

import tidycircuits as tc
from tidycircuits.core.scale import faithfulness_in
from tidycircuits_harness import extract
from tidycircuits_harness.discovery.attribution import select
from tidycircuits_harness.jobs.circuits.rows import read_scores
from tidycircuits_schemas.graph import Graph
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.tables import IDENTITY

GRAPH = Graph(12, 12, parallel=False, split=True)
KEPT_EDGES = [32, 64, 162, 324]
N_TEST = 200
PEER_PROMPTS = 256
BRIEF_STEPS = 110  # which take no longer than EAP-IG does
CURVES_ONLY = "[controls]\ncurve = true\n"


class Task(NamedTuple):
    twin: str
    other_twin: str | None
    difference: str
    known_heads: dict[str, str]


TASKS = {
    "ioi": Task(  # the heads of Wang et al. (2023)
        "corrupted_hard",
        "corrupted",
        "logit_diff",
        {
            "name movers": "9.9 9.6 10.0",
            "negative name movers": "10.7 11.10",
            "S-inhibition": "7.3 7.9 8.6 8.10",
            "induction": "5.5 6.9 5.8 5.9",
            "duplicate token": "0.1 3.0 0.10",
            "previous token": "2.2 4.11",
        },
    ),
    "greater-than": Task(  # of Hanna, Liu and Variengien (2023), as ACDC's paper lists them
        "corrupted",
        None,
        "prob_diff",
        {"early heads": "0.1 0.3 0.5", "middle heads": "5.5 6.1 6.9 7.10 8.11 9.1"},
    ),
}


class Runs:
    """Studies of one task, into one store."""

    def __init__(self, reference, work, name):
        self.task = TASKS[name]
        self.work = work / name
        self.store = self.work / "store"
        self.work.mkdir(parents=True, exist_ok=True)
        rows = pl.read_csv(reference / f"{name}-gpt2.csv").unique("clean", maintain_order=True)
        is_test = pl.int_range(pl.len()) >= pl.len() - N_TEST
        self.rows = rows.with_columns(
            draw=1, split=pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train"))
        )

    def extract(self, sections, twin):
        """The twin's column names the condition."""
        rows = self.rows.with_columns(condition=pl.lit(twin), corrupted=twin)
        rows.drop("corrupted_hard", strict=False).write_csv(self.work / f"{twin}.csv")
        head = f"models = ['gpt2']\nports = 'split'\n[task]\nprompts = '{twin}.csv'\n"
        study = self.work / f"{twin}.toml"
        study.write_text(head + "".join(sections))
        extract(study, self.store)


def block(**keys):
    return "[[discovery]]\n" + "".join(f"{key} = {value!r}\n" for key, value in keys.items())


def peer(objective, size, selection="magnitude"):
    settings = {"integrate": "inputs-mib", "prompts": PEER_PROMPTS, "variant": objective}
    return block(method="eap-ig", objective=objective, size=size, selection=selection, **settings)


def sizes_that_keep_enough(store, objective, selection):
    """EAP-IG loses many edges as dead ends, so it is asked for more."""
    disk = DiskStore(store)
    circuits = disk.read("circuits").to_pylist()
    (scored,) = (c for c in circuits if (c["kind"], c["variant"]) == ("scored", objective))
    scores = read_scores(disk, GRAPH, scored)

    def n_kept(size):
        return select(GRAPH, scores, size, selection).sum()

    return [bisect_left(range(5000), wanted, key=n_kept) for wanted in KEPT_EDGES]


def results(store, twin):
    """A row per circuit, with its faithfulness in each metric."""
    metrics = store.metrics.filter(test_condition=twin)
    wide = metrics.pivot("metric", index=IDENTITY, values="value")
    full, empty = (wide.filter(kind=kind).row(0, named=True) for kind in ("full", "empty"))
    wide = wide.with_columns(
        ((pl.col(name) - empty[name]) / (full[name] - empty[name])).alias(f"faithful_{name}")
        for name in ("kl", "logit_diff", "prob_diff")
    )
    return store.circuits.filter(kind="discovered").join(wide, IDENTITY, nulls_equal=True)


def at_equal_sizes(circuits, difference):
    """At each size, our circuits and the peer's best, which may keep a few edges more."""
    rows = []
    for wanted in KEPT_EDGES:
        near = circuits.filter(pl.col("n_edges").is_between(0.95 * wanted, 1.15 * wanted))
        theirs = near.filter(method="eap-ig").sort("kl").head(1)
        both = pl.concat([theirs, near.filter(method="nested").sort("variant")])
        columns = ["method", "variant", "selection", "n_edges", "kl", f"faithful_{difference}"]
        rows += both.select(*columns, ratio=pl.col("kl") / theirs["kl"][0]).to_dicts()
    return rows


def heads_found(store, known_heads):
    edges = store.edges.filter(kind="discovered", method="nested", variant="usual")
    for size in KEPT_EDGES:
        nodes = set(edges.filter(size=size)["src"])
        row = {"edges": size}
        for role, heads in known_heads.items():
            missing = [h for h in heads.split() if "a{}.h{}".format(*h.split(".")) not in nodes]
            row[role] = f"lacks {' '.join(missing)}" if missing else "all"
        yield row


def show(title, rows):
    print(f"\n{title}\n{tabulate(rows, headers='keys', floatfmt='.3g')}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--areas", action="store_true", help="also give MIB's CPR and CMD")
    options = parser.parse_args()
    runs = Runs(options.reference, options.work.resolve(), options.task)
    task = runs.task
    objectives = [task.difference, "kl"]

    ours = {"method": "nested", "size": KEPT_EDGES}
    blocks = [
        block(**ours, variant="usual"),
        block(**ours, variant="brief", prompts=PEER_PROMPTS, steps=BRIEF_STEPS),
    ]
    runs.extract(blocks + [peer(objective, max(KEPT_EDGES)) for objective in objectives], task.twin)
    peers = [
        peer(objective, sizes_that_keep_enough(runs.store, objective, selection), selection)
        for objective, selection in product(objectives, ["magnitude", "signed", "greedy"])
    ]
    runs.extract(peers, task.twin)
    if task.other_twin:
        runs.extract([], task.other_twin)
    if options.areas:
        with_curves = [blocks[0], peer(task.difference, max(KEPT_EDGES))]
        runs.extract([*with_curves, CURVES_ONLY], task.twin)

    store = tc.open(runs.store)
    scorings = [job for job in store.jobs if job["kind"] == "score"]
    names = ("method", "variant", "prompts")
    show(
        "Time",
        [{n: j["settings"][n] for n in names} | {"s": round(j["seconds"])} for j in scorings],
    )
    for twin in filter(None, (task.twin, task.other_twin)):
        show(f"With the twin {twin}", at_equal_sizes(results(store, twin), task.difference))
    show("Known heads in nested's circuits", list(heads_found(store, task.known_heads)))
    if options.areas:
        areas = tc.analyze(store, "curve-areas", metric=faithfulness_in(task.difference).name)
        show("MIB's areas", areas.select("discovery", "term", "estimate").to_dicts())


if __name__ == "__main__":
    main()
