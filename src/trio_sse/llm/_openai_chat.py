"""OpenAI's Chat Completions, and the many servers that imitate it."""

from typing import Any

from ._chat_calls import CallSorter
from ._dialect import Dialect
from ._drafts import PLACEHOLDER, join
from ._errors import reports_error
from ._reply import Reply
from ._usage import merged, openai_usage

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking", "thought")
_DETAIL_TEXTS = ("text", "summary")


class OpenAIChat(Dialect):
    """`/v1/chat/completions`. The reply is whole at a finish reason or `[DONE]`."""

    def __init__(self) -> None:
        super().__init__()
        self._sorter = CallSorter(self.open_call)
        self._reasoning_field = ""
        self._details: list[tuple[dict[str, Any], dict[str, list[str]]]] = []
        self._thinking_is_content = False
        self._is_function_call = False
        self._had_delta = False
        self._handed_over = 0
        self._extras: dict[str, Any] = {}
        self._chunk_names = {"message"}
        self._last_thought = "", ""  # Its field, and its text.
        self._thought_size = 0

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
        for choice in payload.get("choices") or ():
            if choice.get("index"):
                continue
            if choice.get("error") or choice.get("finish_reason") == "error":
                return self.fail(choice if choice.get("error") else payload)
            if delta := choice.get("delta"):
                self._had_delta = True
                if len(delta) == 1 and type(text := delta.get("content")) is str:
                    self.add_text(text)
                else:
                    self._take_delta(delta)
            elif not self._had_delta:  # A whole message at once, or a text completion.
                self._take_delta(choice.get("message") or {"content": choice.get("text")})
            if reason := choice.get("finish_reason"):
                self._take_finish_reason(reason)
                if usage := choice.get("usage"):
                    self._take_usage(usage)
        if usage := payload.get("usage") or (
            "x_groq" in payload and (payload["x_groq"] or {}).get("usage")
        ):
            self._take_usage(usage)

    def take_done(self) -> None:
        self.end()

    def fail(self, raw: Any) -> None:
        super().fail(raw)
        match raw:
            case {"choices": [{"finish_reason": str(reason)}, *_]} | {"finish_reason": str(reason)}:
                self.finish(reason)

    def message(self, reply: Reply) -> dict[str, Any]:
        content: Any = reply.text or (None if reply.tool_calls or reply.refusal else "")
        if self._thinking_is_content:
            content = [
                {"type": "thinking", "thinking": [{"type": "text", "text": reply.reasoning}]}
            ]
            content += [{"type": "text", "text": reply.text}] if reply.text else []
        message = {"role": "assistant", "content": content, **self._extras}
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
                "type": "function",
                "function": {"name": call.name, "arguments": call.raw_arguments or "{}"},
            }
            for draft, call in zip(self.calls, reply.tool_calls, strict=True)
        ]
        if calls and self._is_function_call:
            message["function_call"] = calls[0]["function"]
        elif calls:
            message["tool_calls"] = calls
        return message

    def _take_usage(self, usage: dict[str, Any]) -> None:
        self.count(
            usage.get("prompt_tokens", usage.get("input_tokens")),
            usage.get("completion_tokens", usage.get("output_tokens")),
            openai_usage(merged(self.usage, usage)),
        )

    def _take_delta(self, delta: dict[str, Any]) -> None:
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
        function = delta.get("function_call") or {}  # From before there were tools.
        if any(function.values()) and (self._is_function_call or not self.calls):
            self._is_function_call = True
            self._sorter.take({"index": 0, "function": function})
        if annotations := delta.get("annotations"):
            self._extras.setdefault("annotations", []).extend(annotations)
        if (audio := delta.get("audio")) and audio.get("id"):
            self._extras["audio"] = {"id": audio["id"]}
        if extra := delta.get("extra_content"):  # Gemini's thought signature.
            self._extras["extra_content"] = extra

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
        """Whether text under another name only repeats the last piece of reasoning, or all."""
        return text == self._last_thought[1] or (
            len(text) == self._thought_size and text == "".join(self._reasoning.parts)
        )

    def _take_detail(self, fragment: dict[str, Any]) -> str:
        """Merge a fragment of a reasoning block, whose signature comes last; return its text."""
        last = self._details[-1][0] if self._details else None
        continues = (
            last is not None
            and "data" not in fragment
            and not last.get("signature")
            and all(last.get(key) == fragment.get(key) for key in ("type", "index"))
        )
        if not continues:
            self._details.append(({}, {}))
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
                for thought in summary:
                    self.add_reasoning(thought.get("text"))
            case {"type": "refusal", "refusal": text}:
                self.add_refusal(text)

    def _take_finish_reason(self, reason: str) -> None:
        self.finish(reason)
        self.complete = True
        if reason == "content_filter":
            self.refuse("the provider's content filter stopped the reply")
        # Some servers give a reason early, so a call that could still grow waits for the end.
        while self._handed_over < len(self.calls):
            call = self.calls[self._handed_over]
            if not (call.name and call.looks_whole()) or call.parts == PLACEHOLDER:
                break
            self.close_call(call)
            self._handed_over += 1
