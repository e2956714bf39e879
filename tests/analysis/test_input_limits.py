"""Input past the stated limits is refused before it is unpacked or built."""

import io
import json
import pickle
import random
import tracemalloc
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import tidycircuits as tc
from circuit_files import eap_tensors, saved
from tidycircuits_schemas.reading.reader import read_table
from tidycircuits_schemas.tables import EDGES

CELL = {"model": "toy", "condition": "a", "draw": 1}


def sparse(head, size):
    def write(path):
        with path.open("wb") as file:
            file.write(head)
            file.truncate(size)

    return write


def archive(member):
    """Its directory says that a member unpacks to 3 GB."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        file.writestr(member, b"x")
        file.getinfo(member).file_size = 3_000_000_000 if member.endswith("pkl") else 600_000_000
    return buffer.getvalue()


def many_rows(path):
    with pq.ParquetWriter(path, pa.schema({"src": pa.null()})) as file:
        for _ in range(5):
            file.write_table(pa.table({"src": pa.nulls(5_000_000)}))


def wide(layers, heads):
    hooks = {"blocks.0.hook_attn_in": torch.zeros(heads, 1)}
    return saved(hooks | {f"blocks.{layers - 1}.hook_resid_post": torch.zeros(1)})


def nested_key():
    key = ()
    for _ in range(60):
        key = (key, key)
    return b"\x80\x02}" + pickle.dumps(key, 2)[2:-1] + b"Ns."


TOO_MUCH = {
    "text files are limited to 500 MB": sparse(b"src,dst\n", 500_000_001),
    "files are limited to 2 GB": sparse(b"PAR1", 2_000_000_001),
    "more than the limit of 2,000 MB": archive("a/data.pkl"),
    "more than the limit of 500 MB": archive("xl/workbook.xml"),
    "200 levels of nesting": b"[" * 100_000,
    "20,000,000 values": lambda path: path.write_bytes(b"[[" + b"0," * 20_000_001 + b"0]]"),
    "20,000,000 rows": many_rows,
    "2,000 columns": ("src,dst," + ",".join(f"c{i}" for i in range(2000))).encode(),
    "from 1 to 256": json.dumps({"cfg": {"n_layers": 10**9, "n_heads": 1}, "edges": {}}).encode(),
    "graph is limited to 10,000 nodes": wide(256, 256),
    "circuit is limited to 5,000,000 edges and 10,000 nodes": json.dumps(
        [["tok_embeds", f"a{i // 200}.h{i % 200}"] for i in range(10_001)]
    ).encode(),
    "the limit is 5,000,000": eap_tensors(cfg={"n_layers": 96, "n_heads": 96}),
    "nested too deeply": nested_key(),
    "not a readable pickle": b"\x80\x04\x8e" + (2**40).to_bytes(8, "little"),
}


@pytest.mark.parametrize("message", TOO_MUCH)
def test_too_much_is_refused_in_little_memory(tmp_path, message):
    path = tmp_path / "file"
    content = TOO_MUCH[message]
    if callable(content):
        content(path)
    else:
        path.write_bytes(content)

    tracemalloc.start()
    try:
        with pytest.raises(tc.InputError, match=message):
            tc.import_files(tmp_path / "store", path, **CELL)
        assert tracemalloc.get_traced_memory()[1] < 250_000_000
    finally:
        tracemalloc.stop()


def test_brackets_within_strings_are_no_nesting(tmp_path):
    row = {"src": "input", "dst": "m0", "note": '\\"[{' * 200 + "\\"}
    (tmp_path / "rows").write_text(json.dumps([row, row | {"dst": "m1"}]))

    assert tc.import_files(tmp_path / "store", tmp_path / "rows", **CELL)["rows"].item() == 2


def tables():
    rows = pa.table({"model": ["toy"] * 2, "condition": ["né"] * 2, "draw": [1, 2]})
    rows = rows.append_column("src", [["input"] * 2]).append_column("dst", [["m0"] * 2])
    pq.write_table(rows, parquet := io.BytesIO())
    with pa.ipc.new_stream(arrow := io.BytesIO(), rows.schema) as file:
        file.write_table(rows)
    grid = [rows.column_names, *(row.values() for row in rows.to_pylist())]
    book = openpyxl.Workbook()
    for cells in grid:
        book.active.append(list(cells))
    book.save(excel := io.BytesIO())
    text = "\n".join(";".join(f'"{cell}"' for cell in cells) for cells in grid)
    lines = "\n".join(map(json.dumps, rows.to_pylist()))
    files = [file.getvalue() for file in (parquet, arrow, excel)]
    return [*files, text.encode(), text.encode("utf-16"), lines.encode()]


def fuzz(folder, rounds, seed):
    chance = random.Random(seed)
    samples = tables()
    refused = 0
    for _ in range(rounds):
        content = bytearray(chance.choice(samples))
        for _ in range(chance.choice([1, 1, 3])):
            at = chance.randrange(len(content))
            new = chance.choice([chance.randbytes(1), b'"', b"\n", b"\0", b"["])
            content[at : at + chance.choice([0, 1, 1, 1, 9])] = new
        (folder / "garbled").write_bytes(content)
        try:
            read_table(folder / "garbled", [EDGES.flat])
        except tc.InputError:
            refused += 1
    return refused


def test_a_damaged_length_in_an_arrow_stream_is_not_allocated(tmp_path):
    """Found by fuzzing."""
    stream = tables()[1]
    size = list(pa.ipc.MessageReader.open_stream(stream))[-1].body.size.to_bytes(8, "little")
    (tmp_path / "rows").write_bytes(stream.replace(size, (2**50).to_bytes(8, "little")))

    with pytest.raises(tc.InputError, match="not a readable Arrow stream"):
        read_table(tmp_path / "rows", [EDGES.flat])


def test_garbled_tables_are_read_or_refused_and_never_crash(tmp_path):
    assert 100 < fuzz(tmp_path, 300, 0) < 300
