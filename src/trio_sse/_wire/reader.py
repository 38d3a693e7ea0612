"""The one read loop: bytes in, events into a sink, until the sink says stop."""

import enum
from collections.abc import AsyncIterable, Callable
from typing import Generic, Protocol, TypeVar

from .closing import close_iteration
from .decoders import Decoder, SseDecoder
from .event import Event


class Flow(enum.Enum):
    """A sink's answer to an event: whether it wants another."""

    Continue = enum.auto()
    Stop = enum.auto()


# Looking a member up on an enum is slow enough to show in a loop over events.
CONTINUE, STOP = Flow.Continue, Flow.Stop


class EventSink(Protocol):
    """State that events are folded into. It never blocks.

    A sink may also have `decoder`, a factory for the framing that it needs, and
    `absorb_all(events)`, which then gets each read's events in one call.
    """

    def absorb(self, event: Event, /) -> Flow:
        """Take one event. `Flow.Stop` hangs up."""


SinkT = TypeVar("SinkT", bound=EventSink)


class EventReader(Generic[SinkT]):
    """Decodes bytes into a sink, with `decoder`, else the sink's own, else `SseDecoder`.

    After `Flow.Stop` the sink gets nothing more.
    """

    __slots__ = ("_absorb_all", "_flow", "decoder", "sink")

    def __init__(self, sink: SinkT, decoder: Decoder | Callable[[], Decoder] | None = None) -> None:
        chosen = decoder or getattr(sink, "decoder", None) or SseDecoder
        self.decoder: Decoder = chosen() if callable(chosen) else chosen
        self.sink = sink
        self._absorb_all: Callable[[list[Event]], Flow] | None = getattr(sink, "absorb_all", None)
        self._flow = CONTINUE

    def feed(self, chunk: bytes) -> Flow:
        """Give the sink the events that `chunk` completes.

        Raises `EventTooLarge` after the events that came before the large one.
        """
        if self._flow is STOP:
            return STOP
        if events := self.decoder.push_bytes(chunk):
            if self._absorb_all:
                self._flow = self._absorb_all(events)
            else:
                self._flow = absorb_each(self.sink, events)
            if self.decoder.failure and self._flow is not STOP:
                raise self.decoder.failure
        return self._flow

    def finish(self) -> Flow:
        """Tell the reader that the stream ended cleanly: an unterminated event goes to the sink."""
        if self._flow is not STOP and (event := self.decoder.flush()):
            self._flow = self.sink.absorb(event)
        return self._flow

    async def read(self, source: AsyncIterable[bytes]) -> Flow:
        """Feed all of `source` and finish, or stop when the sink does; return its last answer.

        Blocks as `source` does, and raises what it raises. However it ends, cancellation
        included, `source` is closed.
        """
        chunks = aiter(source)
        try:
            if self._flow is not STOP:
                async for chunk in chunks:
                    if self.feed(chunk) is STOP:
                        break
            return self.finish()
        finally:
            await close_iteration(chunks, source)


def absorb_each(sink: EventSink, events: list[Event]) -> Flow:
    absorb = sink.absorb
    for event in events:
        if absorb(event) is STOP:
            return STOP
    return CONTINUE
