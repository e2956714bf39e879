"""Tables in every kind of file, and cells as people write them."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.cells import AS_SAVED, convert
from tidycircuits_schemas.reading.reader import OpenTable, read_table
from tidycircuits_schemas.reading.text import decode, read_text
from tidycircuits_schemas.tables import EDGES, IDS, METRICS, REAL, TEXT, WHOLE, Column, Table

WORDS = Table(
    "words",
    "word",
    (
        Column("draw", WHOLE, ""),
        Column("label", TEXT, ""),
        Column("word", TEXT, "", verbatim=True),
        Column("share", REAL, "", nullable=True),
    ),
    key=("draw",),
    signature=("word",),
)
ROWS = [
    {"draw": 1, "label": "007", "word": " are", "share": 0.25},
    {"draw": 2, "label": "né", "word": ' "a", b; c ', "share": None},
    {"draw": 3, "label": "NA", "word": " ", "share": -1e-7},
]
GRID = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]


def as_saved(*names, **spellings):
    columns = tuple(Column(name, AS_SAVED, "", nullable=True, verbatim=True) for name in names)
    return [OpenTable("cells", "row", columns, spellings=spellings)]


def delimited(grid, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(grid)
    return text.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, grid in sheets.items():
        sheet = book.create_sheet(title)
        for row in grid:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def arrow(writer):
    rows = pa.Table.from_pylist(ROWS)
    rows = rows.set_column(1, "label", rows["label"].dictionary_encode())
    with writer(buffer := io.BytesIO(), rows.schema) as file:
        file.write_table(rows, 2)
    return buffer.getvalue()


FILES = {
    "csv": delimited(GRID),
    "quoted": delimited(GRID, quoting=csv.QUOTE_ALL),
    "tsv": delimited(GRID, delimiter="\t").encode("utf-16"),
    "semicolons": delimited(GRID, delimiter=";").replace("0.25", "0,25").encode("cp1252"),
    "old mac": delimited(GRID, lineterminator="\r"),
    "spaced": 'draw, label, word, share\n1, 007,  are, 0.25\n2, né, " ""a"", b; c ",\n'
    '3, NA, " ", -1e-7\n',
    "fenced": f"```csv\n{delimited(GRID)}```\n",
    "decomposed": delimited(GRID).replace("é", "e\N{COMBINING ACUTE ACCENT}"),
    "excel": workbook(notes=[["Read me"]], data=[["My words"], [], *([None, *r] for r in GRID)]),
    "jsonl": "\r\n\r\n".join(map(json.dumps, ROWS)).encode("utf-8-sig"),
    "json": json.dumps(ROWS, indent=1).replace('"draw": 2', '"Draw ": 2'),
    "parquet": arrow(pq.ParquetWriter),
    "arrow": arrow(pa.ipc.new_file),
    "arrow stream": arrow(pa.ipc.new_stream),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    path = tmp_path_factory.mktemp("files") / "table.dat"
    return save


@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_gives_the_same_rows_whatever_its_name(saved, kind):
    assert read_table(saved(FILES[kind]), [WORDS]).rows.to_pylist() == ROWS


@given(
    st.lists(st.text(list(' a,;"\n\t语'), min_size=1, max_size=6), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
)
def test_verbatim_cells_come_back_as_the_csv_module_wrote_them(saved, words, separator):
    grid = [["word", "draw", "label"], *([word, i, "x"] for i, word in enumerate(words))]

    rows = read_table(saved(delimited(grid, delimiter=separator)), as_saved("word", "draw")).rows

    assert rows["word"].to_pylist() == words


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\ufeff"), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
@example("src,dst,score\na0.h1,logits,\N{MINUS SIGN}0.25\n", "utf-8")
@example("# coding: cp1252\né", "utf-8")
def test_unicode_is_never_taken_for_another_encoding(saved, text, encoding):
    assert read_text(saved(text.encode(encoding))) == text


@pytest.mark.parametrize(
    ("saved_as", "named"),
    [("gbk", "GBK"), ("latin-1", "Latin-1"), ("utf-16-be", "utf-16"), ("utf-8", "gbk")],
)
def test_a_named_encoding_is_taken_unless_a_byte_order_mark_tells_another(saved, saved_as, named):
    mark = "\ufeff" if saved_as.startswith("utf") else ""

    assert decode(saved(f"{mark}né".encode(saved_as)), named).text == "né"


@pytest.mark.parametrize(
    ("content", "named"),
    [("、日本語".encode("shift_jis"), None), ("né".encode("cp1252"), "utf-8"), (b"a", "nonsense")],
)
def test_bytes_that_fit_no_allowed_encoding_are_refused_and_no_detector_is_asked(
    saved, monkeypatch, content, named
):
    monkeypatch.setattr("bs4.dammit._chardet_dammit", lambda _: pytest.fail("it was asked"))

    with pytest.raises(InputError, match=f"not text in {named or 'UTF-8, UTF-16 or Windows'}"):
        decode(saved(content), named)


def test_a_column_takes_the_chosen_heading_or_else_its_first_spelling_that_is_free(saved):
    table = as_saved("right", "wrong", "note", right=["answer", "label"], wrong=["answer", "foil"])
    path = saved("label,Foil,answer,wrong\na,b,c,d\n")

    file = read_table(path, table)
    chosen = read_table(path, table, columns={"wrong": "Answer"})

    assert file.rows.to_pylist() == [{"right": "c", "wrong": "b", "note": None}]
    assert (file.absent, file.others.column_names) == (("note",), ["label", "wrong"])
    assert chosen.headings == {"right": "label", "wrong": "answer"}


def test_raw_cells_keep_lists_and_spaces(saved):
    prompts = [{"Clean": " Two", "answers": [" are", " were"]}, {"clean": "One", "answers": " is"}]

    file = read_table(saved(json.dumps({"prompts": prompts, "word_idxs": {}})), as_saved("clean"))

    assert file.rows.to_pydict() == {"clean": [" Two", "One"]}
    assert file.others.to_pydict() == {
        "answers": ['[" are", " were"]', " is"],
        "word_idxs": ["", ""],
    }
    assert file.place(1).endswith("table.dat, item 2")
    rows = read_table(saved('clean,answer\na, "b, c"\nd, "e"\n'), as_saved("clean", "answer")).rows
    assert rows["answer"].to_pylist() == ["b, c", ' "e"']


def test_a_fault_in_a_later_batch_is_named_with_its_own_line(saved, monkeypatch):
    monkeypatch.setattr("tidycircuits_schemas.reading.sheets.BATCH_ROWS", 1)
    rows = "".join(f"{i},x,y,1\n\n" for i in [*range(7), 1])

    with pytest.raises(InputError, match=r"line 16: duplicate key \(draw 1\), also at .*line 4"):
        read_table(saved("draw,label,word,share\n" + rows), [WORDS])


@pytest.mark.parametrize(
    "odd",
    ["", ",,,,,,", "model,condition,draw,src,dst,port", 'toy,"a,b",1,m0,m9,', "toy,'=x,1,m0,m9"],
)
def test_blocks_that_arrow_splits_give_the_rows_and_lines_of_the_csv_module(
    saved, monkeypatch, odd
):
    rows = [f"toy, né ,{draw},input,m0,\r\n" for draw in range(20)]
    path = saved(
        "Title\nmodel,condition,draw,src,dst,port\n" + "".join([*rows[:11], odd + "\n", *rows[11:]])
    )
    slow = read_table(path, [EDGES.flat])

    monkeypatch.setattr("tidycircuits_schemas.reading.delimited._BLOCK_CHARACTERS", 90)
    fast = read_table(path, [EDGES.flat])

    assert fast.rows["draw"].num_chunks > 1
    assert fast.rows == slow.rows
    assert [fast.place(i) for i in range(20)] == [slow.place(i) for i in range(20)]


def test_columns_are_mapped_and_r_writes_na_for_what_a_circuit_lacks(saved):
    text = "model,kind,variant,band,draw,TestCondition,test.draw,metric,value,acc\n"
    text += "toy,full,NA,NA,NA,NA,1,accuracy,7,0.5\ntoy,discovered,NA,NA,1,NA,1,accuracy,7,0.25\n"

    file = read_table(saved(text), [METRICS.flat], columns={"condition": "Band", "value": "acc"})

    assert file.rows.select(["variant", "condition", "test_condition", "value"]).to_pydict() == {
        "variant": [None, None],
        "condition": [None, "NA"],
        "test_condition": ["NA", "NA"],
        "value": [0.5, 0.25],
    }


@pytest.mark.parametrize(
    ("type", "cells", "expected"),
    [
        (REAL, ["1,234.5", "1.234,5", "1\xa0234,5", "1'234.5"], [1234.5] * 4),
        (REAL, ["\N{MINUS SIGN}0,5", "1,250", "12,5 %", "1,5E-3"], [-0.5, 1.25, 0.125, 0.0015]),
        (REAL, ["\uff11.\uff15", "0.5\0", "n/a", "1,234,567"], [1.5, 0.5, None, 1234567]),
        (REAL, ["1.234.567", "45.210"], [1234567, 45210]),
        (WHOLE, ["1,225", "3,000", "1 000", "1e+05", "7.0"], [1225, 3000, 1000, 100000, 7]),
        (IDS, ["[np.int64(1), np.int64(2)]", "tensor([1, 2])", "c(1, 2)", "1 2"], [[1, 2]] * 4),
        (REAL, ["0.5", "1,250"], "1,250"),
        (REAL, ["0,5", "1.250"], "1.250"),
        (REAL, ["1_0"], "1_0"),
        (REAL, ["10²"], "10²"),
        (WHOLE, ["3.000"], "3.000"),
        (WHOLE, ["1.5"], "1.5"),
        (WHOLE, ["1.25e1"], "1.25e1"),
        (TEXT, ["\x1b[31mlow"], "low"),
    ],
)
def test_numbers_are_read_as_written_or_refused_where_they_could_be_misread(type, cells, expected):
    arguments = pa.chunked_array([cells]), Column("x", type, ""), str

    if isinstance(expected, list):
        assert convert(*arguments).to_pylist() == expected
    else:
        with pytest.raises(InputError, match=f"x is '.*{expected}', but must be"):
            convert(*arguments)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('draw,label,word\n1,a,"b\n2,c,d\n', "line 2: not readable as CSV"),
        ("label,draw,word\na,1,b\nTotal,1,\n", "line 3: a row of totals"),
        ('{"draw": 1}\n{"draw": 2,}\n', "line 2: not valid JSON"),
        ('[{"draw": 1}, 2]', "item 2: a row must be an object"),
        (workbook(a=GRID, b=GRID), "sheet b both hold such a table"),
        (workbook(a=[*GRID, ["x", "y", "z"]]), "sheet a, row 5: draw is 'x'"),
        (FILES["excel"][:-30], "cut short or damaged"),
        (FILES["arrow"][:-30], "not a readable Arrow file"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "save it as .xlsx"),
        (b"\x1f\x8b\x08\x00", "unpack it first"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("draw,lable,word\n1,a,b\n", "needs a column 'label'; did you mean 'lable'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(content), [WORDS])
