"""GPT-2, its empty circuit and EAP-IG on the prompts of Hanna, Pezzelle and Belinkov (2024).

    python benchmarks/published_baselines.py REFERENCE_FOLDER WORK_FOLDER

The reference folder has `ioi-gpt2.csv` and `greater-than-gpt2.csv`, which are `data/TASK/gpt2.csv`
of github.com/hannamw/eap-ig-faithfulness. It fails unless each value is within 0.001 of theirs, and
each circuit keeps as many edges as theirs. A run that was stopped resumes from the work folder.
"""

import sys
from pathlib import Path

import polars as pl

import tidycircuits as tc
from tidycircuits_harness import extract

TOLERANCE = 0.001
PUBLISHED = {
    "ioi-gpt2.csv": ("logit_diff", {"full": 3.80655, "empty": 0.03191}),
    "greater-than-gpt2.csv": ("prob_diff", {"full": 0.81432, "empty": -0.45657}),
}
# From their `results/pareto/gpt2/csv/ioi.csv`: edges asked for, edges kept, and logit difference.
PUBLISHED_EAP_IG = {100: (90, 0.99514), 200: (194, 1.63614), 500: (482, 1.90679)}
EAP_IG = f"""
[[discovery]]
method = "eap-ig"
objective = "logit_diff"
integrate = "inputs"
steps = 5
selection = "greedy"
size = {list(PUBLISHED_EAP_IG)}
"""


def baselines(file: Path, work: Path) -> pl.DataFrame:
    """The metrics from `extract`, with all of the file's rows as one test set."""
    return _extracted(file, work, ["test"], ports="joint", discovery="").metrics


def eap_ig(file: Path, work: Path) -> pl.DataFrame:
    """Each `size`, its `n_edges` and its `value`. They score and test on the same prompts."""
    store = _extracted(file, work, ["train", "test"], ports="split", discovery=EAP_IG)
    circuits = store.circuits.filter(kind="discovered").select("size", "n_edges")
    results = store.metrics.filter(kind="discovered", metric="logit_diff")
    return circuits.join(results.select("size", "value"), "size").sort("size")


def _extracted(
    file: Path, work: Path, splits: list[str], *, ports: str, discovery: str
) -> tc.Store:
    """Every split has all of the file's rows."""
    work.mkdir(parents=True, exist_ok=True)
    rows = pl.read_csv(file).with_columns(draw=1)
    pl.concat(rows.with_columns(split=pl.lit(split)) for split in splits).write_csv(
        work / file.name
    )
    study = f"models = ['gpt2']\nports = '{ports}'\n[task]\nprompts = '{file.name}'\n{discovery}"
    (work / "study.toml").write_text(study)
    extract(work / "study.toml", work / "store")
    return tc.open(work / "store")


if __name__ == "__main__":
    reference, work = (Path(argument).resolve() for argument in sys.argv[1:])
    agreements = []
    for name, (metric, published) in PUBLISHED.items():
        metrics = baselines(reference / name, work / Path(name).stem)
        for kind, theirs in published.items():
            ours, n = metrics.filter(kind=kind, metric=metric).select("value", "n").row(0)
            print(f"{name}, {kind}, {metric}: {ours:.5f} on {n} prompts; published {theirs}")
            agreements.append(abs(ours - theirs) <= TOLERANCE)

    circuits = eap_ig(reference / "ioi-gpt2.csv", work / "ioi-eap-ig")
    for size, (their_edges, theirs) in PUBLISHED_EAP_IG.items():
        n_edges, ours = circuits.filter(size=size).select("n_edges", "value").row(0)
        print(
            f"EAP-IG on IOI, asked for {size} edges: keeps {n_edges}, logit_diff {ours:.5f}; "
            f"published {their_edges} and {theirs}"
        )
        agreements += [n_edges == their_edges, abs(ours - theirs) <= TOLERANCE]
    sys.exit(not all(agreements))
