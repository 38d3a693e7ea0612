"""The status line, and the library's log, on standard error."""

import logging
import os
import sys
from collections import Counter, deque

import trio

from .. import MergedStreams
from .terminal import complain

_INTERVAL = 0.25
_RATE_WINDOW = 8  # The rate is averaged over this many intervals.


class StatusLine(logging.Handler):
    """Draws the status line, and prints log records above it.

    The line is shown only if both outputs are terminals, since only then do we know what else is on
    it.
    """

    def __init__(self, *, verbose: bool, wanted: bool) -> None:
        super().__init__()
        self.events = 0
        on_terminal = sys.stdout.isatty() and sys.stderr.isatty() and os.getenv("TERM") != "dumb"
        self._shown = wanted and on_terminal
        self._logs = verbose or sys.stderr.isatty()
        self._text = ""

    def emit(self, record: logging.LogRecord) -> None:
        if self._logs:
            self.erase()
            complain(record.getMessage())
            self.draw()

    def erase(self) -> None:
        if self._shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def draw(self) -> None:
        if self._shown:
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            print(
                f"\r\x1b[2m{self._text[: width - 1]}\x1b[0m\x1b[K",
                end="",
                file=sys.stderr,
                flush=True,
            )

    async def follow(self, streams: MergedStreams[str]) -> None:
        samples: deque[tuple[float, int]] = deque(maxlen=_RATE_WINDOW + 1)
        attempts: dict[str, int] = {}
        while self._shown:
            samples.append((trio.current_time(), self.events))
            (then, before), (now, _) = samples[0], samples[-1]
            rate = (self.events - before) / max(now - then, _INTERVAL)
            statistics = streams.statistics()
            attempts.update({key: stream.attempts for key, stream in statistics.items()})
            reconnects = sum(max(count - 1, 0) for count in attempts.values())
            states = Counter(stream.state for stream in statistics.values())
            summary = ", ".join(f"{count} {state}" for state, count in states.items())
            self._text = (
                f"{summary} | {self.events:,} events | {rate:,.1f}/s | {reconnects} reconnects"
            )
            self.draw()
            await trio.sleep(_INTERVAL)
