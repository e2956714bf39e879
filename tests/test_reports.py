"""The example stores are sound, and the reports that one command makes of them say what they must.

Only findings are checked, never bytes or wording as a whole: processors round differently, and
`reports/` is too large to commit again for a changed word.
"""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import report_pages as pages
import tidycircuits as tc
from report_pages import LAPTOP, PHONE, Report, opened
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
NOT_SHOWN = "Not shown. The calibrated criterion supports none"
PUBLISHED = "The published criterion supports none. That is no evidence"
ANSWERS = {  # on the first screen
    "lsc": ["Undecided.", "the same in all 4 settings", "in some metrics."],
    "lsc-nested": ["It depends. Of 9 settings, the answer is no in 4 and undecided in 5."],
    "gpt2-compare": ["No. Their edges differ", "only at some sizes"],
    "two-route": ["Positive control", "Yes. On average"],
    "two-route-twin": ["Negative control", "No. Swapping them costs little, and no difference"],
    "mdl-planted": ["Yes. The calibrated", "the name that is not repeated.", PUBLISHED],
    "mdl-equality": ["Yes. The calibrated", "both pairs are equal, or neither is."],
    "mdl-equality-twin": [NOT_SHOWN],
    "mdl-mini-ioi": [NOT_SHOWN, PUBLISHED],
    "mdl-gpt2-ioi": [NOT_SHOWN, PUBLISHED],
}
FINDINGS = {  # by section
    "lsc": {
        "verdict": "its loss on very_high is 0.128",
        "pair-verdicts": "0 specialised, 8 within the margin and 2 undecided",
        "jaccard": "The gap is 0.027",
        "transfer": "Its advantage is 0.018",
    },
    "lsc-nested": {"presence-differences": "begin or end at a4.h2"},
    "gpt2-compare": {"node-differences": r"a\d+\.h\d+"},
    "two-route": {
        "pair-verdicts": "Specialisation is shown for lookup and recall",
        "metric-verdicts": "Yes. It is genuine in accuracy, .*faithfulness of KL",
    },
    "two-route-twin": {"pair-verdicts": "0 specialised, 6 within the margin"},
    "mdl-planted": {"mdl-summary": "criterion demands.*criterion demands.*Why they disagree"},
}
read = cache(Report)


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


@pytest.fixture(params=examples())
def name(request):
    return request.param


@pytest.fixture
def report(remade, name):
    return read(remade / f"{name}.html")


def test_one_command_remakes_every_report_with_no_torch_and_no_network(remade):
    for folder in (remade, ROOT / "reports"):
        assert {path.name for path in folder.iterdir()} == {f"{name}.html" for name in examples()}


def test_a_report_is_small_and_opens_with_its_answer_and_so_is_the_committed_copy(report, name):
    for one in (report, Report(ROOT / "reports" / f"{name}.html")):
        assert one.path.stat().st_size < 4_000_000
        assert [answer for answer in ANSWERS[name] if answer not in one.opening] == []
        assert "token ids" not in one.opening


@pytest.mark.parametrize("name", FINDINGS)
def test_a_report_gives_its_findings(remade, name):
    report = read(remade / f"{name}.html")

    for section, finding in FINDINGS[name].items():
        assert re.search(finding, report.said(section))


@pytest.mark.parametrize("name", [name for name in examples() if name.startswith("mdl")])
def test_the_methods_name_the_swaps_and_the_nulls_that_were_measured(remade, name):
    methods = pages.words(read(remade / f"{name}.html").soup.select_one("#methods"))
    records = tc.mdl_records(name)

    n_swaps = re.findall(r"tested on ([\d,]+) interchange", methods)

    assert set(n_swaps) == {f"{n:,}" for n in records["n_test"]}
    assert ("random weights" in methods) == ("unwired_model" in records["arm"])


def test_it_answers_first_in_whole_sentences_and_defines_its_terms(report, name):
    assert pages.wording_faults(report, tc.open(name)) == []
    assert pages.undefined_words(report) == []


def test_each_sections_python_gives_its_csv(report, name):
    assert pages.code_faults(report, tc.open(name)) == []


def test_its_figures_are_legible_and_it_fits_a_laptop_a_phone_and_paper(report, browser, tmp_path):
    assert pages.figure_faults(browser, report) == []
    with opened(browser, report.path, PHONE) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    with opened(browser, report.path, LAPTOP) as page:
        for part in (".answer img", ".studied"):
            box = page.locator(part).bounding_box()
            assert box["y"] + box["height"] <= LAPTOP["height"]
        assert pages.print_faults(page, tmp_path / "report.pdf") == []


def test_a_report_prints_no_rounding_noise_and_no_missing_value_as_a_number(report):
    page = re.sub(r"(?s)<script>.*</script>", "", report.path.read_text("utf-8"))
    unwanted = re.findall(r"\b(?:nan|NaN|inf)\b|-0\.0+\b", words(page))
    unwanted += re.findall(r"\de\+(?:09|[1-9]\d)", words(page))  # code lengths reach 1e+06 bits
    unwanted += re.findall(
        r"(?<!p = )(?<!\.)\b\d(?:\.\d+)?e-(?:1[3-9]|[2-9]\d)", words(without_p(page))
    )

    assert unwanted == []


def words(markup):
    return re.sub(r"<[^>]*>", " ", markup)


def without_p(page):
    """A page without its tables' columns of p-values, which may be truly tiny."""

    def table(found):
        names = re.findall(r'<th [^>]*title="(.*?)"', found[0])
        cells = re.findall(r"<td[^>]*>(.*?)</td>", found[0], re.DOTALL)
        is_p = [name.endswith(("p_value", "p_adjusted")) for name in names]
        return " ".join(cell for i, cell in enumerate(cells) if not is_p[i % len(names)])

    return re.sub(r"<table>.*?</table>", table, page, flags=re.DOTALL)


def test_an_example_is_a_valid_store(name):
    assert tc.validate(name) == []


def test_reports_are_of_a_store_or_of_the_examples(cli, tmp_path):
    assert "either a STORE or --examples" in cli("report", "-o", tmp_path, status=2).err
