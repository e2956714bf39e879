"""From a user's file to bytes, text or JSON, within the limits."""

import codecs
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import jiter

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.limits import MAX_BINARY_BYTES, MAX_TEXT_BYTES, MAX_VALUES

# The first bytes of gzip, bzip2, xz, Zstandard and 7z.
_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")
# Any bytes decode as this. Tried last, it marks a file that fits no other encoding, for which
# `UnicodeDammit` would go on to the guess of whichever detector happens to be installed.
_FITS_ANYTHING = "latin-1"


class Decoded(NamedTuple):
    text: str
    encoding: str


def first_bytes(path: Path) -> bytes:
    """Enough of a file to tell its kind. What is no data file at all is refused by name."""
    size = _file_size(path)
    if not size:
        raise InputError(f"{path}: the file is empty")
    if size > MAX_BINARY_BYTES:
        raise InputError(f"{path}: files are limited to {MAX_BINARY_BYTES / 1e9:g} GB; split it")
    with path.open("rb") as file:
        head = file.read(1024)
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: a Git LFS pointer, not the data; fetch them with `git lfs pull`")
    if head.startswith(_COMPRESSED):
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
    return decode(path).text


def decode(path: Path, encoding: str | None = None) -> Decoded:
    """A file as its byte-order mark says, or else in `encoding`, or in UTF-8 or Windows-1252."""
    from bs4 import UnicodeDammit

    if _file_size(path) > MAX_TEXT_BYTES:
        limit = f"{MAX_TEXT_BYTES / 1e6:g} MB"
        raise InputError(f"{path}: text files are limited to {limit}; save it as Parquet")
    content = path.read_bytes()
    if content in (b"", codecs.BOM_UTF8):  # of which the library would log a failure to decode
        return Decoded("", "utf-8")
    allowed = [encoding.lower()] if encoding else ["utf-8", "cp1252"]
    decoded = UnicodeDammit(content, user_encodings=[*allowed, _FITS_ANYTHING])
    if decoded.original_encoding == _FITS_ANYTHING and _FITS_ANYTHING not in allowed:
        expected = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise InputError(f"{path}: not text in {expected}; save it as UTF-8")
    return Decoded(str(decoded.unicode_markup), str(decoded.original_encoding))


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    """The value of `text`, which starts at that line of `path`."""
    if len(text) > MAX_VALUES and sum(map(text.count, ",[{")) > MAX_VALUES:
        raise InputError(f"{path}: JSON files are limited to {MAX_VALUES:,} values")
    try:
        return jiter.from_json(text.encode(), allow_inf_nan=True, cache_mode="keys")
    except ValueError as error:
        raise InputError(_json_fault(str(error), text, path, first_line)) from None


def _json_fault(message: str, text: str, path: Path, first_line: int) -> str:
    """Our words for the parser's "CAUSE at line 3 column 7", in which a column counts bytes."""
    cause, _, place = message.partition(" at line ")
    if cause.startswith("recursion"):
        return f"{path}: JSON is limited to 200 levels of nesting"
    line, column = map(int, (place or "1 column 1").split(" column "))
    if cause.startswith("EOF"):
        cause = "it is cut short"
    else:
        faulty_line = text.split("\n", line)[line - 1].encode()
        start = max(column - 1, 0)
        excerpt = faulty_line[start : start + 20].decode(errors="ignore")
        cause = f"{cause}, at {excerpt!r}"
    return f"{path}, line {first_line + line - 1}: not valid JSON ({cause})"


def _file_size(path: Path) -> int:
    if path.is_dir():
        raise InputError(f"{path}: a folder, not a file")
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    return path.stat().st_size
