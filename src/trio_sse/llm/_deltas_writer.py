"""Writing this package's own format."""

from collections.abc import Iterable
from typing import Any

from .._wire.frames import delta, done, event, failure
from ._deltas import summary
from ._reply import Ending, Reply, ToolCall
from ._writer import Writer


class DeltasWriter(Writer):
    def text(self, text: str) -> None:
        self.frames.append(delta(text))

    def reasoning(self, text: str) -> None:
        self.frames.append(event("reasoning", {"text": text}))

    def call(self, call: ToolCall) -> None:
        pass  # `done` lists every call, and marks those that are broken.

    def fail(self, message: str) -> None:
        self.frames += [failure(message), done({"finish_reason": "error"})]

    @staticmethod
    def error_body(status: int, message: str) -> dict[str, Any]:
        return {"error": message}

    def _start(self) -> None:
        pass

    def _can_write(self, call: ToolCall) -> bool:
        return True

    def _call(self, call: ToolCall, fragments: Iterable[str]) -> None:
        pass

    def _end(self, reply: Reply, ending: Ending) -> None:
        self.frames.append(done(summary(reply)))
