"""A file of token counts, checked against the tokenizer that is to use it."""

from pathlib import Path

import pyarrow as pa

from tidycircuits_harness.tasks.encoding import Encoder, quoted
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.files import read_table
from tidycircuits_schemas.tables import REAL, TEXT, WHOLE, Column, Table

_TOKEN_COUNTS = Table(
    "token counts",
    "token",
    (
        Column("token_id", WHOLE, "", low=0),
        Column("text", TEXT, "", nullable=True),
        Column("count", REAL, "", low=0),
        Column("standalone", REAL, "", nullable=True, low=0),
    ),
    key=("token_id",),
    unit=(),
    signature=("token_id", "count"),
)


def read_counts(path: Path, encoder: Encoder | None = None) -> dict[int, float]:
    rows = read_table(path, [_TOKEN_COUNTS]).rows
    if encoder:
        _check_tokenizer(rows, encoder, path)
    return dict(zip(rows["token_id"].to_pylist(), rows["count"].to_pylist(), strict=True))


def read_standalone(path: Path, encoder: Encoder) -> dict[int, float]:
    """The share of each token's occurrences that no letter follows, where the file tells."""
    file, shares = read_table(path, [_TOKEN_COUNTS]), {}
    _check_tokenizer(file.rows, encoder, path)
    columns = (file.rows[name].to_pylist() for name in ("token_id", "count", "standalone"))
    for i, (token, count, standalone) in enumerate(zip(*columns, strict=True)):
        if standalone is not None and standalone > count:
            raise InputError(f"{file.place(i)}: standalone is {standalone:g}, above its count")
        if standalone is not None and count:
            shares[token] = standalone / count
    return shares


def _check_tokenizer(rows: pa.Table, encoder: Encoder, path: Path) -> None:
    """Most texts must agree, not all, since a spreadsheet rewrites such as `true` and `007`."""
    size = len(encoder.tokenizer)
    named = rows.select(["token_id", "text"]).drop_null().to_pydict()
    ours = encoder.texts([min(token, size) for token in named["token_id"]])
    found = zip(named["token_id"], named["text"], ours, strict=True)
    unlike = [(token, theirs, own) for token, theirs, own in found if theirs != own.strip()]
    if len(unlike) > len(ours) / 2:
        token, theirs, own = unlike[0]
        raise InputError(
            f"{path}: token {token} is {quoted(theirs)} there, but {quoted(own)} for the model; "
            "count again with the model's own tokenizer"
        )
