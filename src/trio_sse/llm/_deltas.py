"""This package's own format: `delta` events, perhaps an `error`, then `done`."""

from typing import Any

from .._wire.decoders import SseDecoder
from ._dialect import Dialect
from ._reply import Ending, Reply, ToolCall, Usage
from ._usage import number
from ._writer import reported

_COUNTS = ("input", "cached", "cache_written", "output", "reasoning")


class Deltas(Dialect):
    """Reads this package's own format. The reply is whole at the `done` event.

    `trio_sse.delta`, `failure` and `done` write this format, and so does `server.relay`.
    """

    decoder = SseDecoder
    _grammar = "Deltas"

    def knows(self, name: str) -> bool:
        return name == "delta"  # A sender may put anything in `done`, even plain text.

    def take(self, payload: dict[str, Any], name: str) -> None:
        if name == "delta":
            self.add_text(payload.get("text"))
        elif name == "reasoning" and isinstance(payload.get("text"), str):
            self.add_reasoning(payload["text"])
        elif name == "gap":  # A hub has lost part of the answer.
            self.stopped = True
        elif name == "done":
            self._take_summary(payload)

    def _take_summary(self, payload: dict[str, Any]) -> None:
        self.add_refusal(payload.get("refusal"))
        self.identify(payload.get("id"), payload.get("model"))
        for fields in payload.get("tool_calls") or ():
            call = self.open_call(
                fields.get("id"),
                fields.get("name"),
                fields.get("arguments"),
                kind=fields.get("kind") or "function",
                namespace=fields.get("namespace"),
            )
            if fields.get("complete") is False:  # Its partial arguments may still be valid JSON.
                call.abandon()
                self._emit(call.so_far())
            self.close_call(call)
        counts = {name: number(payload.get("usage"), name) for name in _COUNTS}
        has_counts = any(count is not None for count in counts.values())
        usage = Usage(**counts, raw=payload["usage"]) if has_counts else None
        self.count(payload.get("input_tokens"), payload.get("output_tokens"), usage)
        self.finish(payload.get("finish_reason"))
        if payload.get("ending") in list(Ending):
            self._ending = Ending(payload["ending"])
        self.end()


def summary(reply: Reply) -> dict[str, Any]:
    """Return the payload of the `done` that ends `reply`."""
    fields = {
        "ending": reply.ending and reply.ending.value,
        "id": reply.id or None,
        "model": reply.model or None,
        "input_tokens": reply.input_tokens,
        "output_tokens": reply.output_tokens,
        "usage": reported(**{name: getattr(reply.usage, name) for name in _COUNTS}) or None,
        "refusal": reply.refusal,
        "tool_calls": [_call_summary(call) for call in reply.tool_calls] or None,
    }
    return {"finish_reason": reply.finish_reason, **reported(**fields)}


def _call_summary(call: ToolCall) -> dict[str, Any]:
    unusual = reported(
        kind=None if call.kind == "function" else call.kind,
        namespace=call.namespace or None,
        complete=None if call.complete else False,
    )
    return {"id": call.id, "name": call.name, "arguments": call.raw_arguments, **unusual}
