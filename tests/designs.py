"""Made-up circuits and results with a known truth."""

from itertools import product

import numpy as np
import polars as pl

import tidycircuits as tc
from tidycircuits_schemas.graph import Graph

GRAPH = Graph(4, 4, parallel=True)
EDGES = GRAPH.edges(GRAPH.full())
MODELS = pl.DataFrame({"model": "toy", "n_layers": 4, "n_heads": 4, "blocks": "parallel"})


def edge_frame(circuits, model="toy"):
    """Flat edges from {(condition, draw): indices into EDGES}."""
    rows = [(model, c, d, *EDGES[i]) for (c, d), kept in circuits.items() for i in kept]
    return pl.DataFrame(rows, ["model", "condition", "draw", "src", "dst"], orient="row")


def random_circuits(n_conditions=4, n_draws=3, *, specific=0.0, seed=0):
    """Each edge is kept by a coin. With probability `specific`, the condition's coin is used."""
    random = np.random.default_rng(seed)
    n = len(EDGES)
    circuits = {}
    for c in range(n_conditions):
        own = random.random(n) < 0.5
        for d in range(1, n_draws + 1):
            kept = np.where(random.random(n) < specific, own, random.random(n) < 0.5)
            circuits[f"c{c}", d] = set(np.flatnonzero(kept).tolist())
    return circuits


def random_results(n_conditions=4, n_draws=3, *, advantage=0.0, level=0.7, noise=0.005, seed=0):
    """Accuracy [draw, circuit, test], where tests and circuits differ in level."""
    random = np.random.default_rng(seed)
    k = n_conditions
    values = level + random.normal(0, noise, (n_draws, k, k)) + np.eye(k) * advantage
    return (
        values + random.normal(0, 0.02, (n_draws, 1, k)) + random.normal(0, 0.01, (n_draws, k, 1))
    )


def metric_frame(values, *, full=0.9, core=None, model="toy"):
    rows = [
        ("discovered", f"c{s}", d + 1, None, f"c{t}", d + 1, v)
        for (d, s, t), v in np.ndenumerate(values)
    ]
    for d, t in np.ndindex(*values.shape[:2]):
        if full is not None:
            rows.append(("full", None, None, None, f"c{t}", d + 1, full))
        if core is not None:
            rows.append(("core", None, d + 1, values.shape[1], f"c{t}", d + 1, core))
    columns = ["kind", "condition", "draw", "sharing", "test_condition", "test_draw", "value"]
    frame = pl.DataFrame(rows, columns, orient="row", infer_schema_length=None)
    return frame.with_columns(model=pl.lit(model), metric=pl.lit("accuracy"))


def term(result, name):
    return result.row(by_predicate=pl.col("term") == name, named=True)


DESIGNS = {
    "like the paper": {"models": ["pythia-70m", "pythia-160m", "pythia-410m"]},
    "2 conditions": {"k": 2},
    "20 unordered conditions": {"k": 20, "n_draws": 2, "ranked": False},
    "one draw": {"n_draws": 1},
    "a missing cell": {"missing": True},
    "two thresholds": {"thresholds": [0.01, 0.001]},
}
EXTREMES = {
    "50 unordered conditions": {"k": 50, "n_draws": 2, "ranked": False},
    "one condition": {"k": 1},
}


def make_store(folder, design, rename=None):
    """A store with every table that the analysis reads. `rename` gives conditions other labels."""
    return _make_store(folder, rename or {}, **(DESIGNS | EXTREMES)[design])


def _make_store(
    folder,
    rename,
    models=("pythia-70m",),
    k=4,
    n_draws=3,
    ranked=True,
    missing=False,
    thresholds=(None,),
):
    random = np.random.default_rng(0)
    tables = {"edges": [], "metrics": [], "outcomes": []}
    for seed, (model, threshold) in enumerate(product(models, thresholds)):
        circuits = random_circuits(k, n_draws, specific=0.5, seed=seed)
        edges = edge_frame({cell: kept | {0, 1} for cell, kept in circuits.items()}, model)
        values = random_results(k, n_draws, advantage=0.02, level=0.6 + seed / 20, seed=seed)
        metrics = metric_frame(values, core=0.4, model=model).with_columns(
            ablation=pl.lit("resample"), granularity=pl.lit("edge")
        )
        variants = [
            {"ablation": pl.lit("zero")},
            {"granularity": pl.lit("source")},
            {"metric": pl.lit("kl")},
        ]
        metrics = pl.concat(
            [metrics, *(metrics.with_columns(**v, value=pl.col("value") / 2) for v in variants)]
        )
        outcomes = metric_frame(values, full=None, model=model).select(
            "model", "condition", "draw", "test_condition"
        )
        outcomes = outcomes.filter(pl.col("test_condition") <= "c1").join(
            pl.DataFrame({"prompt": range(12)}), how="cross"
        )
        prob = random.random(len(outcomes))
        outcomes = outcomes.with_columns(prob=prob, correct=prob > 0.5, top5=prob > 0.2)
        for name, rows in zip(tables, (edges, metrics, outcomes), strict=True):
            gone = pl.col("condition").eq_missing("c1") & pl.col("draw").eq_missing(2) & missing
            tables[name].append(
                rows.filter(~gone).with_columns(threshold=pl.lit(threshold, pl.Float64))
            )
    tables["conditions"] = [
        pl.DataFrame(
            {"condition": [f"c{i}" for i in range(k)], "rank": range(k) if ranked else [None] * k}
        )
    ]
    for name, parts in tables.items():
        pl.concat(parts).with_columns(pl.col("^(test_)?condition$").replace(rename)).write_parquet(
            folder / f"{name}.parquet"
        )
    tc.import_files(folder / "store", [folder / f"{name}.parquet" for name in tables])
    return tc.open(folder / "store")
