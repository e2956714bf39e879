"""Our controls on the published Pythia-70m circuits, against the published results.

    python benchmarks/published.py REFERENCE_FOLDER WORK_FOLDER

It goes on from where it stopped.
"""

import sys
from pathlib import Path

import polars as pl

import tidycircuits as tc
from tidycircuits_harness import extract

KEY = [
    "kind",
    "condition",
    "draw",
    "sharing",
    "test_condition",
    "test_draw",
    "granularity",
    "metric",
]
ABLATIONS = ["resample", "zero", "mean_corrupt", "mean_clean"]


def measure(reference: Path, folder: Path, edges: pl.DataFrame, controls: str) -> pl.DataFrame:
    folder.mkdir(parents=True, exist_ok=True)
    edges.write_parquet(folder / "edges.parquet")
    tc.import_files(folder / "store", [folder / "edges.parquet"])
    (folder / "study.toml").write_text(
        f"models = ['pythia-70m']\n[task]\nprompts = '{reference / 'prompts.parquet'}'\n"
        f"[controls]\n{controls}"
    )
    extract(folder / "study.toml", folder / "store")
    return tc.open(folder / "store").metrics


def gaps(ours: pl.DataFrame, theirs: pl.DataFrame, on: list[str]) -> pl.DataFrame:
    """Gaps in accuracy, in prompts of 225 (the largest, then means), and the largest in KL."""
    both = ours.join(theirs.cast(ours.select(KEY).schema), on, nulls_equal=True)
    gap, metric = (pl.col("value") - pl.col("value_right")).abs(), pl.col("metric")
    cross = (pl.col("draw") != pl.col("test_draw")).fill_null(False).alias("cross_draw")
    return (
        both.filter((metric == "accuracy") | (pl.col("value_right") > 0))
        .group_by("kind", cross, "granularity", "ablation")
        .agg(
            cells=(metric == "accuracy").sum(),
            prompts=(225 * gap.filter(metric == "accuracy").max()).round(2),
            mean_prompts=(225 * gap.filter(metric == "accuracy").mean()).round(2),
            top5_prompts=(225 * gap.filter(metric == "top5_accuracy").mean()).round(2),
            kl=(gap / pl.col("value_right")).filter(metric == "kl").max(),
        )
        .sort("granularity", "kind", "ablation", "cross_draw")
    )


if __name__ == "__main__":
    reference, work = (Path(argument).resolve() for argument in sys.argv[1:])
    edges, theirs = (
        pl.read_parquet(reference / f"{name}.parquet").filter(model="pythia-70m")
        for name in ("edges", "metrics")
    )
    pl.Config(tbl_rows=40, tbl_hide_dataframe_shape=True)

    controls = f"ablations = {ABLATIONS}\ngranularities = ['source']"
    ours = measure(reference, work / "source", tc.combine_circuits(edges), controls)
    print(gaps(ours.filter(granularity="source"), theirs, KEY), flush=True)

    controls = "derive = ['k_sweep', 'complement']\ncross_draw = true\nablations = ['zero']"
    print(gaps(measure(reference, work / "edge", edges, controls), theirs, [*KEY, "ablation"]))
