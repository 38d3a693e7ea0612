"""Reading the head of an HTTP/1 response, as leniently as httpx and browsers do."""

import re

from .errors import UnreadableHead

Field = tuple[bytes, bytes]

_STATUS_LINE = re.compile(rb"(HTTP/\d\.\d) +([1-9]\d\d)(?![^ \t\r\n])[ \t]*([^\r\n]*)", re.I)
# A line that is no field does not match, and so is skipped.
_FIELD = re.compile(rb"\n([-!#$%&'*+.^_`|~0-9a-zA-Z]+)[ \t]*:[ \t]*(.*[^ \t\r\n]|)")
_FOLD = re.compile(rb"\r?\n[ \t]+|\r(?!\n)")
_FRAMING = {b"content-length", b"transfer-encoding", b"connection"}
_MAX_LENGTH_DIGITS = 20


def check_start(start: bytes | bytearray) -> None:
    """Refuse another protocol's greeting at once: no blank line may ever follow it."""
    if not b"HTTP/".startswith(start[:5].upper()):
        raise UnreadableHead("it does not begin with an HTTP status line")


class Head:
    """A status line and its fields. Raises `UnreadableHead`.

    The body is `chunked`, or has a `length`, or else ends when the connection does.
    """

    __slots__ = ("chunked", "fields", "keep_alive", "length", "reason", "status", "version")

    def __init__(self, head: bytes) -> None:
        if not (line := _STATUS_LINE.match(head)):
            raise UnreadableHead("it does not begin with an HTTP status line")
        if 0 in head:
            raise UnreadableHead("it holds a NUL")
        self.version, self.status, self.reason = line[1].upper(), int(line[2]), line[3]
        if head.count(b"\r") != head.count(b"\r\n") or b"\n " in head or b"\n\t" in head:
            head = _FOLD.sub(b" ", head)  # RFC 9112, 2.2 and 5.2.
        self.fields: list[Field] = _FIELD.findall(head)

        framing: dict[bytes, list[bytes]] = {}
        for name, value in self.fields:
            if (name := name.lower()) in _FRAMING:
                framing.setdefault(name, []).extend(value.lower().replace(b",", b" ").split())
        codings, lengths = framing.get(b"transfer-encoding"), framing.get(b"content-length")
        self.chunked = codings is not None and _is_chunked(codings)
        self.length = None if self.chunked or lengths is None else _length(lengths)

        options = framing.get(b"connection", ())
        self.keep_alive = b"close" not in options and (
            self.version >= b"HTTP/1.1" or b"keep-alive" in options
        )
        if codings is not None and (lengths is not None or self.version < b"HTTP/1.1"):
            self.keep_alive = False  # A proxy may see another end of the body: RFC 9112, 6.1.
        # Whoever reads the headers must not take an overruled one for the body's framing.
        if lengths is not None and self.length is None:
            self._drop(b"content-length")
        if codings is not None and not self.chunked:
            self._drop(b"transfer-encoding")

    def _drop(self, name: bytes) -> None:
        self.fields = [field for field in self.fields if field[0].lower() != name]


def _is_chunked(codings: list[bytes]) -> bool:
    for coding in codings:
        if coding not in (b"chunked", b"identity", b"none"):
            name = repr(coding.decode()) if coding.isalnum() and len(coding) < 12 else "unknown"
            raise UnreadableHead(f"its Transfer-Encoding is {name}, and only chunked is supported")
    return b"chunked" in codings


def _length(lengths: list[bytes]) -> int | None:
    if len(set(lengths)) > 1:
        raise UnreadableHead("it has Content-Length headers that differ")
    usable = lengths and lengths[0].isdigit() and len(lengths[0]) <= _MAX_LENGTH_DIGITS
    return int(lengths[0]) if usable else None
