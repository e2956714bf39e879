"""Reading a TOML file as people type it into sections, and saying what is wrong with it."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from inspect import isclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import ValidationError

from tidycircuits_harness.study.section import Section
from tidycircuits_schemas.errors import InputError, suggest
from tidycircuits_schemas.reading.files import read_text

S = TypeVar("S", bound=Section)

MAX_BYTES = 1_000_000
_SLIPS = {  # on the line that TOML refuses
    "[“”‘’„]": "use straight quotes",  # noqa: RUF001
    r'"[^"]*\\': "write a path with / or in 'single quotes'",
    r"=\s*[0-9]+,[0-9]": "write decimals with a point",
    r"\b(True|False|TRUE|FALSE)\b": "write true and false in lower case",
    "\N{NO-BREAK SPACE}": "it has a no-break space",
    r"=\s*\[?\s*[A-Za-z]": "put text in quotes",
}


def read_sections(path: Path, root: type[S]) -> S:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a study file is limited to 1 MB; is this another kind of file?")
    text = "\n".join(read_text(path).splitlines())
    try:
        return root.model_validate(_respelt(tomllib.loads(text), root, path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}{_slip(text, str(error))}") from None
    except RecursionError:
        raise InputError(f"{path}: its brackets are nested too deeply") from None
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the better clue.
        first = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise InputError(f"{path}: {_explain(root, dict(first))}") from None


def _slip(text: str, message: str) -> str:
    number = re.search(r"at line ([0-9]+)", message)
    line = text.split("\n")[int(number[1]) - 1 if number else -1]
    return next((f"; {cure}" for slip, cure in _SLIPS.items() if re.search(slip, line)), "")


def _respelt(value: Any, annotation: Any, path: Path) -> Any:
    """`value` with its keys and fixed words as we spell them: case and - or _ mean nothing."""
    if isinstance(value, list):
        return [_respelt(item, annotation, path) for item in value]
    if isinstance(value, str):
        words = [
            word
            for part in _parts(annotation)
            if get_origin(part) is Literal
            for word in get_args(part)
        ]
        return _spelling(value, words)
    if not isinstance(value, dict) or not (section := _section_in(annotation)):
        return value
    fields, respelt = section.model_fields, {}
    for typed, item in value.items():
        if (key := _spelling(typed, list(fields))) in respelt:
            raise InputError(f"{path}: the key {key!r} is given twice")
        respelt[key] = _respelt(item, fields[key].annotation, path) if key in fields else item
    return respelt


def _spelling(typed: str, words: Sequence[object]) -> str:
    def plain(word: object) -> str:
        return re.sub(r"[\s_-]+", "_", str(word).strip().lower())

    return next((str(word) for word in words if plain(word) == plain(typed)), typed)


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _section_in(annotation: Any) -> type[Section] | None:
    classes = (part for part in _parts(annotation) if not get_origin(part) and isclass(part))
    return next((part for part in classes if issubclass(part, Section)), None)


def _keys(section: type[Section], location: Sequence[int | str]) -> list[str]:
    """The keys of the section at this place in the file."""
    for part in location:
        if part in section.model_fields:
            section = _section_in(section.model_fields[str(part)].annotation) or section
    return list(section.model_fields)


def _explain(root: type[Section], fault: dict[str, Any]) -> str:
    place = list(_place(fault["loc"]))
    where = f"in {'.'.join(place[:-1])}, " if place[:-1] else ""
    if fault["type"] == "extra_forbidden":
        keys = _keys(root, fault["loc"][:-1])
        return f"{where}unknown key {place[-1]!r}; {suggest(place[-1].lower(), keys)}"
    if fault["type"] == "missing":
        return f"{where}the key {place[-1]!r} is missing"
    if fault["type"] == "value_error":
        return f"in {'.'.join(place)}, " * bool(place) + str(fault["ctx"]["error"])
    if place == ["discovery"]:
        return "write [[discovery]], with double brackets"
    return f"{where}{place[-1]} is {fault['input']!r:.80}: {fault['msg'].replace('Input', 'it', 1)}"


def _place(location: tuple[int | str, ...]) -> Iterator[str]:
    for part, following in pairwise((*location, None)):
        if isinstance(part, str):
            # A file may have one plain [controls], which is then no first block to the user.
            numbered = isinstance(following, int) and (
                part == "discovery" or (part == "controls" and following > 0)
            )
            yield f"{part}[{int(following or 0) + 1}]" if numbered else part
