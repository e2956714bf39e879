"""The example stores are sound, and the reports that one command makes of them say what they must.

Only findings are checked, never bytes or wording as a whole: processors round differently, and
`reports/` is too large to commit again for a changed word.
"""

import html
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tidycircuits as tc
from tidycircuits_data import examples

ROOT = Path(__file__).parents[1]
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
ANSWERS = {  # on the first screen
    "lsc": [
        "Verdict for pythia-70m, acdc, seed 0: inconclusive",
        "Verdict for pythia-70m, acdc-fast, seed 0: inconclusive",
        "Verdict for pythia-160m, acdc-fast, seed 0: inconclusive",
        "its loss on very_high is 0.128",
        "not the same in every metric",
    ],
    "two-route": ["Verdict for two-route: genuine"],
    "two-route-twin": ["Verdict for two-route: no difference"],
    "mdl-planted": ["published criterion, locked: none", "calibrated criterion: 1"],
    "mdl-equality": ["calibrated criterion: 1"],
    "mdl-equality-twin": ["calibrated criterion: none"],
    "mdl-mini-ioi": ["published criterion, locked: none", "calibrated criterion: none"],
    "mdl-gpt2-ioi": ["published criterion, locked: none", "calibrated criterion: none"],
}
FINDINGS = {  # by section, each of which has a figure
    "lsc": {
        "verdict": "low and very_high is the furthest from equivalence",
        "pair-verdicts": "0 specialised, 8 equivalent and 2 undecided",
        "metric-verdicts": "the metrics disagree",
        "jaccard": "The gap is 0.027",
        "transfer": "The advantage is 0.018",
    },
    "two-route": {
        "pair-verdicts": "1 specialised",
        "metric-verdicts": "Yes: it is genuine in accuracy, .*faithfulness of KL",
    },
    "two-route-twin": {"pair-verdicts": "0 specialised, 6 equivalent"},
}


@pytest.fixture(scope="module")
def remade(tmp_path_factory):
    """CI names the Python of a plain install of the wheel."""
    folder = tmp_path_factory.mktemp("examples")
    python = os.environ.get("TIDYCIRCUITS_PLAIN_PYTHON", sys.executable)
    done = subprocess.run(
        [python, "-c", WITHOUT_TORCH_OR_NETWORK], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return folder / "reports"


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def test_one_command_remakes_every_report_with_no_torch_and_no_network(remade):
    for folder in (remade, ROOT / "reports"):
        assert {path.name for path in folder.iterdir()} == {f"{name}.html" for name in examples()}


@pytest.mark.parametrize("name", examples())
def test_a_report_opens_with_its_answer_and_so_does_the_committed_copy(remade, name):
    for folder in (remade, ROOT / "reports"):
        opening = words((folder / f"{name}.html").read_text("utf-8").partition("<nav")[0])

        assert [answer for answer in ANSWERS[name] if answer not in opening] == []
        assert name != "lsc" or "interchangeable" not in opening


@pytest.mark.parametrize("name", FINDINGS)
def test_a_report_gives_its_findings_with_figures(remade, name):
    page = (remade / f"{name}.html").read_text("utf-8")
    sections = dict(re.findall(r'<section id="([^"]+)">(.*?)</section>', page, re.DOTALL))

    for section, finding in FINDINGS[name].items():
        assert re.search(finding, words(sections[section]))
        assert "<img" in sections[section]


@pytest.mark.parametrize("name", examples())
def test_a_report_prints_no_rounding_noise_and_no_missing_value_as_a_number(remade, name):
    page = (remade / f"{name}.html").read_text("utf-8")
    unwanted = re.findall(r"\b(?:nan|NaN|inf)\b|-0\.0+\b", words(page))
    unwanted += re.findall(r"\de\+(?:09|[1-9]\d)", words(page))  # code lengths reach 1e+06 bits
    unwanted += re.findall(r"(?<!p = )\b\d(?:\.\d+)?e-(?:1[3-9]|[2-9]\d)", words(without_p(page)))

    assert unwanted == []


def without_p(page):
    """A page without its tables' columns of p-values, which may be truly tiny."""

    def table(found):
        names = re.findall(r"<th [^>]*>(.*?)</th>", found[0])
        cells = re.findall(r"<td[^>]*>(.*?)</td>", found[0], re.DOTALL)
        is_p = [name.endswith(("p_value", "p_adjusted")) for name in names]
        return " ".join(cell for i, cell in enumerate(cells) if not is_p[i % len(names)])

    return re.sub(r"<table>.*?</table>", table, page, flags=re.DOTALL)


@pytest.mark.parametrize("name", examples())
def test_an_example_is_a_valid_store(name):
    assert tc.validate(name) == []


def test_reports_are_of_a_store_or_of_the_examples(cli, tmp_path):
    assert "either a STORE or --examples" in cli("report", "-o", tmp_path, status=2).err
