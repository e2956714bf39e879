"""The parser of all commands."""

from argparse import ArgumentParser
from difflib import get_close_matches
from importlib.metadata import version
from typing import Any

from tidycircuits_cli import (
    abstraction,
    analyzing,
    comparing,
    exchange,
    extracting,
    reporting,
    tasks,
)
from tidycircuits_cli.registry import Commands


class _Parser(ArgumentParser):
    """Refuses a misspelt flag with the one that was meant. Each command's parser is one too."""

    def parse_known_args(self, *args: Any, **kwargs: Any) -> Any:
        namespace, unknown = super().parse_known_args(*args, **kwargs)
        for flag in (word.partition("=")[0] for word in unknown if word.startswith("--")):
            if close := get_close_matches(flag, self._option_string_actions, n=1, cutoff=0.75):
                self.error(f"there is no flag {flag}; did you mean {close[0]}?")
        return namespace, unknown


def parser(command: str | None = None) -> ArgumentParser:
    """For every command or, which is quicker to build, for the one that is about to run."""
    root = _Parser(
        prog="tidycircuits",
        description="Find transformer circuits, and test whether they really differ.",
        epilog="Start with `tidycircuits report lsc -o report.html`, or with the harness "
        "`tidycircuits demo`. `tidycircuits COMMAND --help` gives an example.",
        allow_abbrev=False,
    )
    root.add_argument("--version", action="version", version=version("tidycircuits"))
    commands = Commands(root, command)
    for module in (comparing, extracting, tasks, exchange, analyzing, reporting, abstraction):
        module.add(commands)
    return root
