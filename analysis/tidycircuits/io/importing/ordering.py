"""Ranking an import's conditions, as the user lists them or by the numbers in their labels."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import pairwise

import pyarrow as pa

from tidycircuits.core.frames import check_choice
from tidycircuits_schemas.errors import InputError, argument_or_flag, first_few, option
from tidycircuits_schemas.reading.reader import UserTable, given_value
from tidycircuits_schemas.tables import CONDITIONS

# A dash after a letter or digit joins words, as in step-100, and is no minus.
_NUMBER = re.compile(
    r"(?P<minus>(?<![^\W_])-)?"
    r"(?P<digits>([1-9][0-9]{0,2}(,[0-9]{3})+(?![0-9])|[0-9]+)(\.[0-9]+)?|(?<![^\W_])\.[0-9]+)"
    r"(?P<exponent>[eE][+-]?[0-9]{1,3}(?![0-9]))?"
    r"(?P<scale>[kKmMbB](?![a-zA-Z]))?"
)
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_MAX_RANK = 10**18  # within a 64-bit integer
_MOST_SHOWN = 30


def as_listed(order: Sequence[str], present: set[str], spelt: Callable[[str], str]) -> UserTable:
    """`spelt` gives a label as the import has it."""
    column = next(column for column in CONDITIONS.columns if column.name == "condition")
    labels = [spelt(given_value(column, label, option("order")).as_py() or "") for label in order]
    for label in labels:
        check_choice("condition", label, sorted(present))
    return _ranked(labels, range(1, len(labels) + 1))


def by_number(present: set[str]) -> tuple[UserTable, str]:
    """Ranks by the last number in each label, and the order in words.

    Whole numbers are the ranks themselves, so that a later checkpoint can come between two others.
    """
    numbered = sorted((_last_number(label), label) for label in present if _NUMBER.search(label))
    listed = argument_or_flag("`order=[first, second, ...]`", "--order FIRST SECOND ...")
    if not numbered:
        raise InputError(
            f"{option('order')} needs a number in the conditions' labels, as in step1000; "
            f"otherwise list them: {listed}"
        )
    for (number, label), (next_number, next_label) in pairwise(numbered):
        if number == next_number:
            raise InputError(
                f"{option('order')} cannot rank {label!r} and {next_label!r}, which both end in "
                f"the number {number:g}; list the conditions: {listed}"
            )
    numbers, labels = zip(*numbered, strict=True)
    ranks: Sequence[int] = range(1, len(labels) + 1)
    if all(abs(number) <= _MAX_RANK and number == int(number) for number in numbers):
        ranks = [int(number) for number in numbers]
    said = f"the conditions' order is {' < '.join(first_few(labels, _MOST_SHOWN))}"
    if others := sorted(present - set(labels)):
        said += f"; with no number, and unranked: {', '.join(first_few(others, _MOST_SHOWN))}"
    return _ranked(labels, ranks), said


def _last_number(label: str) -> Decimal:
    *_, match = _NUMBER.finditer(label)
    parts = match.groupdict("")
    number = Decimal(parts["minus"] + parts["digits"].replace(",", "") + parts["exponent"])
    return number * _SCALES[parts["scale"].lower()]


def _ranked(labels: Sequence[str], ranks: Sequence[int]) -> UserTable:
    rows = pa.table({"condition": list(labels), "rank": list(ranks)}, CONDITIONS.schema)
    return UserTable(CONDITIONS, rows, lambda _: option("order"), [])
