"""Made-up circuits and results with a known truth."""

import numpy as np
import polars as pl

from tidycircuits_schemas.graph import Graph

GRAPH = Graph(4, 4, parallel=True)
EDGES = GRAPH.edges(GRAPH.full())


def edge_frame(circuits, model="toy"):
    """Flat edges from {(condition, draw): indices into EDGES}."""
    rows = [(model, c, d, *EDGES[i]) for (c, d), kept in circuits.items() for i in kept]
    return pl.DataFrame(rows, ["model", "condition", "draw", "src", "dst"], orient="row")


def random_circuits(n_conditions=4, n_draws=3, *, specific=0.0, seed=0):
    """Each edge is kept by a coin. With probability `specific`, the condition's coin is used."""
    random, n = np.random.default_rng(seed), len(EDGES)
    circuits = {}
    for c in range(n_conditions):
        own = random.random(n) < 0.5
        for d in range(1, n_draws + 1):
            kept = np.where(random.random(n) < specific, own, random.random(n) < 0.5)
            circuits[f"c{c}", d] = set(np.flatnonzero(kept).tolist())
    return circuits


def random_results(n_conditions=4, n_draws=3, *, advantage=0.0, level=0.7, noise=0.005, seed=0):
    """Accuracy [draw, circuit, test], with easier and harder tests and better and worse circuits."""
    random, k = np.random.default_rng(seed), n_conditions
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
