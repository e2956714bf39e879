"""Exact ACDC on the published prompts of one cell, against the published circuit of Pythia-70m.

    python benchmarks/exact_acdc.py REFERENCE_FOLDER WORK_FOLDER

It fails unless the size is within 5% of 435, KL is at most 0.22 and the Jaccard index at least 0.8.
"""

import sys
from pathlib import Path

import polars as pl

import tidycircuits as tc
from tidycircuits_harness import extract

if __name__ == "__main__":
    reference, work = (Path(argument).resolve() for argument in sys.argv[1:])
    work.mkdir(parents=True, exist_ok=True)
    (work / "study.toml").write_text(
        f"models = ['pythia-70m']\n[task]\nprompts = '{reference / 'prompts.parquet'}'\n"
        "conditions = ['control']\ndraws = [1]\n"
        "[[discovery]]\nmethod = 'acdc'\nthreshold = 1.58e-3\nprompts = 256"
    )
    extract(work / "study.toml", work / "store")

    store, published = tc.open(work / "store"), pl.read_parquet(reference / "edges.parquet")
    cell = published.filter(model="pythia-70m", condition="control", draw=1)
    ours, theirs = (set(edges.select("src", "dst").rows()) for edges in (store.edges, cell))
    (kl,) = (job["train_kl"] for job in store.jobs if job["kind"] == "discover")
    jaccard = len(ours & theirs) / len(ours | theirs)
    print(f"{len(ours)} edges, KL {kl:.3f}, Jaccard index {jaccard:.2f}")
    sys.exit(not (abs(len(ours) / 435 - 1) <= 0.05 and kl <= 0.22 and jaccard >= 0.8))
