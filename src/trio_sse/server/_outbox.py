"""Frames on their way out. The writer takes all that are ready at once."""

import trio

FULL = 256 * 1024  # Bytes at which a producer waits.


class Outbox:
    __slots__ = (
        "_arrival",
        "_room",
        "count",
        "ended",
        "frames",
        "ping",
        "size",
        "taken_at",
        "writing",
    )

    def __init__(self) -> None:
        self.frames: list[bytes] = []
        self.count = 0  # Of events; one element of `frames` may hold many.
        self.size = 0
        self.ended = False
        self.writing = False
        self.ping = b": ping\n\n"  # What is put in when the stream is idle, unless it is empty.
        self.taken_at = trio.current_time()
        self._arrival = trio.lowlevel.ParkingLot()
        self._room = trio.lowlevel.ParkingLot()

    def put(self, frames: bytes, count: int = 1) -> None:
        if self.ended:
            return
        if not self.frames:
            self._arrival.unpark()
        self.frames.append(frames)
        self.count += count
        self.size += len(frames)

    def end(self) -> None:
        self.ended = True
        self._arrival.unpark()

    async def wait_taken(self) -> None:
        await self._room.park()

    async def take(self) -> list[bytes]:
        """Return what is ready, or nothing at the end. The write counts until the next call."""
        self.writing = False
        while not (self.frames or self.ended):
            await self._arrival.park()
        frames, self.frames = self.frames, []
        self.count = self.size = 0
        self.writing, self.taken_at = True, trio.current_time()
        if self._room:
            self._room.unpark_all()
        return frames
