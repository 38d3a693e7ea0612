"""Anthropic's Messages API."""

from typing import Any

import attrs

from ._dialect import Dialect
from ._drafts import CallDraft, join
from ._reply import Reasoning, Reply, Text, Withdrawn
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
_EXTRAS = ("container", "context_management", "stop_details", "stop_sequence")


@attrs.define(eq=False)
class _Block:
    fields: dict[str, Any]
    text: list[str] = attrs.Factory(list)  # Only text and thinking blocks have this.
    input: CallDraft | None = None
    left_out: bool = False
    start: int = 0  # How many pieces of text, or of reasoning, came before this block's.

    def build(self) -> dict[str, Any]:
        fields = dict(self.fields)
        if fields.get("type") in ("text", "thinking"):
            fields[fields["type"]] = join(self.text)
        if self.input:
            arguments = self.input.so_far().arguments
            fields["input"] = {} if arguments is None else arguments
        return fields


class Anthropic(Dialect):
    """Reads Anthropic's `/v1/messages`. The reply is whole at `message_stop`."""

    _grammar = "Anthropic"

    def __init__(self) -> None:
        super().__init__()
        # A call that stopped with no input. Only what follows shows whether a limit cut it off.
        self._doubtful: CallDraft | None = None
        self._since_fallback = 0  # The first block of the model that is now answering.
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
            if self.id and message.get("id") not in (None, "", self.id):
                return self._reject_second_reply(payload)
            self.identify(message.get("id"), message.get("model"))
            for position, fields in enumerate(message.get("content") or ()):
                self._start(position, fields)
                self._stop(position, left_out=False)
            self._take_outcome(payload, message, message.get("usage"))
        elif event == "message_delta":
            self._take_outcome(payload, payload.get("delta") or {}, payload.get("usage"))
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
        if kind == "fallback":
            self._fall_back(fields)
        elif self._doubtful:  # The model went on, so it had finished that call.
            self.close_call(self._doubtful)
        self._doubtful = None
        block = self._by_index[index] = _Block(fields)
        self._blocks.append(block)
        if kind == "tool_use":
            block.input = self.open_call(
                fields.get("id"), fields.get("name"), namespace=fields.get("toolset_name")
            )
            block.input.replace(fields.get("input") or None)
        elif kind in ("text", "thinking"):
            block.start = len((self._text if kind == "text" else self._reasoning).parts)
            if kind == "thinking":
                self.break_reasoning()
            self._add(block, kind, fields.get(kind))
        return block

    def _fall_back(self, fields: dict[str, Any]) -> None:
        """Switch to a fallback model, and withdraw the calls of the model that declined."""
        self._withdraw_calls()
        for block in self._blocks[self._since_fallback :]:
            block.left_out |= block.fields.get("type") == "tool_use"
        self._since_fallback = len(self._blocks)
        self.model = str((fields.get("to") or {}).get("model") or self.model)

    def _withdraw_text(self, block: _Block) -> None:
        is_text = block.fields["type"] == "text"
        draft = self._text if is_text else self._reasoning
        texts = draft.parts[block.start :]
        del draft.parts[block.start :]
        draft.half = ""
        if pieces := tuple(Text(text) if is_text else Reasoning(text) for text in texts if text):
            self._emit(Withdrawn(pieces))

    def _built_extras(self) -> dict[str, Any]:
        cited = (block.fields.get("citations") for block in self._blocks if not block.left_out)
        citations = [one for some in cited if isinstance(some, list) for one in some]
        return {"citations": citations} if citations else {}

    def _stop(self, index: object, *, left_out: bool) -> None:
        if (block := self._by_index.get(index)) and not block.left_out:
            block.left_out = left_out
            if block.input and block.fields.get("type") == "tool_use":
                if left_out:
                    block.input.abandon()
                elif block.input.shows_its_end:
                    self.close_call(block.input)
                else:
                    self._doubtful = block.input
            elif block.input and not left_out:
                block.input.close()
            elif left_out and block.fields.get("type") in ("text", "thinking"):
                self._withdraw_text(block)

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
            # The provider runs a server tool itself, so its draft stays out of `calls`.
            block.input = block.input or CallDraft("", "")
            if block.fields.pop("input", None):  # Fragments replace what the start held.
                block.input.replace("")
            block.input.add(fragment)

    def _take_outcome(
        self, payload: dict[str, Any], fields: dict[str, Any], usage: dict[str, Any] | None
    ) -> None:
        if usage:
            total = anthropic_usage(merged(self.usage, usage))
            self.count(usage.get("input_tokens"), usage.get("output_tokens"), total)
        for key in _EXTRAS:
            if value := fields.get(key) or payload.get(key):
                self.extras[key] = value
        if reason := fields.get("stop_reason"):
            explanation = (fields.get("stop_details") or {}).get("explanation")
            if reason == "refusal":
                self.refuse(explanation or "the model declined to answer")
            elif reason == "schema_enforcement_failed":  # The API says not to run these calls.
                self._withdraw_calls()
            self._conclude(reason, payload, explanation)
            if self._doubtful and not self.stopped:
                self.close_call(self._doubtful, cut_short=self._is_cut_short())
