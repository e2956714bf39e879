"""How large are the circuits?"""

import polars as pl

from tidycircuits.design import CELL, edge_rows, group_keys
from tidycircuits.frames import Frame, Names, check_level, groups, key_types, result
from tidycircuits.inference.mean import over_draws


def circuit_size(
    edges: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    kind: str = "discovered",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Mean number of `edges` per condition, with a t interval whose unit is the draw."""
    check_level(conf_level)
    rows = edge_rows(edges, circuits, kind)
    keys = group_keys(by, rows)
    sizes = rows.group_by(*keys, *CELL).agg(value=pl.col("src").count())
    keys = [*keys, "condition"]
    means = (
        key | {"term": "edges"} | over_draws(part["value"].to_numpy(), conf_level)
        for key, part in groups(sizes, keys)
    )
    return result(means, key_types(rows, keys))
