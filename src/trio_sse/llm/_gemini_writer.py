"""Writing Google's Gemini API."""

from collections.abc import Iterable
from typing import Any

from ._reply import Ending, Reply, ToolCall, Usage
from ._writer import SLOT, TemplateWriter, data, reported, template, with_prefix

_REASONS = {Ending.length: "MAX_TOKENS", Ending.paused: "MAX_TOKENS", Ending.refusal: "SAFETY"}
_ERRORS = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED", 500: "INTERNAL"}


class GeminiWriter(TemplateWriter):
    ping = b"\n\n"  # Google's SDK takes a comment for JSON, and fails.

    def fail(self, message: str) -> None:
        self.frames.append(data(self.error_body(500, message)))

    @staticmethod
    def error_body(status: int, message: str) -> dict[str, Any]:
        kind = _ERRORS.get(status, "UNAVAILABLE")
        return {"error": {"code": status, "message": message, "status": kind}}

    def _start(self) -> None:
        self._about = {"modelVersion": self._model, "responseId": self._id or with_prefix("r", "")}
        self._usage = reported(promptTokenCount=self._early_usage.input)
        self._text = template(self._chunk({"text": SLOT}))
        self._reasoning = template(self._chunk({"text": SLOT, "thought": True}))

    def _chunk(self, part: dict[str, Any], **fields: Any) -> bytes:
        candidate = {"content": {"role": "model", "parts": [part]}, "index": 0, **fields}
        usage = reported(usageMetadata=self._usage or None)
        return data({"candidates": [candidate], **usage, **self._about})

    def _can_write(self, call: ToolCall) -> bool:
        return super()._can_write(call) and isinstance(call.arguments, dict)

    def _call(self, call: ToolCall, fragments: Iterable[str]) -> None:
        function = reported(id=call.id or None, name=call.name, args=call.arguments)
        self.frames.append(self._chunk({"functionCall": function}))

    def _end(self, reply: Reply, ending: Ending) -> None:
        self._usage = _usage(reply.usage)
        why = reported(finishReason=_REASONS.get(ending, "STOP"), finishMessage=reply.refusal)
        self.frames.append(self._chunk({"text": ""}, **why))


def _usage(usage: Usage) -> dict[str, Any]:
    """Gemini's `candidatesTokenCount` leaves the reasoning out."""
    answer = None if usage.output is None else max(0, usage.output - (usage.reasoning or 0))
    return reported(
        promptTokenCount=usage.input,
        cachedContentTokenCount=usage.cached,
        candidatesTokenCount=answer,
        thoughtsTokenCount=usage.reasoning,
        totalTokenCount=(usage.input or 0) + (usage.output or 0) or None,
    )
