"""Writing Ollama's `/api/chat`."""

import time
from collections.abc import Iterable
from typing import Any

from ._reply import Ending, Reply, ToolCall
from ._writer import SLOT, TemplateWriter, Unwritable, reported, template, to_json


class OllamaWriter(TemplateWriter):
    # Ollama's SDK parses every line, even a blank one.
    ping = b'{"message":{"role":"assistant","content":""},"done":false}\n'

    def fail(self, message: str) -> None:
        self.frames.append(to_json(self.error_body(500, message)) + b"\n")

    @staticmethod
    def error_body(status: int, message: str) -> dict[str, Any]:
        return {"error": message or "error"}

    def _start(self) -> None:
        created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._created))
        self._about = {"model": self._model, "created_at": created}
        self._text = template(self._line({"content": SLOT}))
        self._reasoning = template(self._line({"thinking": SLOT}))

    def _line(self, message: dict[str, Any], **fields: Any) -> bytes:
        message = {"role": "assistant", "content": "", **message}
        return to_json({**self._about, "message": message, "done": False, **fields}) + b"\n"

    def _can_write(self, call: ToolCall) -> bool:
        return super()._can_write(call) and isinstance(call.arguments, dict)

    def _call(self, call: ToolCall, fragments: Iterable[str]) -> None:
        function = {"index": self._calls, "name": call.name, "arguments": call.arguments}
        calls = [reported(id=call.id or None, function=function)]
        self.frames.append(self._line({"tool_calls": calls}))

    def _end(self, reply: Reply, ending: Ending) -> None:
        if ending is Ending.refusal:  # As `stop`, it would pass for a whole answer.
            raise Unwritable("the model or a filter refused, which Ollama's API cannot express")
        reason = "length" if ending in (Ending.length, Ending.paused) else "stop"
        counts = reported(prompt_eval_count=reply.usage.input, eval_count=reply.usage.output)
        self.frames.append(self._line({}, done=True, done_reason=reason, **counts))
