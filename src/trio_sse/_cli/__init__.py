"""The `trio-sse` command."""

import argparse
import os
import sys

from .. import StreamError
from . import demo, record, replay, tail
from .terminal import CommandError, complain

_COMMANDS = {"demo": demo, "tail": tail, "record": record, "replay": replay}


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="trio-sse", description="Server-Sent Events, on Trio.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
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
            complain(str(error))
            status = 1
    return status
