"""The example `lsc` is the study that it claims to be, and the manual gives its figures."""

import runpy
import tomllib
from pathlib import Path

import pytest

import tidycircuits as tc
from tidycircuits_data import studies

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def store():
    return tc.open("lsc")


def test_it_holds_every_circuit_of_its_study_with_twenty_random_ones(store):
    study = tomllib.loads(studies()["lsc"].read_text())
    asked = {
        (block["models"][0], block["method"], block["threshold"], block.get("seed", 0), draw)
        for block in study["discovery"]
        for draw in block.get("draws", study["task"]["draws"])
    }
    key = "model", "method", "threshold", "seed", "draw"

    found = store.edges.filter(kind="discovered").select(*key, "condition").unique()

    assert sorted(found.select(key).rows()) == sorted([*asked] * 5)
    assert len(store.metrics.filter(kind="random", metric="accuracy")) == 2 * 15 * 20
    assert "random" not in store.edges["kind"]
    assert "missing" not in tc.status(store)


def test_the_manual_has_the_tables_that_the_benchmark_prints(store, reference, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    script = runpy.run_path(str(ROOT / "benchmarks/replication.py"))
    tables = [*script["tables"](reference, store), script["equal_sizes_table"](reference)]

    page = (ROOT / "docs/replication.md").read_text("utf-8")

    assert [table for table in tables if table not in page] == []
