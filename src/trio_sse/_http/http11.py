"""HTTP/1.1 without I/O: writing heads and chunks, and a parser for one response."""

import re

import httptools
import httpx

from .errors import UnreadableHead
from .head import Field, Head, check_start

MAX_HEAD_SIZE = 128 * 1024
"""The most that may arrive between two bytes of body: headers, 1xx responses, trailers."""

_HEAD_TOO_LARGE = f"the response's headers are larger than {MAX_HEAD_SIZE:,} bytes"

LAST_CHUNK = b"0\r\n\r\n"

TOKEN = re.compile(rb"[-!#$%&'*+.^_`|~0-9a-zA-Z]+")
NOT_IN_A_VALUE = re.compile(rb"[\0\r\n]")
_NOT_IN_A_TARGET = re.compile(rb"[\0-\x20]")

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_BLANK_LINES = re.compile(rb"[\r\n]*")
_CHUNKED_HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
_SEMICOLON = ord(";")
# What may be a chunk's size and the start of its extension: first in a read, and later in it.
_EXTENSION_FIRST = re.compile(rb"[0-9a-fA-F \t]*;")
_EXTENSION_LATER = re.compile(rb"\n[0-9a-fA-F][0-9a-fA-F \t]*+;")


def request_head(request: httpx.Request) -> bytes:
    method = request.method.encode()
    target = request.extensions.get("target", request.url.raw_path)
    if not TOKEN.fullmatch(method) or _NOT_IN_A_TARGET.search(target):
        raise httpx.LocalProtocolError("the method or the target is not valid HTTP")
    fields = request.headers.raw
    names, values = zip(*fields, strict=True) if fields else ((b"-",), ())
    if not (all(names) and TOKEN.fullmatch(b"".join(names))):
        raise httpx.LocalProtocolError("a header's name holds a forbidden character")
    if NOT_IN_A_VALUE.search(b"".join(values)):
        raise httpx.LocalProtocolError("a header's value holds a line break or a NUL")
    return b"\r\n".join([b"%b %b HTTP/1.1" % (method, target), *map(b": ".join, fields), b"\r\n"])


def response_head(status: int, fields: list[Field]) -> bytes:
    line = f"HTTP/1.1 {status:d} {httpx.codes.get_reason_phrase(status)}".encode()
    return b"\r\n".join([line, *map(b": ".join, fields), b"\r\n"])


def chunk(data: bytes) -> bytes:
    """An empty chunk would end the body, so no data gives no chunk."""
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


class ResponseParser:
    """Takes the bytes of one response. httptools undoes the chunks, and calls the `on_` methods.

    It is not given the head, because it refuses much that httpx and browsers read.
    `feed` never raises: a fault goes to `error`, so that the body before it can be read first.
    """

    def __init__(self, *, expects_body: bool) -> None:
        self.status = 0  # Until the final head is complete.
        self.http_version = b""
        self.reason = b""
        self.headers: list[Field] = []
        self.body: list[bytes] = []
        self.started = False
        self.complete = False
        self.reusable = False
        self.error: httpx.TransportError | None = None
        self.on_body = self.body.append
        self._expects_body = expects_body
        self._keep_alive = False
        self._unfinished_head = bytearray()
        self._since_body = 0
        self._chunks: httptools.HttpResponseParser | None = None
        self._in_extension = False
        self._owed: int | None = None  # Of a body with a length.

    def feed(self, data: bytes) -> None:
        """Take the next read; b"" is the end of the connection. `body` must have been emptied."""
        if not data:
            if self.status and not self._chunks and self._owed is None:
                self.complete = True
            else:
                self._fail("the server closed the connection before the response was complete")
        elif self._chunks:
            try:
                if _SEMICOLON in data or self._in_extension:
                    self._feed_without_extensions(self._chunks, data)
                else:
                    self._chunks.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                self.reusable = False
                if not self.complete:
                    self._fail(f"the response is not valid HTTP/1.1 ({error})")
            if self.body:
                self._since_body = 0
            elif not self.complete:
                self._since_body += len(data)
                if self._since_body > MAX_HEAD_SIZE:
                    self._fail(_HEAD_TOO_LARGE)
        elif not self.status:
            try:
                self._feed_head(data)
            except UnreadableHead as error:
                self.error = error.with_traceback(None)
        elif self._owed is None:
            self.body.append(data)
        else:
            if part := data[: self._owed]:
                self.body.append(part)
            self._owed -= len(part)
            self.complete = not self._owed
            self.reusable = self.complete and self._keep_alive and len(part) == len(data)

    def on_message_begin(self) -> None:
        if self.complete:
            raise ValueError("a second response")  # Stops the parser.

    def on_message_complete(self) -> None:
        self.complete, self.reusable = True, self._keep_alive

    def _feed_head(self, data: bytes) -> None:
        self.started = True
        buffer = self._unfinished_head
        searched = max(len(buffer) - 2, 0)
        buffer += data
        while True:
            if buffer.startswith((b"\r", b"\n")) and (blank := _BLANK_LINES.match(buffer)):
                self._since_body += blank.end()
                del buffer[: blank.end()]
            found = _END_OF_HEAD.search(buffer, searched)
            end = found.end() if found else len(buffer)
            if self._since_body + end > MAX_HEAD_SIZE:
                raise UnreadableHead(_HEAD_TOO_LARGE)
            if not found:
                return check_start(buffer)
            head = Head(bytes(buffer[:end]))
            del buffer[:end]
            if head.status >= 200:
                break
            if head.status == 101:
                raise UnreadableHead("it switches to another protocol")
            self._since_body += end
            searched = 0
        self._begin_body(head)
        if buffer:
            rest = bytes(buffer)
            buffer.clear()
            self.feed(rest)

    def _begin_body(self, head: Head) -> None:
        self.status, self.http_version, self.reason = head.status, head.version, head.reason
        self.headers, self._keep_alive, self._since_body = head.fields, head.keep_alive, 0
        if not self._expects_body or head.status in (204, 304) or head.length == 0:
            if head.status == 204 and (head.chunked or head.length):
                self._keep_alive = False  # The body that it may not have could still come.
            self._owed = 0
            self.on_message_complete()
        elif head.chunked:
            self._chunks = httptools.HttpResponseParser(self)
            # What browsers and h11 accept from hand-written servers, in chunks and trailers.
            self._chunks.set_dangerous_leniencies(
                lenient_headers=True,
                lenient_chunked_length=True,
                lenient_transfer_encoding=True,
                lenient_optional_cr_before_lf=True,
                lenient_spaces_after_chunk_size=True,
            )
            self._chunks.feed_data(_CHUNKED_HEAD)
        else:
            self._owed = head.length

    def _feed_without_extensions(self, chunks: httptools.HttpResponseParser, data: bytes) -> None:
        """Leave out what follows a chunk's size: we ignore it, and httptools is strict on it."""
        start = 0
        while start < len(data):
            if self._in_extension:
                if (start := data.find(b"\n", start) + 1) == 0:
                    return
                self._in_extension = False
                chunks.feed_data(b"x\r\n")  # It has had the semicolon, and wants a name.
            first = None if start else _EXTENSION_FIRST.match(data)
            if not (found := first or _EXTENSION_LATER.search(data, start)):
                chunks.feed_data(data[start:])
                return
            # Only the parser knows whether this is inside a chunk: then it comes out as body.
            chunks.feed_data(data[start : found.end() - 1])
            parts = len(self.body)
            chunks.feed_data(b";")
            self._in_extension = len(self.body) == parts
            start = found.end()

    def _fail(self, reason: str) -> None:
        self.error = self.error or httpx.RemoteProtocolError(reason)
