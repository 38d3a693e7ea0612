"""The `trio-sse` command."""

import argparse
import errno
import os
import sys

from .. import StreamError
from . import demo, record, replay, tail
from .hub import hub_command, token_command
from .terminal import CommandError, complain

_COMMANDS = {
    "demo": demo,
    "tail": tail,
    "record": record,
    "replay": replay,
    "hub": hub_command,
    "token": token_command,
}


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="trio-sse", description="Server-Sent Events, on Trio.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    _replace_closed_streams()
    arguments = parser.parse_args(argv)
    try:
        status: int = _COMMANDS[arguments.command].run(arguments)
        sys.stdout.flush()
    except* (CommandError, StreamError) as group:
        complain(str(group.exceptions[0]))
        status = 1
    except* KeyboardInterrupt:
        status = 130
    except* OSError as group:
        # Python would try to flush again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
        if not isinstance(error := group.exceptions[0], BrokenPipeError):  # As after `| head`.
            closed = isinstance(error, OSError) and error.errno == errno.EBADF
            complain("standard output is closed" if closed else str(error))
            status = 1
    return status


def _replace_closed_streams() -> None:
    """Python has None for a stream that was closed at the start, as by `>&-`."""
    # In this order, each gets the closed one's descriptor, which a socket must not.
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            # Output that can go nowhere is an error to report, so that one is not writable.
            flags = os.O_WRONLY if name == "stderr" else os.O_RDONLY
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode, closefd=False))
