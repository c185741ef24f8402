"""The command line."""

import gc
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from advdemo.cli.parser import build_parser
from advdemo.errors import InputError
from advdemo.utils.allocator import configure_allocator


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: sys.argv[1:]), or `serve` if it names none.

    Returns the exit status: 0, 2 after an InputError, or 130 after Ctrl-C.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The encoding of a Windows pipe may lack ε.
        sys.stdout.reconfigure(errors="replace")
    if argv is None:
        argv = sys.argv[1:]
    if not argv or (argv[0].startswith("--") and argv[0] != "--help"):
        argv = ["serve", *argv]
    try:
        arguments = build_parser().parse_args(argv)
        arguments.handler(arguments)
    except InputError as error:
        print("advdemo:", *str(error).split(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def run() -> NoReturn:
    """The process entry point: tune the garbage collector and allocator, call `main`, and exit."""
    # The libraries create a million long-lived objects. Collections would spend a second
    # traversing them, during the imports and again at exit.
    gc.set_threshold(20_000, 10, 100)
    configure_allocator()
    status = main()
    gc.freeze()
    sys.exit(status)
