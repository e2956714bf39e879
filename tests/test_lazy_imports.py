"""A plotting or model-fitting library is loaded only when it is used."""

import subprocess
import sys

import pytest

PLOTTING = {"matplotlib", "plotnine", "seaborn"}
FITTING = {"networkx", "pingouin", "sklearn", "statsmodels"}


def loaded_by(code):
    """The top packages that a new process has imported once it has run the code."""
    script = f"{code}\nimport sys; print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {name.partition(".")[0] for name in done.stderr.split()}


def command(*arguments):
    return f"from tidycircuits_cli import main; assert main({list(arguments)}) == 0"


@pytest.mark.parametrize("code", ["import tidycircuits", command("status", "two-route")])
def test_importing_and_status_load_no_statistics_at_all(code):
    assert loaded_by(code) & (PLOTTING | FITTING | {"pandas", "scipy", "torch"}) == set()


def test_an_analysis_loads_only_what_it_uses():
    assert loaded_by(command("analyze", "two-route", "jaccard")) & (PLOTTING | FITTING) == set()


def test_a_plot_brings_its_library():
    assert "plotnine" in loaded_by("from tidycircuits import plot_estimates")
