"""CPU seconds to open, check and commit to a store of 10,000 jobs: python benchmarks/store.py"""

import json
import os
import tempfile
import time
from pathlib import Path

import pyarrow as pa

from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.entries import digest, entry_name
from tidycircuits_schemas.store.jobs import Recipe

N_JOBS = 10_000


def commit(store, name):
    rows = pa.table({"condition": [name], "rank": [1]})
    store.commit(Recipe("conditions", {"name": name}), {"conditions": rows}, {})


def timed(what, work, repeats=1):
    started = time.process_time()
    results = [work(i) for i in range(repeats)]
    print(f"{what}: {(time.process_time() - started) / repeats:.3f}")
    return results[-1]


with tempfile.TemporaryDirectory() as name:
    commit(store := DiskStore(Path(name), create=True), "first")
    (first,) = (job.folder for job in store.jobs.values())
    record = json.loads((first / "job.json").read_text())
    for i in range(N_JOBS - 1):  # each as large as an evaluation: three parts and six entries
        (folder := first.with_name(f"conditions-{digest(i)}")).mkdir()
        parts = dict.fromkeys(["circuits", "outcomes", "metrics"], 1)
        for part in parts:
            os.link(first / "conditions.parquet", folder / f"{part}.parquet")
        claims = {entry_name("conditions", f"{i}-{j}"): digest(j) for j in range(6)}
        (folder / "job.json").write_text(json.dumps(record | {"claims": claims, "n_rows": parts}))

    store = timed("open", lambda _: DiskStore(Path(name)))
    assert len(store.jobs) == N_JOBS
    assert timed("look for damage", lambda _: store.set_aside_damaged()) == []
    timed("commit", lambda i: commit(store, f"new-{i}"), 20)
