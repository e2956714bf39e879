"""Our circuits against the published ACDC circuits, on held-out prompts.

    ./run python benchmarks/quality.py REFERENCE benchmarks/studies/held-out-70m.toml

REFERENCE is the folder of published tables. The study runs through the harness into `--store`, so
a stopped run resumes. The published circuits of the same cells are evaluated beside ours.
`--plot` draws size against test KL.
"""

import argparse
import tempfile
import tomllib
from pathlib import Path

import plotnine as p9
import polars as pl
from tabulate import tabulate

import tidycircuits as tc
from tidycircuits.plots.style import colours, theme
from tidycircuits_harness import extract
from tidycircuits_schemas.tables import IDENTITY

SETTINGS = ["method", "variant", "threshold", "size"]


def run(reference, study, store):
    text = study.read_text().replace('"prompts.parquet"', f"'{reference / 'prompts.parquet'}'")
    design = tomllib.loads(text)
    published = pl.read_parquet(reference / "edges.parquet").filter(
        pl.col("model").is_in(design["models"]),
        pl.col("condition").is_in(design["task"]["conditions"]),
        pl.col("draw").is_in(design["task"]["draws"]),
    )
    with tempfile.TemporaryDirectory() as folder:
        edges, path = Path(folder, "published.parquet"), Path(folder, study.name)
        published.with_columns(method=pl.lit("published")).write_parquet(edges)
        tc.import_files(store, edges)
        for variant in (text, text.partition("[[discovery]]")[0]):
            path.write_text(variant)
            extract(path, store)


def summarise(store):
    own = store.metrics.filter(kind="discovered", condition=pl.col("test_condition"))
    own = own.pivot("metric", index=IDENTITY, values="value")
    means = store.circuits.join(own, IDENTITY, nulls_equal=True).group_by(SETTINGS)
    means = means.agg(pl.len().alias("cells"), pl.col("n_edges", "kl", "accuracy").mean())
    published = pl.col("n_edges", "kl").filter(pl.col("method") == "published").first()
    ratios = (pl.col("n_edges", "kl") / published).name.suffix(" / published")
    return means.with_columns(ratios).sort(SETTINGS)


def plot(means):
    named = means.with_columns(
        name=pl.concat_str("method", "variant", separator=", ", ignore_nulls=True)
    )
    return (
        p9.ggplot(named, p9.aes("n_edges", "kl", color="name"))
        + p9.geom_line(named.filter(pl.len().over("name") > 1))
        + p9.geom_point(size=2)
        + p9.scale_y_log10()
        + colours(named["name"].n_unique())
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
    means = summarise(tc.open(store))
    print(tabulate(means.to_dicts(), headers="keys", floatfmt=".4g"))
    if options.plot:
        plot(means).save(options.plot, dpi=110, verbose=False)


if __name__ == "__main__":
    main()
