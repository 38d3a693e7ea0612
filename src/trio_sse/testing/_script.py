"""The steps of a script, and playing one onto a connection."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping

import attrs
import httpx
import trio

from .._http.http11 import LAST_CHUNK, chunk, response_head
from .._wire.event import Event
from .._wire.frames import CONTENT_TYPE, encode


@attrs.frozen
class Status:
    """The response's status and headers. A script without one answers 200, `text/event-stream`."""

    code: int
    """The HTTP status code."""
    headers: Mapping[str, str] = attrs.field(factory=dict)
    """Headers to send. They replace any default headers of the same names."""
    body: bytes | str = b""
    """The start of the body, which is sent together with the headers."""


@attrs.frozen
class Stall:
    """Send nothing for `seconds` of Trio's clock; by default, until the client hangs up."""

    seconds: float = math.inf
    """How long to send nothing."""


@attrs.frozen
class Cut:
    """Close the connection without ending the response."""


@attrs.frozen
class Raw:
    """Bytes that are sent unchanged, outside HTTP's framing.

    A script that starts with `Raw` must write its own status line and headers. The connection is
    closed when such a script ends.
    """

    data: bytes
    """The bytes to send."""


Step = Event | bytes | str | Status | Stall | Cut | Raw | trio.Event
Script = Iterable[Step]


def body_of(script: Script) -> bytes:
    """Return the body that a finite script sends, for example to pass to `every_split`.

    The bytes of `Raw` steps are left out.
    """
    parts = (step.body if isinstance(step, Status) else step for step in script)
    return b"".join(_as_bytes(part) for part in parts if isinstance(part, Event | bytes | str))


async def play(script: Script, stream: trio.abc.SendStream, on_end: Callable[[], None]) -> bool:
    """Send one response, and return whether the connection can serve another.

    `on_end` is called just before the last write. A client that closes after that has not hung up
    early.
    """
    framed = False
    for step in _with_status(iter(script)):
        if isinstance(step, Status):
            if framed:
                raise ValueError("a Status must come before the script's events, and only once")
            if step.code in (204, 304):
                on_end()
                await stream.send_all(_head(step))
                return True
            framed = True
            await stream.send_all(_head(step) + _chunk(step.body))
        elif isinstance(step, Stall):
            await trio.sleep(step.seconds)
        elif isinstance(step, trio.Event):
            await step.wait()
        elif isinstance(step, Cut):
            framed = False
            break
        elif data := step.data if isinstance(step, Raw) else _chunk(step):
            await stream.send_all(data)
    on_end()
    if framed:
        await stream.send_all(LAST_CHUNK)
    return framed


def _with_status(steps: Iterator[Step]) -> Iterator[Step]:
    """Put `Status(200)` first, unless the script opens with `Status` or `Raw` after any waits."""
    opening: list[Step] = []
    for step in steps:
        opening.append(step)
        if isinstance(step, Status | Raw):
            return itertools.chain(opening, steps)
        if not isinstance(step, Stall | trio.Event) or step == Stall():
            break
    return itertools.chain([Status(200)], opening, steps)


def _head(status: Status) -> bytes:
    headers = httpx.Headers({"content-type": CONTENT_TYPE} if status.code == 200 else {})
    if status.code not in (204, 304):
        headers["transfer-encoding"] = "chunked"
    headers.update(httpx.Headers(status.headers, encoding="utf-8"))
    if any(byte in name + value for name, value in headers.raw for byte in b"\r\n"):
        raise ValueError("a header cannot hold a line break; use Raw to send a broken response")
    return response_head(status.code, headers.raw)


def _as_bytes(step: object) -> bytes:
    if isinstance(step, Event):
        return encode(step)
    if isinstance(step, str):
        return step.encode()
    if not isinstance(step, bytes):
        raise TypeError(f"{step!r} is not a step of a script")
    return step


def _chunk(step: Event | bytes | str) -> bytes:
    return chunk(_as_bytes(step))
