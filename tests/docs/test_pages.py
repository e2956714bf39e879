"""The manual is complete and current, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

import tidycircuits as tc
from tidycircuits.questions.catalogue import ANALYSES
from tidycircuits_data import examples, studies
from tidycircuits_harness.study.file import read_study

ROOT = Path(__file__).parents[2]
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def test_the_table_reference_is_current():
    assert (
        PAGES[ROOT / "docs/tables.md"]
        == runpy.run_path(ROOT / "docs/make_tables.py")["reference"]()
    )


def test_every_analysis_plot_example_and_page_is_listed():
    manual = "".join(PAGES.values())
    names = [*ANALYSES, *(a.verb.__name__ for a in ANALYSES.values()), *examples(), *studies()]
    names += [name for name in tc.__all__ if name.startswith("plot_")]
    linked = re.findall(r"\(docs/([\w-]+\.md)", PAGES[ROOT / "README.md"])

    assert [name for name in names if f"`{name}`" not in manual] == []
    assert {path.name for path in PAGES} == {"README.md", *linked}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_links_and_scripts_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (page.parent / target).resolve() if target else page
        headings = re.findall(r"(?m)^#+ (.*)", PAGES.get(path, ""))
        anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
        assert path.exists()
        assert anchor in ["", *anchors]
    for script in re.findall(r"(?:benchmarks|data|docs|tests)/[\w/-]+\.(?:py|toml)", PAGES[page]):
        assert (ROOT / script).exists()


def test_the_built_in_and_benchmark_studies_are_valid():
    paths = [*studies().values(), *ROOT.glob("benchmarks/**/*.toml")]

    assert all(study.discovery or study.mdl for study in map(read_study, paths))
