"""How much of the model's behaviour does a circuit keep on its own condition?"""

import polars as pl

from tidycircuits.design import CELL, OWN_CONDITION, OWN_DRAW, parent_keys, view
from tidycircuits.frames import Frame, Names, groups
from tidycircuits.function.results import VALUE, beside, measured_draws, own_results, with_model
from tidycircuits.inference.mean import draw_means


def faithfulness(
    metrics: Frame,
    *,
    by: Names = None,
    metric: str = "accuracy",
    ablation: str = "resample",
    granularity: str = "edge",
    split: str = "test",
    conf_level: float = 0.95,
) -> pl.DataFrame:
    """Per condition, the metric for its `circuit`, for the `model`, and their ratio, `retention`.

    `completeness` is 1 minus the result of all edges outside the circuit (kind `complement`).
    Means with t intervals, whose unit is the draw.
    """
    own, keys = faithfulness_rows(view(metrics, metric, ablation, granularity, split), by)
    terms = {
        "circuit": "value",
        "model": "whole",
        "retention": "retention",
        "completeness": "completeness",
    }
    lacking = "needs results of the full model above 0, or for completeness of the complement"
    means = {term: pl.col(column).first() for term, column in terms.items()}
    cell, last = [*keys, "condition"], {"completeness": means.pop("completeness")}
    parts = [
        draw_means(own, cell, means, conf_level, lacking),
        draw_means(measured_draws(own, keys, "completeness"), cell, last, conf_level, lacking),
    ]
    return pl.concat([part for _, part in groups(pl.concat(parts), cell)] or parts)


def faithfulness_rows(rows: pl.DataFrame, by: Names) -> tuple[pl.DataFrame, list[str]]:
    """A row per discovered circuit, and the group keys."""
    own, keys = own_results(rows, by)
    rest = rows.filter(OWN_CONDITION, OWN_DRAW, kind="complement")
    own = beside(
        with_model(own, rows), rest, [*parent_keys(keys), *CELL], completeness=1 - VALUE.mean()
    )
    return own.with_columns(
        retention=pl.when(pl.col("whole") > 0).then(VALUE / pl.col("whole"))
    ), keys
