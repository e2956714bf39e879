"""The files that a user names, and what their paths say about them."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from tidycircuits.core.frames import check_choice
from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.text import readable
from tidycircuits_schemas.store.folder import MARKER, is_stray
from tidycircuits_schemas.tables import IDENTITY

FIELD = re.compile(r"\{(\w*)\}")

_TABLES = (".csv", ".tsv", ".xlsx", ".jsonl", ".ndjson", ".parquet", ".arrow", ".feather")
_CIRCUITS = (".json", ".pt", ".pth", ".pkl", ".pickle", ".gv", ".dot")
_WHOLE = "[0-9]+"
_SHAPES = dict.fromkeys(["size", "seed", "sharing", "replicate"], _WHOLE) | {
    "draw": f"(?:draw[ _-]?)?{_WHOLE}",
    "threshold": r"-?[0-9.]+(?:e[+-]?[0-9]+)?",
}
_MIB = re.compile(
    r"/(?P<method>[^/]+)_(?P<variant>patching|zero|mean|mean-positional|optimal)_edge"
    r"/(?P<condition>[^/_]+)_(?P<model>gpt2|qwen2\.5|gemma2|llama3|interpbench)/[^/]+$"
)


@dataclass(frozen=True)
class InputFile:
    path: Path
    fields: dict[str, str]  # what the pattern finds in the path
    optional: bool = False  # it lay in a folder, and need not be ours
    skipped: str | None = None  # why it is not read

    @property
    def hints(self) -> dict[str, str]:
        """What MIB's layout of folders says."""
        match = _MIB.search(_spelt(self.path))
        return match.groupdict() if match else {}


def input_files(files: Sequence[Path], pattern: str | None) -> list[InputFile]:
    """Each file once, with the files of folders in the order of their names."""
    found: dict[Path, InputFile] = {}
    for path in files:
        own = pattern
        if not path.exists() and (at := next(filter(FIELD.search, path.parts), None)):
            i = path.parts.index(at)  # a pattern in the place of a folder
            path, own = Path(*path.parts[:i]), "/".join(path.parts[i:])
        for source in _in_folder(path, own) if path.is_dir() else [_named(path, own)]:
            found.setdefault(source.path.absolute(), source)
    return list(found.values())


def _named(path: Path, pattern: str | None) -> InputFile:
    fields = _match(pattern, path)
    if pattern and fields is None and path.exists() and path.suffix.lower() not in _TABLES:
        raise InputError(f"{path} does not match the pattern {pattern}")
    return InputFile(path, fields or {})


def _in_folder(folder: Path, pattern: str | None) -> list[InputFile]:
    """Tables, such as one of metrics, are read whether or not they match the pattern."""
    found = []
    for path in _walk(folder):
        suffix = path.suffix.lower()
        if (fields := _match(pattern, path)) is not None:
            found.append(InputFile(path, fields))
        elif suffix in _TABLES or (suffix in _CIRCUITS and not pattern):
            found.append(InputFile(path, {}, optional=True))
        else:
            why = "it does not match the pattern" if pattern else "its name is not a data file's"
            found.append(InputFile(path, {}, skipped=why))
    if pattern and all(source.optional or source.skipped for source in found):
        example = f"; it has {found[0].path.relative_to(folder)}" if found else ""
        raise InputError(f"no file in {folder} matches the pattern {pattern}{example}")
    return found


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if MARKER in names or (real := Path(parent).resolve()) in seen:  # a store, or a loop
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_stray(name))
        yield from (Path(parent, name) for name in sorted(names) if not is_stray(name))


def _match(pattern: str | None, path: Path) -> dict[str, str] | None:
    """A pattern describes the end of a path. `*` stands for any part of a name."""
    if pattern is None:
        return None
    text = unicodedata.normalize("NFC", readable(pattern)).replace("\\", "/").removeprefix("./")
    regex, seen = "", set()
    for i, part in enumerate(FIELD.split(text.lstrip("/"))):
        if i % 2 == 0:
            regex += "[^/]*?".join(map(re.escape, re.split(r"\*+", part)))
            continue
        check_choice("pattern's field", part, IDENTITY)
        regex += f"(?P={part})" if part in seen else f"(?P<{part}>{_SHAPES.get(part, '[^/]+?')})"
        seen.add(part)
    match = re.search(f"/{regex}$", _spelt(path), re.IGNORECASE)
    return {name: unquote(value) for name, value in match.groupdict().items()} if match else None


def _spelt(path: Path) -> str:
    """Links are not followed, since their own names are what the user chose."""
    absolute = Path(os.path.normpath(path.absolute()))
    return unicodedata.normalize("NFC", readable(absolute.as_posix()))
