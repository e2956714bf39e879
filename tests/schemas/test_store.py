import hashlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tidycircuits as tc
from tidycircuits.core.shapes import every_edge
from tidycircuits_schemas.graph import known_graph
from tidycircuits_schemas.store import json_lists
from tidycircuits_schemas.store.circuits import circuit_row
from tidycircuits_schemas.store.entries import claims_of
from tidycircuits_schemas.tables import TABLES

FORMAT_1 = Path(__file__).parent / "format-1"
HEADER = "model,condition,draw,src,dst\n"


@pytest.fixture
def make_store(tmp_path):
    def make(name, edges="toy,a,1,input,m0\ntoy,b,1,input,logits\n", **options):
        (tmp_path / "edges.csv").write_text(HEADER + edges)
        tc.import_files(tmp_path / name, tmp_path / "edges.csv", **options)
        return tmp_path / name

    return make


def test_a_store_of_format_1_opens_whole():
    store = tc.open(FORMAT_1)

    assert tc.validate(FORMAT_1) == []
    assert {name: n for name in TABLES if (n := len(store.table(name)))} == {
        "models": 1,
        "conditions": 1,
        "prompts": 4,
        "circuits": 3,
        "edges": store.circuits.filter(kind="discovered")["n_edges"].item(),
        "scores": 46,
        "outcomes": 4,
        "metrics": 10,
    }


def test_circuits_keep_the_ids_that_format_1_gave_them():
    stored = pl.read_parquet(FORMAT_1 / "jobs" / "*" / "circuits.parquet").to_dicts()

    assert [circuit_row(row)["circuit_id"] for row in stored] == [r["circuit_id"] for r in stored]


def test_a_newer_format_is_refused_by_name(make_store):
    store = make_store("store")
    (store / "tidycircuits.json").write_text('{"format": 7}')

    with pytest.raises(tc.InputError, match="format 7, and this release reads up to format 2"):
        tc.open(store)


def test_a_store_of_format_2_opens_whole():
    """It was imported from these rows."""
    store = Path(__file__).parent / "format-2"

    metrics = tc.open(store).metrics

    expected = {(f"c{i}", f"c{j}", (11 * i + j) / 128) for i in range(11) for j in range(11)}
    assert set(metrics.select("condition", "test_condition", "value").rows()) == expected
    assert len(metrics) == 121
    assert json.loads((store / "tidycircuits.json").read_text()) == {"format": 2}
    assert tc.validate(store) == []


def test_a_store_has_format_1_until_a_job_has_many_entries(tmp_path):
    store = shutil.copytree(FORMAT_1, tmp_path / "store")
    values = np.random.default_rng(0).random(2000)
    rows = pl.DataFrame({"draw": np.arange(2000) // 50, "value": values, "metric": "accuracy"})
    rows = rows.with_columns(test_condition=pl.format("t{}", pl.int_range(2000) % 50))
    tc.import_files(store, rows.head(10), model="m", condition="few")
    assert "format 1," in tc.status(store)

    tc.import_files(store, rows, model="m", condition="many")

    (claims,) = store.glob("jobs/*/claims.json.gz")
    assert "format 2," in tc.status(store)
    assert claims.stat().st_size + claims.with_name("job.json").stat().st_size < 20 * len(rows)
    assert sorted(tc.open(store).metrics.filter(condition="many")["value"]) == sorted(values)
    assert tc.validate(store) == []
    claims.write_bytes(claims.read_bytes()[:-20])
    assert tc.validate(store)[0].startswith(f"{claims} is missing or damaged")


def test_a_long_table_of_scores_is_read_and_checked_a_circuit_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("tidycircuits_schemas.store.jobs._ROWS_PER_GROUP", 500)
    edges = every_edge(known_graph("pythia-70m"), split=False).select("src", "dst")
    cells = pl.DataFrame({"condition": list("aabb"), "draw": [1, 2, 1, 2]})
    scores = cells.join(edges, how="cross").with_columns(model=pl.lit("pythia-70m"))
    scores = scores.with_columns(score=np.random.default_rng(0).normal(size=len(scores)))
    tc.import_files(store := tmp_path / "store", scores, scores_only=True)

    for name, verb in {
        "score-correlation": tc.score_correlation,
        "overlap-by-size": tc.overlap_by_size,
        "node-ranks": tc.rank_nodes,
        "circuit": tc.pooled_circuit,
    }.items():
        assert_frame_equal(tc.analyze(store, name), verb(tc.open(store).scores))
    by_source = tc.analyze(store, "score-correlation", by="src").filter(src="m0", term="gap")
    of_one = tc.score_correlation(scores.filter(src="m0")).filter(term="gap")
    assert by_source["estimate"].item() == of_one["estimate"].item()
    assert tc.validate(store) == []
    (part,) = store.glob("jobs/*/scores.parquet")
    pl.read_parquet(part).with_columns(pl.col("score").reverse()).write_parquet(part)
    assert "changed after" in tc.validate(store)[0]


def test_copied_jobs_merge_when_they_agree_and_are_named_when_they_clash(make_store):
    store = make_store("store")
    shutil.copytree(
        make_store("same", "toy,a,1,input,m0\ntoy,c,1,m0,m1\n"), store, dirs_exist_ok=True
    )
    assert tc.open(store).edges["condition"].to_list() == ["a", "b", "c"]

    shutil.copytree(make_store("other", "toy,b,1,input,m1\n"), store, dirs_exist_ok=True)
    with pytest.raises(tc.InputError, match=r"hold different edges of .*condition b, draw 1"):
        tc.open(store)


def test_unfinished_and_stray_files_are_not_read(make_store):
    store = make_store("store")
    (job,) = (store / "jobs").iterdir()
    shutil.copytree(job, store / ".work" / "killed")
    for stray in (
        job / "._edges.parquet",
        store / "jobs" / ".DS_Store",
        store / "jobs" / "Thumbs.db",
    ):
        stray.write_bytes(b"junk")

    assert len(tc.open(store).edges) == 2
    assert tc.validate(store) == []


def test_a_failed_write_leaves_the_store_as_it_was(make_store, snapshot, monkeypatch):
    before = snapshot(store := make_store("store"))

    def fill_the_disk(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr("pyarrow.parquet.ParquetWriter.write_table", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        make_store("store", "toy,a,1,input,m1\ntoy,b,1,input,m1\n", replace=True)

    assert snapshot(store) == before


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (Path.unlink, "edges.parquet is missing or damaged"),
        (lambda p: p.write_bytes(p.read_bytes()[:99]), "edges.parquet is missing or damaged"),
        (
            lambda p: pl.read_parquet(p).with_columns(dst=pl.lit("m7")).write_parquet(p),
            "changed after",
        ),
        (lambda p: pl.read_parquet(p).drop("dst").write_parquet(p), "lacks the column dst"),
    ],
)
def test_validate_names_a_damaged_table(make_store, cli, spoil, fault):
    store = make_store("store")
    assert "is valid" in cli("validate", store).out

    spoil(*store.glob("jobs/*/edges.parquet"))

    assert fault in cli("validate", store, status=2).err


@given(
    st.lists(st.floats() | st.floats(-1e-3, 1e-3) | st.floats(width=32), min_size=1),
    st.lists(st.text() | st.none(), min_size=1),
)
def test_long_columns_are_digested_as_the_json_module_spells_them(floats, words):
    random = np.random.default_rng(len(floats))
    floats += (random.normal(size=500) * 10.0 ** random.integers(-12, 18, 500)).tolist()

    assert json_lists._arrow_prints_as_expected()
    assert json_lists.json_list(pa.chunked_array([floats], pa.float64())) == json.dumps(floats)
    assert json_lists.json_list(pa.chunked_array([words], pa.string())) == json.dumps(words)


def test_a_long_entry_has_the_digest_that_format_1_defined():
    columns = {"src": [f"é{i:04}" for i in range(3000)], "dst": ["m0"] * 3000}
    columns |= {"port": ["joint"] * 3000, "score": np.geomspace(1e-9, 5, 3000).tolist()}
    rows = pa.table(columns | {"circuit_id": ["x"] * 3000, "meaning": [None] * 3000})

    expected = hashlib.sha256(json.dumps(columns, sort_keys=True).encode()).hexdigest()[:16]
    assert claims_of({"scores": rows}) == {'["scores", "x"]': expected}


def test_the_docs_read_a_store_from_duckdb_and_pandas():
    page = (Path(__file__).parents[2] / "docs/store.md").read_text(encoding="utf-8")
    page = page.replace("runs/demo", FORMAT_1.as_posix())
    sql, python = (
        re.search(f"```{name}\n(.*?)```", page, re.DOTALL)[1] for name in ("sql", "python")
    )
    columns = ["model", "condition", "draw", "test_condition", "metric", "value"]

    exec(python, scope := {})

    expected = sorted(tc.open(FORMAT_1).metrics.filter(kind="discovered").select(columns).rows())
    assert len(expected) == 5
    assert sorted(duckdb.sql(sql).fetchall()) == expected
    assert (
        sorted(map(tuple, scope["metrics"].query("kind == 'discovered'")[columns].values))
        == expected
    )


def test_reading_a_store_imports_nothing_heavy():
    script = """
import sys
from pathlib import Path
from tidycircuits_schemas.store.disk import DiskStore
store = DiskStore(Path(sys.argv[1]))
assert all(len(store.read(name)) for name in ("circuits", "edges", "metrics"))
print(*{"filelock", "pandas", "pyarrow.compute", "tidycircuits_schemas.reading"} & set(sys.modules))
"""
    store = Path(__file__).parent / "format-1"

    assert subprocess.check_output([sys.executable, "-c", script, store], text=True).split() == []
