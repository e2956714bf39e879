"""The faithfulness curve and its areas, against NumPy's trapezoids."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tidycircuits as tc

FRACTIONS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]


def curves(values, model="pythia-70m", empty=-2.0, whole=6.0):
    """One curve of logit differences in each of two draws, on 1,324 edges."""
    points = [("curve", int(k * 1324), v) for k, v in zip(FRACTIONS, values, strict=False)]
    rows = [*points, ("empty", None, empty), ("full", None, whole)]
    frame = pl.DataFrame(rows, ["kind", "size", "value"], orient="row")
    return pl.concat(
        frame.with_columns(
            model=pl.lit(model),
            condition=pl.lit("a"),
            test_condition=pl.lit("a"),
            draw=draw,
            metric=pl.lit("logit_diff"),
        )
        for draw in (1, 2)
    )


def test_a_constant_faithfulness_of_a_half_gives_the_known_areas():
    # All edges are the model itself, so the last trapezoid rises to 1: an eighth more, or less.
    areas = tc.curve_areas(curves([2.0] * 9))

    assert areas["estimate"].to_list() == pytest.approx([0.4995 + 0.125, 0.4995 - 0.125])
    measured_too = tc.curve_areas(curves([2.0] * 10))
    assert measured_too["estimate"].to_list() == pytest.approx([0.4995, 0.4995])


@given(st.lists(st.floats(-10, 20), min_size=9, max_size=9))
def test_the_areas_are_trapezoids_on_a_linear_axis(values):
    f = (np.array([*values, 6]) + 2) / 8
    metrics = curves(values).sample(fraction=1, shuffle=True, seed=0)

    assert tc.faithfulness_curve(metrics)["estimate"].to_list() == pytest.approx(f)
    assert tc.curve_areas(metrics)["estimate"].to_list() == pytest.approx(
        [np.trapezoid(f, FRACTIONS), np.trapezoid(abs(1 - f), FRACTIONS)]
    )


@pytest.mark.parametrize(
    ("metrics", "reason"),
    [
        (curves([1.0] * 5), "every size"),
        (curves([1.0] * 9, model="unheard-of"), "the model's shape"),
        (curves([1.0] * 9, empty=6.0), "not clearly better than the empty"),
        (curves([1.0] * 9).filter(pl.col("kind") != "empty"), "needs results of the full model"),
    ],
)
def test_an_area_that_cannot_be_computed_is_null_with_a_reason(metrics, reason):
    areas = tc.curve_areas(metrics)

    assert areas["estimate"].to_list() == [None, None]
    assert reason in areas["reason"][0]


def ranked(**values):
    """Curves of constant logit differences, by their selection."""
    is_curve = pl.col("kind") == "curve"
    baselines = curves([]).with_columns(selection=pl.lit(None, pl.String))
    points = [
        curves([value] * 10).filter(is_curve).with_columns(selection=pl.lit(selection))
        for selection, value in values.items()
    ]
    return pl.concat([baselines, *points], how="vertical_relaxed")


def test_cpr_is_of_the_curve_by_sign_and_cmd_of_the_one_by_magnitude():
    # Faithfulness is 2 by sign, 0.75 by magnitude and 0.5 greedily, over a width of 0.999.
    metrics = ranked(signed=14.0, magnitude=4.0, greedy=2.0)

    areas = tc.curve_areas(metrics)

    assert areas["term"].to_list() == ["cpr", "cmd"]
    assert areas["estimate"].to_list() == pytest.approx([2 * 0.999, 0.25 * 0.999])
    apart = tc.curve_areas(metrics, by="selection").drop_nulls("estimate")
    assert apart.select("selection", "term").rows() == [("magnitude", "cmd"), ("signed", "cpr")]


@pytest.mark.parametrize(
    ("present", "area", "absent"), [("magnitude", "cpr", "signed"), ("signed", "cmd", "magnitude")]
)
def test_an_area_is_not_taken_from_the_other_curve(present, area, absent):
    areas = tc.curve_areas(ranked(**{present: 4.0}))

    (null,) = areas.filter(pl.col("estimate").is_null()).to_dicts()
    assert null["term"] == area
    assert f"curve with selection {absent}" in null["reason"]


def test_without_a_scale_the_whole_graph_has_no_faithfulness_either():
    points = tc.faithfulness_curve(curves([1.0] * 9, empty=6.0))

    assert points["estimate"].to_list() == [None] * 10


@pytest.mark.parametrize("metric", ["faithfulness", "kl"])
def test_a_curve_in_kl_rises_as_the_divergence_falls(metric):
    kl = np.linspace(4, 0.5, 9)
    metrics = curves(kl, empty=5.0, whole=0.0).with_columns(metric=pl.lit("kl"))

    points = tc.faithfulness_curve(metrics, metric=metric)

    assert points["estimate"].to_list() == pytest.approx([*(1 - kl / 5), 1])
