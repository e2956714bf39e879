"""GPT-2 and its empty circuit on the prompts of Hanna, Pezzelle and Belinkov (2024).

    python benchmarks/published_baselines.py REFERENCE_FOLDER WORK_FOLDER

The reference folder has `ioi-gpt2.csv` and `greater-than-gpt2.csv`, which are `data/TASK/gpt2.csv`
of github.com/hannamw/eap-ig-faithfulness. It fails unless each value is within 0.001 of theirs.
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


def baselines(file: Path, work: Path) -> pl.DataFrame:
    """The metrics from `extract`, with all of the file's rows as one test set."""
    work.mkdir(parents=True, exist_ok=True)
    rows = pl.read_csv(file).with_columns(draw=1, split=pl.lit("test"))
    rows.write_csv(work / file.name)
    (work / "study.toml").write_text(f"models = ['gpt2']\n[task]\nprompts = '{file.name}'\n")
    extract(work / "study.toml", work / "store")
    return tc.open(work / "store").metrics


if __name__ == "__main__":
    reference, work = (Path(argument).resolve() for argument in sys.argv[1:])
    errors = []
    for name, (metric, published) in PUBLISHED.items():
        metrics = baselines(reference / name, work / Path(name).stem)
        for kind, theirs in published.items():
            ours, n = metrics.filter(kind=kind, metric=metric).select("value", "n").row(0)
            print(f"{name}, {kind}, {metric}: {ours:.5f} on {n} prompts; published {theirs}")
            errors.append(abs(ours - theirs))
    sys.exit(not all(error <= TOLERANCE for error in errors))
