"""The manual's notebook, in a real kernel and on the real model."""

import ast
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[2] / "docs/notebook.ipynb"


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@pytest.fixture(scope="module")
def outputs(tmp_path_factory, hub_tokenizer):
    hub_tokenizer("EleutherAI/pythia-70m")
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    folder = {"metadata": {"path": str(tmp_path_factory.mktemp("notebook"))}}
    NotebookClient(notebook, timeout=900, resources=folder).execute()
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def printed(outputs, stream):
    return "".join(output.text for output in outputs if output.get("name") == stream)


def test_it_has_at_most_fifteen_statements_and_no_study_file():
    code = "\n".join(cell.source for cell in code_cells(nbformat.read(NOTEBOOK, as_version=4)))

    assert sum(isinstance(node, ast.stmt) for node in ast.walk(ast.parse(code))) <= 15
    assert "toml" not in code.lower()


def test_it_draws_two_circuits_and_gives_a_faithfulness_and_a_verdict(outputs):
    shown = [output.data for output in outputs if "data" in output]

    (table,) = (data["text/html"] for data in shown if "faithfulness" in data.get("text/html", ""))
    estimate, low, high = map(float, re.findall(r"<td>(\d\.\d+)</td>", table))
    assert sum("image/png" in data for data in shown) == 2
    assert 0.3 < low < estimate < high < 1.1
    assert re.search(
        "adjacent and distant: (genuine|phantom|inconclusive)", printed(outputs, "stdout")
    )


def test_it_shows_progress_and_loads_the_model_once(outputs):
    said = printed(outputs, "stderr")

    assert re.search(r"\d+%\|[^|]*\| \S+ left", said)
    assert "Loading pythia-70m" not in said
    assert said.count("Loading weights:   0%") <= 1
