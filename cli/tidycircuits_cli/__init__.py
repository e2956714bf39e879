"""The `tidycircuits` command. Heavy packages are imported only by the command that needs them."""

import io
import os
import sys
from collections.abc import Sequence

from tidycircuits_cli.arguments import parser
from tidycircuits_schemas.errors import InputError, options_as_flags

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0 for success and 2 for bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # labels may be in any script
        sys.stdout.reconfigure(encoding="utf-8")
    arguments = sys.argv[1:] if argv is None else list(argv)
    command = next((word for word in arguments if not word.startswith("-")), "")
    options = vars(parser(command).parse_args(arguments))
    try:
        with options_as_flags():
            options.pop("run")(**options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        print(f"tidycircuits: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("tidycircuits: stopped; repeat the command to go on", file=sys.stderr)
        return 130
    return 0
