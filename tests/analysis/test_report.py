import base64
import html
import re
import shutil

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import tidycircuits as tc
from designs import DESIGNS, edge_frame, make_store, random_circuits
from tidycircuits.report.render import draw

AWKWARD = {"c0": "<script>alert(1)</script>", "c1": "$x_$", "c2": "=SUM(A1)", "c3": "语言"}


def sections(page):
    return dict(re.findall(r'<section id="([^"]+)">(.*?)</section>', page, re.DOTALL))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    store = make_store(folder, "like the paper", AWKWARD)
    tc.write_report(store, folder / "report.html", figures=folder / "figures")
    return store, folder / "report.html"


def test_in_a_browser_it_opens_offline_with_the_verdict_and_labels_stay_text(report, lacking):
    chromium = shutil.which("chromium") or lacking("chromium is not on the PATH")
    flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        page = browser.new_page(offline=True, viewport={"width": 420, "height": 800})
        events = []
        for event in ("dialog", "pageerror", "console"):
            page.on(event, lambda item: events.append(item))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or events.append(r))
        page.goto(report[1].as_uri())

        verdict = page.locator(".verdict").first
        # Its outcomes are of 12 prompts a set, which cannot show equivalence.
        assert "Verdict for pythia-70m: inconclusive" in verdict.inner_text()
        assert verdict.bounding_box()["y"] < 200
        assert page.evaluate("document.images.length") > 20
        assert page.evaluate("[...document.images].every(i => i.naturalWidth && i.alt.length > 30)")
        assert page.evaluate(
            "[...document.querySelectorAll('nav a')].every(a => document.querySelector(a.hash))"
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
        page.click("#size summary")
        assert AWKWARD["c0"] in page.inner_text("#size table")
        with page.expect_download() as download:
            page.click("#size a[download$='.csv']")
        assert "'=SUM(A1)" in pl.read_csv(download.value.path())["condition"]
        assert (events, page.locator("script").count()) == ([], 0)


def test_each_line_of_python_remakes_its_figure_which_is_also_a_file(report):
    store, path = report

    for name, section in sections(path.read_text()).items():
        if figure := re.search(r'<img src="data:image/svg\+xml;base64,([^"]+)', section):
            code = html.unescape(re.search(r"<pre><code>(.*)</code>", section, re.DOTALL)[1])
            plot = eval(code.splitlines()[-1], {"tc": tc, "pl": pl, "store": store})
            assert (
                draw(plot)
                == base64.b64decode(figure[1])
                == (path.parent / "figures" / f"{name}.svg").read_bytes()
            )


@pytest.mark.parametrize("design", list(DESIGNS)[1:])
def test_other_designs_get_a_report(tmp_path, design):
    tc.write_report(make_store(tmp_path, design), tmp_path / "report.html")

    found = sections((tmp_path / "report.html").read_text())

    assert all("<img" in found[name] for name in ("size", "jaccard", "transfer-matrix", "core"))
    assert ("<img" in found["pareto"]) == (design == "two thresholds")
    assert ("needs two conditions with ranks" in found["asymmetry"]) == ("unordered" in design)
    readings = " ".join(re.findall(r"</strong>(.*)</p>", "".join(found.values())))
    assert not re.search(r"\b(None|nan)\b", readings.replace("None keeps", ""))


def test_from_edges_alone_it_says_how_to_get_the_rest(cli, tmp_path):
    edge_frame(random_circuits()).write_csv(tmp_path / "edges.csv")
    cli("import", tmp_path / "store", tmp_path / "edges.csv")

    cli(
        "report",
        tmp_path / "store",
        "-o",
        tmp_path / "report.html",
        "--figures",
        tmp_path,
        "--figure-format",
        "pdf",
    )

    page = (tmp_path / "report.html").read_text()
    assert "structure alone does not show a different mechanism" in page
    assert "No difference in edges was detected between conditions (Jaccard gap" in page
    assert "<pre>models = [&#34;toy&#34;]" in page
    assert "tidycircuits extract" in sections(page)["transfer"]
    assert (tmp_path / "jaccard.pdf").read_bytes().startswith(b"%PDF")


def test_python_and_the_command_write_one_page_and_log_nothing(cli, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("tidycircuits.report.render.draw", lambda plot: b"<svg/>")
    edge_frame(random_circuits()).write_csv(tmp_path / "edges.csv")
    cli("import", tmp_path / "store", tmp_path / "edges.csv")

    tc.write_report(tmp_path / "store", tmp_path / "python.html")
    cli("report", tmp_path / "store", "-o", tmp_path / "command.html")

    assert (tmp_path / "python.html").read_text() == (tmp_path / "command.html").read_text()
    assert [record for record in caplog.records if record.name == "tidycircuits"] == []
