"""The example stores are sound, and one command remakes `reports/` from them."""

import base64
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tidycircuits as tc
from tidycircuits_data import examples

ROOT = Path(__file__).parents[1]
NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]?\d+)?")
WITHOUT_TORCH_OR_NETWORK = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise RuntimeError(f"the network was used: {event}")

sys.addaudithook(refuse)
from tidycircuits_cli import main

assert main(["report", "--examples", "-o", "reports"]) == 0
assert not {"torch", "transformers", "tidycircuits_harness"} & sys.modules.keys()
"""


def content(path):
    """A report's words, its numbers, and the labels of its figures. Embedded files are left out."""
    page = path.read_text("utf-8")
    figures = map(base64.b64decode, re.findall(r"svg\+xml;base64,([^\"]+)", page))
    labels = [re.findall(r"<!-- ([A-Za-z].*?) -->", svg.decode()) for svg in figures]
    text = re.sub(r"base64,[^\"]+", "", page)
    numbers = [float(number.replace(",", "")) for number in NUMBER.findall(text)]
    return NUMBER.sub("#", text).splitlines(), numbers, labels


def test_one_command_remakes_every_report_with_no_torch_and_no_network(tmp_path):
    """CI names the Python of a plain install of the wheel. Processors differ in last digits."""
    python = os.environ.get("TIDYCIRCUITS_PLAIN_PYTHON", sys.executable)

    done = subprocess.run(
        [python, "-c", WITHOUT_TORCH_OR_NETWORK], cwd=tmp_path, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    names = sorted(f"{name}.html" for name in examples())
    for folder in (ROOT, tmp_path):
        assert sorted(path.name for path in (folder / "reports").iterdir()) == names
    for name in names:
        (words, numbers, labels), kept = (content(f / "reports" / name) for f in (tmp_path, ROOT))
        assert words == kept[0], f"{name} is stale; run: tidycircuits report --examples -o reports"
        assert numbers == pytest.approx(kept[1], rel=0.01, abs=0.002)
        assert labels == kept[2]


@pytest.mark.parametrize("name", examples())
def test_an_example_is_a_valid_store(name):
    assert tc.validate(name) == []


def test_reports_are_of_a_store_or_of_the_examples(cli, tmp_path):
    assert "either a STORE or --examples" in cli("report", "-o", tmp_path, status=2).err
