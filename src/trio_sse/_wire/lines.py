"""Bytes to lines, for every decoder.

CR, LF and CRLF end a line, and nothing else does. Only whole lines are turned into text, so a
character that spans two reads needs no care: no UTF-8 sequence holds a CR or an LF.
"""

import codecs
import io

from .log import logger

_CR, _LF = b"\r\n"
translate_line_ends = io.IncrementalNewlineDecoder(None, translate=True).decode


class LineSplitter:
    __slots__ = ("_after_cr", "_at_start", "_is_clear", "_warned", "partial")

    def __init__(self) -> None:
        self._warned = False
        self.reset()

    def reset(self) -> None:
        self.partial = bytearray()
        self._at_start = True
        self._after_cr = False
        self._is_clear = False  # Whether nothing from earlier reads bears on the next.

    def split(self, chunk: bytes) -> str:
        """Return the lines that `chunk` completes, each ending in LF, and keep the rest."""
        if self._is_clear and chunk[-1:] == b"\n":
            try:
                text = chunk.decode()
            except UnicodeDecodeError:
                pass
            else:
                return translate_line_ends(text, True) if _CR in chunk else text
        text = self._split(chunk)
        self._is_clear = not (self.partial or self._at_start or self._after_cr)
        return text

    def _split(self, chunk: bytes) -> str:
        if self._after_cr and chunk:
            self._after_cr = False
            chunk = chunk.removeprefix(b"\n")
        end = chunk.rfind(_LF) + 1
        if has_cr := _CR in chunk:
            end = max(end, chunk.rfind(_CR) + 1)
            self._after_cr = chunk[-1] == _CR
        if not end:
            self.partial += chunk
            return ""

        whole: bytes | bytearray = chunk
        if self.partial or end < len(chunk):
            whole, self.partial = self.partial, bytearray(chunk[end:])
            whole += memoryview(chunk)[:end]
        try:
            text = whole.decode()
        except UnicodeDecodeError:
            text = whole.decode(errors="replace")
            if not self._warned:
                self._warned = True
                logger.warning("the stream holds invalid UTF-8, which was replaced with U+FFFD")
        if self._at_start:
            self._at_start = False
            text = text.removeprefix("\ufeff")
        return translate_line_ends(text, True) if has_cr else text

    def finish(self) -> str:
        """Return the line that the stream ended inside of, if there is one."""
        if not self.partial:
            return ""
        _, decodable = codecs.utf_8_decode(self.partial, "replace", False)
        if decodable < len(self.partial):
            logger.warning("the stream ended mid-character; the fragment became U+FFFD")
            self.partial[decodable:] = "\ufffd".encode()
        return self.split(b"\n")
