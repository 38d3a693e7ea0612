"""This package's own format: `delta` events, perhaps an `error`, then `done`."""

from typing import Any

from .._wire.decoders import SseDecoder
from ._dialect import Dialect
from ._reply import Reply


class Deltas(Dialect):
    """What `trio_sse.delta`, `failure` and `done` write, and `server.relay` sends."""

    decoder = SseDecoder

    def knows(self, name: str) -> bool:
        return name == "delta"  # The payload of `done` is the sender's own affair.

    def take(self, payload: dict[str, Any], name: str) -> None:
        if name == "delta":
            self.add_text(payload.get("text"))
        elif name == "gap":  # A hub has lost part of the answer.
            self.stopped = True
        elif name == "done":
            self.add_refusal(payload.get("refusal"))
            for call in payload.get("tool_calls") or ():
                self.open_call(call.get("id"), call.get("name"), call.get("arguments"))
            self.count(payload.get("input_tokens"), payload.get("output_tokens"))
            self.finish(payload.get("finish_reason"))
            self.end()


def summary(reply: Reply) -> dict[str, Any]:
    """Return the payload of the `done` that ends `reply`."""
    calls = [{"id": c.id, "name": c.name, "arguments": c.raw_arguments} for c in reply.tool_calls]
    fields = {
        "input_tokens": reply.input_tokens,
        "output_tokens": reply.output_tokens,
        "refusal": reply.refusal,
        "tool_calls": calls or None,
    }
    reported = {key: value for key, value in fields.items() if value is not None}
    return {"finish_reason": reply.finish_reason, **reported}
