"""Writing OpenAI's Responses API."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ._openai_chat_writer import is_filtered, openai_error
from ._reply import Ending, Reply, ToolCall, Usage
from ._writer import SLOT, Writer, reported, template, to_json, typed, with_prefix


class _Prose(NamedTuple):
    """The names that the API uses for one kind of item that is made of text."""

    id_prefix: str
    item: dict[str, Any]
    holder: str  # The key of the item's list of parts.
    part: dict[str, Any]
    field: str  # The key of the part's text.
    part_event: str
    text_event: str
    extra: dict[str, Any]


_TEXT = _Prose(
    "msg",
    {"type": "message", "role": "assistant"},
    "content",
    {"type": "output_text", "annotations": []},
    "text",
    "content_part",
    "output_text",
    {"logprobs": []},
)
_REFUSAL = _TEXT._replace(part={"type": "refusal"}, field="refusal", text_event="refusal", extra={})
_REASONING = _Prose(
    "rs",
    {"type": "reasoning"},
    "summary",
    {"type": "summary_text"},
    "text",
    "reasoning_summary_part",
    "reasoning_summary_text",
    {},
)
# For each kind of call: its item's type and id, the field of its arguments, and their events.
_CALLS = {
    "function": ("function_call", "fc", "arguments", "function_call_arguments"),
    "custom": ("custom_tool_call", "ctc", "input", "custom_tool_call_input"),
}


class OpenAIResponsesWriter(Writer):
    error_body = staticmethod(openai_error)

    def text(self, text: str) -> None:
        self._add(_TEXT, text)

    def reasoning(self, text: str) -> None:
        self._add(_REASONING, text)

    def fail(self, message: str) -> None:
        # The SDK raises only for an event with an `error` field, and not for `response.failed`.
        error = {"code": "server_error", "message": message}
        nested = openai_error(500, message)
        self.frames.append(
            typed("error", sequence_number=self._sequence, param=None, **error, **nested)
        )
        self._sequence += 1
        self._send("failed", response=self._response("failed", error=error))

    def _start(self) -> None:
        self._id = with_prefix("resp_", self._id)
        self._sequence = 0
        self._output: list[dict[str, Any]] = []
        self._open: _Prose | None = None
        self._parts: list[str] = []
        self._send("created", response=self._response("in_progress"))
        self._send("in_progress", response=self._response("in_progress"))

    def _send(self, name: str, /, **fields: Any) -> None:
        self.frames.append(typed(f"response.{name}", **fields, sequence_number=self._sequence))
        self._sequence += 1

    def _response(self, status: str, **fields: Any) -> dict[str, Any]:
        about = {"id": self._id, "object": "response", "created_at": self._created}
        tools = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        state = {"model": self._model, "status": status, "output": self._output}
        return {**about, **tools, **state, **fields}

    def _open_item(self, id_prefix: str, item: dict[str, Any]) -> None:
        self._close_prose()
        index = len(self._output)
        id = f"{id_prefix}_{self._id.removeprefix('resp_')}_{index}"
        self._item = {"id": id, **item, "status": "in_progress"}
        self._where = {"item_id": id, "output_index": index}
        self._send("output_item.added", output_index=index, item=self._item)

    def _close_item(self, status: str, **whole: Any) -> None:
        item = {**self._item, **whole, "status": status}
        self._send("output_item.done", output_index=len(self._output), item=item)
        self._output.append(item)

    def _add(self, prose: _Prose, text: str) -> None:
        if self._open is not prose:
            self._open_prose(prose)
        self._parts.append(text)
        self.frames.append(self._delta % (to_json(text), self._sequence))
        self._sequence += 1

    def _open_prose(self, prose: _Prose) -> None:
        self._open_item(prose.id_prefix, {**prose.item, prose.holder: []})
        self._open, self._parts = prose, []
        self._where[f"{prose.holder}_index"] = 0
        self._send(f"{prose.part_event}.added", **self._where, part={**prose.part, prose.field: ""})
        frame = typed(
            f"response.{prose.text_event}.delta", **self._where, **prose.extra, delta=SLOT
        )
        self._delta = template(frame).removesuffix(b"}\n\n") + b',"sequence_number":%d}\n\n'

    def _close_prose(self, status: str = "completed") -> None:
        if prose := self._open:
            self._open = None
            whole = {prose.field: "".join(self._parts)}
            part = {**prose.part, **whole}
            self._send(f"{prose.text_event}.done", **self._where, **prose.extra, **whole)
            self._send(f"{prose.part_event}.done", **self._where, part=part)
            self._close_item(status, **{prose.holder: [part]})

    def _can_write(self, call: ToolCall) -> bool:
        return call.kind in _CALLS

    def _call(self, call: ToolCall, fragments: Iterable[str]) -> None:
        kind, id_prefix, field, event = _CALLS[call.kind]
        head = {"type": kind, "call_id": call.id or with_prefix("call_", ""), "name": call.name}
        self._open_item(
            id_prefix, {**head, **reported(namespace=call.namespace or None), field: ""}
        )
        for fragment in fragments:
            self._send(f"{event}.delta", **self._where, delta=fragment)
        whole = {field: call.raw_arguments}
        self._send(f"{event}.done", **self._where, name=call.name, **whole)
        self._close_item("completed" if call.complete else "incomplete", **whole)

    def _end(self, reply: Reply, ending: Ending) -> None:
        if reply.refusal:
            self._add(_REFUSAL, reply.refusal)
        details = None
        if ending in (Ending.length, Ending.paused):
            details = {"reason": "max_output_tokens"}
        elif is_filtered(reply):
            details = {"reason": "content_filter"}
        status = "incomplete" if details else "completed"
        self._close_prose(status)
        usage = None if reply.usage == Usage() else _usage(reply.usage)
        self._send(status, response=self._response(status, incomplete_details=details, usage=usage))


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "input_tokens": usage.input or 0,
        "input_tokens_details": {
            "cached_tokens": usage.cached or 0,
            "cache_write_tokens": usage.cache_written or 0,
        },
        "output_tokens": usage.output or 0,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning or 0},
        "total_tokens": (usage.input or 0) + (usage.output or 0),
    }
