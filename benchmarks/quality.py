"""Our circuits against the published ACDC circuits, on held-out prompts.

    ./run python benchmarks/quality.py REFERENCE benchmarks/studies/held-out-70m.toml

REFERENCE is the folder of published tables. The study runs through the harness into `--store`, so
a stopped run resumes. The published circuits of the same cells are evaluated beside ours.
A cell has 768 training prompts here, of which the first 256 are its own. If the study has the
published circuits' sizes, each cell is judged at its own. `--plot` draws size against test KL.
"""

import argparse
import tomllib
from itertools import combinations
from pathlib import Path

import plotnine as p9
import polars as pl
from tabulate import tabulate

import tidycircuits as tc
from tidycircuits.plots.style import colours, theme
from tidycircuits_harness import extract
from tidycircuits_schemas.tables import IDENTITY

SETTINGS = ["method", "variant", "threshold", "size"]
CELL = ["condition", "draw"]


def with_all_training_prompts(prompts, draws):
    """Each draw's training prompts are followed by those of its condition's other draws."""
    train = prompts.filter(split="train").sort("draw", "prompt")
    extended = [
        train.sort(pl.col("draw") != draw, maintain_order=True).with_columns(
            draw=pl.lit(draw, train["draw"].dtype),
            prompt=pl.int_range(pl.len(), dtype=train["prompt"].dtype).over("condition"),
        )
        for draw in draws
    ]
    return pl.concat([*extended, prompts.filter(pl.col("draw").is_in(draws), split="test")])


def run(reference, study, store):
    text = study.read_text()
    design = tomllib.loads(text)
    draws = design["task"]["draws"]
    published = pl.read_parquet(reference / "edges.parquet").filter(
        pl.col("model").is_in(design["models"]),
        pl.col("condition").is_in(design["task"]["conditions"]),
        pl.col("draw").is_in(draws),
    )

    folder = store.with_name(f"{store.name}-inputs")
    folder.mkdir(parents=True, exist_ok=True)
    prompts = with_all_training_prompts(pl.read_parquet(reference / "prompts.parquet"), draws)
    prompts.write_parquet(folder / "prompts.parquet")
    published.with_columns(method=pl.lit("published")).write_parquet(folder / "published.parquet")
    tc.import_files(store, folder / "published.parquet")
    for variant in (text, text.partition("[[discovery]]")[0]):
        (folder / study.name).write_text(variant)
        extract(folder / study.name, store)


def per_circuit(store, at_published_size):
    """Each circuit on its own cell, beside the published one, with the seconds that it took."""
    own = store.metrics.filter(kind="discovered", condition=pl.col("test_condition"))
    own = own.pivot("metric", index=IDENTITY, values="value")
    rows = store.circuits.join(own, IDENTITY, nulls_equal=True)
    published = rows.filter(method="published").select(*CELL, "n_edges", "kl", "accuracy")
    rows = rows.join(published, CELL, suffix="_published")
    if at_published_size:
        is_own_size = pl.col("size").eq(pl.col("n_edges_published")).fill_null(True)
        rows = rows.filter(is_own_size)

    run_keys = ["method", "variant", "threshold", "seed", *CELL]
    seconds = [
        {name: job["settings"].get(name) for name in run_keys} | {"seconds": job["seconds"]}
        for job in store.jobs
        if job["kind"] in ("discover", "score")
    ]
    seconds = pl.DataFrame(seconds, {**rows.select(run_keys).schema, "seconds": pl.Float64})
    rows = rows.join(seconds, run_keys, "left", nulls_equal=True)
    return rows.with_columns(kl_ratio=pl.col("kl") / pl.col("kl_published"))


def summarise(rows):
    return (
        rows.group_by(SETTINGS)
        .agg(
            pl.len().alias("circuits"),
            pl.col("n_edges", "kl", "accuracy", "seconds").mean(),
            (pl.col("kl").mean() / pl.col("kl_published").mean()).alias("kl / published"),
            pl.col("kl_ratio").min().alias("least"),
            pl.col("kl_ratio").max().alias("most"),
        )
        .sort(SETTINGS)
    )


def overlap_of_seeds(store, rows):
    """The Jaccard index of each two circuits that differ only in their seed."""
    others = [name for name in IDENTITY if name != "seed"]
    edges = store.edges.join(rows, IDENTITY, "semi", nulls_equal=True)
    for _, alike in edges.group_by(others, maintain_order=True):
        circuits = [set(one["src", "dst"].rows()) for one in alike.partition_by("seed")]
        for one, other in combinations(circuits, 2):
            named = alike.select("method", "variant", *CELL).row(0, named=True)
            yield named | {"jaccard of two seeds": len(one & other) / len(one | other)}


def plot(means):
    named = means.with_columns(
        name=pl.concat_str("method", "variant", separator=", ", ignore_nulls=True)
    )
    return (
        p9.ggplot(named, p9.aes("n_edges", "kl", color="name"))
        + p9.geom_line(named.filter(pl.len().over("name") > 1))
        + p9.geom_point(size=2)
        + p9.scale_x_log10()
        + p9.scale_y_log10()
        + colours(named["name"])
        + p9.labs(x="Edges", y="KL on test prompts, nats", color="")
        + theme(4.5)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference", type=Path)
    parser.add_argument("study", type=Path)
    parser.add_argument("--store", type=Path, help="default: runs/ and the study's name")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    store = options.store or Path("runs", options.study.stem)

    run(options.reference.resolve(), options.study, store)
    opened = tc.open(store)
    published = opened.circuits.filter(method="published")
    at_published_size = set(published["n_edges"]) <= set(opened.circuits["size"])
    rows = per_circuit(opened, at_published_size)
    means = summarise(rows.with_columns(size=None) if at_published_size else rows)
    for table in (means.to_dicts(), list(overlap_of_seeds(opened, rows))):
        print(tabulate(table, headers="keys", floatfmt=".4g"))
    if options.plot:
        plot(means).save(options.plot, dpi=110, verbose=False)


if __name__ == "__main__":
    main()
