"""How often each token occurs in a corpus, and how often it ends a word there."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import tqdm

from tidycircuits_harness.models.loading import find_model
from tidycircuits_harness.tasks.encoding import Encoder, printable
from tidycircuits_harness.tasks.prompts import model_encoder
from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.reading.files import read_cells, read_text

_PIECE, _BATCH = 20_000, 1_000_000  # characters
# Between two words: no tokenizer that splits at spaces has a token that spans this place.
_GAP = re.compile(r"(?<=\w) (?=\w)")
_COMPRESSED = (".gz", ".bz2", ".zst")


def count_tokens(corpus: Sequence[str | Path], *, model: str, column: str = "text") -> pa.Table:
    """A row per token of `model` that occurs in these files and folders; no weights are read.

    The columns are `token_id`, `text`, `count`, and `standalone`: how often no letter follows the
    token. `column` holds the texts of a file that is a table.
    """
    files = _corpus_files([Path(path) for path in corpus])
    encoder = model_encoder(find_model(model, Path()))
    with tqdm(files, "Counting", unit="file", leave=False, disable=None) as bar:
        rows = _counted(encoder, (text for file in bar for text in _documents(file, column)))
    if not len(rows):
        raise InputError(f"{', '.join(map(str, corpus))}: no text to count")
    return rows


def _counted(encoder: Encoder, documents: Iterable[str]) -> pa.Table:
    size = max(encoder.tokenizer.get_vocab().values()) + 1
    counts, continued = np.zeros((2, size), np.int64)
    texts = encoder.texts(range(size))
    is_letter = np.array([text[:1].isalpha() for text in texts])
    for batch in _batches(documents):
        pieces = [np.array(ids, np.int64) for ids in encoder.plain(batch)]
        counts += np.bincount(np.concatenate(pieces), minlength=size)
        inside = [ids[:-1][is_letter[ids[1:]]] for ids in pieces]
        continued += np.bincount(np.concatenate(inside), minlength=size)
    seen = np.flatnonzero(counts)
    return pa.table(
        {
            "token_id": seen,
            "text": pa.array([printable(texts[token]) for token in seen], pa.string()),
            "count": counts[seen],
            "standalone": (counts - continued)[seen],
        }
    )


def _corpus_files(paths: Sequence[Path]) -> list[Path]:
    """Each file once; a folder stands for all the files under it that are not hidden."""
    files = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        under = [p for p in sorted(path.rglob("*")) if p.is_file()] if path.is_dir() else [path]
        files += [p for p in under if not any(n[0] == "." for n in p.relative_to(path).parts)]
    return list({file.resolve(): file for file in files}.values())


def _documents(path: Path, column: str) -> Iterator[str]:
    """The texts of a file. Parquet, JSON Lines and compressed text are streamed."""
    compressed = path.suffix.lower() in _COMPRESSED
    kind = Path(path.stem if compressed else path).suffix.lower()
    try:
        if kind == ".parquet":
            file = pq.ParquetFile(path)
            _require_column(path, column, file.schema_arrow.names)
            for rows in file.iter_batches(1000, columns=[column]):
                yield from _texts(path, column, rows[column].to_pylist())
        elif kind in (".jsonl", ".ndjson") or (kind == ".json" and compressed):
            with _lines(path) as lines:
                yield from _json_texts(path, column, lines)
        elif kind in (".csv", ".tsv", ".json", ".xlsx", ".arrow", ".feather"):
            cells = read_cells(path, [column])[0]
            _require_column(path, column, cells.column_names)
            yield from _texts(path, column, cells[column].to_pylist())
        elif compressed:
            with _lines(path) as lines:
                yield from iter(lambda: lines.read(_BATCH) + lines.readline(), "")
        elif path.stat().st_size:
            yield read_text(path).replace("\r\n", "\n")
    except (UnicodeDecodeError, pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: cannot be read as a corpus ({error})") from None


def _lines(path: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.input_stream(path, buffer_size=_BATCH), encoding="utf-8-sig")


def _json_texts(path: Path, column: str, lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines, start=1):
        if line.strip():
            place = f"{path}, line {number}"
            try:
                record = dict(json.loads(line))
            except (ValueError, TypeError, RecursionError):
                raise InputError(f"{place}: not a JSON object") from None
            _require_column(place, column, list(record))
            yield from _texts(place, column, [record[column]])


def _require_column(place: Path | str, column: str, present: Sequence[str]) -> None:
    if column not in present:
        hint = suggest(column, present)
        raise InputError(f"{place}: no column {column!r}; name the text with --column: {hint}")


def _texts(place: Path | str, column: str, values: Iterable[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif value is not None:
            raise InputError(f"{place}: {column} must hold text, not {str(value)[:60]}")


def _batches(documents: Iterable[str]) -> Iterator[list[str]]:
    """Pieces of bounded size, which bound the tokenizer's memory and keep its threads busy."""
    batch, size = [], 0
    for text in documents:
        start = 0
        while start < len(text):
            gap = _GAP.search(text, start + _PIECE, start + _BATCH)
            end = gap.start() if gap else start + _BATCH
            batch.append(text[start:end])
            size, start = size + len(batch[-1]), end
            if size >= _BATCH:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch
