"""The explorer of circuits, in a browser, against counts that are made here."""

import subprocess
from xml.etree import ElementTree

import polars as pl
import pytest
from scipy import stats

import tidycircuits as tc
from designs import EDGES, MODELS, edge_frame, random_circuits
from report_pages import LAPTOP, opened

DRAWS = 8
FORMULA = "=1+1"  # the label of c2
NODE = "a2.h1"


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """Circuits of three conditions at two sizes, with a score for every edge."""
    folder = tmp_path_factory.mktemp("explorer")
    edges = pl.concat(
        edge_frame(random_circuits(3, DRAWS, specific=specific)).with_columns(size=size)
        for size, specific in ((100, 0.9), (200, 0.0))
    )
    scores = edge_frame(dict.fromkeys(random_circuits(3, DRAWS), range(len(EDGES))))
    scores = scores.with_columns(score=pl.int_range(pl.len()).shuffle(seed=0) / 1000)
    tables = {"edges": edges, "scores": scores}
    for name, rows in tables.items():
        tables[name] = rows.with_columns(pl.col("condition").replace("c2", FORMULA))
        tables[name].write_parquet(folder / f"{name}.parquet")
    MODELS.write_parquet(folder / "models.parquet")
    tc.import_files(folder / "mine", [folder / "models.parquet", folder / "edges.parquet"])
    tc.import_files(folder / "mine", [folder / "scores.parquet"], scores_only=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tidycircuits.report.render.draw", lambda plot: b"<svg/>")
        tc.write_report(folder / "mine", folder / "report.html")
    return folder / "report.html", tables["edges"], tables["scores"]


@pytest.fixture
def page(found, browser):
    with opened(browser, found[0], LAPTOP) as page:
        choose(page, size="100 edges", a="c0", b="c1")
        yield page


def choose(page, **labels):
    for control, label in labels.items():
        page.select_option(f"#explorer select[name={control}]", label=label)


def table(page):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))"
    return {row[0]: row[1:] for row in page.eval_on_selector_all(".edges tbody tr", cells)}


def chosen(page):
    return page.locator("#explorer [data-node][aria-pressed=true]").all_text_contents()


@pytest.mark.parametrize(("size", "b"), [(100, "c1"), (200, FORMULA)])
def test_a_click_on_a_node_lists_its_edges_with_stability_effect_and_interval(found, page, size, b):
    _, edges, scores = found
    at_node = (pl.col("src") == NODE) | (pl.col("dst") == NODE)
    edges = edges.filter(at_node, pl.col("condition").is_in(["c0", b]), size=size)

    choose(page, size=f"{size} edges", b=b)
    page.click(f"[data-node='{NODE}']")

    shown = table(page)
    assert set(shown) == {f"{src} → {dst}" for src, dst in edges.select("src", "dst").rows()}
    for name, cells in shown.items():
        edge = dict(zip(["src", "dst"], name.split(" → "), strict=True))
        for condition, stability, effect in (("c0", *cells[1:3]), (b, *cells[3:])):
            hits = len(edges.filter(**edge, condition=condition))
            share = stats.binomtest(hits, DRAWS).proportion_ci(method="wilson")
            assert stability == f"{hits} of {DRAWS}\n{100 * share.low:.0f} to {share.high:.0%}"
            values = scores.filter(**edge, condition=condition)["score"]
            expected = values.mean(), *stats.ttest_1samp(values, 0).confidence_interval()
            numbers = [float(word.strip("()")) for word in effect.split() if word != "to"]
            assert numbers == pytest.approx(expected, rel=0.006)


def test_a_line_is_solid_only_where_both_have_the_edge_or_it_is_shown_to_differ(found, page):
    tested = tc.presence_differences(found[1].filter(size=100))
    tested = tested.filter(condition_a="c0", condition_b="c1", call="different")
    tested = tested.filter((pl.col("src") == NODE) | (pl.col("dst") == NODE))
    solid = ".drawing path[stroke-dasharray=none]:not([stroke='#777777'])"

    page.click(f"[data-node='{NODE}']")

    said = {name: cells[0].split("\n")[0] for name, cells in table(page).items()}
    assert len(tested) == page.locator(solid).count() > 0
    assert {name: text for name, text in said.items() if text != "not shown"} == {
        f"{src} → {dst}": f"more often in {side}"
        for src, dst, side in tested.select("src", "dst", "larger_in").rows()
    }
    choose(page, size="200 edges")  # where all differences are noise
    assert page.locator(solid).count() == 0 < page.locator(".drawing path").count()


def test_the_overview_of_a_large_circuit_has_both_shared_and_differing_edges(page):
    choose(page, size="200 edges")

    n_shared = page.locator(".drawing path[stroke='#777777']").count()

    assert (n_shared, page.locator(".drawing path").count()) == (75, 150)
    assert "Only 150 are drawn, the strongest first: 75 of the" in page.inner_text(".caption")
    choose(page, node=NODE)
    assert chosen(page) == [NODE]


def test_it_works_by_keyboard_alone(page):
    page.focus("#explorer select[name=node]")
    whole = page.locator(".drawing path").count()

    for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)

    assert chosen(page) == ["a2.h3"]
    assert all("a2.h3" in name for name in table(page))
    assert page.inner_text("#explorer [role=status]").startswith("a2.h3 has ")
    assert page.locator(".drawing path").count() < whole
    page.keyboard.press("Escape")
    assert chosen(page) == []
    assert page.locator(".drawing path").count() == whole


def test_the_view_downloads_as_a_drawing_and_as_a_table_without_formulas(found, page):
    choose(page, b=FORMULA)
    saved = {}
    for kind in ("svg", "csv"):
        with page.expect_download() as download:
            page.click(f"[data-save={kind}]")
        saved[download.value.suggested_filename] = download.value.path()

    assert list(saved) == ["mine-circuit.svg", "mine-circuit.csv"]
    assert (
        f"mostly in {FORMULA}" in ElementTree.parse(saved["mine-circuit.svg"]).getroot().itertext()
    )
    rows = pl.read_csv(saved["mine-circuit.csv"])
    counts = dict(found[1].filter(size=100)["condition"].value_counts().rows())
    assert dict(rows.group_by("condition").agg(pl.sum("draws_with_edge")).rows()) == {
        "c0": counts["c0"],
        f"'{FORMULA}": counts[FORMULA],
    }


def test_it_prints_as_the_view_that_was_chosen(page, tmp_path):
    page.click(f"[data-node='{NODE}']")

    page.pdf(path=tmp_path / "report.pdf")

    command = ["pdftotext", tmp_path / "report.pdf", "-"]
    sheets = subprocess.run(command, capture_output=True, text=True).stdout.split("\f")
    (sheet,) = (" ".join(one.split()) for one in sheets if "Explore the circuits" in one)
    assert f"Only those of {NODE} are drawn" in sheet
    assert "a3.h3" in sheet
    assert "By keyboard" not in sheet
    assert "Against" not in sheet
