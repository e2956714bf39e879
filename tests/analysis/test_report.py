"""Reports on made-up stores: awkward labels, odd designs, and what the page does in a browser."""

import polars as pl
import pytest

import report_pages as pages
import tidycircuits as tc
from designs import EXTREMES, edge_frame, make_store, random_circuits
from report_pages import LAPTOP, PHONE, Report, opened
from tidycircuits.report.drawing import draw

AWKWARD = {"c0": "<script>alert(1)</script>", "c1": "$x_$", "c2": "=SUM(A1)", "c3": "语言"}
LONG = "subject relative clause, with a plural attractor and an animate head noun {}"


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    store = make_store(folder, "like the paper", AWKWARD)
    about = {"title": "</title><b>Mine", "description": "<img src=x onerror=alert(2)>"}
    tc.write_report(store, folder / "report.html", figures=folder / "figures", **about)
    return store, Report(folder / "report.html")


def test_in_a_browser_labels_stay_text_and_every_link_leads_somewhere(awkward, browser):
    with opened(browser, awkward[1].path, LAPTOP) as page:
        assert page.title() == page.inner_text("h1") == "</title><b>Mine"
        assert page.inner_text(".about") == "<img src=x onerror=alert(2)>"
        # Its outcomes are of 12 prompts a set, which cannot show equivalence.
        assert page.inner_text(".answer .lead").startswith("Undecided.")
        assert page.evaluate("[...document.images].every(i => i.naturalWidth && i.alt.length > 30)")
        links = "[...document.querySelectorAll('a')]"
        assert page.evaluate(f"{links}.every(a => document.getElementById(a.hash.slice(1)))")
        assert set(page.locator("select[name=a] option").all_inner_texts()) == set(AWKWARD.values())
        assert page.locator("script").count() == 1


def test_the_contents_stay_in_reach_and_open_the_appendix(awkward, browser):
    with opened(browser, awkward[1].path, LAPTOP) as page:
        page.locator("#methods").scroll_into_view_if_needed()
        assert page.locator("nav").bounding_box()["y"] == 0
        assert not page.locator("#size").is_visible()

        page.click("nav summary")
        page.click("nav a[href='#size']")

        page.wait_for_selector("#size")
        assert 0 < page.locator("#size h3").bounding_box()["y"] < 200
        assert not page.locator("nav .menu").is_visible()


def test_figures_and_tables_download_under_the_stores_name(awkward, browser):
    report = awkward[1]
    with opened(browser, report.path, LAPTOP) as page:
        page.click("#faithfulness .data summary")
        assert AWKWARD["c0"] in page.inner_text("#faithfulness table")
        saved = {}
        for label in ("Figure as SVG", "Table as CSV", "Table as LaTeX"):
            with page.expect_download() as download:
                page.locator("#faithfulness").get_by_text(label).click()
            saved[download.value.suggested_filename] = download.value.path().read_bytes()

    assert list(saved) == [f"store-faithfulness.{ending}" for ending in ("svg", "csv", "tex")]
    svg, csv, latex = saved.values()
    assert svg == report.figures["faithfulness"]
    assert "'=SUM(A1)" in pl.read_csv(csv)["condition"]
    assert rb"\toprule" in latex


def test_on_a_phone_the_page_fits_and_a_figure_can_be_enlarged(awkward, browser):
    with opened(browser, awkward[1].path, PHONE) as page:
        image = page.locator(".answer img")
        assert image.bounding_box()["width"] < PHONE["width"]

        page.click(".answer [data-enlarge]")

        assert image.bounding_box()["width"] > 2 * PHONE["width"]
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_each_sections_python_remakes_its_table_and_its_figure_which_is_also_a_file(awkward):
    store, report = awkward

    assert pages.code_faults(report, store) == []
    assert len(report.figures) > 20
    for name, svg in report.figures.items():
        assert draw(report.run_code(name, store)["plot"]) == svg
        assert (report.path.parent / "figures" / f"{name}.svg").read_bytes() == svg


def test_the_checks_of_a_report_can_fail(awkward, browser, tmp_path):
    store, report = awkward
    page = report.path.read_text("utf-8")
    for old, new in [
        ("They keep", "Retention is not available, and conf_low"),
        ("<dt>margin</dt>", "<dt>other</dt>"),
        ("tc.analyze(store, &#34;size&#34;)", "tc.analyze(store, 'size', conf_level=0.5)"),
        ("overflow-wrap: anywhere; }\n  summary", "white-space: nowrap; }\n  summary"),
    ]:
        assert old in page
        page = page.replace(old, new)
    (tmp_path / "spoilt.html").write_text(page, "utf-8")
    spoilt = Report(tmp_path / "spoilt.html")
    spoilt.sections = {name: spoilt.sections[name] for name in ("faithfulness", "size")}
    spoilt.figures["size"] = spoilt.figures["size"].replace(b"font-size: 8px", b"font-size: 40px")

    assert {"not available", "conf_low"} <= {f for _, f in pages.wording_faults(spoilt, store)}
    assert pages.undefined_words(spoilt) == [("top", "margin")]
    assert [name for name, _ in pages.code_faults(spoilt, store)] == ["size"]
    assert "size" in dict(pages.figure_faults(browser, spoilt))
    with opened(browser, spoilt.path, LAPTOP) as page:
        assert "verdict" in pages.print_faults(page, tmp_path / "spoilt.pdf")


@pytest.mark.parametrize(
    "design", ["2 conditions", "one draw", "a missing cell", "two thresholds", *EXTREMES]
)
def test_other_designs_get_a_report_that_shows_only_what_it_can_tell(tmp_path, browser, design):
    long_labels = {f"c{i}": LONG.format(i) for i in range(4)} if "cell" in design else None
    store = make_store(tmp_path, design, long_labels)
    tc.write_report(store, tmp_path / "report.html")

    report = Report(tmp_path / "report.html")

    assert pages.wording_faults(report, store) == []
    assert pages.undefined_words(report) == []
    assert pages.figure_faults(browser, report) == []
    assert report.soup.select_one(".answer figure")
    is_compared = design != "one condition"
    assert ("transfer-matrix" in report.figures) == is_compared
    assert ("there is no verdict" in report.opening) != is_compared
    assert report.soup.h1.text.startswith("Circuits of pythia-70m: " if is_compared else "The circ")
    assert ("robustness" in report.sections) == (design == "two thresholds")
    assert ("asymmetry" in report.sections) == (is_compared and "unordered" not in design)


def test_from_edges_alone_it_says_how_to_get_the_rest(cli, tmp_path):
    edge_frame(random_circuits()).write_csv(tmp_path / "edges.csv")
    cli("import", tmp_path / "store", tmp_path / "edges.csv")
    figures = ["--figures", tmp_path, "--figure-format", "pdf"]

    cli("report", tmp_path / "store", "-o", tmp_path / "report.html", *figures)

    report = Report(tmp_path / "report.html")
    assert "No difference in edges was detected between conditions (Jaccard gap" in report.opening
    advice = pages.words(report.soup.select_one("#unevaluated"))
    assert "structure alone does not show a different mechanism" in advice
    assert 'models = ["toy"]' in advice
    assert "evaluate the circuits with" in pages.words(report.soup.select_one("#unanswered"))
    assert "outside this tool" in pages.words(report.soup.select_one("#methods"))
    assert (tmp_path / "jaccard.pdf").read_bytes().startswith(b"%PDF")


def test_python_and_the_command_write_one_page_and_log_nothing(cli, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("tidycircuits.report.render.draw", lambda plot: b"<svg/>")
    edge_frame(random_circuits()).write_csv(tmp_path / "edges.csv")
    cli("import", tmp_path / "store", tmp_path / "edges.csv")

    tc.write_report(tmp_path / "store", tmp_path / "python.html", title="Mine")
    cli("report", tmp_path / "store", "-o", tmp_path / "command.html", "--title", "Mine")

    assert (tmp_path / "python.html").read_text() == (tmp_path / "command.html").read_text()
    assert [record for record in caplog.records if record.name == "tidycircuits"] == []


def test_a_store_of_several_models_may_be_given_by_its_path(awkward, tmp_path, monkeypatch):
    monkeypatch.setattr("tidycircuits.report.render.draw", lambda plot: b"<svg/>")

    tc.write_report(awkward[0].path, tmp_path / "report.html")

    assert "trend" in Report(tmp_path / "report.html").figures
