"""The commands that prepare a task."""

from tidycircuits_cli.registry import Commands


def add(commands: Commands) -> None:
    """Declare the commands."""
