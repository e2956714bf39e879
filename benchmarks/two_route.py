"""The verdicts of the positive control and of its twin, over training seeds.

python benchmarks/two_route.py FOLDER [--seeds 10]

Each seed runs the two built-in studies, without their representations and interventions.
A run that is stopped goes on where it was.
"""

import re
import shutil
from argparse import ArgumentParser
from pathlib import Path

import polars as pl

import tidycircuits as tc
from tidycircuits_data import studies
from tidycircuits_harness import extract


def extracted(name: str, seed: int, folder: Path) -> tc.Store:
    text = studies()[name].read_text().partition("[representation]")[0]
    study = folder / f"{name}-{seed}.toml"
    store = folder / f"{name}-{seed}"
    study.write_text(re.sub(r"(?m)^seed = 0", f"seed = {seed}", text, count=1))
    trained = folder / f"two-route-{seed}"
    if trained.exists() and not store.exists():  # stores merge by copying, so it is trained once
        for job in [*trained.glob("jobs/models-*"), *trained.glob("jobs/train-*")]:
            shutil.copytree(job, store / "jobs" / job.name)
        shutil.copy(trained / "tidycircuits.json", store)
    extract(study, store, device="cpu", progress=False)
    return tc.open(store)


def measure(seed: int, folder: Path) -> dict[str, object]:
    try:
        control = extracted("two-route", seed, folder)
    except tc.InputError as error:
        if "no positive control" not in str(error):
            raise
        return {"seed": seed, "certified": False, "fault": str(error)}
    row: dict[str, object] = {"seed": seed, "certified": True}
    for name, store in (("control", control), ("twin", extracted("two-route-twin", seed, folder))):
        verdicts = tc.analyze(store, "metric-verdicts")
        verdict = verdicts.row(0, named=True)  # in accuracy
        gap = tc.analyze(store, "jaccard").filter(term="gap").row(0, named=True)
        row |= {name: verdict["verdict"], f"{name}_crossover": verdict["crossover"]}
        row[f"{name}_in_any_metric"] = " ".join(sorted(set(verdicts["verdict"])))
        row |= {f"{name}_gap": gap["estimate"], f"{name}_gap_p": gap["p_value"]}
    efficiency = tc.analyze(control, "transfer").filter(term="efficiency")["estimate"].item()
    return row | {"control_efficiency": efficiency}


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for seed in range(arguments.seeds):
        rows.append(measure(seed, arguments.folder))
        print(rows[-1], flush=True)
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200, float_precision=3):
        print(pl.DataFrame(rows))
