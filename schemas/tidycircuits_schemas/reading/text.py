"""From a user's file to bytes, text or JSON, within the limits."""

import re
import zipfile
from math import inf
from pathlib import Path
from typing import Any

import jiter
from charset_normalizer import CharsetMatch, from_path

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.limits import MAX_BINARY_BYTES, MAX_TEXT_BYTES, MAX_VALUES

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_PACKED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")


def first_bytes(path: Path) -> bytes:
    """Enough of a file to tell its kind. What is no data file at all is refused by name."""
    if not (size := _size(path)):
        raise InputError(f"{path}: the file is empty")
    if size > MAX_BINARY_BYTES:
        raise InputError(f"{path}: files are limited to {MAX_BINARY_BYTES / 1e9:g} GB; split it")
    with path.open("rb") as file:
        head = file.read(1024)
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: a Git LFS pointer, not the data; fetch them with `git lfs pull`")
    if head.startswith(_PACKED):
        raise InputError(f"{path}: the file is compressed; unpack it first")
    return head


def archive_names(path: Path, limit: int) -> list[str]:
    """The members of a zip archive that unpacks to no more than `limit` bytes."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise InputError(f"{path}: the file is cut short or damaged ({error})") from None
    if sum(member.file_size for member in members) > limit:
        raise InputError(f"{path}: it unpacks to more than the limit of {limit / 1e6:,.0f} MB")
    return [member.filename for member in members]


def readable(text: str) -> str:
    """A name from the system or from JSON, without the surrogates that stand for stray bytes."""
    escaped = re.sub("[\ud800-\udc7f\udd00-\udfff]", "?", text)
    return escaped.encode(errors="surrogateescape").decode(errors="replace")


def read_text(path: Path) -> str:
    return str(_decoded(path))


def encoding_of(path: Path, encoding: str | None) -> str:
    """For reading a long file line by line."""
    return _decoded(path, encoding).encoding


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    """The value of `text`, which starts at that line of `path`."""
    if len(text) > MAX_VALUES and sum(map(text.count, ",[{")) > MAX_VALUES:
        raise InputError(f"{path}: JSON files are limited to {MAX_VALUES:,} values")
    try:
        return jiter.from_json(text.encode(), allow_inf_nan=True, cache_mode="keys")
    except ValueError as error:
        cause, _, place = str(error).partition(" at line ")
        if cause.startswith("recursion"):
            raise InputError(f"{path}: JSON is limited to 200 levels of nesting") from None
        line, _, column = (place or "1 column 1").partition(" column ")
        text = text.split("\n", int(line))[int(line) - 1]
        found = text.encode()[max(int(column) - 1, 0) :][:20].decode(errors="ignore")
        cause = "it is cut short" if cause.startswith("EOF") else f"{cause}, at {found!r}"
        raise InputError(
            f"{path}, line {first_line + int(line) - 1}: not valid JSON ({cause})"
        ) from None


def _decoded(path: Path, encoding: str | None = None) -> CharsetMatch:
    """The first encoding that fits. By its own ranking, the library reads some UTF-8 as cp1252."""
    if _size(path) > MAX_TEXT_BYTES:
        limit = f"{MAX_TEXT_BYTES / 1e6:g} MB"
        raise InputError(f"{path}: text files are limited to {limit}; save it as Parquet")
    tried = [encoding] if encoding else _ENCODINGS
    matches = from_path(path, cp_isolation=tried, threshold=inf, preemptive_behaviour=False)
    if not matches:
        raise InputError(
            f"{path}: not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}; save it as UTF-8"
        )
    return min(matches, key=lambda match: match.encoding == "cp1252")


def _size(path: Path) -> int:
    if not path.is_file():
        raise InputError(f"{path}: {'a folder, not a file' if path.is_dir() else 'no such file'}")
    return path.stat().st_size
