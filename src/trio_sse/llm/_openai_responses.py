"""OpenAI's Responses API."""

from typing import Any

from ._dialect import Dialect
from ._drafts import CallDraft, join, join_base64
from ._reasons import ending_of
from ._reply import Reply
from ._responses_items import call_arguments, call_kind, item_extras
from ._usage import openai_usage

_DELTAS = {
    "response.output_text.delta": "text",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.refusal.delta": "refusal",
}
_PARTS = {
    "output_text": "text",
    "reasoning_text": "reasoning",
    "summary_text": "reasoning",
    "refusal": "refusal",
}


class OpenAIResponses(Dialect):
    """Reads OpenAI's `/v1/responses`.

    The reply is whole at `response.completed` or `response.incomplete`. Its `message` is the list
    of output items, all of which go into the next request's `input`.
    """

    _grammar = "OpenAIResponses"

    def __init__(self) -> None:
        super().__init__()
        self._audio: list[str] = []
        self._transcript: list[str] = []
        self._thought: object = None  # Which summary the last reasoning was part of.
        # A call that is marked done. Only what follows shows whether a limit cut it off.
        self._doubtful: CallDraft | None = None
        self._add = {
            "text": self.add_text,
            "reasoning": self.add_reasoning,
            "refusal": self.add_refusal,
        }
        self._items: dict[object, dict[str, Any]] = {}
        # Maps an item's (index, id), where either may be None, to its key in `_items`.
        self._keys: dict[tuple[object, object], object] = {}
        self._done: set[object] = set()
        self._calls: dict[object, CallDraft] = {}
        # For each kind of text, the keys of the items whose text has already been added.
        self._told: dict[str, set[object]] = {kind: set() for kind in self._add}
        self._output: list[dict[str, Any]] = []

    def knows(self, name: str) -> bool:
        return name == "message" or name.startswith("response.")

    def take(self, payload: dict[str, Any], name: str) -> None:
        event = payload.get("type") or name
        index, id = payload.get("output_index"), payload.get("item_id")
        key = self._keys.get((index, id)) or self._find(index, id)
        if kind := _DELTAS.get(event):
            if delta := payload.get("delta"):
                self._told[kind].add(key)
                if kind == "reasoning":
                    self._note_thought((key, event, payload.get("summary_index")))
                self._add[kind](delta)
        elif event in (
            "response.function_call_arguments.delta",
            "response.custom_tool_call_input.delta",
        ):
            self._call(key).add(payload.get("delta"))
        elif event == "response.function_call_arguments.done":
            self._call(key).replace(payload.get("arguments") or None)
        elif event in ("response.output_item.added", "response.output_item.done"):
            item, done = payload["item"], event.endswith("done")
            self._take_item(item, self._place(item, index, done), done)
        elif event in ("response.completed", "response.incomplete", "response.done"):
            self._take_end(payload.get("response") or {}, event.removeprefix("response."))
        elif event == "response.custom_tool_call_input.done":
            self._call(key).replace(payload.get("input") or None)
        elif event in ("response.audio.delta", "response.audio.transcript.delta"):
            parts = self._audio if event == "response.audio.delta" else self._transcript
            parts.append(str(payload["delta"]))
        elif event in ("response.created", "response.in_progress", "response.queued"):
            response = payload.get("response") or {}
            is_other = self.id and response.get("id") not in (None, self.id)
            if event == "response.created" and is_other:
                return self._reject_second_reply(payload)
            self.identify(response.get("id"), response.get("model"))
        elif event in ("response.failed", "response.error"):
            self.fail(payload.get("response") or payload)

    def message(self, reply: Reply) -> list[dict[str, Any]]:
        return self._output or list(self._items.values())

    def _built_extras(self) -> dict[str, Any]:
        extras = item_extras(self._output or list(self._items.values()))
        if self._audio or self._transcript:
            extras["audio"] = {
                "data": join_base64(self._audio),
                "transcript": join(self._transcript),
            }
        return extras

    def _note_thought(self, thought: object) -> None:
        if thought != self._thought:
            self._thought = thought
            self.break_reasoning()

    def _find(self, index: object, id: object) -> object:
        """Return the key of the item that an event refers to.

        Neither field is enough alone. Some servers change an item's id in every event, and others
        give every item index 0.
        """
        if key := self._keys.get((index, id)):
            return key
        alone = (None, id) if index is None else (index, None)
        return self._keys.get(alone, alone)

    def _place(self, item: dict[str, Any], index: object, done: bool) -> object:
        """Return the key for an added or finished item, and make later events find it."""
        id = item.get("id")
        key = self._find(index, id)
        if known := self._items.get(key):
            if key in self._done and not done:
                key = object()
            elif key in self._done or not done:
                key = key if _identity(item) == _identity(known) else object()
        if done:
            self._done.add(key)
        self._keys |= dict.fromkeys([(index, id), (index, None), (None, id), (None, None)], key)
        return key

    def _call(self, key: object) -> CallDraft:
        if key not in self._calls:
            self._calls[key] = self.open_call("", "")
        return self._calls[key]

    def _take_item(self, item: dict[str, Any], key: object, done: bool) -> None:
        self._items[key] = item
        if self._doubtful and not done:  # The model went on, so it had finished that call.
            self.close_call(self._doubtful)
        # Only the finished item of a built-in tool is sure to say who runs it.
        if (tool := call_kind(item)) and (done or tool in ("function", "custom")):
            self._fill_call(self._call(key), item, done)
        elif done:
            # Some servers send an item whole, with no deltas before it.
            untold = {kind for kind, keys in self._told.items() if not keys & {key, (None, None)}}
            for kind in self._take_parts(item, untold):
                self._told[kind].add(key)

    def _fill_call(self, call: CallDraft, item: dict[str, Any], done: bool) -> None:
        call.id, call.name = str(item.get("call_id") or call.id), str(item.get("name") or call.name)
        call.kind = call_kind(item) or call.kind
        call.namespace = str(item.get("namespace") or call.namespace)
        is_built_in = call.kind not in ("function", "custom")
        if is_built_in:
            call.name = call.name or call.kind.removesuffix("_call")
        call.replace(call_arguments(item, call.kind) or None)
        if not done:
            return
        if item.get("status") == "incomplete":
            if is_built_in:  # Its arguments are valid JSON, however little of them came.
                call.abandon()
            self.close_call(call, cut_short=True)
        elif call.shows_its_end or (call.parts and item.get("status") == "completed"):
            self.close_call(call)
        else:
            self._doubtful = call

    def _take_parts(self, item: dict[str, Any], kinds: set[str]) -> set[str]:
        """Add the item's text of these `kinds`, and return the kinds that it had."""
        taken = set()
        if item.get("type") in ("message", "reasoning"):
            for part in [*(item.get("summary") or ()), *(item.get("content") or ())]:
                if (kind := _PARTS.get(part.get("type"))) and kind in kinds:
                    if kind == "reasoning":
                        self.break_reasoning()
                    self._add[kind](part.get("text") or part.get("refusal"))
                    taken.add(kind)
        return taken

    def _take_end(self, response: dict[str, Any], status: str) -> None:
        if response.get("status") == "failed" or response.get("error"):
            return self.fail(response)
        self._output = [dict(item) for item in response.get("output") or ()]
        untold = {kind for kind, keys in self._told.items() if not keys}
        for item in self._output:
            self._take_parts(item, untold)
        # Calls are matched by position, because some servers change the ids in this summary.
        calls = [item for item in self._output if call_kind(item)]
        for position, item in enumerate(calls):
            call = self.calls[position] if position < len(self.calls) else self.open_call("", "")
            if not call.closed and call.id in ("", item.get("call_id")):
                self._fill_call(call, item, done=True)
        self.identify(response.get("id"), response.get("model"))
        if usage := response.get("usage"):
            self.count(usage.get("input_tokens"), usage.get("output_tokens"), openai_usage(usage))
        self._conclude(response.get("status") or status, response)
        if reason := (response.get("incomplete_details") or {}).get("reason"):
            self._ending = ending_of(reason)
            self.extras["incomplete_details"] = response["incomplete_details"]
        if reason == "content_filter":
            self.refuse("the provider's content filter stopped the reply")
        self.end()


def _identity(item: dict[str, Any]) -> object:
    return item.get("type"), item.get("call_id") or item.get("id")
