"""Set operations that give new circuits, as flat edges that can be imported and evaluated."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import polars as pl

from tidycircuits.core.design import CIRCUIT, edge_rows, parent_keys
from tidycircuits.core.frames import Frame, check_choice, require
from tidycircuits.core.groups import (
    CELL,
    REPLICATES,
    SETTINGS,
    group_keys,
    groups,
    refuse_mixed_ports,
)
from tidycircuits.core.shapes import NO_SHAPE, every_edge, graph_of, shapes
from tidycircuits.verbs.structure.sets import EDGE
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.tables import EDGES


class _Combination(NamedTuple):
    within: str  # the label of a cell that the new circuit keeps
    kind: str


_COMBINED_OVER = {
    "condition": _Combination(within="draw", kind="core"),
    "draw": _Combination(within="condition", kind="consensus"),
}


def combine_circuits(
    edges: Frame,
    *,
    over: Literal["condition", "draw"] = "condition",
    at_least: int | Literal["all", "majority", "any"] = "all",
    circuits: Frame | None = None,
) -> pl.DataFrame:
    """The edges that `at_least` so many discovered circuits hold; `sharing` records the number.

    Over conditions this gives each draw's `core`, or the circuits of the k-sweep. Over draws it
    gives each condition's `consensus`: its intersection, majority vote or union.
    """
    check_choice("over", over, list(_COMBINED_OVER))
    combination = _COMBINED_OVER[over]
    rows = edge_rows(edges, circuits, "discovered")
    keys = [*group_keys(None, rows), combination.within]
    needed = _circuits_needed(at_least, pl.col(over).n_unique().over(keys))
    rows = rows.with_columns(sharing=needed.cast(pl.Int64))
    kept = rows.filter(pl.col("src").count().over(*keys, *EDGE) >= pl.col("sharing"))
    # A setting that is no key, such as a seed per draw, is kept only if the parents agree on it.
    agreed = [pl.when(pl.col(name).n_unique().over(keys) == 1).then(name) for name in REPLICATES]
    combined = kept.with_columns(*agreed, pl.lit(None, rows.schema[over]).alias(over))
    return _flat(combined, combination.kind)


def _circuits_needed(at_least: int | str, n_circuits: pl.Expr) -> pl.Expr:
    if isinstance(at_least, int) and at_least >= 1:
        return pl.lit(at_least)
    rules = {"all": n_circuits, "majority": n_circuits // 2 + 1, "any": pl.lit(1)}
    check_choice("at_least", str(at_least), [*rules, "a number from 1"])
    return rules[str(at_least)]


def subtract_circuits(edges: Frame, other: Frame, *, kind: str = "difference") -> pl.DataFrame:
    """Each circuit of `edges` without the edges of `other`, as circuits of a new `kind`.

    Circuits are matched on their settings, and on condition and draw if `other` has them. A core
    has no condition, so it is taken from every circuit of its draw.
    """
    rows = edge_rows(edges, None, None)
    removed = edge_rows(other, None, None)
    cell = [name for name in CELL if removed[name].is_not_null().any()]
    on = [*parent_keys(group_keys(None, rows)), *cell]
    both = pl.concat(
        [side.select(*SETTINGS, "dst", "port") for side in (rows, removed)], how="vertical_relaxed"
    )
    refuse_mixed_ports(both, [name for name in on if name in SETTINGS])
    removed = removed.select(*on, *EDGE).cast({name: rows.schema[name] for name in on})
    return _flat(rows.join(removed, [*on, *EDGE], "anti", nulls_equal=True), kind)


def outside_core(edges: Frame, *, circuits: Frame | None = None) -> pl.DataFrame:
    """Each discovered circuit without its draw's core."""
    core = combine_circuits(edges, circuits=circuits)
    return subtract_circuits(edge_rows(edges, None, "discovered"), core, kind="outside_core")


def complement_circuits(edges: Frame, *, models: Frame | None = None) -> pl.DataFrame:
    """For each discovered circuit, all other edges of its model's graph."""
    rows = edge_rows(edges, None, "discovered")
    known = shapes(rows["model"].unique(), models).to_dicts()
    graphs = {shape["model"]: graph_of(shape) for shape in known}
    keys = list(dict.fromkeys(["model", *group_keys(None, rows)]))
    parts = [rows.select(*CIRCUIT, *EDGE).clear()]
    for key, kept in groups(rows, keys):
        graph = graphs.get(key["model"])
        if graph is None:
            raise InputError(f"{key['model']}: {NO_SHAPE}")
        split_ports = (kept["port"] != "joint").any()
        whole_graph = every_edge(graph, split_ports).select(EDGE)
        possible = kept.select(CIRCUIT).unique().join(whole_graph, how="cross")
        parts.append(possible.join(kept, possible.columns, "anti", nulls_equal=True))
    return _flat(pl.concat(parts), "complement")


def collapse_ports(edges: Frame) -> pl.DataFrame:
    """Split circuits as joint ones: an edge is kept if any of its q, k and v ports is.

    This loses what told the ports apart. In a table of scores, the ports' scores add up.
    """
    rows = require(edges, ["src", "dst", "port"])
    return join_ports(rows, [name for name in rows.columns if name not in (*EDGE, "score")])


def join_ports(
    edges: pl.DataFrame, keys: Sequence[str] = (), *, largest: bool = False
) -> pl.DataFrame:
    """One joint edge for the ports of each circuit of `keys`, with their sum or `largest` score."""
    score = pl.col("score")
    merged = {
        "score": score.max() if largest else pl.when(score.count() > 0).then(score.sum()),
        "kept": pl.col("kept").any(),
        "meaning": pl.col("meaning").first(),
    }
    rows = edges.sort("port", maintain_order=True).group_by(
        *keys, "src", "dst", maintain_order=True
    )
    joint = rows.agg(merge for name, merge in merged.items() if name in edges and name not in keys)
    return joint.with_columns(port=pl.lit("joint")).select(edges.columns).sort(*keys, "src", "dst")


def _flat(rows: pl.DataFrame, kind: str) -> pl.DataFrame:
    rows = rows.with_columns(kind=pl.lit(kind)).rename({"discovery": "method"})
    return rows.select(EDGES.flat.names).unique().sort(EDGES.flat.key)
