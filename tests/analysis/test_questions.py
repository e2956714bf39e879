"""The records of the questions are sound, and `analyze` holds its callers to them."""

import runpy
import subprocess
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

import tidycircuits as tc
from possible import RANGES
from tidycircuits.questions.analyzing import HOW_TO_GET
from tidycircuits.questions.catalogue import ANALYSES, KINDS

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def store():
    return tc.open("two-route")


def test_no_two_questions_share_a_name():
    assert len(ANALYSES) == sum(map(len, KINDS.values()))


def test_each_record_names_things_that_exist():
    for question in ANALYSES.values():
        assert getattr(tc, question.verb.__name__) is question.verb
        assert question.needs in HOW_TO_GET
        assert question.defaults.keys() <= question.options.keys()
        if question.plot:
            assert question.plot.function in tc.__all__
        if question.report:
            assert bool(question.report.caption) == bool(question.plot)
            assert question.report.requires or not question.report.needs_several
    assert {name.partition(":")[0] for name in RANGES} <= ANALYSES.keys()


def test_an_option_has_one_type_in_all_analyses_since_they_share_its_flag():
    types = defaultdict(set)
    for question in ANALYSES.values():
        for option in question.options.values():
            types[option.name].add(option.types)

    assert [name for name in types if len(types[name]) > 1] == []


def test_the_manuals_tables_are_current_and_hold_every_question():
    page = (DOCS / "verbs.md").read_text("utf-8")

    assert runpy.run_path(DOCS / "make_tables.py")["with_questions"](page) == page
    assert [name for name in ANALYSES if f"| `{name}`" not in page] == []


def test_an_analysis_loads_no_plotting_library():
    code = "import sys, tidycircuits as tc; tc.analyze('two-route', 'size'); print(*sys.modules)"

    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)

    assert not {"plotnine", "matplotlib"} & set(done.stdout.split())


def test_a_store_may_be_open_or_a_path_or_a_name_and_nothing_else(store, tmp_path):
    for named in (store.path, "two-route"):
        assert_frame_equal(tc.analyze(named, "size"), tc.analyze(store, "size"))
    with pytest.raises(tc.InputError, match="expected a store"):
        tc.analyze(store.edges, "size")
    with pytest.raises(tc.InputError, match="expected a store"):
        tc.write_report(None, tmp_path / "report.html")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("verdict", {"margn": 0.1}, r"takes no `margn`; did you mean `margin`\?"),
        ("size", {"top": 3}, "takes no `top`; that is for .*hubs; size takes `by`, `kind`"),
        ("size", {"zzz": 3}, "no `zzz`; size takes `by`, `kind`, `conf_level`, `across`, `size`"),
        ("mean", {}, "the analysis mean needs `value`"),
        ("spearman", {"x": ["kl", "n_edges"]}, "`x` takes one name .* several in simpson"),
    ],
)
def test_a_wrong_option_is_named_with_the_alternative(store, name, options, message):
    with pytest.raises(tc.InputError, match=message):
        tc.analyze(store, name, **options)


def test_an_option_that_does_nothing_is_logged_and_stops_no_program(store, caplog):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        rows = tc.analyze(store, "size", seed=1, as_published=True)
    tc.analyze(store, "size", as_published=False)
    tc.analyze(store, "jaccard", seed=1, as_published=True)

    assert_frame_equal(rows, tc.analyze(store, "size"))
    assert [message.partition(":")[0] for message in caplog.messages] == [
        "`seed` does nothing",
        "`as_published` does nothing",
    ]
