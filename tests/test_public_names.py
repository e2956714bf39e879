"""What has been released keeps working: names, signatures, commands, flags and columns.

Additions pass. To record them, run: ./run python tests/test_public_names.py
"""

import argparse
import inspect
import json
from functools import cached_property
from importlib import import_module
from pathlib import Path

import pytest

RECORD = Path(__file__).with_name("public_names.json")
PACKAGES = (
    "tidycircuits",
    "tidycircuits_harness",
    "tidycircuits_harness.abstraction",
    "tidycircuits_cli",
    "tidycircuits_data",
)


def parameters(function):
    """Each with its position if it may be passed by one, and its default if it has one."""
    return {
        p.name: {"kind": p.kind.name}
        | ({"position": i} if "POSITIONAL" in p.kind.name else {})
        | ({"required": p.default is p.empty and "VAR" not in p.kind.name})
        | ({} if p.default is p.empty else {"default": repr(p.default)})
        for i, p in enumerate(inspect.signature(function).parameters.values())
    }


def own_members(value):
    """What a class defines, or inherits from another class of ours."""
    classes = value.__mro__ if isinstance(value, type) else ()
    ours = [c for c in reversed(classes) if c.__module__.startswith("tidycircuits")]
    return {name: member for c in ours for name, member in vars(c).items()}


def python_names():
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            is_error = isinstance(value, type) and issubclass(value, Exception)
            yield path, parameters(value) if callable(value) and not is_error else {}
            for attribute, member in own_members(value).items():
                if isinstance(member, property | cached_property) and attribute[0] != "_":
                    yield f"{path}.{attribute}", {}
                elif callable(member) and attribute[0] != "_":
                    yield f"{path}.{attribute}()", parameters(member)


def commands():
    from tidycircuits_cli.arguments import parser

    (choices,) = (a.choices for a in parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, command in choices.items():
        positional = [action for action in command._actions if not action.option_strings]
        flags = {
            flag: {"required": action.required, "takes a value": action.nargs != 0}
            | ({"choices": list(action.choices)} if action.choices else {})
            for action in command._actions
            for flag in action.option_strings
        }
        yield (
            f"command {name}",
            flags | {f"argument {i}": {"required": a.required} for i, a in enumerate(positional)},
        )


def surface():
    from tidycircuits.questions.catalogue import ANALYSES
    from tidycircuits_schemas.tables import TABLES

    tables = {
        f"table {name}": {
            c.name: {"type": str(c.type), "required": not c.nullable} for c in table.columns
        }
        for name, table in TABLES.items()
    }
    return (
        dict(python_names()) | dict(commands()) | tables | {f"analysis {n}": {} for n in ANALYSES}
    )


def breaks(old, new):
    """What a caller of the `old` surface could no longer do."""
    for name, parts in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        for part, now in new[name].items():
            if now["required"] and not parts.get(part, {}).get("required"):
                yield f"{name} now requires {part}"
        for part, was in parts.items():
            if (now := new[name].get(part)) is None:
                yield f"{name} has lost {part}"
                continue
            for fact in was.keys() - {"required", "kind", "choices"}:
                if now.get(fact) != was[fact]:
                    yield f"{name}: the {fact} of {part} has changed"
            if "choices" in now and not set(was.get("choices", [None])) <= set(now["choices"]):
                yield f"{name}: {part} has fewer choices"
            if now.get("kind") == "POSITIONAL_ONLY" != was.get("kind"):
                yield f"{name}: {part} can no longer be named"


def test_all_that_was_released_still_works():
    assert list(breaks(json.loads(RECORD.read_text()), surface())) == []


@pytest.mark.parametrize(
    ("changed", "compatible"),
    [
        (lambda a, b=1, c=2, *, d=3, e=4: 0, True),
        (lambda a=0, b=1, d=3: 0, True),
        (lambda a, c=2, b=1, *, d=3: 0, False),
        (lambda a, b=2, *, d=3: 0, False),
        (lambda a, *, b=1, d=3: 0, False),
        (lambda a, /, b=1, *, d=3: 0, False),
        (lambda a, b=1, *, d=3, e: 0, False),
        (lambda a, b=1: 0, False),
    ],
)
def test_additions_pass_and_incompatible_changes_do_not(changed, compatible):
    old = {"f": parameters(lambda a, b=1, *, d=3: 0)}

    assert (not list(breaks(old, {"f": parameters(changed), "g": {}}))) == compatible
    assert list(breaks(old, {})) == ["f is gone"]


if __name__ == "__main__":
    now = surface()
    if broken := list(breaks(json.loads(RECORD.read_text()), now)) if RECORD.exists() else []:
        raise SystemExit("\n".join(["Not recorded, since this would break callers:", *broken]))
    lines = (f"{json.dumps(name)}: {json.dumps(now[name])}" for name in sorted(now))
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
