"""Frames on their way out. The writer takes those that are ready together, up to a bound."""

from collections.abc import Callable

import trio

FULL = 256 * 1024  # Bytes at which a producer waits.
MAX_WRITE = 128 * 1024  # Subscribers share their frames, but a server copies what it writes.

WriteNow = Callable[[bytes, float], bool]
"""Given frames and the time, it may write them at once, and returns whether it did."""


class Outbox:
    __slots__ = (
        "_arrival",
        "_clock",
        "_counts",
        "_room",
        "_taken",
        "count",
        "cut",
        "ended",
        "frames",
        "ping",
        "size",
        "taken_at",
        "wake_writer",
        "write_now",
        "writing",
    )

    def __init__(self) -> None:
        self.frames: list[bytes] = []
        self.count = 0  # Of events; one element of `frames` may hold many.
        self.size = 0
        self.ended = False
        self.cut = False  # Whether the response is to be broken off, and not ended cleanly.
        self.writing = False
        self.ping = b": ping\n\n"  # What is put in when the stream is idle, unless it is empty.
        self.write_now: WriteNow | None = None
        self._clock = trio.lowlevel.current_clock()
        self.taken_at = self._clock.current_time()
        self._counts: list[int] = []  # The events in each element of `frames`.
        self._taken = 0  # Bytes of the first element that have gone.
        self._arrival = trio.lowlevel.ParkingLot()
        self._room = trio.lowlevel.ParkingLot()
        self.wake_writer: Callable[[], object] = self._arrival.unpark

    def put(self, frames: bytes, count: int = 1) -> None:
        if self.ended:
            return
        if not self.frames:
            if self.write_now and self.write_now(frames, self._clock.current_time()):
                return
            self.wake_writer()
        self.frames.append(frames)
        self._counts.append(count)
        self.count += count
        self.size += len(frames)

    def clear(self) -> None:
        """Discard what waits. A frame may be left half written, so only a cut can follow."""
        self.frames, self._counts = [], []
        self.count = self.size = self._taken = 0

    def close(self) -> None:
        """Let go of the frames and of the writer, which would otherwise wait for a collection."""
        self.clear()
        self.ended, self.write_now, self.wake_writer = True, None, self._arrival.unpark

    def end(self, *, cut: bool = False) -> None:
        self.ended = True
        self.cut |= cut
        self.wake_writer()

    async def wait_taken(self) -> None:
        await self._room.park()

    async def take(self, limit: int = MAX_WRITE) -> list[bytes]:
        """Return up to `limit` bytes, which may stop inside a frame, or nothing at the end.

        The caller counts as `writing` them until it calls again.
        """
        self.writing = False
        while not (self.frames or self.ended):
            await self._arrival.park()
        if self.size <= limit and not self._taken:
            frames = self.frames
            self.clear()
        else:
            frames = self._take_part(limit)
        self.writing, self.taken_at = True, self._clock.current_time()
        if self._room:
            self._room.unpark_all()
        return frames

    def _take_part(self, limit: int) -> list[bytes]:
        parts, whole = [], 0
        while limit and whole < len(self.frames):
            part = self.frames[whole][self._taken : self._taken + limit]
            parts.append(part)
            limit -= len(part)
            self.size -= len(part)
            self._taken += len(part)
            if self._taken == len(self.frames[whole]):
                whole, self._taken = whole + 1, 0
        self.count -= sum(self._counts[:whole])
        del self.frames[:whole], self._counts[:whole]
        return parts
