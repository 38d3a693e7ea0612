"""Each compression, behind one interface whose every step is bounded."""

import importlib
import zlib
from collections.abc import Callable
from typing import Any, Protocol

from .connection import READ_SIZE

# Four bytes of zstd can stand for 128 KiB, so this many give about 1 MiB at most.
_ZSTANDARD_INPUT = 32


class Corrupt(Exception):
    def __init__(self, cause: Exception, salvaged: bytes = b"") -> None:
        super().__init__(str(cause))
        self.salvaged = salvaged
        """What was inflated in this step before the fault."""


class Codec(Protocol):
    """Inflates one member, or frame. A body may have several."""

    @property
    def eof(self) -> bool: ...

    def step(self, data: bytes) -> tuple[bytes, bytes]:
        """Return some output, and the input to give again. Raises `Corrupt`.

        Output is held back only after `READ_SIZE` bytes of it.
        """


class _Zlib:
    def __init__(self, window_bits: int) -> None:
        self._zlib = zlib.decompressobj(window_bits)
        self.eof = False

    def step(self, data: bytes) -> tuple[bytes, bytes]:
        before = self._zlib.copy()
        try:
            chunk = self._zlib.decompress(data, READ_SIZE)
        except zlib.error as error:
            raise Corrupt(error, _salvage(before, data)) from None
        self.eof = self._zlib.eof
        return chunk, self._zlib.unused_data if self.eof else self._zlib.unconsumed_tail


def _salvage(state: "zlib._Decompress", data: bytes) -> bytes:
    """Return what came before the fault, which zlib discards when it raises."""
    parts = []
    try:
        for position in range(len(data)):
            parts.append(state.decompress(data[position : position + 1]))
    except zlib.error:
        pass
    return b"".join(parts)


class _Brotli:
    def __init__(self, library: Any) -> None:
        self._brotli, self._error = library.Decompressor(), library.error
        self.eof = False

    def step(self, data: bytes) -> tuple[bytes, bytes]:
        chunk = b""
        try:
            # It can hold output back while it asks for input, so only no output means no more.
            while len(chunk) < READ_SIZE and not self.eof:
                given, data = (data, b"") if self._brotli.can_accept_more_data() else (b"", data)
                part = self._brotli.process(given, output_buffer_limit=READ_SIZE)
                chunk, self.eof = chunk + part, self._brotli.is_finished()
                if not (part or data):
                    break
        except self._error as error:
            raise Corrupt(error, chunk) from None
        return chunk, data


class _Zstd:
    """The standard library's zstd, or its backport."""

    def __init__(self, library: Any) -> None:
        self._zstd, self._error = library.ZstdDecompressor(), library.ZstdError
        self.eof = False

    def step(self, data: bytes) -> tuple[bytes, bytes]:
        try:
            chunk = self._zstd.decompress(data, READ_SIZE)
        except self._error as error:
            raise Corrupt(error) from None
        self.eof = self._zstd.eof
        return chunk, self._zstd.unused_data


class _Zstandard:
    """This library takes no limit on its output, so it is given little input at a time."""

    def __init__(self, library: Any) -> None:
        self._zstd, self._error = library.ZstdDecompressor().decompressobj(), library.ZstdError
        self.eof = False

    def step(self, data: bytes) -> tuple[bytes, bytes]:
        chunk, taken = bytearray(), 0
        while taken < len(data) and len(chunk) < READ_SIZE and not self.eof:
            try:
                chunk += self._zstd.decompress(data[taken : taken + _ZSTANDARD_INPUT])
            except self._error as error:
                raise Corrupt(error, bytes(chunk)) from None
            taken, self.eof = taken + _ZSTANDARD_INPUT, self._zstd.eof
        return bytes(chunk), self._zstd.unused_data + data[taken:]


def _deflate(first_byte: int) -> Codec:
    # It should have a zlib header, whose low bits are 8, but some servers send none.
    return _Zlib(zlib.MAX_WBITS if first_byte & 0x0F == 8 else -zlib.MAX_WBITS)


REMEDIES = {
    "br": "install brotli 1.2 or later",
    "zstd": "install backports.zstd or zstandard",
    **dict.fromkeys(
        ["aes128gcm", "bzip2", "compress", "dcb", "dcz", "lz4", "snappy", "x-compress", "xz"],
        "have the server send gzip, deflate or no compression",
    ),
}
"""What to do about each compression for which there may be no codec."""

CODINGS = {"gzip", "x-gzip", "deflate", *REMEDIES}
"""Any other label, such as `none` or `utf-8`, is no compression."""


def codec_for(coding: str) -> Callable[[int], Codec] | None:
    """Return what makes a codec from a member's first byte, or None if nothing here can."""
    if coding in ("gzip", "x-gzip"):
        return lambda _: _Zlib(zlib.MAX_WBITS | 16)
    if coding == "deflate":
        return _deflate
    if coding == "br":
        for library in filter(None, map(_installed, ["brotli", "brotlicffi"])):
            # Versions before 1.2 lack this, and cannot bound their output.
            if hasattr(library.Decompressor, "can_accept_more_data"):
                return lambda _: _Brotli(library)
    if coding == "zstd":
        if library := _installed("compression.zstd") or _installed("backports.zstd"):
            return lambda _: _Zstd(library)
        if library := _installed("zstandard"):
            return lambda _: _Zstandard(library)
    return None


def _installed(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None
