"""A verb's options, as its signature and annotations state them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from inspect import Parameter, signature
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

_PLAIN_TYPES = (bool, int, float, str)


@dataclass(frozen=True)
class Option:
    """An argument that takes plain values, and so can also be a flag of the command.

    types     of one value: some of bool, int, float and str, in that order
    several   whether a sequence of values will do
    words     those that its annotation lists
    """

    name: str
    types: tuple[type, ...]
    default: Any = Parameter.empty
    several: bool = False
    words: tuple[str, ...] = ()

    @property
    def required(self) -> bool:
        return self.default is Parameter.empty


def options_of(verb: Callable[..., object]) -> dict[str, Option]:
    """By name, all its arguments but those that take a store, a frame or a function."""
    parameters = signature(verb, eval_str=True).parameters.values()
    options = [_option(parameter) for parameter in parameters if parameter.name != "store"]
    return {option.name: option for option in options if option.types}


def _option(parameter: Parameter) -> Option:
    types: list[object] = []
    words: list[str] = []
    several = False
    for alternative in _alternatives(parameter.annotation):
        if get_origin(alternative) is Literal:
            words += get_args(alternative)
            types.append(str)
        elif get_origin(alternative) in (Sequence, list, tuple):
            item = get_args(alternative)[0]
            types += [str] if item is Any else _alternatives(item)
            several = True
        else:
            types.append(alternative)
    plain = tuple(plain_type for plain_type in _PLAIN_TYPES if plain_type in types)
    return Option(parameter.name, plain, parameter.default, several, tuple(words))


def _alternatives(annotation: object) -> Iterator[object]:
    """The members of a union, or else the annotation itself."""
    if get_origin(annotation) in (Union, UnionType):
        yield from get_args(annotation)
    else:
        yield annotation
