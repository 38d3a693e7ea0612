"""The server's side of HTTP/1.1, without I/O: a parser for the requests of one connection."""

import math
from collections.abc import Sequence
from typing import NoReturn

import attrs
import httptools

from .head import Field

_STEP = 4096  # Bytes parsed at once, so that few requests are made ahead of their turn.
_STEPS_PER_CALL = 32
_AROUND_A_FIELD = len(": \r\n")
_AROUND_A_TARGET = len("GET  HTTP/1.1\r\n\r\n")


class BadRequest(Exception):
    """A request that cannot be read. Its message is for the client, and quotes nothing."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@attrs.define
class RawRequest:
    method: str = ""  # Until the head is complete.
    target: bytes = b""
    version: str = ""
    fields: list[Field] = attrs.Factory(list)
    body: bytearray = attrs.Factory(bytearray)
    keep_alive: bool = False
    expects_continue: bool = False
    _by_name: dict[bytes, list[bytes]] = attrs.Factory(dict)

    def add_field(self, name: bytes, value: bytes) -> None:
        self.fields.append((name, value))
        self._by_name.setdefault(name.lower(), []).append(value)

    def values(self, name: bytes) -> Sequence[bytes]:
        return self._by_name.get(name, ())


class RequestParser:
    """httptools calls the `on_` methods. It is strict, so no proxy can see other requests."""

    def __init__(
        self,
        max_head_size: float = math.inf,
        max_body_size: float = math.inf,
        *,
        lenient: bool = False,
    ) -> None:
        """`lenient` allows control characters in a header, as an event's id may have."""
        self._lenient = lenient
        self.unparsed = bytearray()
        """Add each read to this."""
        self.unfinished: RawRequest | None = None
        self._max_head_size = max_head_size
        self._max_body_size = max_body_size
        self._parser: httptools.HttpRequestParser | None = None  # Only while a request arrives.
        self._complete: list[RawRequest] = []
        self._error: BadRequest | None = None
        self._head_size = 0
        self._since_progress = 0  # httptools holds a header back until it is whole.

    @property
    def has_more(self) -> bool:
        """Whether `next_request` may have something without another read."""
        return bool(self.unparsed or self._complete)

    def next_request(self) -> RawRequest | None:
        """Return None until one is whole. Raises `BadRequest` after those before the bad one.

        So as not to hold other tasks up, it may also return None with bytes left `unparsed`.
        """
        for _ in range(_STEPS_PER_CALL):
            if self._complete or self._error or not self.unparsed:
                break
            part = bytes(self.unparsed[:_STEP])
            del self.unparsed[:_STEP]
            self._parse(part)
        if not self.unfinished:
            self._parser = None
        if self._complete:
            return self._complete.pop(0)
        if self._error:
            raise self._error
        return None

    def close(self) -> None:
        """Free what is held now. It is in a cycle with httptools, which only a collection frees."""
        self._parser = self.unfinished = self._error = None
        self.unparsed.clear()
        self._complete.clear()

    def on_message_begin(self) -> None:
        if not self.unfinished:
            self.unfinished, self._head_size = RawRequest(), _AROUND_A_TARGET

    def on_url(self, part: bytes) -> None:
        if (request := self.unfinished) and not request.method:
            request.target += part
            self._count_head(len(part), 414)

    def on_header(self, name: bytes, value: bytes) -> None:
        if request := self.unfinished:
            self._count_head(len(name) + len(value) + _AROUND_A_FIELD, 431)
            if not request.method:  # A trailer must not pass for a header.
                request.add_field(name, value.rstrip(b" \t"))

    def on_headers_complete(self) -> None:
        request, parser = self.unfinished, self._parser
        if not (request and parser) or request.method:
            return
        self._since_progress = 0
        request.method, request.version = parser.get_method().decode(), parser.get_http_version()
        request.keep_alive = parser.should_keep_alive()
        if request.version not in ("1.0", "1.1"):
            self._refuse(505, "this server speaks HTTP/1.1")
        codings = [value.lower() for value in request.values(b"transfer-encoding")]
        if codings and (codings != [b"chunked"] or request.version == "1.0"):
            self._refuse(400, "the only Transfer-Encoding that is read is HTTP/1.1's chunked")
        for length in request.values(b"content-length"):
            self._check_body(int(length.lstrip(b"0") or 0))
        if request.version == "1.1":
            request.expects_continue = b"100-continue" in map(
                bytes.lower, request.values(b"expect")
            )

    def on_body(self, part: bytes) -> None:
        assert self.unfinished
        self._since_progress = 0
        self.unfinished.body += part
        self._check_body(len(self.unfinished.body))

    def on_message_complete(self) -> None:
        if self.unfinished and self._parser and not self._parser.should_upgrade():
            # httptools obeys a `Connection: close` in a trailer too, and reads nothing after it.
            self.unfinished.keep_alive &= self._parser.should_keep_alive()
            self._complete.append(self.unfinished)
            self.unfinished = None

    def _parse(self, data: bytes) -> None:
        if not self._parser:
            self._parser = httptools.HttpRequestParser(self)
            if self._lenient:
                self._parser.set_dangerous_leniencies(lenient_headers=True)
        self._since_progress += len(data)
        try:
            self._parser.feed_data(data)
            if self._since_progress > self._max_head_size + _STEP:
                self._count_head(self._since_progress, 431)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except (httptools.HttpParserError, BadRequest):
            self._error = self._error or BadRequest(400, "this is not a valid HTTP/1.1 request")
            self.unfinished = None

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java and curl offer HTTP/2 beside a body, which httptools would skip."""
        assert self.unfinished
        framing = b"".join(
            b"%b: %b\r\n" % (name, value)
            for name in (b"content-length", b"transfer-encoding")
            for value in self.unfinished.values(name)
        )
        self._parser = None
        self.unparsed[:0] = b"POST / HTTP/1.1\r\n%b\r\n%b" % (framing, rest)

    def _count_head(self, size: int, status: int) -> None:
        self._head_size += size
        if self._head_size > self._max_head_size:
            self._refuse(status, f"the URL and headers are over {self._max_head_size:,} bytes")

    def _check_body(self, size: int) -> None:
        if size > self._max_body_size:
            self._refuse(413, f"the body is over {self._max_body_size:,} bytes")

    def _refuse(self, status: int, message: str) -> NoReturn:
        self._error = BadRequest(status, message)
        raise self._error
