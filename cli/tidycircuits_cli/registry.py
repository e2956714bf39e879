"""How a function becomes a command: its name and docstring are the command's name and help."""

from argparse import (
    SUPPRESS,
    ArgumentParser,
    ArgumentTypeError,
    RawDescriptionHelpFormatter,
    _ActionsContainer,
)
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Commands:
    """Unless `chosen` is None, only the command of that name is sure to have all its flags."""

    def __init__(self, root: ArgumentParser, chosen: str | None) -> None:
        self._subparsers = root.add_subparsers(required=True, metavar="COMMAND")
        self._chosen = chosen

    def add(
        self,
        run: Callable[..., None],
        example: str,
        *,
        store: bool = True,
        flags: Callable[[ArgumentParser], None] | None = None,
    ) -> ArgumentParser:
        """A flag that is not given is not passed, so that each default has one home.

        `flags` adds those that take long to list, and is called only if they are needed.
        """
        name = run.__name__.rstrip("_").replace("_", "-")
        sub = self._subparsers.add_parser(
            name,
            help=run.__doc__,
            description=run.__doc__,
            epilog=f"example:\n  tidycircuits {name} {example}",
            formatter_class=RawDescriptionHelpFormatter,
            argument_default=SUPPRESS,
            allow_abbrev=False,
        )
        sub.set_defaults(run=run)
        if store:
            sub.add_argument(
                "store",
                metavar="STORE",
                type=Path,
                help="a store's folder; to read, an example's name will do",
            )
        if flags and self._chosen in (None, name):
            flags(sub)
        return sub


def replace_flag(sub: ArgumentParser) -> None:
    sub.add_argument(
        "--replace",
        action="store_true",
        help="remove other data stored under the same keys, and all derived from them",
    )


def title_flags(sub: ArgumentParser) -> None:
    sub.add_argument("--title", metavar="TEXT", help="of the study, for its report")
    sub.add_argument("--description", metavar="TEXT", help="what was studied, in a few sentences")


def run_flags(sub: ArgumentParser) -> None:
    sub.add_argument(
        "--device",
        help="cpu, cuda, cuda:N, a list such as cuda:0,cuda:1, or all (default: a GPU if any)",
    )
    sub.add_argument("--chunk", metavar="N", type=int, help="most prompts computed at once")
    replace_flag(sub)


def reading_flags(group: _ActionsContainer) -> None:
    """How a task file is read."""
    group.add_argument(
        "--column", dest="columns", **PAIRS, metavar="OURS=YOURS", help="as in clean=sentence"
    )
    group.add_argument("--spaces", choices=["check", "keep", "tidy"], help="default: check")
    group.add_argument("--drop", action="store_true", help="leave out rows that cannot be used")
    group.add_argument(
        "--chat", action="store_true", help="wrap each prompt in the model's chat template"
    )
    group.add_argument("--reply", metavar="TEXT", help="with --chat, how the answer starts")


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} must be like NAME=VALUE")
    return name.strip().lower().replace("-", "_"), value


PAIRS: dict[str, Any] = {"nargs": "+", "action": "extend", "type": _pair}
