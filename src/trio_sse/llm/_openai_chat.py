"""OpenAI's Chat Completions, and the many servers that imitate it."""

from typing import Any

from .._wire.event import Event
from .._wire.reader import CONTINUE, Flow
from ._chat_calls import CallSorter
from ._chat_text import parse_text_chunk
from ._choices import FirstChoice
from ._dialect import Dialect
from ._drafts import PLACEHOLDER, join, join_base64
from ._errors import reports_error
from ._reply import Reply, ToolCall
from ._usage import merged, openai_usage

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking", "thought")
_DETAIL_TEXTS = ("text", "summary")
_SOURCES = ("citations", "search_results")  # These are top-level, and whole in the last chunk.


class OpenAIChat(Dialect):
    """Reads OpenAI's `/v1/chat/completions`, and the servers that imitate it.

    The reply is whole once a finish reason or `[DONE]` has come.
    """

    _grammar = "OpenAIChat"

    def __init__(self) -> None:
        super().__init__()
        self._choice = FirstChoice()
        self._expects_text = False
        # After a plain text chunk, `absorb` guesses that the next is one too. Wrong guesses are
        # limited because each parses a chunk twice. A subclass's `take` must see every chunk.
        self._guesses_left = 8 if type(self).take is OpenAIChat.take else 0
        self._had_role = False
        self._audio: dict[str, Any] = {}
        self._audio_parts: dict[str, list[str]] = {"data": [], "transcript": []}
        self._sorter = CallSorter(self.open_call)
        self._reasoning_field = ""
        self._details: list[tuple[dict[str, Any], dict[str, list[str]]]] = []
        self._thinking_is_content = False
        self._is_function_call = False
        self._had_delta = False
        self._handed_over = 0
        self._sent_back: dict[str, Any] = {}
        self._chunk_names = {"message"}
        self._last_thought = "", ""  # The field and text of the latest reasoning.
        self._thought_size = 0

    def absorb(self, event: Event) -> Flow:
        if self._expects_text and event.event == "message" and not (self.complete or self.stopped):
            try:
                text = parse_text_chunk(event.data).choices[0].delta.content
            except (ValueError, RecursionError):
                self._guesses_left -= 1
            else:
                self.add_text(text)
                return CONTINUE
        self._expects_text = False
        return super().absorb(event)

    def knows(self, name: str) -> bool:
        return name in self._chunk_names

    def take(self, payload: dict[str, Any], name: str) -> None:
        if name not in self._chunk_names:
            if "choices" not in payload:
                return None
            self._chunk_names.add(name)  # This server names its chunks, and perhaps its errors.
            if reports_error(payload):
                return self.fail(payload)
        if not (self.id and self.model):
            self.identify(payload.get("id"), payload.get("model"))
        choices = payload.get("choices") or ()
        for choice in choices:
            if choice.get("index") or self._choice.highest:
                self._sort(choice, is_alone=len(choices) == 1, payload=payload)
            else:
                self._take_choice(choice, payload)
        self._expects_text &= bool(self.id and self.model) and not self._choice.highest
        if self.stopped:
            return None
        if usage := payload.get("usage") or (
            "x_groq" in payload and (payload["x_groq"] or {}).get("usage")
        ):
            self._take_usage(usage)
            self._take_sources(payload)

    def take_cut(self) -> None:
        self._choice.take_cut()
        super().take_cut()

    def take_done(self) -> None:
        self.end()

    def fail(self, raw: Any) -> None:
        super().fail(raw)
        match raw:
            case {"choices": [{"finish_reason": str(reason)}, *_]} | {"finish_reason": str(reason)}:
                self.finish(reason)

    def message(self, reply: Reply) -> dict[str, Any]:
        # The API accepts null content only in a message that has tool calls.
        content: Any = reply.text or (None if reply.tool_calls else "")
        if self._thinking_is_content:
            content = [
                {"type": "thinking", "thinking": [{"type": "text", "text": reply.reasoning}]}
            ]
            content += [{"type": "text", "text": reply.text}] if reply.text else []
        message = {"role": "assistant", "content": content, **self._sent_back}
        for key in self.extras.keys() & {"annotations", "images"}:
            message[key] = list(self.extras[key])
        if reply.refusal:
            message["refusal"] = reply.refusal
        if self._reasoning_field:
            message[self._reasoning_field] = reply.reasoning
        if self._details:
            message["reasoning_details"] = [
                {**detail, **{key: join(parts) for key, parts in texts.items()}}
                for detail, texts in self._details
            ]
        calls = [
            {
                **self._sorter.extras.get(draft, {}),
                "id": call.id,
                **_call_fields(call),
            }
            for draft, call in zip(self.calls, reply.tool_calls, strict=True)
        ]
        if calls and self._is_function_call and "function" in calls[0]:
            message["function_call"] = calls[0]["function"]
        elif calls:
            message["tool_calls"] = calls
        return message

    def _sort(self, choice: dict[str, Any], *, is_alone: bool, payload: dict[str, Any]) -> None:
        continues = self._had_role and not (choice.get("delta") or {}).get("role")
        for ours in self._choice.sort(
            choice, is_alone=is_alone, finished=self.complete, continues=continues
        ):
            self._take_choice(ours, payload)

    def _take_request(self, body: dict[str, Any]) -> None:
        self._choice.one_was_requested = "messages" in body and body.get("n") in (None, 1)

    def _take_held(self) -> None:
        for choice in self._choice.take_end("finish_reason", has_marker=self.stopped):
            self._take_choice(choice, {"choices": [choice]})

    def _take_choice(self, choice: dict[str, Any], payload: dict[str, Any]) -> None:
        reason = choice.get("finish_reason")
        if choice.get("error") or reason == "error":
            return self.fail(choice if choice.get("error") else payload)
        if delta := choice.get("delta"):
            self._had_delta = True
            if len(delta) == 1 and type(text := delta.get("content")) is str:
                self.add_text(text)
                self._expects_text = self._guesses_left > 0
            else:
                self._take_delta(delta)
        elif not self._had_delta:  # This is a whole message at once, or a text completion.
            self._take_delta(choice.get("message") or {"content": choice.get("text")})
        if reason:
            self._take_finish_reason(reason, payload)
            self._take_sources(payload)
            if usage := choice.get("usage"):
                self._take_usage(usage)

    def _take_sources(self, payload: dict[str, Any]) -> None:
        self.extras.update({key: payload[key] for key in _SOURCES if payload.get(key)})

    def _take_audio(self, audio: dict[str, Any]) -> None:
        self._audio.update({key: value for key, value in audio.items() if value})
        for key, parts in self._audio_parts.items():
            if isinstance(audio.get(key), str):
                parts.append(audio[key])
        if audio.get("id"):  # The next request needs only the audio's id.
            self._sent_back["audio"] = {"id": audio["id"]}

    def _built_extras(self) -> dict[str, Any]:
        if not self._audio:
            return {}
        data, transcript = self._audio_parts["data"], self._audio_parts["transcript"]
        return {"audio": {**self._audio, "data": join_base64(data), "transcript": join(transcript)}}

    def _take_usage(self, usage: dict[str, Any]) -> None:
        self.count(
            usage.get("prompt_tokens", usage.get("input_tokens")),
            usage.get("completion_tokens", usage.get("output_tokens")),
            openai_usage(merged(self.usage, usage)),
        )

    def _take_delta(self, delta: dict[str, Any]) -> None:
        if delta.get("role"):
            self._had_role = True
        thought = self._take_reasoning(delta)
        content = delta.get("content")
        if isinstance(content, list):
            for part in content:
                self._take_part(part, mirrored=thought)
        else:
            self.add_text(str(content) if type(content) in (int, float) else content)
        self.add_refusal(delta.get("refusal"))
        for fragment in delta.get("tool_calls") or ():
            self._sorter.take(fragment)
        function = delta.get("function_call") or {}  # This is the older form of a tool call.
        if any(function.values()) and (self._is_function_call or not self.calls):
            self._is_function_call = True
            self._sorter.take({"index": 0, "function": function})
        if annotations := delta.get("annotations"):
            self.extras.setdefault("annotations", []).extend(annotations)
        if images := delta.get("images"):
            self.extras.setdefault("images", []).extend(images)
        if audio := delta.get("audio"):
            self._take_audio(audio)
        if extra := delta.get("extra_content"):  # Gemini puts its thought signature here.
            self._sent_back["extra_content"] = extra

    def _take_reasoning(self, delta: dict[str, Any]) -> str:
        # Some servers say the same thing under two names, so only the first counts.
        text = ""
        for field in _REASONING_FIELDS:
            if (value := delta.get(field)) and isinstance(value, str):
                text, self._reasoning_field = value, self._reasoning_field or field
                break
        in_details = [self._take_detail(detail) for detail in delta.get("reasoning_details") or ()]
        if not text:
            field, text = "reasoning_details", "".join(in_details)
        if text and (field == self._last_thought[0] or not self._echoes(text)):
            self._last_thought = field, text
            self._thought_size += len(text)
            self.add_reasoning(text)
        return text

    def _echoes(self, text: str) -> bool:
        """Return whether text from another field repeats the last piece of reasoning, or all."""
        return text == self._last_thought[1] or (
            len(text) == self._thought_size and text == "".join(self._reasoning.parts)
        )

    def _take_detail(self, fragment: dict[str, Any]) -> str:
        """Merge a fragment into its reasoning block, and return its text.

        A block ends with its signature, so the fragment after a signature starts a new block.
        """
        last = self._details[-1][0] if self._details else None
        continues = (
            last is not None
            and "data" not in fragment
            and not last.get("signature")
            and all(last.get(key) == fragment.get(key) for key in ("type", "index"))
        )
        if not continues:
            self._details.append(({}, {}))
            if last is not None and "summary" in fragment:
                self.break_reasoning()
        detail, texts = self._details[-1]
        detail.update({key: value for key, value in fragment.items() if value not in (None, "")})
        text = ""
        for key in _DETAIL_TEXTS:
            if isinstance(fragment.get(key), str):
                texts.setdefault(key, []).append(fragment[key])
                text += fragment[key]
        return text

    def _take_part(self, part: Any, *, mirrored: str) -> None:
        match part:
            case str(text) | {"type": "text" | "output_text", "text": text}:
                self.add_text(text)
            case {"type": "thinking", "thinking": thinking}:
                self._thinking_is_content = True
                for thought in thinking if isinstance(thinking, list) else [thinking]:
                    text = thought.get("text") if isinstance(thought, dict) else thought
                    if text != mirrored:
                        self.add_reasoning(text)
            case {"type": "reasoning", "summary": list(summary)}:
                for position, thought in enumerate(summary):
                    if position:
                        self.break_reasoning()
                    self.add_reasoning(thought.get("text"))
            case {"type": "refusal", "refusal": text}:
                self.add_refusal(text)

    def _take_finish_reason(self, reason: str, payload: dict[str, Any]) -> None:
        self._conclude(reason, payload)
        if self.stopped:
            return
        self.complete = True
        # Some servers give a reason early, so a call that could still grow waits for the end.
        while self._handed_over < len(self.calls):
            call = self.calls[self._handed_over]
            may_grow = call.kind == "custom" or call.parts == PLACEHOLDER or not call.looks_whole()
            if may_grow or not call.name:
                break
            self.close_call(call)
            self._handed_over += 1


def _call_fields(call: ToolCall) -> dict[str, Any]:
    if call.kind == "custom":
        return {"type": "custom", "custom": {"name": call.name, "input": call.raw_arguments}}
    arguments = call.raw_arguments or "{}"
    return {"type": "function", "function": {"name": call.name, "arguments": arguments}}
