"""Falling back from one provider to the next, or racing them."""

import contextlib
import math
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager

import trio

from .._http.errors import IdleTimeout
from .._streams.nursery import open_hidden_nursery
from .._wire.errors import StreamError
from ._reading import ReplyStream

_Outcome = tuple[int, ReplyStream | StreamError]


class AllFailed(StreamError):
    """Every reply given to `open_first` failed."""

    def __init__(self, errors: list[StreamError]) -> None:
        causes = " ".join(f"({n}) {error}." for n, error in enumerate(errors, 1))
        super().__init__(f"every reply failed: {causes.removesuffix('.')}; see .errors")
        self.errors = errors
        """The failure of each reply, in the order in which the replies were given."""


@contextlib.asynccontextmanager
async def open_first(
    *replies: AbstractAsyncContextManager[ReplyStream],
    stagger: float | None = None,
    timeout: float | None = None,
) -> AsyncIterator[ReplyStream]:
    """Try several `open_reply(...)` calls in order, and yield the stream of the first to answer.

    Entering blocks until a reply gives its first piece or ends whole. That reply wins, and the
    others are closed at once. If the winner fails later, no other reply takes its place.

    The next reply starts when one fails, or is given up because it sent no piece for `timeout`
    seconds. With `stagger`, the next one also starts after that many seconds, and the two race.

    Entering raises `AllFailed` if every reply fails, and `TypeError` or `ValueError` for a bad
    argument.
    """
    stagger, timeout = (math.inf if seconds is None else seconds for seconds in (stagger, timeout))
    if not replies or not all(isinstance(r, AbstractAsyncContextManager) for r in replies):
        raise TypeError("open_first takes one or more replies, as in open_first(*replies)")
    if not (stagger >= 0 and timeout > 0):
        raise ValueError("stagger must be seconds from zero up, and timeout seconds above zero")
    report, outcomes = trio.open_memory_channel[_Outcome](len(replies))
    started: list[trio.CancelScope] = []
    errors: dict[int, StreamError] = {}
    async with open_hidden_nursery() as nursery:
        while len(errors) < len(replies):
            if (number := len(started)) < len(replies):
                started.append(trio.CancelScope(relative_deadline=timeout))
                nursery.start_soon(_enter, number, replies[number], started[number], report)
            with trio.move_on_after(stagger if len(started) < len(replies) else math.inf):
                # Look before waiting, because a stagger of zero would cancel every receive.
                has_news = outcomes.statistics().current_buffer_used
                number, outcome = (
                    outcomes.receive_nowait() if has_news else await outcomes.receive()
                )
                if isinstance(outcome, ReplyStream):
                    break
                errors[number] = outcome
        else:
            in_order = [errors[number] for number in sorted(errors)]
            raise AllFailed(in_order) from ExceptionGroup("each reply's failure", in_order)
        for loser in started[:number] + started[number + 1 :]:
            loser.cancel()
        with contextlib.closing(outcome):
            yield outcome


async def _enter(
    number: int,
    reply: AbstractAsyncContextManager[ReplyStream],
    scope: trio.CancelScope,
    report: trio.MemorySendChannel[_Outcome],
) -> None:
    """Open one reply, report its stream or its failure, and keep it open until cancelled."""
    timeout = scope.relative_deadline
    try:
        with scope:
            async with reply as pieces:
                await pieces.wait_first_piece()
                scope.deadline = math.inf
                await trio.lowlevel.checkpoint_if_cancelled()  # The time may just have run out.
                report.send_nowait((number, pieces))
                await trio.sleep_forever()
        raise IdleTimeout(f"no piece came within {timeout:g} s; if that is usual, raise timeout")
    except StreamError as error:
        with contextlib.suppress(trio.WouldBlock):  # The race is over.
            report.send_nowait((number, error))
