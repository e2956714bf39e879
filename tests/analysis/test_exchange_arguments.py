"""What import, export and their kin take as a store, and how their messages name an argument."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import tidycircuits as tc
from circuit_files import SCORED, SELECTIONS, eap_json, prune_scores, saved, scores
from tidycircuits.io import maintenance

CELL = {"model": "toy", "condition": "a", "draw": 1}
EDGES = "model,condition,draw,src,dst\npythia-14m,a,1,input,m0\npythia-14m,a,2,input,m1\n"
PLAIN = "src,dst\ninput,m0\n"
NO_INPUTS = '[["m0", "resid_post"]]'
LLAMA = '[["embeds", "a0.h1.k"]]'
BY_POSITION = saved({hook: t[None] for hook, t in prune_scores(scores()).items()})


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store():
    Path("edges.csv").write_text(EDGES)
    tc.import_files("store", "edges.csv")
    return tc.open("store")


def as_flags(options):
    flags = []
    for name, value in options.items():
        if name == "columns":
            flags += ["--column", *(f"{ours}={theirs}" for ours, theirs in value.items())]
        elif name == "values":
            flags += ["--set", *(f"{column}={v}" for column, v in value.items())]
        elif value is not None:
            flags.append("--" + name.replace("_", "-"))
            if isinstance(value, list | tuple):
                flags += value
            elif value is not True:
                flags.append(value)
    return flags


REFUSALS = [
    (PLAIN, {"top_k": 0}, "`top_k` is 0", "--top-k is 0"),
    (PLAIN, {"threshold": float("inf")}, "`threshold` must", "--threshold must"),
    (PLAIN, {"top_k": 1, "scores_only": True}, "`scores_only` selects", "--scores-only selects"),
    (PLAIN, {"top_k": 1}, "`top_k` and `threshold` select", "--top-k and --threshold select"),
    (PLAIN, {"input_edges": "some"}, "value of `input_edges`", "value of --input-edges"),
    (PLAIN, {"columns": {"port": "x"}}, "`columns={'port': 'x'}`:", "--column port=x:"),
    (PLAIN, {"order": []}, "`order=[first, second, ...]`", "--order FIRST SECOND ..."),
    (PLAIN, {"pattern": "{condition}.dat"}, "an argument gives", "a flag gives"),
    (SCORED["CSV"], {}, "pass `table='edges'`", "pass --table edges"),
    (SCORED["CSV"], {}, "or `scores_only=True`", "or --scores-only"),
    (SCORED["CSV"], {"top_k": 99}, "`top_k` is 99", "--top-k is 99"),
    (SELECTIONS["auto-circuit ACDC, torch"], {"top_k": 3}, "so `top_k` can", "so --top-k can"),
    (BY_POSITION, {}, "`merge_positions=True`", "--merge-positions"),
    (NO_INPUTS, {}, "`input_edges='listed'`", "--input-edges listed"),
    (NO_INPUTS, {"input_edges": "all"}, "`shape=(layers, heads", "--shape LAYERS HEADS"),
    (LLAMA, {}, "pass `kv_groups`", "pass --kv-groups"),
    (LLAMA, {"kv_groups": 3, "shape": (1, 4, "serial")}, "`kv_groups` is 3", "--kv-groups is 3"),
    (eap_json(), {"draw": None}, "pass `draw`, or", "pass --draw, or"),
    (eap_json(), {"draw": None}, "`pattern='{condition}/", "--pattern '{condition}/"),
    (eap_json(), {"draw": None, "values": {"seed": 1}}, "`draw=1`", "--draw 1"),
    (
        "src,dst,method\ninput,m0,x\ninput,m0,X\n",
        {},
        "`distinct_labels=True`",
        "--distinct-labels",
    ),
]


@pytest.mark.parametrize(
    ("content", "options", "in_python", "in_command"), REFUSALS, ids=[r[-1] for r in REFUSALS]
)
def test_a_refusal_names_arguments_in_python_and_flags_in_the_command(
    cli, content, options, in_python, in_command
):
    Path("b.dat").write_bytes(content if isinstance(content, bytes) else content.encode())

    with pytest.raises(tc.InputError) as error:
        tc.import_files("store", "b.dat", **CELL | options)

    assert in_python in str(error.value)
    assert "--" not in str(error.value)
    assert in_command in cli("import", "store", "b.dat", *as_flags(CELL | options), status=2).err


def test_notes_name_arguments_in_python_and_flags_in_the_command(cli):
    Path("split.json").write_text(eap_json())
    Path("joint.csv").write_text("method,src,dst\nother,input,a0.h0\n")
    Path("results.csv").write_text("variant,test_condition,accuracy\né,a,1\n", "cp1252")
    files = ["split.json", "joint.csv", "results.csv"]

    read = tc.import_files("python", files, **CELL)
    printed = cli("import", "command", *files, *as_flags(CELL))

    in_python = " ".join([*read["format"].drop_nulls(), *read["notes"].drop_nulls()])
    for argument, flag in [
        ("(see `encoding`)", "(see --encoding)"),
        ("`collapse_ports=True, replace=True`", "--collapse-ports --replace"),
        ("tc.remove_import(store, 'import-", "tidycircuits remove STORE import-"),
    ]:
        assert argument in in_python
        assert flag in printed.out + printed.err
    assert "--" not in in_python


def test_results_that_miss_their_edges_are_told_the_values_to_give():
    Path("circuit.json").write_text(eap_json())
    Path("results.csv").write_text("test_condition,accuracy\na,1\n")

    read = tc.import_files("store", ["circuit.json", "results.csv"], top_k=9, **CELL)

    assert "`values={'size': 9, 'selection': 'magnitude'}`" in " ".join(read["notes"].drop_nulls())


def test_export_names_arguments_in_python_and_flags_in_the_command(store, cli):
    with pytest.raises(tc.InputError, match=r"`where={'draw': 'x'}`: that column holds"):
        tc.export_table(store, "edges", "out.csv", where={"draw": "x"})
    with pytest.raises(tc.InputError, match="keep only the rows whose draw is 2"):
        tc.export_table(store, "edges", "out.json")

    command = ["export", "store", "edges", "-o", "out.json"]
    assert "--where draw=x: that" in cli(*command, "--where", "draw=x", status=2).err
    assert "choose one with --where draw=2" in cli(*command, status=2).err


@pytest.mark.parametrize("form", [tc.open, str, Path])
def test_a_store_and_its_path_are_taken_alike(store, form):
    given = form("store")
    (first,) = (job["id"] for job in store.jobs)
    Path("more.csv").write_text(EDGES.replace(",a,", ",b,"))

    assert tc.validate(given) == []
    assert pl.read_parquet(*tc.export_table(given, "edges", "out.parquet")).equals(store.edges)
    assert tc.export_circuits(given, "{draw}.json") == [Path("1.json"), Path("2.json")]
    tc.copy_store(given, "copy")
    tc.import_files(given, "more.csv")
    tc.remove_import(given, first)

    assert tc.open("copy").edges.equals(store.edges)
    assert tc.open("store").edges["condition"].to_list() == ["b", "b"]


@pytest.mark.parametrize(
    "call",
    [
        lambda wrong: tc.import_files(wrong, "edges.csv"),
        lambda wrong: tc.remove_import(wrong, "name"),
        lambda wrong: tc.copy_store(wrong, "copy"),
        lambda wrong: tc.export_table(wrong, "edges", "out.csv"),
        lambda wrong: tc.export_table("store", "edges", wrong),
        lambda wrong: tc.export_circuits("store", wrong),
        tc.validate,
    ],
)
@pytest.mark.parametrize("wrong", [None, pl.DataFrame({"src": ["input"]})], ids=["none", "frame"])
def test_a_wrong_type_is_named(store, call, wrong):
    with pytest.raises(tc.InputError, match=f"expected .*, not {type(wrong).__name__}"):
        call(wrong)


@pytest.mark.parametrize("wrong", [None, 3])
def test_what_is_neither_file_nor_frame_is_not_imported(store, wrong):
    with pytest.raises(tc.InputError, match=f"expected .*, not {type(wrong).__name__}"):
        tc.import_files("store", wrong)


def test_an_example_store_is_never_changed(store, cli, snapshot, monkeypatch):
    """A copy stands in for the example, so that a failure cannot harm the package."""
    assert tc.open("two-route").path in maintenance.examples().values()
    example = Path(shutil.copytree("store", "example"))
    monkeypatch.setattr(maintenance, "examples", lambda: {"two-route": example})
    Path("more.csv").write_text(EDGES.replace(",a,", ",b,"))
    before = snapshot(example)

    with pytest.raises(tc.InputError, match=r"tc.copy_store\('two-route', folder\)"):
        tc.import_files(tc.open(example), "more.csv")
    with pytest.raises(tc.InputError, match="cannot be changed"):
        tc.remove_import(example.absolute(), store.jobs[0]["id"])
    assert "tidycircuits copy two-route" in cli("import", example, "more.csv", status=2).err

    assert snapshot(example) == before
