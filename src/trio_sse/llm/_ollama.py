"""Ollama's own API."""

from typing import Any

from ._dialect import Dialect
from ._errors import reports_error
from ._framing import BARE, ObjectLinesDecoder
from ._reply import Reply
from ._usage import ollama_usage


class Ollama(Dialect):
    """Reads Ollama's `/api/chat` and `/api/generate`. The reply is whole at `"done": true`."""

    decoder = ObjectLinesDecoder
    _grammar = "Ollama"

    def __init__(self) -> None:
        super().__init__()
        self._sent_calls: list[dict[str, Any]] = []

    def take(self, payload: dict[str, Any], name: str) -> None:
        if not self.model:
            self.identify(None, payload.get("model"))
        message = payload.get("message") or payload
        self.add_reasoning(message.get("thinking"))
        self.add_text(message.get("content") or message.get("response"))
        for call in message.get("tool_calls") or ():
            function = call["function"]
            self.close_call(
                self.open_call(call.get("id"), function.get("name"), function.get("arguments"))
            )
            self._sent_calls.append(call)
        if images := message.get("images"):
            self.extras.setdefault("images", []).extend(images)
        if image := payload.get("image"):
            self.extras["image"] = image
        if payload.get("done"):
            if context := payload.get("context"):
                self.extras["context"] = context
            self.count(
                payload.get("prompt_eval_count"), payload.get("eval_count"), ollama_usage(payload)
            )
            if reason := payload.get("done_reason"):
                self._conclude(reason, payload)
            self.end()

    def message(self, reply: Reply) -> dict[str, Any]:
        optional = {
            "thinking": reply.reasoning,
            "tool_calls": list(self._sent_calls),
            "images": list(self.extras.get("images", ())),
        }
        return {
            **super().message(reply),
            **{key: value for key, value in optional.items() if value},
        }

    def _is_error(self, payload: dict[str, Any], name: str) -> bool:
        return reports_error(payload, alone=name == BARE or "done" not in payload)
