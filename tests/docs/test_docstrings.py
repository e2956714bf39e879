"""The examples in the docstrings of public functions run, and print what they show."""

import doctest
import inspect

import polars as pl
import pytest

import tidycircuits as tc

MOST_NEEDED = (
    *("open", "status", "analyze", "import_files", "export_table", "write_report"),
    *("verdict", "pair_verdicts", "power", "transfer", "faithfulness"),
    *("jaccard_gap", "circuit_size", "pairwise_overlap", "estimate_mean", "mdl_verdict"),
    "plot_estimates",
)
WITH_EXAMPLES = [name for name in tc.__all__ if ">>>" in (inspect.getdoc(getattr(tc, name)) or "")]


def test_the_functions_that_most_people_need_have_an_example():
    assert set(MOST_NEEDED) - set(WITH_EXAMPLES) == set()


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_an_example_prints_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docstring = inspect.getdoc(getattr(tc, name))
    example = doctest.DocTestParser().get_doctest(docstring, {"tc": tc, "pl": pl}, name, None, 0)

    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)

    assert result.attempted > 0
    assert result.failed == 0
