"""How often each token occurs in a corpus: counting it, and reading a file of such counts."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from tidycircuits_harness.models.sources import find_model
from tidycircuits_harness.tasks.encoder import Encoder, model_encoder, printable, quoted
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.corpus import read_documents
from tidycircuits_schemas.reading.reader import UserTable, read_table
from tidycircuits_schemas.tables import REAL, TEXT, WHOLE, Column, Table

_TOKEN_COUNTS = Table(
    "token counts",
    "token",
    (
        Column("token_id", WHOLE, "The token.", low=0),
        Column("text", TEXT, "Its text, if that is printable.", nullable=True),
        Column("count", REAL, "How often it occurs.", low=0),
        Column("standalone", REAL, "How often no letter follows it.", nullable=True, low=0),
    ),
    key=("token_id",),
    signature=("token_id", "count"),
)

_PIECE_CHARACTERS = 20_000
_BATCH_CHARACTERS = 1_000_000
# Between two words: no tokenizer that splits at spaces has a token that spans this place.
_GAP = re.compile(r"(?<=\w) (?=\w)")


def count_tokens(corpus: Sequence[str | Path], *, model: str, column: str = "text") -> pa.Table:
    """A row per token of `model` that occurs in these files and folders; no weights are read.

    The columns are `token_id`, `text`, `count`, and `standalone`: how often no letter follows the
    token. `column` holds the texts of a file that is a table.
    """
    files = _corpus_files([Path(path) for path in corpus])
    encoder = model_encoder(find_model(model, Path()))
    with tqdm(files, "Counting", unit="file", leave=False, disable=None) as progress:
        documents = (text for file in progress for text in read_documents(file, column))
        rows = _tally(encoder, documents)
    if not len(rows):
        raise InputError(f"{', '.join(map(str, corpus))}: no text to count")
    return rows


def _corpus_files(paths: Sequence[Path]) -> list[Path]:
    """Each file once; a folder stands for all the files under it that are not hidden."""
    files = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if not path.is_dir():
            files.append(path)
            continue
        for file in sorted(path.rglob("*")):
            is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
            if file.is_file() and not is_hidden:
                files.append(file)
    return list({file.resolve(): file for file in files}.values())


def _tally(encoder: Encoder, documents: Iterable[str]) -> pa.Table:
    n_tokens = max(encoder.tokenizer.get_vocab().values()) + 1
    texts = encoder.texts(range(n_tokens))
    starts_with_letter = np.array([text[:1].isalpha() for text in texts])
    counts = np.zeros(n_tokens, np.int64)
    continued = np.zeros(n_tokens, np.int64)  # how often a letter follows
    for batch in _batches(documents):
        pieces = [np.array(ids, np.int64) for ids in encoder.plain(batch)]
        counts += np.bincount(np.concatenate(pieces), minlength=n_tokens)
        before_letters = [ids[:-1][starts_with_letter[ids[1:]]] for ids in pieces]
        continued += np.bincount(np.concatenate(before_letters), minlength=n_tokens)
    seen = np.flatnonzero(counts)
    return pa.table(
        {
            "token_id": seen,
            "text": pa.array([printable(texts[token]) for token in seen], pa.string()),
            "count": counts[seen],
            "standalone": (counts - continued)[seen],
        }
    )


def _batches(documents: Iterable[str]) -> Iterator[list[str]]:
    """Pieces of bounded size, which bound the tokenizer's memory and keep its threads busy."""
    batch = []
    n_characters = 0
    for text in documents:
        start = 0
        while start < len(text):
            gap = _GAP.search(text, start + _PIECE_CHARACTERS, start + _BATCH_CHARACTERS)
            end = gap.start() if gap else start + _BATCH_CHARACTERS
            piece = text[start:end]
            start = end
            batch.append(piece)
            n_characters += len(piece)
            if n_characters >= _BATCH_CHARACTERS:
                yield batch
                batch = []
                n_characters = 0
    if batch:
        yield batch


def read_counts(path: Path, encoder: Encoder | None = None) -> dict[int, float]:
    rows = _read_checked(path, encoder).rows
    return dict(zip(rows["token_id"].to_pylist(), rows["count"].to_pylist(), strict=True))


def read_standalone(path: Path, encoder: Encoder) -> dict[int, float]:
    """The share of each token's occurrences that no letter follows, where the file tells."""
    file = _read_checked(path, encoder)
    shares = {}
    for i, row in enumerate(file.rows.to_pylist()):
        standalone = row["standalone"]
        if standalone is None:
            continue
        if standalone > row["count"]:
            raise InputError(f"{file.place(i)}: standalone is {standalone:g}, above its count")
        if row["count"]:
            shares[row["token_id"]] = standalone / row["count"]
    return shares


def _read_checked(path: Path, encoder: Encoder | None) -> UserTable:
    """Counts whose texts show that another tokenizer made them are refused.

    Most texts must agree, not all, since a spreadsheet rewrites such as `true` and `007`.
    """
    file = read_table(path, [_TOKEN_COUNTS])
    if encoder is None:
        return file
    named = file.rows.select(["token_id", "text"]).drop_null().to_pydict()
    n_tokens = len(encoder.tokenizer)  # any id from here on has no text, and a huge one overflows
    model_texts = encoder.texts([min(token, n_tokens) for token in named["token_id"]])
    unlike = [
        (token, in_file, in_model)
        for token, in_file, in_model in zip(
            named["token_id"], named["text"], model_texts, strict=True
        )
        if in_file != in_model.strip()
    ]
    if len(unlike) > len(model_texts) / 2:
        token, in_file, in_model = unlike[0]
        raise InputError(
            f"{path}: token {token} is {quoted(in_file)} there, but {quoted(in_model)} for the "
            "model; count again with the model's own tokenizer"
        )
    return file
