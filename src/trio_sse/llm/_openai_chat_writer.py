"""Writing OpenAI's Chat Completions."""

from collections.abc import Iterable
from typing import Any

from ._reply import Ending, Reply, ToolCall, Usage
from ._writer import SLOT, TemplateWriter, data, reported, template, with_prefix

_REASONS = {
    Ending.length: "length",
    Ending.paused: "length",
    Ending.tool_calls: "tool_calls",
    Ending.refusal: "content_filter",
}
_ERRORS = {400: ("invalid_request_error", None), 429: ("rate_limit_error", "rate_limit_exceeded")}


def openai_error(status: int, message: str) -> dict[str, Any]:
    kind, code = _ERRORS.get(status, ("server_error", None))
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def is_filtered(reply: Reply) -> bool:
    """Return whether a filter refused. OpenAI ends a model's own refusal like any other answer."""
    return reply.ending is Ending.refusal and reply.finish_reason not in ("stop", "completed")


class OpenAIChatWriter(TemplateWriter):
    error_body = staticmethod(openai_error)

    def fail(self, message: str) -> None:
        self.frames.append(data(openai_error(500, message)))

    def _start(self) -> None:
        self._about = {
            "id": with_prefix("chatcmpl-", self._id),
            "object": "chat.completion.chunk",
            "created": self._created,
            "model": self._model,
        }
        self._text = template(self._chunk(content=SLOT))
        self._reasoning = template(self._chunk(reasoning_content=SLOT))
        self.frames.append(self._chunk(role="assistant", content=""))

    def _chunk(self, finish_reason: str | None = None, **delta: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return data({**self._about, "choices": [choice]})

    def _can_write(self, call: ToolCall) -> bool:
        return call.kind in ("function", "custom") and not call.namespace

    def _call(self, call: ToolCall, fragments: Iterable[str]) -> None:
        kind, field = call.kind, "input" if call.kind == "custom" else "arguments"
        head = {"id": call.id or with_prefix("call_", ""), "type": kind}
        steps: list[dict[str, Any]] = [{**head, kind: {"name": call.name, field: ""}}]
        steps += [{kind: {field: fragment}} for fragment in fragments]
        self.frames += [self._chunk(tool_calls=[{"index": self._calls, **s}]) for s in steps]

    def _end(self, reply: Reply, ending: Ending) -> None:
        reason = _REASONS.get(ending, "stop")
        if reply.refusal:
            self.frames.append(self._chunk(refusal=reply.refusal))
            if ending is Ending.refusal and not is_filtered(reply):
                reason = "stop"
        last = {**self._about, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
        if reply.usage != Usage():
            # OpenAI sends a chunk with no choices, but only to a client that has asked for it.
            if self._is_fake:
                self.frames.append(data(last))
                last["choices"] = []
            last["usage"] = _usage(reply.usage)
        self.frames.append(data(last))
        self.frames.append(b"data: [DONE]\n\n")


def _usage(usage: Usage) -> dict[str, Any]:
    prompt = reported(cached_tokens=usage.cached, cache_write_tokens=usage.cache_written)
    return reported(
        prompt_tokens=usage.input or 0,
        completion_tokens=usage.output or 0,
        total_tokens=(usage.input or 0) + (usage.output or 0),
        prompt_tokens_details=prompt or None,
        completion_tokens_details=reported(reasoning_tokens=usage.reasoning) or None,
    )
