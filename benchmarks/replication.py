"""Our replication beside the published results, both through the same verbs.

    python benchmarks/replication.py REFERENCE [STORE]

STORE is by default the example `lsc`. A store that has all its activations adds their table.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

import tidycircuits as tc
from representation_published import PEAKS, VALUES, shown
from tidycircuits.io.formats.flat_tables import to_markdown


class ModelTables(NamedTuple):
    edges: pl.DataFrame
    metrics: pl.DataFrame
    outcomes: pl.DataFrame
    prompts: pl.DataFrame


def ours(store: tc.Store, model: str, method: str, seed: int = 0, draws: int = 3) -> ModelTables:
    is_chosen = (pl.col("method") == method) & (pl.col("seed") == seed) | (pl.col("kind") == "full")
    return ModelTables(
        store.edges.filter(is_chosen, pl.col("draw") <= draws, model=model),
        store.metrics.filter(is_chosen, pl.col("test_draw") <= draws, model=model),
        store.outcomes.filter(is_chosen, pl.col("test_draw") <= draws, model=model),
        store.prompts,
    )


def published(reference: Path, model: str) -> ModelTables:
    *results, prompts = (
        pl.read_parquet(reference / f"{name}.parquet") for name in ModelTables._fields
    )
    return ModelTables(*(rows.filter(model=model) for rows in results), prompts)


def mean(rows: pl.DataFrame, digits: int = 3, **key: object) -> str:
    value = rows.filter(**key)["estimate"].mean()
    return "" if value is None else f"{value:z,.{digits}f}"


def interval(rows: pl.DataFrame, digits: int = 3, **key: object) -> str:
    ends = rows.filter(**key).select("conf_low", "conf_high").row(0)
    return mean(rows, digits, **key) + " ({:z.{n}f}, {:z.{n}f})".format(*ends, n=digits)


def headline(tables: ModelTables) -> Iterator[tuple[str, str]]:
    edges, metrics = tables.edges, tables.metrics
    given = tables._asdict()
    jaccard = tc.jaccard_gap(edges)
    verdict = tc.verdict(**given)
    faithfulness = tc.faithfulness(metrics)
    yield "edges", mean(tc.circuit_size(edges), 0, term="edges")
    yield "core's share", mean(tc.core_summary(edges), 2, term="core_fraction")
    yield "Jaccard within", mean(jaccard, term="within")
    yield "Jaccard gap", interval(jaccard, term="gap")
    yield "its p-value", f"{jaccard['p_value'][-1]:.2g}"
    yield "model's accuracy", mean(faithfulness, term="model")
    yield "circuit's accuracy", mean(faithfulness, term="circuit")
    yield "KL", mean(tc.faithfulness(metrics, metric="kl"), term="circuit")
    yield "efficiency", mean(tc.transfer(metrics), 2, term="efficiency")
    yield "advantage", interval(verdict, term="advantage")
    pairs = tc.pair_verdicts(**given)
    largest = pairs.sort("estimate").tail(1)
    names = " and ".join(largest.select("condition_a", "condition_b").row(0))
    yield "largest crossover", interval(largest, term="crossover")
    yield "its pair", names
    yield "largest loss", f"{max(pairs['a_on_b'].max(), pairs['b_on_a'].max()):.3f}"
    yield "pairs equivalent at 0.05", f"{pairs['equivalent'].sum()} of {len(pairs)}"
    yield "least margin", f"{verdict['least_margin'].item():.3f}"
    yield "verdict at 0.05", verdict["verdict"].item()
    yield "verdict at 0.1", tc.verdict(**given, margin=0.1)["verdict"].item()


def controls(metrics: pl.DataFrame) -> Iterator[tuple[str, str]]:
    by_sharing = tc.k_sweep(metrics)
    derived = tc.derived_results(metrics)
    ablations = tc.ablation_effects(metrics)
    random = tc.random_baselines(metrics)
    source = metrics.filter(kind="core", granularity="source", metric="accuracy")
    yield "core", mean(by_sharing, term="value", sharing=5)
    yield "edges in 3 of 5 circuits", mean(by_sharing, term="value", sharing=3)
    yield "core plus random edges", mean(derived, term="own", kind="core_plus_random")
    yield "core at source level", f"{source['value'].mean():.3f}"
    yield "complement", mean(derived, term="own", kind="complement")
    yield "lead over random circuits", mean(random, term="excess")
    yield "other draws over own draw", mean(tc.cross_draw(metrics), term="ratio")
    yield "zero ablation", mean(ablations, term="own", ablation="zero")
    yield "mean ablation", mean(ablations, term="own", ablation="mean_corrupt")
    for name, sharing in (("union", 1), ("majority", 2)):
        yield f"{name} of draws", mean(derived, term="own", kind="consensus", sharing=sharing)


def side_by_side(columns: dict[str, Iterator[tuple[str, str]]]) -> str:
    values_of = {name: dict(rows) for name, rows in columns.items()}
    labels = list(next(iter(values_of.values())))
    table = {" ": labels} | {name: list(values.values()) for name, values in values_of.items()}
    return to_markdown(pl.DataFrame(table))


def tables(reference: Path, store: tc.Store) -> Iterator[str]:
    small, large = "pythia-70m", "pythia-160m"
    theirs = {model: published(reference, model) for model in (small, large)}
    fast = {model: ours(store, model, "acdc-fast") for model in (small, large)}
    yield side_by_side(
        {
            "published": headline(theirs[small]),
            "acdc": headline(ours(store, small, "acdc")),
            "acdc-fast": headline(fast[small]),
            "second order": headline(ours(store, small, "acdc-fast", seed=1)),
            "ten draws": headline(ours(store, small, "acdc-fast", draws=10)),
        }
    )
    yield side_by_side({"published": headline(theirs[large]), "acdc-fast": headline(fast[large])})
    yield side_by_side(
        {
            f"{model.removeprefix('pythia-')}, {whose}": controls(frames[model].metrics)
            for model in (small, large)
            for whose, frames in (("published", theirs), ("ours", fast))
        }
    )


def crossover(tables: ModelTables, metric: str) -> str:
    """Of `low` and `very_high`. With a margin, KL stays in nats."""
    rows = tc.pair_verdicts(**tables._asdict(), metric=metric, margin=0.05)
    return interval(rows, condition_a="low", condition_b="very_high")


def at_equal_sizes(reference: Path, store: tc.Store, model: str) -> Iterator[tuple[str, str]]:
    pair = ["low", "very_high"]

    def of_the_pair(tables: ModelTables) -> ModelTables:
        columns = pl.col("^(test_)?condition$")
        is_kept = pl.all_horizontal(columns.is_null() | columns.is_in(pair))
        return ModelTables(*(rows.filter(is_kept) for rows in tables))

    def of_size(size: int) -> ModelTables:
        is_chosen = pl.col("size").is_null() | (pl.col("size") == size)
        results = (store.edges, store.metrics, store.outcomes)
        return of_the_pair(
            ModelTables(*(r.filter(is_chosen, model=model) for r in results), store.prompts)
        )

    def edges(tables: ModelTables) -> str:
        sizes = tc.circuit_size(tables.edges)
        return " and ".join(mean(sizes, 0, term="edges", condition=name) for name in pair)

    theirs = of_the_pair(published(reference, model))
    half, equal, twice = map(
        of_size, store.edges.filter(model=model)["size"].drop_nulls().unique().sort()
    )
    yield "published: edges", edges(theirs)
    yield "published: KL", crossover(theirs, "kl")
    yield "ours: edges", edges(equal)
    yield "ours: KL", crossover(equal, "kl")
    yield "at half the size", crossover(half, "kl")
    yield "at twice the size", crossover(twice, "kl")
    yield "faithfulness of KL", crossover(equal, "faithfulness_kl")
    yield "accuracy", crossover(equal, "accuracy")


def equal_sizes_table(reference: Path) -> str:
    store = tc.open("lsc-nested")
    models = store.models["model"]
    return side_by_side({model: at_equal_sizes(reference, store, model) for model in models})


def representations(store: tc.Store) -> Iterator[str]:
    for name, options, values in VALUES:
        rows = tc.analyze(store, name, as_published=True, **options)
        yield from (f"{name} {options} | {was} | {shown(rows, v)}" for was, v in values.items())
    features = tc.analyze(store, "features", as_published=True)
    yield from (f"{name} | {was} | {features[name].mean():.3g}" for name, was in PEAKS.items())
    yield f"cka of circuit and model | 0.999 | {mean(tc.analyze(store, 'cka'), term='cka')}"


if __name__ == "__main__":
    opened = tc.open(sys.argv[2] if sys.argv[2:] else "lsc")
    print(*tables(Path(sys.argv[1]), opened), sep="\n", flush=True)
    print(equal_sizes_table(Path(sys.argv[1])), flush=True)
    if not any("left_out" in job for job in opened.jobs):
        print(*representations(opened), sep="\n")
