"""The flags that come from the verbs' signatures, and their help."""

import inspect
import re
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from typing import Literal

import polars as pl
import pytest

import tidycircuits as tc
from tidycircuits.questions.catalogue import ANALYSES
from tidycircuits_cli.arguments import parser
from tidycircuits_cli.flags import add_flags_of


@pytest.fixture(scope="module")
def analyze_parser():
    return parser("analyze")


@pytest.fixture
def help_of(analyze_parser, capsys):
    def printed(*arguments):
        with pytest.raises(SystemExit, match="0"):
            analyze_parser.parse_args(["analyze", *arguments, "--help"])
        return capsys.readouterr().out

    return printed


def flags_in(text):
    return set(re.findall(r"(?m)^  (?:-\w(?: FILE)?, )?(--[\w-]+)", text))


def test_a_signature_is_all_that_flags_need():
    def verb(
        edges: pl.DataFrame,
        *,
        depth: int = 2,
        cut_off: float | Literal["auto"] = "auto",
        widths: Sequence[float] | None = None,
        strict: bool = False,
        score: Callable[[float], float] = abs,
    ): ...

    flags = ArgumentParser()
    add_flags_of(flags, verb)

    parsed = flags.parse_args(["--depth", "3", "--cut-off", ".5", "--widths", "1", "2", "--strict"])
    assert vars(parsed) == {"depth": 3, "cut_off": 0.5, "widths": [1, 2], "strict": True}
    assert "auto (default: auto)" in flags.format_help()


def test_an_analysis_explains_its_verb_and_only_its_own_flags(help_of):
    text = help_of("lsc", "hubs")

    assert inspect.getdoc(tc.hubs) in text
    own = {"--measure", "--top", "--by", "--kind", "--conf-level", "--size", "--across"}
    assert flags_in(text) == own | {"--fdr", "--format", "--output"}


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("size", "of intervals (default: 0.95)"),
        ("equivalence", "of intervals (default: 0.9)"),
        ("equivalence", "of equivalence (required)"),
        ("wilcoxon", "unit of replication (default: draw)"),
        ("bimodality", "(default: prob)"),
    ],
)
def test_the_help_gives_the_default_of_that_analysis(help_of, name, line):
    assert line in " ".join(help_of("lsc", name).split())


def test_the_commands_help_lists_the_flags_of_all_analyses(help_of):
    of_each = [flags_in(help_of("lsc", name)) for name in ANALYSES]

    assert flags_in(help_of()) == {"--help"}.union(*of_each)


@pytest.mark.parametrize(
    ("flag", "options"),
    [
        ("--unit draw", {"unit": "draw"}),
        ("--levels low high", {"levels": ["low", "high"]}),
        ("--size-range 0.1 0.2", {"size_range": [0.1, 0.2]}),
        ("--at-least 3", {"at_least": 3}),
        ("--at-least any", {"at_least": "any"}),
        ("--as-published", {"as_published": True}),
    ],
)
@pytest.mark.parametrize("line", ["{} lsc mean", "lsc {} mean", "lsc mean {}"])
def test_a_flag_may_stand_anywhere(analyze_parser, line, flag, options):
    parsed = vars(analyze_parser.parse_args(["analyze", *line.format(flag).split()]))

    assert options.items() <= parsed.items()
    assert parsed["analysis"] == "mean"


def test_a_flag_that_the_verb_lacks_is_refused_with_those_that_it_has(cli):
    error = cli("analyze", "two-route", "size", "--top", 3, status=2).err

    assert "takes no --top; that is for " in error
    assert "hubs; size takes --by, --kind, --conf-level" in error


def test_a_misspelt_flag_is_refused_with_the_near_spelling(analyze_parser, capsys):
    with pytest.raises(SystemExit, match="2"):
        analyze_parser.parse_args(["analyze", "lsc", "verdict", "--margn", "0.1"])

    assert "did you mean --margin?" in capsys.readouterr().err


def test_a_flag_that_does_nothing_gets_a_note_and_changes_no_output(cli):
    plain = cli("analyze", "two-route", "size")
    seeded = cli("analyze", "two-route", "size", "--seed", 1)

    assert (seeded.out, plain.err) == (plain.out, "")
    assert seeded.err.startswith("tidycircuits: note: --seed does nothing")
    assert len(seeded.err.splitlines()) == 1


def test_another_command_loads_neither_the_questions_nor_the_verbs():
    code = "import sys, tidycircuits_cli.arguments as a; a.parser('status'); print(*sys.modules)"

    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)

    assert not re.search(r"tidycircuits\.(questions|verbs)", done.stdout)
