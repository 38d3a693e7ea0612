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
    """Run the command that `argv` names, and return its exit status."""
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
        if not isinstance(error := group.exceptions[0], BrokenPipeError):  # `| head` causes this.
            closed = isinstance(error, OSError) and error.errno == errno.EBADF
            complain("standard output is closed" if closed else str(error))
            status = 1
    return status


def _replace_closed_streams() -> None:
    """Replace each standard stream that is None because it was closed at startup, as by `>&-`."""
    # Opened in this order, each takes the closed stream's descriptor, so no socket can get it.
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            # Standard output is opened read-only, so that writing fails and the loss is reported.
            flags = os.O_WRONLY if name == "stderr" else os.O_RDONLY
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode, closefd=False))
