"""Reading a TOML file as people type it into sections, and saying what is wrong with it."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from inspect import isclass
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import ValidationError

from tidycircuits_harness.study.section import Section
from tidycircuits_schemas.errors import InputError, prefixed, suggest
from tidycircuits_schemas.reading.text import read_text

S = TypeVar("S", bound=Section)

MAX_BYTES = 1_000_000
_CURES = {  # for what is found on the line that TOML refuses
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
    with prefixed(f"{path}: "):
        try:
            return checked_sections(tomllib.loads(text), root)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"not valid TOML: {error}{_cure(text, str(error))}") from None
        except RecursionError:
            raise InputError("its brackets are nested too deeply") from None


def checked_sections(document: dict[str, Any], root: type[S]) -> S:
    try:
        return root.model_validate(_respelt(document, root))
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the better clue.
        faults = error.errors()
        unknown_keys = [fault for fault in faults if fault["type"] == "extra_forbidden"]
        first = (unknown_keys or faults)[0]
        raise InputError(_explain(root, dict(first))) from None


def _cure(text: str, message: str) -> str:
    lines = text.split("\n")
    number = re.search(r"at line ([0-9]+)", message)
    line = lines[int(number[1]) - 1] if number else lines[-1]
    for slip, cure in _CURES.items():
        if re.search(slip, line):
            return f"; {cure}"
    return ""


def _respelt(value: Any, annotation: Any) -> Any:
    """`value` with its keys and fixed words as we spell them: case and - or _ mean nothing."""
    if isinstance(value, list):
        return [_respelt(item, annotation) for item in value]
    if isinstance(value, str):
        literals = [part for part in _parts(annotation) if get_origin(part) is Literal]
        return _spelling(value, [word for literal in literals for word in get_args(literal)])
    section = _section_in(annotation)
    if not isinstance(value, dict) or section is None:
        return value
    fields = section.model_fields
    respelt = {}
    for typed, item in value.items():
        key = _spelling(typed, list(fields))
        if key in respelt:
            raise InputError(f"the key {key!r} is given twice")
        respelt[key] = _respelt(item, fields[key].annotation) if key in fields else item
    return respelt


def _spelling(typed: str, words: Sequence[object]) -> str:
    """The one of `words` that `typed` stands for, or else `typed` itself."""

    def plain(word: object) -> str:
        return re.sub(r"[\s_-]+", "_", str(word).strip().lower())

    return next((str(word) for word in words if plain(word) == plain(typed)), typed)


def _parts(annotation: Any) -> Iterator[Any]:
    """A type, and all the types that it is built from."""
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
    """One of pydantic's errors in the words of the file."""
    place = _place(fault["loc"])
    if fault["type"] == "value_error":  # raised by a validator of ours, about the whole of `place`
        return f"{_within(place)}{fault['ctx']['error']}"
    *sections, key = place
    if fault["type"] == "extra_forbidden":
        keys = _keys(root, fault["loc"][:-1])
        return f"{_within(sections)}unknown key {key!r}; {suggest(key.lower(), keys)}"
    if fault["type"] == "missing":
        return f"{_within(sections)}the key {key!r} is missing"
    if place == ["discovery"]:
        return "write [[discovery]], with double brackets"
    cause = fault["msg"].replace("Input", "it", 1)
    return f"{_within(sections)}{key} is {fault['input']!r:.80}: {cause}"


def _within(sections: list[str]) -> str:
    return f"in {'.'.join(sections)}, " if sections else ""


def _place(location: tuple[int | str, ...]) -> list[str]:
    """The keys that lead to a value, with the number of a block that may be one of several."""
    place = []
    for part in location:
        if isinstance(part, str):
            place.append(part)
        # A file may have one plain [controls], which is then no first block to the user.
        elif place[-1] == "discovery" or (place[-1] == "controls" and part > 0):
            place[-1] += f"[{part + 1}]"
    return place
