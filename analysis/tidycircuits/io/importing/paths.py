"""The files that a user names, and what their paths say about them."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from tidycircuits.core.frames import check_choice
from tidycircuits.io.formats.registry import CIRCUIT_ENDINGS, TABLE_ENDINGS
from tidycircuits_schemas.errors import InputError, argument_or_flag
from tidycircuits_schemas.reading.given import GivenTable, is_table
from tidycircuits_schemas.reading.reader import TableSource
from tidycircuits_schemas.reading.text import readable
from tidycircuits_schemas.store.folder import MARKER, is_stray
from tidycircuits_schemas.tables import IDENTITY

FilePath = str | os.PathLike[str]
FIELD = re.compile(r"\{(\w*)\}")

_LABEL = "[^/]+?"
_WHOLE = "[0-9]+"
_NUMERIC_FIELDS = dict.fromkeys(["size", "seed", "sharing", "replicate"], _WHOLE) | {
    "draw": f"(?:draw[ _-]?)?{_WHOLE}",
    "threshold": r"-?[0-9.]+(?:e[+-]?[0-9]+)?",
}
_MIB_FOLDERS = re.compile(
    r"/(?P<method>[^/]+)_(?P<variant>patching|zero|mean|mean-positional|optimal)"
    r"_(?:edge|node)"
    r"/(?P<condition>[^/_]+)_(?P<model>gpt2|qwen2\.5|gemma2|llama3|interpbench)/[^/]+$"
)


@dataclass(frozen=True)
class InputFile:
    path: TableSource
    fields: dict[str, str]  # what the pattern finds in the path
    optional: bool = False  # it lay in a folder, and need not be ours
    skipped: str | None = None  # why it is not read

    @property
    def hints(self) -> dict[str, str]:
        """What MIB's layout of folders says."""
        match = _MIB_FOLDERS.search(_full_name(self.path)) if isinstance(self.path, Path) else None
        return match.groupdict() if match else {}


def file_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a file, not {type(path).__name__}")
    return Path(path)


def example_pattern() -> str:
    """For a message that advises one."""
    pattern = "'{condition}/{draw}.json'"
    return argument_or_flag(f"`pattern={pattern}`", f"--pattern {pattern}")


def input_files(given: object, pattern: str | None) -> list[InputFile]:
    """Each file once, with the files of folders in the order of their names. A frame is a file."""
    is_one = is_table(given) or isinstance(given, str) or not isinstance(given, Iterable)
    listed = list(given) if isinstance(given, Iterable) and not is_one else [given]
    files: dict[object, InputFile] = {}
    for i, one in enumerate(listed, start=1):
        if is_table(one):
            name = "the frame" if len(listed) == 1 else f"frame {i}"
            files[name] = InputFile(GivenTable(name, one), {})
            continue
        for file in _files_at(file_path(one), pattern):
            files.setdefault(Path(str(file.path)).absolute(), file)
    return list(files.values())


def _files_at(path: Path, pattern: str | None) -> list[InputFile]:
    """A path with fields is a folder followed by a pattern, unless a file has that very name."""
    with_fields = [i for i, part in enumerate(path.parts) if FIELD.search(part)]
    if with_fields and not path.exists():
        first = with_fields[0]
        pattern = "/".join(path.parts[first:])
        path = Path(*path.parts[:first])
    return _in_folder(path, pattern) if path.is_dir() else [_named(path, pattern)]


def _named(path: Path, pattern: str | None) -> InputFile:
    fields = _match(pattern, path)
    if pattern and fields is None and path.exists() and path.suffix.lower() not in TABLE_ENDINGS:
        raise InputError(f"{path} does not match the pattern {pattern}")
    return InputFile(path, fields or {})


def _in_folder(folder: Path, pattern: str | None) -> list[InputFile]:
    """Tables, such as one of metrics, are read whether or not they match the pattern."""
    files = []
    for path in _walk(folder):
        ending = path.suffix.lower()
        fields = _match(pattern, path)
        if fields is not None:
            files.append(InputFile(path, fields))
        elif ending in TABLE_ENDINGS or (ending in CIRCUIT_ENDINGS and not pattern):
            files.append(InputFile(path, {}, optional=True))
        else:
            why = "it does not match the pattern" if pattern else "its name is not a data file's"
            files.append(InputFile(path, {}, skipped=why))
    if pattern and all(file.optional or file.skipped for file in files):
        example = f"; it has {Path(str(files[0].path)).relative_to(folder)}" if files else ""
        raise InputError(f"no file in {folder} matches the pattern {pattern}{example}")
    return files


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = Path(parent).resolve()
        if MARKER in names or real in seen:  # a store, or a loop
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_stray(name))
        yield from (Path(parent, name) for name in sorted(names) if not is_stray(name))


def _match(pattern: str | None, path: Path) -> dict[str, str] | None:
    """The values of the pattern's fields. A pattern describes the end of a path."""
    if pattern is None:
        return None
    match = re.search(f"/{_as_regex(pattern)}$", _full_name(path), re.IGNORECASE)
    return {name: unquote(value) for name, value in match.groupdict().items()} if match else None


def _as_regex(pattern: str) -> str:
    """`*` stands for any part of a name, and a field that is repeated for the same value."""
    text = unicodedata.normalize("NFC", readable(pattern)).replace("\\", "/")
    regex = ""
    seen = set()
    for i, part in enumerate(FIELD.split(text.removeprefix("./").lstrip("/"))):
        is_field = i % 2 == 1
        if not is_field:
            regex += "[^/]*?".join(map(re.escape, re.split(r"\*+", part)))
        elif part in seen:
            regex += f"(?P={part})"
        else:
            check_choice("pattern's field", part, IDENTITY)
            regex += f"(?P<{part}>{_NUMERIC_FIELDS.get(part, _LABEL)})"
            seen.add(part)
    return regex


def _full_name(path: Path) -> str:
    """Links are not followed, since their own names are what the user chose."""
    absolute = Path(os.path.normpath(path.absolute()))
    return unicodedata.normalize("NFC", readable(absolute.as_posix()))
