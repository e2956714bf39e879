"""Verbs, plots and imports take the frames of pandas and Arrow as they take those of Polars."""

from inspect import signature

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tidycircuits as tc
from tidycircuits.questions.analyzing import _arguments
from tidycircuits.questions.catalogue import ANALYSES

FORMS = {
    "pandas": lambda rows: rows.to_pandas().iloc[::-1].iloc[::-1].set_axis([7] * len(rows)),
    "arrow": pl.DataFrame.to_arrow,
}
QUICK = {"n_simulations": 5, "n_draws": [3], "n_resamples": 99, "n_permutations": 99}
REQUIRED = {"value": "n_edges", "x": "n_edges", "y": "accuracy", "margin": 0.1}


@pytest.fixture(scope="module")
def store():
    return tc.open("two-route")


@pytest.mark.parametrize(
    "name", [n for n, q in ANALYSES.items() if "store" not in signature(q.verb).parameters]
)
def test_a_verb_gives_the_same_rows_for_each_kind_of_frame(store, name):
    question = ANALYSES[name]
    options = {key: value for key, value in QUICK.items() if key in question.options}
    options |= {
        key: REQUIRED[key] for key, o in question.options.items() if o.required and key in REQUIRED
    }

    def result(form):
        try:
            arguments = _arguments(store, question, options)
            frames = {k: v.lazy().collect() for k, v in arguments.items() if hasattr(v, "lazy")}
            return question.verb(**arguments | {key: form(rows) for key, rows in frames.items()})
        except tc.InputError as error:
            return pl.DataFrame({"error": [str(error)]})

    expected = result(lambda rows: rows)
    for form in FORMS.values():
        assert_frame_equal(result(form), expected)


@pytest.mark.parametrize("form", [*FORMS.values(), pl.DataFrame.lazy, pl.DataFrame.to_dicts])
def test_frames_are_imported_as_their_files_are(store, tmp_path, form):
    edges = store.edges.filter(kind="discovered")
    metrics = store.table("metrics").filter(kind="discovered")

    read = tc.import_files(tmp_path, [form(edges), form(metrics)])

    assert read.select("file", "table").rows() == [("frame 1", "edges"), ("frame 2", "metrics")]
    assert_frame_equal(tc.open(tmp_path).edges, edges)
    assert_frame_equal(tc.open(tmp_path).table("metrics"), metrics)


def test_a_slip_in_a_frame_is_named_by_its_row(tmp_path):
    edges = pl.DataFrame({"src": ["input", "m1"], "dst": ["m0", "m0"]}).to_pandas()

    with pytest.raises(tc.InputError, match="the frame, row 2: m1 -> m0 is a backward edge"):
        tc.import_files(tmp_path, edges, model="gpt2", condition="a", draw=1)
    edges["draw"] = [1, "one"]
    with pytest.raises(tc.InputError, match="not a table with one type in each column"):
        tc.import_files(tmp_path, edges, model="gpt2", condition="a")


@pytest.mark.parametrize("form", FORMS.values())
def test_plots_take_them_too(store, form):
    for name in ("verdict", "pair-verdicts", "jaccard", "size", "transfer-matrix"):
        plot, rows = ANALYSES[name].plot, tc.analyze(store, name)
        assert_frame_equal(plot.of(form(rows)).data, plot.of(rows).data)
