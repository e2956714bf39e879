import re
import runpy
from pathlib import Path

import pytest

import tidycircuits as tc
from designs import make_store
from tidycircuits.catalogue import ANALYSES
from tidycircuits_harness.study import read_study

ROOT = Path(__file__).parents[1]


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


def test_the_table_reference_is_current():
    assert text("docs/tables.md") == runpy.run_path(ROOT / "docs/make_tables.py")["reference"]()


def test_every_analysis_and_plot_is_listed():
    manual = "".join(map(text, ROOT.glob("docs/*.md")))
    names = [*ANALYSES, *(a.verb.__name__ for a in ANALYSES.values())]
    names += [name for name in tc.__all__ if name.startswith("plot_")]

    assert [name for name in names if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("page", ["README.md", "docs/analyses.md"])
def test_the_python_examples_run(page, tmp_path):
    store, (code,) = make_store(tmp_path, "like the paper"), blocks(page, "python")

    exec(code.replace('"runs/demo"', repr(str(store.path))), scope := {})

    assert scope["store"].edges.equals(store.edges)


def test_the_example_and_built_in_studies_are_valid(tmp_path):
    study, models = blocks("docs/studies.md", "toml")
    rest = study[study.index("[task]") :] + blocks("docs/clusters.md", "toml")[0]
    (tmp_path / "study.toml").write_text(study)
    (tmp_path / "other.toml").write_text(models + rest)
    paths = [
        *tmp_path.glob("*.toml"),
        *ROOT.glob("data/**/*.toml"),
        *ROOT.glob("benchmarks/**/*.toml"),
    ]

    assert all(study.discovery or study.mdl for study in map(read_study, paths))
