"""Flat tables on their way into a store."""

import tempfile
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tidycircuits as tc
from tidycircuits_schemas.tables import TABLES

METRICS = "model,condition,draw,test_condition,metric,value\n"
METRICS += "toy,né,1,né,accuracy,0.5\ntoy,007,2,né,kl,1.25\n"
EDGES = "model,condition,draw,src,dst\n"


def imported(folder, content, name="table.csv", **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    tc.import_files(folder / "store", folder / name, **options)
    return tc.open(folder / "store")


@pytest.mark.parametrize(
    "content",
    [
        METRICS,
        METRICS.replace("\n", "\r\n").encode("utf-8-sig"),
        METRICS.encode("cp1252"),
        METRICS.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + METRICS.replace(",", ";").replace(".", ","),
        "My results,,,,,\n,,,,,\n" + METRICS.replace("\n", "\n\n") + ",,,,,\n",
        METRICS.replace("test_condition", " Test Condition ").replace("model", "MODEL"),
        METRICS.replace(",1,", ",draw_1,").replace(",2,", ",2.0,").replace("kl", "KL"),
        METRICS.replace(",", ", ").replace("0.5", "50%"),
        METRICS.replace("model", ",model").replace("toy", "0,toy"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    rows = imported(tmp_path, content).metrics

    columns = ["condition", "draw", "test_condition", "test_draw", "metric", "value", "ablation"]
    assert rows.select(columns).rows() == [
        ("007", 2, "né", 2, "kl", 1.25, "resample"),
        ("né", 1, "né", 1, "accuracy", 0.5, "resample"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (EDGES + "toy,a,1,input,m0\ntoy,a,1,head3,m1\n", "line 3: unknown node 'head3'"),
        (
            EDGES + "pythia-70m,a,1,input,a6.h0\n",
            "line 2: unknown node 'a6.h0'; the model has 6 layers",
        ),
        (EDGES + "toy,a,1,m2,a1.h0\n", "line 2: m2 -> a1.h0 is a backward edge"),
        (EDGES + "pythia-70m,a,1,a2.h0,m2\n", "in parallel"),
        (EDGES + "toy,a,1,input,m0\n\ntoy,a,1,input,m0\n", "line 4: duplicate key"),
        (EDGES + "toy,a,first,input,m0\n", "line 2: draw is 'first', but must be a whole number"),
        (EDGES + "toy,a,1,,m0\n", "line 2: src is empty"),
        (EDGES + "toy,a,1,input,m0,m1\n", "line 2: 6 cells under 5 headings"),
        ("condition,draw,src,dst\na,1,input,m0\n", "pass --model"),
        ("model,condition,src,dst\ntoy,a,input,m0\n", "pass --draw"),
        ("model,condition,draw,src,dst,port\ntoy,a,1,input,m0,q\n", "only heads have"),
        (
            "model,condition,draw,src,dst,port\ntoy,a,1,input,a0.h0,q\ntoy,a,1,input,a0.h1,\n",
            "mixes",
        ),
        (METRICS.replace("0.5", "NaN"), "line 2: value is NaN"),
        (METRICS.replace("0.5", "50"), "line 2: accuracy is 50.0, but must be a fraction"),
        (METRICS.replace("1.25", '"1,250"'), "line 3: value is '1,250'"),
        (METRICS.replace("accuracy", "acuracy"), "did you mean 'accuracy'?"),
        (
            "condition,draw,split,prompt,clean,corrupt,answer\na,1,test,0,1 2 3,1 2,4\n",
            "line 2 has 3 and 2",
        ),
        (EDGES + "toy,Z,1,input,m0\n", "line 2: the condition 'Z' differs from the store's 'z'"),
        ("alpha,beta\n1,2\n", "cannot tell which table"),
        ("", "empty"),
        (b"PAR1 and no more", "not a readable Parquet file"),
    ],
)
def test_a_bad_file_is_named_with_place_and_cause_and_nothing_is_imported(
    tmp_path, cli, snapshot, content, message
):
    store = imported(tmp_path, EDGES + "toy,z,1,input,m0\n").path
    (tmp_path / "good.csv").write_text(EDGES + "toy,y,1,input,m0\n")
    (tmp_path / "bad.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    before = snapshot(store)

    error = cli("import", store, tmp_path / "good.csv", tmp_path / "bad.csv", status=2).err

    assert "bad.csv" in error
    assert message in error
    assert len(error.splitlines()) == 1
    assert snapshot(store) == before


def test_another_encoding_is_named_by_the_user_and_a_guess_is_told(cli, tmp_path):
    (file := tmp_path / "edges.csv").write_bytes(f"{EDGES}toy,低频,1,input,m0\n".encode("gbk"))

    assert "read as Windows-1252" in cli("import", tmp_path / "guess", file).out
    cli("import", tmp_path / "store", file, "--encoding", "gbk")

    assert tc.open(tmp_path / "store").edges["condition"].item() == "低频"


def test_a_column_of_flags_that_marks_nothing_is_an_empty_circuit(tmp_path):
    store = imported(tmp_path, "model,condition,draw,src,dst,kept\ntoy,a,1,input,m0,\n")

    assert store.circuits["n_edges"].item() == 0


def test_importing_twice_changes_nothing_and_other_rows_need_replace(tmp_path, snapshot):
    both = EDGES + "toy,a,1,input,m0\ntoy,b,1,input,m1\n"
    before = snapshot(imported(tmp_path, both).path)

    imported(tmp_path, EDGES + "toy,b,1,input,m1\n", "part.csv")
    with pytest.raises(tc.InputError, match=r"condition b, draw 1\): they come from table.csv"):
        imported(tmp_path, EDGES + "toy,b,1,input,m2\n", "new.csv")
    assert snapshot(tmp_path / "store") == before

    store = imported(tmp_path, EDGES + "toy,b,1,input,m2\ntoy,b,1,m2,logits\n", replace=True)
    assert store.edges.select("condition", "dst").rows() == [
        ("a", "m0"),
        ("b", "m2"),
        ("b", "logits"),
    ]
    assert store.circuits["n_edges"].to_list() == [1, 2]


def test_tables_imported_apart_meet_and_flags_fill_only_what_is_absent(tmp_path, cli):
    assert imported(tmp_path, METRICS).circuits["n_edges"].to_list() == [None, None]

    store = imported(tmp_path, "src,dst\ninput,m0\n", model="toy", condition="né", draw=1)

    assert store.circuits.select("condition", "n_edges").rows() == [("007", None), ("né", 1)]
    with pytest.raises(tc.InputError, match=r"disagrees with `model='other'`"):
        imported(tmp_path, METRICS, model="other")
    error = cli("import", store.path, tmp_path / "table.csv", "--model", "other", status=2).err
    assert "disagrees with --model other" in error


def test_metrics_come_first_outcomes_fill_in_and_validate_reports_disagreement(tmp_path):
    header = "model,condition,draw,test_condition,prompt,correct,prob\n"
    imported(tmp_path, header + "toy,né,1,né,0,TRUE,0.75\ntoy,né,1,né,1,yes,0.25\n")

    store = imported(tmp_path, METRICS)

    values = store.metrics.filter(draw=1).select("metric", "value").rows()
    assert values == [("accuracy", 0.5), ("prob", 0.5)]
    (fault,) = tc.validate(store.path)
    assert "metrics has 0.5000, but outcomes average 1.0000" in fault


labels = (
    st.text(st.sampled_from(list("ab =+-@'\";,<$é语\n")), min_size=1, max_size=5)
    .map(str.strip)
    .filter(bool)
)


@given(
    conditions=st.lists(labels, min_size=1, max_size=3, unique=True), threshold=st.floats(1e-9, 1)
)
def test_export_then_import_is_the_identity(conditions, threshold):
    circuit = {"model": "toy", "threshold": threshold, "condition": conditions, "draw": 1}
    tables = [
        circuit | {"src": "input", "dst": "m0"},
        circuit | {"test_condition": conditions, "metric": "logit_diff", "value": -threshold},
        circuit | {"draw": 2, "kind": "discovered", "n_edges": 0},
        {"condition": conditions, "rank": 1, "language": conditions},
        {"condition": conditions, "draw": 1, "split": "test", "prompt": 7, "answer": 3}
        | dict.fromkeys(["clean", "corrupt"], [[0, 12]] * len(conditions)),
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for i, table in enumerate(tables):
            pl.DataFrame(table).write_parquet(folder / f"{i}.parquet")
        tc.import_files(folder / "first", sorted(folder.glob("*.parquet")))
        first = tc.open(folder / "first")
        filled = [table for table in TABLES if first.n_rows(table)]
        for kind in ("csv", "parquet"):
            for table in filled:
                tc.export_table(first, table, folder / "out" / f"{table}.{kind}")
            tc.import_files(folder / kind, sorted(folder.glob(f"out/*.{kind}")))
            for table in filled:
                assert_frame_equal(
                    tc.open(folder / kind).table(table), first.table(table), check_exact=True
                )
        cells = pl.read_csv(folder / "out" / "edges.csv", infer_schema=False)["condition"]
        assert not cells.str.contains("^[=+@-]").any()
