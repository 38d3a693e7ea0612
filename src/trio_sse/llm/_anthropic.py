"""Anthropic's Messages API."""

from typing import Any

import attrs

from ._dialect import Dialect
from ._drafts import CallDraft, join
from ._reply import Reply
from ._usage import anthropic_usage, merged

_EVENTS = {
    "message",
    "message_start",
    "message_delta",
    "message_stop",
    "content_block_start",
    "content_block_delta",
    "content_block_stop",
}


@attrs.define(eq=False)
class _Block:
    fields: dict[str, Any]
    text: list[str] = attrs.Factory(list)  # Of a text or a thinking block.
    input: CallDraft | None = None
    left_out: bool = False

    def build(self) -> dict[str, Any]:
        fields = dict(self.fields)
        if fields.get("type") in ("text", "thinking"):
            fields[fields["type"]] = join(self.text)
        if self.input:
            arguments = self.input.so_far().arguments
            fields["input"] = {} if arguments is None else arguments
        return fields


class Anthropic(Dialect):
    """`/v1/messages`. The reply is whole at `message_stop`."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[_Block] = []
        self._by_index: dict[object, _Block] = {}

    def knows(self, name: str) -> bool:
        return name in _EVENTS

    def take(self, payload: dict[str, Any], name: str) -> None:
        event, index = payload.get("type") or name, payload.get("index")
        if event == "content_block_delta":
            self._take_delta(index, payload.get("delta") or {})
        elif event == "content_block_start":
            self._start(index, payload["content_block"])
        elif event == "content_block_stop":
            self._stop(index, left_out=bool(payload.get("incomplete")))
        elif event == "message_start":
            message = payload.get("message") or {}
            self.identify(message.get("id"), message.get("model"))
            for position, fields in enumerate(message.get("content") or ()):
                self._start(position, fields)
                self._stop(position, left_out=False)
            self._take_outcome(message, message.get("usage"))
        elif event == "message_delta":
            self._take_outcome(payload.get("delta") or {}, payload.get("usage"))
        elif event == "message_stop":
            self.end()

    def message(self, reply: Reply) -> dict[str, Any]:
        blocks = [block.build() for block in self._blocks if not block.left_out]
        # The API refuses an empty text block, although it sends them.
        content = [block for block in blocks if block.get("type") != "text" or block["text"]]
        return {"role": "assistant", "content": content}

    def _start(self, index: object, fields: dict[str, Any]) -> _Block:
        kind, block = fields.get("type"), self._by_index.get(index)
        call = block.input if block else None
        if block and call and call.id and call.id == fields.get("id") and not call.closed:
            return block  # A gateway repeated the start.
        block = self._by_index[index] = _Block(fields)
        self._blocks.append(block)
        if kind == "tool_use":
            block.input = self.open_call(fields.get("id"), fields.get("name"))
            block.input.replace(fields.get("input") or None)
        elif kind in ("text", "thinking"):
            self._add(block, kind, fields.get(kind))
        return block

    def _stop(self, index: object, *, left_out: bool) -> None:
        if block := self._by_index.get(index):
            block.left_out = left_out
            if block.input and block.fields.get("type") == "tool_use":
                if left_out:
                    block.input.abandon()
                self.close_call(block.input)
            elif block.input and not left_out:
                block.input.close()

    def _take_delta(self, index: object, delta: dict[str, Any]) -> None:
        kind, block = delta.get("type"), self._by_index.get(index)
        if kind in ("text_delta", "thinking_delta"):
            kind = kind[:-6]
            if not block or block.fields.get("type") != kind:  # A gateway skipped its start.
                block = self._start(index, {"type": kind})
            self._add(block, kind, delta.get(kind))
        elif kind == "input_json_delta":
            self._add_input(self._by_index[index], delta.get("partial_json"))
        elif block is None:
            return
        elif kind == "signature_delta":
            block.fields["signature"] = delta.get("signature")
        elif kind == "citations_delta":
            block.fields["citations"] = block.fields.get("citations") or []
            block.fields["citations"].append(delta["citation"])
        elif kind == "compaction_delta":
            block.fields.update({key: value for key, value in delta.items() if key != "type"})

    def _add(self, block: _Block, kind: str, text: str | None) -> None:
        if text:
            (self.add_text if kind == "text" else self.add_reasoning)(text)
            block.text.append(text)

    def _add_input(self, block: _Block, fragment: str | None) -> None:
        if fragment:
            # The provider runs a server tool itself, so that is no call of the reply's.
            block.input = block.input or CallDraft("", "")
            if block.fields.pop("input", None):  # Fragments replace what the start held.
                block.input.replace("")
            block.input.add(fragment)

    def _take_outcome(self, fields: dict[str, Any], usage: dict[str, Any] | None) -> None:
        if usage:
            total = anthropic_usage(merged(self.usage, usage))
            self.count(usage.get("input_tokens"), usage.get("output_tokens"), total)
        self.finish(fields.get("stop_reason"))
        if fields.get("stop_reason") == "refusal":
            explanation = (fields.get("stop_details") or {}).get("explanation")
            self.refuse(explanation or "the model declined to answer")
