"""How much of the model's behaviour does a circuit keep on its own condition?"""

from collections.abc import Iterator

import polars as pl

from tidycircuits.design import CELL, group_keys, metric_rows, refuse_repeats, view
from tidycircuits.frames import Frame, Names, Row, check_level, groups, key_types, result
from tidycircuits.function.cube import model_rows
from tidycircuits.inference.mean import over_draws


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

    Means with t intervals, whose unit is the draw.
    """
    check_level(conf_level)
    rows = metric_rows(metrics)
    rows = view(rows, metric=metric, ablation=ablation, granularity=granularity, split=split)
    own = rows.filter(*(pl.col(name) == pl.col(f"test_{name}") for name in CELL), kind="discovered")
    keys = [*group_keys(by, own), "condition"]
    refuse_repeats(own, [*keys, "draw"])
    terms = (
        key | term
        for key, part in groups(own, keys)
        for term in _terms(part, model_rows(rows, key), conf_level)
    )
    return result(terms, key_types(rows, keys))


def _terms(own: pl.DataFrame, model: pl.DataFrame, conf_level: float) -> Iterator[Row]:
    test = ["test_condition", "test_draw"]
    both = own.join(model.group_by(test).agg(whole=pl.col("value").mean()), test, "left")
    circuit, whole = both["value"].to_numpy(), both["whole"].to_numpy()
    yield {"term": "circuit"} | over_draws(circuit, conf_level)
    if both["whole"].has_nulls():
        lacking = "the full model (kind full) has no result on these prompts"
        yield from ({"term": term, "reason": lacking} for term in ("model", "retention"))
        return
    yield {"term": "model"} | over_draws(whole, conf_level)
    if (whole > 0).all():
        yield {"term": "retention"} | over_draws(circuit / whole, conf_level)
    else:
        yield {"term": "retention", "reason": "the model's own result is not above 0"}
