"""Keeping other people's text from steering the terminal, and noticing a closed pipe."""

import os
import re
import select
import stat
import sys

import trio

# These are the C0 controls except tab and LF, then DEL, C1, and the marks that reorder text.
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class CommandError(Exception):
    """Something that the user can put right. Its message is the whole report."""


def escape_controls(text: str) -> str:
    """Replace control characters with JSON's escapes, which also keeps JSON text valid."""
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def complain(message: str) -> None:
    print("trio-sse:", escape_controls(" ".join(message.splitlines())), file=sys.stderr, flush=True)


def write(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


async def raise_when_pipe_closes() -> None:
    """Raise `BrokenPipeError` as soon as the reader of standard output closes the pipe.

    Otherwise a pipe into `head -1` would be noticed only at the next event, which may never come.
    """
    descriptor = sys.stdout.fileno()
    if sys.platform != "win32" and stat.S_ISFIFO(os.fstat(descriptor).st_mode):
        # The writing end of a pipe becomes readable only when the reader has closed it.
        await trio.lowlevel.wait_readable(descriptor)
        poll = select.poll()
        poll.register(descriptor, select.POLLHUP)
        if poll.poll(0):
            raise BrokenPipeError
