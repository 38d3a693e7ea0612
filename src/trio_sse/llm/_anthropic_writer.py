"""Writing Anthropic's Messages API."""

from collections.abc import Iterable
from typing import Any

from ._reply import Ending, Reply, ToolCall, Usage
from ._writer import SLOT, Writer, reported, template, to_json, typed, with_prefix

_REASONS = {
    Ending.length: "max_tokens",
    Ending.paused: "pause_turn",
    Ending.tool_calls: "tool_use",
    Ending.refusal: "refusal",
}
_ERRORS = {400: "invalid_request_error", 429: "rate_limit_error"}


class AnthropicWriter(Writer):
    ping = typed("ping")
    shows_broken_calls = False  # The SDK mends JSON that is cut short.

    def text(self, text: str) -> None:
        if self._open != "text":
            self._open_block({"type": "text", "text": ""}, "text_delta", "text")
        self.frames.append(self._delta % to_json(text))

    def reasoning(self, text: str) -> None:
        if self._open != "thinking":
            block = {"type": "thinking", "thinking": "", "signature": ""}
            self._open_block(block, "thinking_delta", "thinking")
        self.frames.append(self._delta % to_json(text))

    def fail(self, message: str) -> None:
        self.frames.append(typed("error", **self.error_body(500, message)))

    @staticmethod
    def error_body(status: int, message: str) -> dict[str, Any]:
        error = {"type": _ERRORS.get(status, "api_error"), "message": message}
        return {"type": "error", "error": error}

    def _start(self) -> None:
        self._open, self._index = "", 0
        message: dict[str, Any] = {
            "id": with_prefix("msg_", self._id),
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {**_input_usage(self._early_usage), "output_tokens": 0},
        }
        self.frames.append(typed("message_start", message=message))

    def _delta_frame(self, **delta: str) -> bytes:
        return typed("content_block_delta", index=self._index, delta=delta)

    def _open_block(self, block: dict[str, Any], delta_type: str, field: str) -> None:
        self._close_block()
        self._open = block["type"]
        self._delta = template(self._delta_frame(type=delta_type, **{field: SLOT}))
        self.frames.append(typed("content_block_start", index=self._index, content_block=block))

    def _close_block(self) -> None:
        if self._open == "thinking" and self._signature:
            self.frames.append(self._delta_frame(type="signature_delta", signature=self._signature))
        if self._open:
            self.frames.append(typed("content_block_stop", index=self._index))
            self._open, self._index = "", self._index + 1

    def _call(self, call: ToolCall, fragments: Iterable[str]) -> None:
        id = call.id or with_prefix("toolu_", "")
        block = {"type": "tool_use", "id": id, "name": call.name, "input": {}}
        self._open_block(block, "input_json_delta", "partial_json")
        self.frames += [self._delta % to_json(fragment) for fragment in fragments]
        self._close_block()

    def _end(self, reply: Reply, ending: Ending) -> None:
        self._close_block()
        stop: dict[str, Any] = {"stop_reason": _REASONS.get(ending, "end_turn")}
        if ending is Ending.refusal:
            stop["stop_details"] = {"type": "refusal", "explanation": reply.refusal}
        details = reported(thinking_tokens=reply.usage.reasoning) or None
        usage = reported(output_tokens=reply.usage.output or 0, output_tokens_details=details)
        self.frames += [
            typed(
                "message_delta",
                delta={**stop, "stop_sequence": None},
                usage={**_input_usage(reply.usage), **usage},
            ),
            typed("message_stop"),
        ]


def _input_usage(usage: Usage) -> dict[str, Any]:
    """Anthropic's `input_tokens` leaves out what was read from the cache or written to it."""
    return reported(
        input_tokens=max(0, (usage.input or 0) - (usage.cached or 0) - (usage.cache_written or 0)),
        cache_read_input_tokens=usage.cached,
        cache_creation_input_tokens=usage.cache_written,
    )
