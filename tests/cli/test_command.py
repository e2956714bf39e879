import json
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

from designs import edge_frame, metric_frame, random_circuits, random_results
from tidycircuits_cli.arguments import parser
from tidycircuits_data import demo_prompts

WITHOUT_THE_HARNESS = """
import sys
from importlib.machinery import PathFinder

class Without(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        absent = name in ("torch", "transformers", "transformer_lens", "pydantic", "tqdm")
        return None if absent else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = Without
from tidycircuits_cli import main

assert main(["import", "store", "edges.csv", "metrics.csv"]) == 0
assert main(["analyze", "store", "verdict"]) == 0
assert main(["report", "store", "-o", "report.html"]) == 0
assert main(["demo"]) == 2
"""


@pytest.fixture
def files(tmp_path):
    edge_frame(random_circuits(specific=0.6)).write_csv(tmp_path / "edges.csv")
    metric_frame(random_results()).write_csv(tmp_path / "metrics.csv")
    return tmp_path / "edges.csv", tmp_path / "metrics.csv"


def test_the_analysis_runs_with_torch_absent(files, tmp_path):
    command = [sys.executable, "-c", WITHOUT_THE_HARNESS]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "phantom" in done.stdout
    assert "this needs the harness" in done.stderr
    assert "We call that a phantom" in (tmp_path / "report.html").read_text()


def test_a_plain_install_asks_for_no_part_of_the_harness():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]

    assert not [
        name for name in project["dependencies"] if name.startswith(("torch", "transformer"))
    ]


def test_help_loads_no_heavy_package():
    command = [sys.executable, "-X", "importtime", "-m", "tidycircuits_cli", "extract", "--help"]

    done = subprocess.run(command, capture_output=True, text=True, check=True)

    assert "example:" in done.stdout
    assert not [name for name in ("numpy", "polars", "pyarrow", "torch") if name in done.stderr]


def test_every_command_has_an_example_that_it_accepts():
    (commands,) = (a.choices for a in parser()._actions if isinstance(a.choices, dict))

    for name, command in commands.items():
        program, *arguments = shlex.split(command.format_help().split("example:")[1])
        assert (program, arguments[0]) == ("tidycircuits", name)
        assert parser().parse_args(arguments).run.__name__.rstrip("_") == name


def test_a_wide_result_gives_its_constant_columns_once(cli):
    printed = cli("power", "--gap", 0.02, "--pair-sd", 0.03, "--n-simulations", 20).out

    assert "pair_sd" not in printed.splitlines()[0]
    assert "pair_sd 0.03" in " ".join(printed.split())
    assert printed.splitlines()[0].split()[:2] == ["n_draws", "term"]


def test_a_report_takes_the_margin_of_its_verdict(files, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("tidycircuits.report.render.draw", lambda plot: b"<svg/>")
    cli("import", tmp_path / "store", *files)

    cli("report", tmp_path / "store", "-o", tmp_path / "report.html", "--margin", 0.001)

    page = (tmp_path / "report.html").read_text()
    assert "Verdict: inconclusive" in page
    assert "&#34;verdict&#34;, margin=0.001)" in page


def test_formats_agree_and_an_empty_table_exports_as_its_header(files, cli, tmp_path):
    store = tmp_path / "store"
    cli("import", store, *files)

    rows = json.loads(cli("analyze", store, "jaccard", "--format", "json").out)
    cli("export", store, "prompts", "-o", tmp_path / "prompts.csv")

    assert [row["term"] for row in rows] == ["within", "between", "gap"]
    assert f"{rows[2]['estimate']:.4g}" in cli("analyze", store, "jaccard").out
    assert repr(rows[2]["estimate"]) in cli("analyze", store, "jaccard", "--format", "csv").out
    header = "condition,draw,split,prompt,clean,corrupt,answer,wrong,answers,wrongs,two_way,unit\n"
    assert (tmp_path / "prompts.csv").read_text() == header


def test_status_names_what_is_missing(cli, tmp_path):
    circuits = random_circuits(2, 2)
    del circuits["c1", 2]
    edge_frame(circuits).write_csv(tmp_path / "edges.csv")
    metric_frame(random_results(2, 1))[1:].write_csv(tmp_path / "metrics.csv")
    cli("import", tmp_path / "store", tmp_path / "edges.csv", tmp_path / "metrics.csv")

    status = cli("status", tmp_path / "store").out

    assert "3 of 4 circuits" in status
    assert "no circuit: condition c1, draw 2\n" in status
    assert "3 of 6 evaluations" in status
    assert "not evaluated: condition c0, draw 1, test_condition c0;" in status


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("status .", "is not a tidycircuits store"),
        ("import . edges.csv", "is not a tidycircuits store"),
        ("extract demo --store .", "is not a tidycircuits store"),
        ("extract absent.toml --store new", "the built-in studies are demo"),
        ("validate absent", "no such store"),
        ("import new absent.csv", "absent.csv: no such file"),
        ("export store edge -o out.csv", "did you mean 'edges'?"),
        ("export store edges -o out.xls", "must end in .csv or .parquet"),
        ("report store -o store", "is a folder"),
        ("analyze store jacard", "did you mean 'jaccard'?"),
        ("analyze store transfer", "has no metrics; evaluate the circuits"),
        ("analyze store jaccard --margin 0.1", "takes no --margin"),
        ("analyze store verdict --margin 5", "margin is 5.0"),
        ("analyze store verdict --ablation zeros", "did you mean 'zero'?"),
    ],
)
def test_a_slip_gets_one_line_and_status_2(
    files, cli, snapshot, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    cli("import", "store", "edges.csv")
    before = snapshot(tmp_path)

    output = cli(*arguments.split(), status=2)

    assert message in output.err
    assert (output.out, len(output.err.splitlines())) == ("", 1)
    assert snapshot(tmp_path) == before


def test_the_demo_compares_its_prompts_prints_the_verdict_and_writes_a_report(
    cli, tmp_path, monkeypatch, reference
):
    """The real demo, on Pythia-70m, cut to a few prompts of two conditions and to one size."""
    rows = pl.read_csv(demo_prompts()).filter(pl.col("condition") != "things")
    rows.group_by("condition").head(20).write_csv(tmp_path / "demo.csv")
    monkeypatch.setattr("tidycircuits_cli.comparing.demo_prompts", lambda: tmp_path / "demo.csv")
    monkeypatch.setattr("tidycircuits_harness.comparison._MULTIPLES", [1.0])
    monkeypatch.setattr("tidycircuits.report.render.draw", lambda plot: b"<svg/>")

    output = cli("demo", "--store", tmp_path / "store")

    assert "copying and people: genuine" in output.out
    assert "Which heads and MLPs differ?" in (tmp_path / "store" / "report.html").read_text()
