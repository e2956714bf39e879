"""Time and memory of the representation analysis of 3,375 prompts × 6 layers × 512 dimensions.

python benchmarks/representation.py [STORE]

Without a STORE, whose residual stream is then used, the vectors are made up. Memory is measured in
fresh processes, on a made-up store of 6 layers and on one of 48.
"""

import resource
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa

import tidycircuits as tc
from tidycircuits_schemas.store.circuits import circuit_row, circuits_table
from tidycircuits_schemas.store.disk import DiskStore
from tidycircuits_schemas.store.jobs import Recipe
from tidycircuits_schemas.tables import CONDITIONS

N_CONDITIONS, N_DRAWS, N_PROMPTS, WIDTH = 5, 3, 225, 512
ANALYSES = ["probe", "purity", "separation", "information", "rsa", "frequency-direction"]
ANALYSES += ["dimension", "cka-layers", "selectivity", "sparsity"]


def make_store(path: Path, n_layers: int) -> Path:
    """Noise with a falling spectrum, like a model's, and a weak signal along the ranks."""
    random, disk = np.random.default_rng(0), DiskStore(path, create=True)
    model = circuit_row({"model": "made-up", "method": "none", "kind": "full"})
    ranks = [{"condition": f"c{rank}", "rank": rank} for rank in range(N_CONDITIONS)]
    disk.commit(
        Recipe("conditions", {}), {"conditions": pa.Table.from_pylist(ranks, CONDITIONS.schema)}, {}
    )
    mixing = (
        np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))[0]
        / np.arange(1, WIDTH + 1)[:, None] ** 0.5
    )
    for rank, draw, layer in product(range(N_CONDITIONS), range(N_DRAWS), range(n_layers)):
        x = ((random.normal(size=(N_PROMPTS, WIDTH)) + 0.07 * rank) @ mixing).astype(np.float32)
        key = {
            "test_condition": f"c{rank}",
            "test_draw": draw,
            "test_split": "test",
            "layer": layer,
        }
        key |= {"circuit_id": model["circuit_id"], "site": "residual", "position": -1}
        columns = {name: [value] * N_PROMPTS for name, value in key.items()}
        columns |= {"prompt": range(N_PROMPTS), "vector": list(x)}
        columns |= {"answer": 703 * rank + random.integers(703, size=N_PROMPTS)}
        tables = {"circuits": circuits_table([model]), "activations": pa.table(columns)}
        disk.commit(Recipe("activations", key), tables, {})
    return path


def timings(path: Path) -> None:
    store, total = tc.open(path), np.zeros(2)
    for name in ANALYSES:
        started = np.array([time.process_time(), time.perf_counter()])
        tc.analyze(store, name, site="residual")
        taken = np.array([time.process_time(), time.perf_counter()]) - started
        total += taken
        print(f"{name:<20}{taken[0]:6.1f} s of CPU{taken[1]:7.1f} s in all", flush=True)
    print(f"{'all':<20}{total[0]:6.1f} s of CPU{total[1]:7.1f} s in all")


def peak_memory(path: Path) -> None:
    """What a verb adds to the peak of a process that has the store open."""
    store = tc.open(path)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    tc.analyze(store, "separation")
    added = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    size = store.n_rows("activations") * WIDTH * 4
    scale = 1 if sys.platform == "darwin" else 1024
    print(f"{size / 1e6:.0f} MB of vectors: the peak rises by {added * scale / 1e6:.0f} MB")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--memory"]:
        peak_memory(Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            stores = [make_store(Path(folder, str(n)), n) for n in (6, 48)]
            for path in stores:
                subprocess.run([sys.executable, __file__, "--memory", path], check=True)
            timings(Path(sys.argv[1]) if sys.argv[1:] else stores[0])
