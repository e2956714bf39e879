"""The parser of all commands."""

from argparse import ArgumentParser
from importlib.metadata import version

from tidycircuits_cli import abstraction, analyzing, exchange, extracting, reporting, tasks
from tidycircuits_cli.registry import Commands


def parser(command: str | None = None) -> ArgumentParser:
    """For every command or, which is quicker to build, for the one that is about to run."""
    root = ArgumentParser(
        prog="tidycircuits",
        description="Find transformer circuits, and test whether they really differ.",
        epilog="Start with `tidycircuits report lsc -o report.html`, or with the harness "
        "`tidycircuits demo`. `tidycircuits COMMAND --help` gives an example.",
        allow_abbrev=False,
    )
    root.add_argument("--version", action="version", version=version("tidycircuits"))
    commands = Commands(root, command)
    for module in (extracting, tasks, exchange, analyzing, reporting, abstraction):
        module.add(commands)
    return root
