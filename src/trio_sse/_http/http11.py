"""HTTP/1.1 without I/O: a request's head, and a parser for one response."""

import re

import httptools
import httpx

MAX_HEAD_SIZE = 128 * 1024
"""The most that may arrive between two bytes of body: headers, 1xx responses, trailers."""

_HEAD_TOO_LARGE = f"the response's headers are larger than {MAX_HEAD_SIZE:,} bytes"

TOKEN = re.compile(rb"[-!#$%&'*+.^_`|~0-9a-zA-Z]+")
NOT_IN_A_VALUE = re.compile(rb"[\0\r\n]")
_NOT_IN_A_TARGET = re.compile(rb"[\0-\x20]")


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


class ResponseParser:
    """Takes the bytes of one response. The `on_` methods are httptools' callbacks.

    `feed` never raises: a fault goes to `error`, so that the body before it can be read first.
    """

    def __init__(self, *, expects_body: bool) -> None:
        self.status = 0  # Until the final head is complete.
        self.http_version = b""
        self.reason = b""
        self.headers: list[tuple[bytes, bytes]] = []
        self.body: list[bytes] = []
        self.started = False
        self.complete = False
        self.reusable = False
        self.error: httpx.TransportError | None = None
        self.on_body = self.body.append
        self._expects_body = expects_body
        self._ends_at_close = False
        self._head_size = 0
        self._since_body = 0
        self._parser = httptools.HttpResponseParser(self)
        # What browsers and h11 accept from hand-written servers.
        self._parser.set_dangerous_leniencies(
            lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def feed(self, data: bytes) -> None:
        """Take the next read; b"" is the end of the connection. `body` must have been emptied."""
        if not data:
            if self._ends_at_close:
                self.complete = True
            else:
                self._fail("the server closed the connection before the response was complete")
            return
        try:
            self._parser.feed_data(data)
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

    def on_message_begin(self) -> None:
        if self.complete:
            raise ValueError("a second response")  # Stops the parser.
        self.started = True
        self.reason = b""
        self.headers.clear()

    def on_status(self, part: bytes) -> None:
        self.reason += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.append((name, value.strip(b" \t")))
            self._head_size += len(name) + len(value)

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200:
            return None
        if self._head_size > MAX_HEAD_SIZE:
            return self._fail(_HEAD_TOO_LARGE)
        self.status = status
        self.http_version = b"HTTP/" + self._parser.get_http_version().encode()
        fields = {name.lower(): value for name, value in self.headers}
        chunked = fields.get(b"transfer-encoding", b"").lower().endswith(b"chunked")
        self._ends_at_close = not chunked and b"content-length" not in fields
        if not self._expects_body:
            self.on_message_complete()

    def on_message_complete(self) -> None:
        if self.status:
            self.complete = True
            self.reusable = self._parser.should_keep_alive()

    def _fail(self, reason: str) -> None:
        self.error = self.error or httpx.RemoteProtocolError(reason)
