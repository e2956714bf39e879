"""LaTeX tables: they compile, fit the page, and hold the result's values."""

import re
import shutil
import string
import subprocess
from itertools import combinations, product

import numpy as np
import polars as pl
import pytest

import tidycircuits as tc
from tidycircuits.io.formats.latex import to_latex
from tidycircuits.io.formats.latex_text import escape, width

FUNCTION = "verdict pair-verdicts metric-verdicts held-out transfer-matrix faithfulness ablations"
STRUCTURE = "jaccard size pairs hubs combine circuit-nodes bimodality circuit-results"
ANALYSES = {
    "two-route": f"{FUNCTION} {STRUCTURE} features clusters conditions heads das lens cka simpson",
    "two-route-twin": f"{FUNCTION} {STRUCTURE} interchange",
    "mdl-planted": "mdl-summary mdl-records mdl-frontier mdl-fidelity mdl-accounting",
    "lsc": "transfer-matrix held-out size",
}
MATRICES = ("transfer-matrix", "held-out", "clusters")
SIGNS = "a → b ≤ c² ± 1 × ‖d‖ … −2 “e” αΩ é ñ ç ß"
HOSTILE = [
    r"\input{paper}",
    r"\end{tabular}\end{document}",
    "[1]*50% & $x_1^2$ #3 ~ {",
    "*",
    "a\n\nb\tc\r\x00\x1b\u202e",
    "^^5cbye",
    "a--b ``c'' !` <d|e> \"f\"",
    "语言 🙂 ð e\u0301\u0301",
    "语" * 150,
    SIGNS,
    "W" * 200,
    "bo" * 100,
    "i " * 100,
    "²" * 150,
    "long " * 3000,
    "",
    None,
]
NUMBERS = [-1.2345e-300, 1e300, float("inf"), float("-inf"), float("nan"), -0.0, None]


def preamble(latex, options=""):
    """With the packages that the first line asks for, and no other."""
    return rf"\documentclass[{options}]{{article}}" + latex.splitlines()[0].removeprefix("% Needs")


def blocks(latex):
    """The header and the rows of each block, as lists of cells."""
    found = []
    for head, body in re.findall(r"(?s)([^\n]*)\n\\midrule\n(.*?)\\end\{", latex):
        lines = [head, *(line for line in body.splitlines() if re.search(r" \\\\\S*$", line))]
        header, *rows = (line.rpartition(r" \\")[0].split(" & ") for line in lines)
        found.append((header, rows))
    return found


def numbers(cell):
    plain = re.sub(r"\$\\times\$10\$\^\{(-?\d+)\}\$", r"e\1", cell).replace("$-$", "-")
    return [float(number) for number in re.findall(r"-?[\d.]+(?:e-?\d+)?", plain)]


def matrix_cells(latex):
    """The numbers at each row and column. A line with no label continues the one above."""
    cells = {}
    for header, rows in blocks(latex):
        label = None
        for first, *texts in rows:
            label = first or label
            for column, text in zip(header[1:], texts, strict=True):
                if text:
                    place = (label.replace(r"\_", "_"), column.replace(r"\_", "_"))
                    cells.setdefault(place, []).extend(numbers(text))
    return cells


def assert_holds(latex, rows, down="condition", across="test_condition"):
    expected = rows.select(down, across, "estimate", "conf_low", "conf_high").rows()
    cells = matrix_cells(latex)
    assert cells.keys() == {(a, b) for a, b, *_ in expected}
    for a, b, *values in expected:
        assert cells[a, b] == pytest.approx([x for x in values if x is not None], rel=5e-3)


def made_up_matrix(places):
    rows = pl.DataFrame(list(places), ["condition", "test_condition"], orient="row")
    estimate = pl.Series(np.random.default_rng(0).normal(size=len(rows)))
    return rows.with_columns(
        term=pl.lit("accuracy"), estimate=estimate, conf_low=estimate - 1, conf_high=estimate + 1
    )


@pytest.fixture(scope="module")
def fifty():
    return made_up_matrix(product([f"band_{i}" for i in range(50)], repeat=2))


@pytest.fixture(scope="module")
def results():
    stores = {name: tc.open(name) for name in ANALYSES}
    return {
        (store, name): tc.analyze(stores[store], name)
        for store, names in ANALYSES.items()
        for name in names.split()
    }


def test_the_results_of_the_examples_fit_the_page(pdflatex, tmp_path, results, fifty):
    latex = "".join(map(to_latex, [*results.values(), fifty]))

    for _ in range(2):  # a longtable's columns get their full widths in the second run
        assert pdflatex(tmp_path, latex, preamble(latex)) == []


def test_awkward_labels_and_shapes_fit_the_page(pdflatex, tmp_path):
    labels = pl.DataFrame({"label": HOSTILE})
    names = [label for label in HOSTILE if label is not None]
    tables = [
        labels,
        labels.select(pl.col("label").alias(name) for name in ("a", "b", "method", "reason", "c")),
        pl.DataFrame({name: [name, "x"] for name in names}),
        pl.DataFrame({name: [name, name] for name in names}).with_row_index(),
        pl.DataFrame({name: [name] for name in names}),
        pl.DataFrame(schema=dict.fromkeys(names, pl.String)),
        made_up_matrix(product(HOSTILE, repeat=2)).with_columns(reason="condition"),
        labels.join(made_up_matrix(product("ab", repeat=2)), how="cross"),
        pl.DataFrame({"estimate": NUMBERS, "conf_low": NUMBERS[::-1], "conf_high": NUMBERS}),
        pl.DataFrame({"tokens": [list(range(500)), [1]], "flag": [True, None], "nothing": None}),
        pl.DataFrame({"twice": ["a", "a"]}),
        pl.DataFrame(),
    ]
    latex = "".join(map(to_latex, tables))

    for _ in range(2):
        assert pdflatex(tmp_path, latex, preamble(latex)) == []


def test_a_table_that_is_too_wide_too_long_or_wrong_is_caught(pdflatex, tmp_path, results):
    names = [escape(name) for name in results["two-route", "transfer-matrix"].columns]
    wide = rf"\begin{{tabular}}{{*{{{len(names)}}}l}}{' & '.join(names)}\end{{tabular}}"
    long = r"\begin{tabular}{l}" + r"a \\ " * 100 + r"\end{tabular}"

    complaints = "\n".join(pdflatex(tmp_path, f"{wide}\n\n{long}\n\n语"))

    assert r"Overfull \hbox" in complaints
    assert r"Overfull \vbox" in complaints
    assert "! LaTeX Error: Unicode character" in complaints


def test_no_text_is_wider_than_we_reckon(pdflatex, tmp_path):
    signs = string.ascii_letters + string.digits + string.punctuation + "→≤²±×‖…−“”—∞Ωωéíß"
    texts = [sign * 10 for sign in signs] + [SIGNS, "−1.234×10⁻⁵ [0.5, 1]", "pythia-70m", "bobo"]
    boxes = [rf"\hbox to {width(text):.2f}pt{{{escape(text)}\hfil}}" for text in texts]

    assert pdflatex(tmp_path, r"\fontsize{8}{10}\selectfont\frenchspacing" + "\n".join(boxes)) == []


def test_labels_are_printed_as_they_are_written(pdflatex, lacking, tmp_path):
    if not shutil.which("pdftotext"):
        lacking("pdftotext is not installed")
    labels = [r"\input{paper}", "[1]*50% & #3", "a--b <c|d>", "x→y≤z±1", "语"]
    latex = to_latex(pl.DataFrame({"label": labels}))

    assert pdflatex(tmp_path, latex, preamble(latex)) == []

    printed = subprocess.check_output(["pdftotext", tmp_path / "paper.pdf", "-"], encoding="utf-8")
    expected = "".join(["label", *labels[:-1], "(U+8BED)"])
    assert expected.replace(" ", "") in "".join(printed.split())


def test_a_short_table_can_float_in_a_paper_of_two_columns(pdflatex, tmp_path, results):
    latex = to_latex(results["two-route-twin", "transfer-matrix"])
    floating = rf"Text. \begin{{table*}}{latex}\caption{{Transfer}}\end{{table*}}"

    assert pdflatex(tmp_path, floating, preamble(latex, "twocolumn,12pt")) == []


@pytest.mark.parametrize("name", ["transfer-matrix", "held-out"])
def test_a_matrix_has_each_estimate_and_interval_in_its_place(results, name):
    rows = results["two-route-twin", name]

    latex = to_latex(rows)

    assert_holds(latex, rows)
    assert "Left out: std. error." in latex


def test_each_model_and_setting_gets_a_matrix_of_its_own(cli, results):
    groups = results["lsc", "transfer-matrix"].partition_by("model", "discovery", "seed")

    latex = cli("analyze", "lsc", "transfer-matrix", "--format", "latex").out

    tables = latex.split(r"\begingroup")[1:]
    assert len(tables) == len(groups) > 1
    for table, rows in zip(tables, groups, strict=True):
        assert "model: {}; discovery: {}; seed: {};".format(*rows.row(0)) in table
        assert len(blocks(table)) == 1
        assert_holds(table, rows)


def test_fifty_conditions_are_split_into_blocks_of_columns(fifty):
    latex = to_latex(fifty)

    assert len(blocks(latex)) > 1
    assert_holds(latex, fifty)


def test_the_correlations_of_clusters_are_a_triangle(results):
    rows = results["two-route", "clusters"]
    known = rows.drop_nulls("estimate")

    cells = matrix_cells(to_latex(rows.drop("reason")))

    assert cells.keys() == set(rows.select("x", "y").rows())
    assert [cells[x, y][0] for x, y in known.select("x", "y").rows()] == pytest.approx(
        known["estimate"].to_list(), rel=5e-3
    )


def test_a_cell_with_no_estimate_points_to_its_reason():
    rows = made_up_matrix(combinations("abc", 2)).select(
        "condition",
        "test_condition",
        estimate=pl.Series([0.5, None, 0.25]),
        reason=pl.Series([None, "needs two draws", None]),
    )

    latex = to_latex(rows)

    assert blocks(latex) == [
        (["condition", "b", "c"], [["a", "0.5", r"\textendash{} (a)"], ["b", "", "0.25"]])
    ]
    assert "(a) needs two draws" in latex


def test_two_rows_for_one_cell_are_listed_and_not_overwritten():
    rows = made_up_matrix([("a", "b"), ("a", "b"), ("b", "a")])

    [(_, listed)] = blocks(to_latex(rows))

    assert [numbers(row[-1])[0] for row in listed] == pytest.approx(rows["estimate"], rel=5e-4)


def test_no_value_of_a_listed_result_is_lost(results):
    listed = [rows for (_, name), rows in results.items() if name not in MATRICES]
    for rows in listed:
        latex = to_latex(rows)
        text = latex.replace("$-$", "-")
        shown = {float(f"{number:.4g}") for number in numbers(re.sub(r"\.(?!\d)", "", latex))}
        for column in rows.drop("conf_level", strict=False):
            values = set(column.drop_nulls())
            if column.dtype == pl.String:
                assert all(escape(value).replace("$-$", "-") in text for value in values)
            elif column.dtype.is_numeric():
                assert {float(f"{value:.4g}") for value in values} <= shown, column.name


def test_a_result_reads_as_a_papers_table():
    method = "permutation within draws, one-sided"
    rows = pl.DataFrame(
        {
            "model": "toy",
            "test_draw": [-1, 2],
            "estimate": [-1 / 3, 0.5],
            "conf_low": [-0.5, None],
            "conf_high": [0.25, None],
            "conf_level": 0.9,
            "p_value": [1.23456e-7, 0.0],
            "method": method,
            "reason": [None, "the interval would start at -0.5, below the range"],
        }
    )

    latex = to_latex(rows)

    [(header, body)] = blocks(latex)
    assert header == ["test draw", r"estimate {[}90\% CI]", "p-value", "reason"]
    assert body == [
        ["$-$1", "$-$0.3333 {[}$-$0.5, 0.25]", r"1.235$\times$10$^{-7}$", ""],
        ["2", "0.5000", "0", "(a)"],
    ]
    assert re.findall(r"(?m)^([^\\].*)\\par$", latex) == [
        "model: toy",
        f"method: {method}",
        "(a) the interval would start at $-$0.5, below the range",
    ]


@pytest.mark.parametrize(
    ("labels", "naming"),
    [(["a", "a", "b"], ["row", "1", "2", "3"]), (["a", "b", "c"], ["label", "a", "b", "c"])],
)
def test_each_block_of_a_wide_table_names_its_rows(labels, naming):
    measures = {f"measure{i}": [i + 0.25, i + 0.25, i + 0.5] for i in range(30)}
    rows = pl.DataFrame({"label": labels, **measures})

    found = blocks(to_latex(rows))

    assert len(found) > 1
    assert all([row[0] for row in [header, *body]] == naming for header, body in found)
    shown = {
        name: cells for header, body in found for name, *cells in zip(header, *body, strict=True)
    }
    assert {name: list(map(float, shown[name])) for name in measures} == measures
