"""All that we rely on of httpx beyond its documented interface. Each has a test of its own."""

import gc
from collections.abc import Iterator
from types import AsyncGeneratorType
from typing import Any


def generators_inside(generator: "AsyncGeneratorType[Any, Any]") -> Iterator[object]:
    """Yield those that one of httpx's generators is reading, which closing it leaves open."""
    frame = generator.ag_frame
    if frame and frame.f_globals.get("__name__", "").startswith(("httpx", "httpcore")):
        # The iterator of an `async for` has no name; only the collector can see it.
        held = gc.get_referents(generator)
        yield from (each for each in held if isinstance(each, AsyncGeneratorType))


def is_the_clients_wrapper(stream: object) -> bool:
    """Whether this is what a client puts round a transport's body, to time it."""
    return type(stream).__name__ == "BoundAsyncStream"


def is_about_a_location(error: Exception) -> bool:
    """Whether this protocol error is a redirect's, whose message quotes the URL."""
    return "location header" in str(error)


def response_behind(generator: "AsyncGeneratorType[Any, Any]") -> object:
    """Return the response that this generator came from, if it is like `aiter_bytes()`."""
    frame = generator.ag_frame
    if frame and frame.f_globals.get("__name__", "").startswith("httpx"):
        return frame.f_locals.get("self")
    return None


def transports_body(response: object) -> object:
    """Return httpcore's body, from inside the wrappers of httpx and of any hook, or None."""
    streams, seen = [getattr(response, "stream", None)], set()
    for stream in streams:
        if (body := getattr(stream, "_httpcore_stream", None)) is not None:
            return body
        if id(stream) not in seen:
            seen.add(id(stream))
            held = getattr(stream, "__dict__", {}).values()
            streams += [each for each in held if hasattr(each, "__aiter__")]
    return None
