"""Reading a report as its reader would, and what must hold of every one.

Each check returns what it finds wrong.
"""

import base64
import gzip
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import polars as pl
from bs4 import BeautifulSoup
from polars.testing import assert_frame_equal

import tidycircuits as tc

LAPTOP = {"width": 1280, "height": 800}
PHONE = {"width": 390, "height": 800}
ASKS_FOR_YES_OR_NO = re.compile(r"(Do|Does|Is|Are|Can|Would|Was) ")
# The reader's first meeting with each of these must come with its definition.
OUR_WORDS = "circuit edge condition twin draw fold crossover margin faithfulness core KL".split()  # noqa: SIM905


class Report:
    def __init__(self, path):
        self.path = Path(path)
        self.soup = BeautifulSoup(self.path.read_text("utf-8"), "html.parser")
        self.sections = {
            one["id"]: one for one in self.soup.select("section") if one.select_one(".data")
        }
        self.figures = {
            figure["data-of"]: base64.b64decode(figure.img["src"].partition(",")[2])
            for figure in self.soup.select("figure[data-of]")
        }

    @property
    def opening(self):
        return words(self.soup.header)

    def said(self, name):
        return prose(self.sections[name])

    def file(self, ending):
        (button,) = self.soup.select(f'[data-file$="{ending}"]')
        return gzip.decompress(base64.b64decode(button["data-packed"])).decode()

    def csv(self, name):
        return pl.read_csv(self.file(f"{self.soup.body['data-name']}-{name}.csv").encode())

    def run_code(self, name, store):
        """What a section's Python leaves."""
        names = {}
        with patch.object(tc, "open", {store.path.name: store}.get):  # which keeps what it has read
            exec(self.sections[name].select_one(".data pre code").text, names)
        return names


def words(element):
    return " ".join(element.get_text(" ").split())


def prose(element, without=".data, .terms, code, pre, button"):
    skipped = set(map(id, element.select(without)))
    texts = element.find_all(string=True)
    return " ".join(" ".join(t for t in texts if skipped.isdisjoint(map(id, t.parents))).split())


def labels_of(svg):
    return [text.text for text in BeautifulSoup(svg.partition(b"<svg")[2], "html.parser")("text")]


def wording_faults(report, store):
    """Gaps in sentences, our raw names, and readings that do not answer first."""
    theirs = [*store.conditions["condition"], *store.circuits["model"].unique()]
    theirs += [report.soup.body["data-name"]]
    texts = {name: report.said(name) for name in report.sections}
    texts["opening"] = prose(report.soup.select_one(".answer"))
    labels = {name: labels_of(svg) for name, svg in report.figures.items()}
    faults = []
    for name, text in [*texts.items(), *((name, " ".join(some)) for name, some in labels.items())]:
        for label in theirs:
            text = text.replace(label, "") if "_" in label else text
        found = re.findall(
            r"not available|\bnan\b|\bNone\b(?! is| of | reach| was)|\b[a-z]+_[a-z_]+", text
        )
        faults += [
            (name, fault)
            for fault in found
            + re.findall(r"\.\.(?!\.)| 1 [a-z]+ings\b|\bevery condition [ab]\b", text)
        ]
    for name, some in labels.items():
        faults += [(name, label) for label in some if label in ("estimate", "term", "layer", "x")]

    for name, section in report.sections.items():
        if not section.h3:
            continue
        first = section.h3.find_next_sibling()
        if not {"lead", "said"} & set(first.get("class", [])):
            faults.append((name, "no answer comes first"))
        elif re.search(r"% interval|\bp = ", first.text):
            faults.append((name, "the answer is figures"))
        elif ASKS_FOR_YES_OR_NO.match(section.h3.text) and not first.strong:
            faults.append((name, "no yes or no"))
    return faults


def undefined_words(report):
    """A part of the appendix may be opened without those before it."""
    header, main = report.soup.header, report.soup.main
    first = [header, *main.select(":scope > section:has(h3):has(.data)")]
    faults = []
    for part in [None, *main.select(".part")]:
        defined = set()
        for section in [*first, *(part.select("section") if part else [])]:
            defined |= {term.text for term in section.select(".terms dt")}
            text = prose(section, ".data, .terms, .about, h1, code, q, .condition")
            used = {word for word in OUR_WORDS if re.search(rf"(?i)(?<![\w-]){word}s?\b", text)}
            faults += [(section["id"], word) for word in used - defined]
            defined |= used
    return sorted(set(faults))


def code_faults(report, store):
    """Each section's Python gives its CSV, and a plot with something to compare."""
    faults = []
    for name in report.sections:
        left = report.run_code(name, store)
        from_python = pl.read_csv(_as_csv(left["rows"]), infer_schema_length=None)
        from_page = report.file(f"{report.soup.body['data-name']}-{name}.csv").encode()
        from_page = pl.read_csv(from_page, infer_schema_length=None)
        try:
            assert_frame_equal(from_python, from_page, check_dtypes=False, rel_tol=1e-6)
        except AssertionError as error:
            faults.append((name, str(error)))
        if ("plot" in left) != (name in report.figures):
            faults.append((name, "its code and its figure do not go together"))
        elif "plot" in left:
            marks = left["plot"].data
            if len(marks) <= (marks["panel"].n_unique() if "panel" in marks else 1):
                faults.append((name, "a figure of one point"))
    return faults


def _as_csv(rows):
    lists = [name for name, dtype in rows.schema.items() if isinstance(dtype, pl.List)]
    as_text = (pl.format("[{}]", pl.col(n).cast(pl.List(str)).list.join(", ")) for n in lists)
    rows = rows.with_columns(text.alias(name) for name, text in zip(lists, as_text, strict=True))
    inert = pl.col(pl.String).str.replace(r"^('*[=+\-@])", "'${1}")
    return rows.with_columns(inert).write_csv().encode()


@contextmanager
def opened(browser, path, viewport):
    """Offline. Any error, dialog or request fails the test."""
    page = browser.new_page(offline=True, viewport=viewport)
    events = []
    for event in ("dialog", "pageerror", "console"):
        page.on(event, lambda item: events.append(item))
    page.on("request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or events.append(r))
    page.goto(Path(path).as_uri())
    if page.locator("#explorer").count():
        page.wait_for_selector("#explorer .drawing svg")
    yield page
    page.close()
    assert events == []


_CLASHING_LABELS = """(svg) => {
  document.body.innerHTML = svg;
  const frame = document.querySelector("svg").getBoundingClientRect();
  const labels = [...document.querySelectorAll("text")].map((text) => (
    { text: text.textContent, box: text.getBoundingClientRect(), slants: /rotate\\((?!-90)/.test(text.getAttribute("transform")) }
  ));
  const overlap = (a, b, from, to) => Math.min(a[to], b[to]) - Math.max(a[from], b[from]);
  const isCut = ({ box }) => box.left < frame.left - 2 || box.right > frame.right + 2
    || box.top < frame.top - 2 || box.bottom > frame.bottom + 2;
  const clashes = (one, other) => one !== other && !one.slants && !other.slants
    && overlap(one.box, other.box, "left", "right") > 3 && overlap(one.box, other.box, "top", "bottom") > 3;
  return labels.filter((one) => isCut(one) || labels.some((other) => clashes(one, other))).map(({ text }) => text);
}"""  # noqa: E501


def figure_faults(browser, report):
    """Pixels in a figure, and labels that are cut off or lie on each other."""
    page = browser.new_page(offline=True)
    faults = [(name, "pixels") for name, svg in report.figures.items() if b"<image" in svg]
    for name, svg in report.figures.items():
        if clashing := page.evaluate(_CLASHING_LABELS, svg[svg.index(b"<svg") :].decode()):
            faults.append((name, clashing[:4]))
    page.close()
    return faults


def print_faults(page, pdf):
    """Of a page that is open at a laptop's size: wide tables, and headings that end a sheet."""
    page.pdf(
        path=pdf, format="A4", margin=dict.fromkeys(["top", "bottom", "left", "right"], "15mm")
    )
    text = subprocess.run(["pdftotext", "-layout", pdf, "-"], capture_output=True, text=True).stdout
    sheets = [
        [" ".join(line.split()) for line in sheet.splitlines() if line.strip()]
        for sheet in text.split("\f")
    ]
    headings = page.locator("main h2, main h3").all_text_contents()
    faults = [sheet[-1] for sheet in sheets if sheet and sheet[-1] in headings]
    printed = " ".join(line for sheet in sheets for line in sheet)
    questions = page.locator("section:has(.data) h3").all_text_contents()
    faults += [f"not printed: {one}" for one in questions if one[:30] not in printed]

    page.set_viewport_size({"width": 680, "height": 1000})  # the width of such a sheet
    page.emulate_media(media="print")
    page.evaluate("document.querySelectorAll('details').forEach((one) => one.open = true)")
    is_wide = "(table) => table.getBoundingClientRect().right > 681"
    owner = "(table) => table.closest('[id]').id"
    return faults + page.evaluate(
        f"[...document.querySelectorAll('table')].filter({is_wide}).map({owner})"
    )
