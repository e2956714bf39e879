"""How large are the circuits?"""

import polars as pl

from tidycircuits.core.design import edge_rows
from tidycircuits.core.frames import Frame, Names
from tidycircuits.core.groups import group_keys
from tidycircuits.stats.arrays import NOT_NEGATIVE
from tidycircuits.verbs.general.mean import draw_means


def circuit_size(
    edges: Frame,
    *,
    by: Names = None,
    circuits: Frame | None = None,
    kind: str = "discovered",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Mean number of `edges` per condition, with a t interval whose unit is the draw.

    `size_asked` is the size that was selected, before dead ends were pruned.
    """
    rows = edge_rows(edges, circuits, kind)
    keys = [*group_keys(by, rows), "condition"]
    count = {"edges": pl.col("src").count()}
    sizes = draw_means(rows, keys, count, conf_level, limits={"edges": NOT_NEGATIVE})
    asked = rows.group_by(keys).agg(size_asked=pl.col("size").max())
    return sizes.join(asked, keys, "left", nulls_equal=True, maintain_order="left")
