"""The value of any metric for every evaluation, or the reason why it has none.

faithfulness = (m(circuit) − m(empty)) / (m(model) − m(empty))

is a ratio of means on one test set, and is not clipped.
"""

import numpy as np
import polars as pl

from tidycircuits.core.frames import check_choice
from tidycircuits_schemas.kinds.design_limits import ALPHA
from tidycircuits_schemas.kinds.metrics import METRIC_NAMED, Metric
from tidycircuits_schemas.tables import EVALUATION, IDENTITY

LACKS_METRIC = "the results lack the metric {}; import it, or extract the study into a new store"
UNCLEAR_GAIN = pl.format(
    "faithfulness is undefined on {}, where the model's {} is not clearly better than the empty "
    "circuit's",
    "test_condition",
    "base",
)
_MEASUREMENT = ("metric", "value", "n", "chance")
_EVALUATION = ["discovery" if name == "method" else name for name in (*IDENTITY, *EVALUATION)]
_CONDITION = ("model", "test_condition")
_TEST_SET = (*_CONDITION, "test_draw")
_ROUNDING = 1e-5  # what float32 leaves of a logit difference that should be 0
_VALUE = pl.col("value")


def metric_named(name: str) -> Metric:
    check_choice("metric", name, tuple(METRIC_NAMED))
    return METRIC_NAMED[name]


def faithfulness_in(base: str) -> Metric:
    """The faithfulness that rescales one stored metric."""
    return next(metric for metric in METRIC_NAMED.values() if metric.bases == (base,))


def best_score(metric: Metric) -> float:
    return float(metric.high if metric.sign > 0 else metric.low)


def metric_values(rows: pl.DataFrame, metric: Metric) -> pl.DataFrame:
    """A row per evaluation in `rows`. Where its `value` is null, `undefined` says why.

    The rows of a faithfulness name the metric that it rescales as their `base`.
    """
    rows = rows.drop_nulls("value")
    if metric.bases:
        return _faithfulness(rows, metric)
    return _stored(rows.with_columns(base=pl.lit(metric.name)), metric).drop("base")


def _stored(rows: pl.DataFrame, metric: Metric) -> pl.DataFrame:
    """The rows whose metric is their `base`, and an empty one for each evaluation without it."""
    found = rows.filter(pl.col("metric") == pl.col("base"))
    lacking = rows.join(found, _EVALUATION, "anti", nulls_equal=True, maintain_order="left")
    one_each = pl.col("metric") == pl.col("metric").first().over(_EVALUATION)
    lacking = lacking.filter(one_each).drop(_MEASUREMENT, strict=False)
    reason = pl.format(LACKS_METRIC, "base")
    rows = pl.concat([found, lacking.with_columns(undefined=reason)], how="diagonal")
    return rows.with_columns(metric=pl.lit(metric.name))


def _faithfulness(rows: pl.DataFrame, metric: Metric) -> pl.DataFrame:
    rows = _stored(_with_base(rows, metric), metric)
    gains = _gains(rows)
    rows = rows.join(
        gains, [*_TEST_SET, "ablation"], "left", nulls_equal=True, maintain_order="left"
    )
    undefined = (
        pl.when(pl.col("undefined").is_not_null())
        .then("undefined")
        .when(pl.col("kind") == "full")
        .then(None)
        .when(pl.col("gain").is_null())
        .then(
            pl.lit(
                "faithfulness needs results of the full model and of the empty circuit (kinds "
                "full and empty); run `tidycircuits extract` again, or import them"
            )
        )
        .when(~pl.col("clear"))
        .then(UNCLEAR_GAIN)
    )
    scaled = pl.when(kind="full").then(1.0).otherwise((_VALUE - pl.col("empty")) / pl.col("gain"))
    rows = rows.with_columns(undefined=undefined)
    rows = rows.with_columns(value=pl.when(pl.col("undefined").is_null()).then(scaled))
    return rows.drop("empty", "gain", "clear", "chance", strict=False)


def _with_base(rows: pl.DataFrame, metric: Metric) -> pl.DataFrame:
    """Each test condition takes the first of the bases that its circuits were scored in."""
    is_circuit = ~pl.col("kind").is_in(["full", "empty"])
    offered = [
        pl.when((is_circuit & (pl.col("metric") == base)).any().over(_CONDITION)).then(pl.lit(base))
        for base in metric.bases
    ]
    return rows.with_columns(base=pl.coalesce(*offered, pl.lit(metric.bases[0])))


def _gains(rows: pl.DataFrame) -> pl.DataFrame:
    """Per test set and ablation: the `empty` circuit's value, and the model's `gain` over it.

    A condition's gain is `clear` if it is positive in every draw, and by a t test over the draws.
    A model with the best possible score, as in KL, is worse on no prompt, and needs no such test.
    """
    from scipy import special  # slow to import, and opening a store imports this module

    known = rows.drop_nulls("value")
    whole = known.filter(kind="full").group_by(_TEST_SET).agg(whole=_VALUE.mean())
    # At source level the empty circuit keeps the edges from `input`, so it is only a second choice.
    is_bare = pl.col("granularity") == "edge"
    empty = known.filter(kind="empty").filter(is_bare | ~is_bare.any().over(*_TEST_SET, "ablation"))
    empty = empty.group_by(*_TEST_SET, "ablation", "base").agg(empty=_VALUE.mean())
    gains = empty.join(whole, _TEST_SET, nulls_equal=True)
    gains = gains.with_columns(gain=pl.col("whole") - pl.col("empty"))

    signs = {name: metric.sign for name, metric in METRIC_NAMED.items()}
    better = pl.col("gain") * pl.col("base").replace_strict(signs, return_dtype=pl.Int64)
    draws = [*_CONDITION, "ablation"]
    n_draws = gains.select(pl.len().over(draws)).to_series().to_numpy()
    # On one degree of freedom, gains of 3 and 4.3 would not be clearly above 0.
    t = pl.Series(special.stdtrit(np.maximum(n_draws - 1, 2), 1 - ALPHA))
    std_error = (better.std() / pl.len().sqrt()).over(draws)
    lower = better.mean().over(draws) - (std_error * t).fill_null(0)
    bests = {name: best_score(metric) for name, metric in METRIC_NAMED.items()}
    best = pl.col("base").replace_strict(bests, return_dtype=pl.Float64)
    is_best = ((pl.col("whole") - best).abs() < _ROUNDING).all().over(draws)
    clear = (better.min().over(draws) > _ROUNDING) & (is_best | (lower > 0))
    return gains.select(*_TEST_SET, "ablation", "empty", "gain", clear=clear)
