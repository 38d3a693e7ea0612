"""Google's Gemini API, also on Vertex AI."""

import re
from typing import Any

from ._choices import FirstChoice
from ._dialect import Dialect
from ._drafts import CallDraft, join
from ._json import MAX_DEPTH
from ._reply import Reply
from ._usage import gemini_usage, merged, number

_EXTRAS = ("groundingMetadata", "urlContextMetadata", "continuationToken")
_PLAIN_TEXT = {"text", "thought"}
_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\[['"](.*?)['"]\]""")
_MAX_PATH_SIZE = 2048


class Gemini(Dialect):
    """Reads Google's `:streamGenerateContent?alt=sse`.

    The reply is whole at a finish reason. There is no end marker, so reading goes on in case more
    follows.
    """

    _grammar = "Gemini"

    def __init__(self) -> None:
        super().__init__()
        self._choice = FirstChoice()
        self._parts: list[tuple[dict[str, Any], list[str] | None]] = []
        self._streamed: tuple[CallDraft, dict[str, Any], _Arguments] | None = None

    def take(self, payload: dict[str, Any], name: str) -> None:
        self.identify(payload.get("responseId"), payload.get("modelVersion"))
        candidates = payload.get("candidates") or ()
        for candidate in candidates:
            if candidate.get("index") or self._choice.highest:
                is_alone = len(candidates) == 1
                for ours in self._choice.sort(candidate, is_alone=is_alone, finished=self.complete):
                    self._take_candidate(ours)
            else:
                self._take_candidate(candidate)
        if (feedback := payload.get("promptFeedback")) and (reason := feedback.get("blockReason")):
            self.finish(reason)
            self.complete = True
            self.refuse(
                feedback.get("blockReasonMessage") or f"the provider blocked the prompt: {reason}"
            )
        if (usage := payload.get("usageMetadata")) and usage != self.usage.raw:
            total = gemini_usage(merged(self.usage, usage))
            self.count(usage.get("promptTokenCount"), usage.get("candidatesTokenCount"), total)

    def take_cut(self) -> None:
        self._choice.take_cut()
        super().take_cut()

    def take_fragment(self) -> None:
        self.complete = False  # Some models give a finish reason in every chunk.

    def message(self, reply: Reply) -> dict[str, Any]:
        parts = [
            part if text is None else {**part, "text": join(text)} for part, text in self._parts
        ]
        return {"role": "model", "parts": parts}

    def _take_request(self, body: dict[str, Any]) -> None:
        configs = body.get("generationConfig"), body.get("generation_config")
        counts = (number(config, "candidateCount", "candidate_count") for config in configs)
        self._choice.one_was_requested = "contents" in body and {*counts} <= {None, 1}

    def _take_held(self) -> None:
        for candidate in self._choice.take_end("finishReason"):
            self._take_candidate(candidate)

    def _take_candidate(self, candidate: dict[str, Any]) -> None:
        for part in (candidate.get("content") or {}).get("parts") or ():
            self._take_part(part)
        for key in _EXTRAS:
            if value := candidate.get(key):
                self.extras[key] = value
        # Each chunk lists only its own citations. Vertex AI uses another key for the list.
        for key, sources in (candidate.get("citationMetadata") or {}).items():
            self.extras.setdefault("citationMetadata", {}).setdefault(key, []).extend(sources)
        if (reason := candidate.get("finishReason")) and reason != "FINISH_REASON_UNSPECIFIED":
            self._conclude(reason, candidate, candidate.get("finishMessage"))
            self.complete = True
            if self._streamed:  # `_take_call` undoes this if the remaining arguments do come.
                self._streamed[0].abandon()

    def _take_part(self, part: dict[str, Any]) -> None:
        text, thought = part.get("text"), bool(part.get("thought"))
        (self.add_reasoning if thought else self.add_text)(text)
        if (function := part.get("functionCall")) is not None:
            self._take_call(part, function)
        elif not _PLAIN_TEXT.issuperset(part):  # A part with a signature must stay as it is.
            self._parts.append((part, None))
            for key in part.keys() & {"inlineData", "fileData"}:  # Images and audio.
                self.extras.setdefault(key, []).append(part[key])
        elif text:
            last, run = self._parts[-1] if self._parts else ({}, None)
            if run is not None and bool(last.get("thought")) == thought:
                run.append(text)
            else:
                self._parts.append((part, [text]))

    def _take_call(self, part: dict[str, Any], function: dict[str, Any]) -> None:
        if self._streamed and _heads_other_call(self._streamed[0], function):
            self._streamed[0].abandon()
            self._streamed = None
        if not self._streamed:
            if not function.get("name"):
                return
            kept = {key: function[key] for key in function.keys() - {"partialArgs", "willContinue"}}
            self._parts.append(({**part, "functionCall": kept}, None))
            self._streamed = (
                self.open_call(function.get("id"), function["name"]),
                kept,
                _Arguments(),
            )
        call, kept, arguments = self._streamed
        for partial in function.get("partialArgs") or ():
            arguments.take(partial)
        if not function.get("willContinue"):
            if streamed := arguments.build():
                kept["args"] = streamed
            call.replace(kept.get("args"))
            call.closed = self._streamed = None
            self.close_call(call)


def _heads_other_call(call: CallDraft, function: dict[str, Any]) -> bool:
    name, id = function.get("name"), function.get("id")
    return bool(name) and (name != call.name or bool(id and str(id) != call.id))


class _Arguments:
    """Builds arguments that Vertex AI streams as values at JSON paths, with strings in pieces."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def take(self, partial: dict[str, Any]) -> None:
        path = partial["jsonPath"]
        if "stringValue" in partial:
            self._values.setdefault(path, []).append(partial["stringValue"])
        elif partial.keys() & {"numberValue", "boolValue", "nullValue"}:
            self._values[path] = partial.get("numberValue", partial.get("boolValue"))

    def build(self) -> dict[str, Any]:
        root: dict[str, Any] = {}
        for path, value in self._values.items():
            if len(path) > _MAX_PATH_SIZE:  # The search is quadratic in unclosed brackets.
                raise ValueError
            steps = [
                int(at) if at else key or quoted for key, at, quoted in _PATH_STEP.findall(path)
            ]
            if len(steps) > MAX_DEPTH:
                raise RecursionError
            fills: list[Any] = [[] if isinstance(step, int) else {} for step in steps[1:]]
            holder: Any = root
            for step, fill in zip(
                steps, [*fills, join(value) if isinstance(value, list) else value], strict=True
            ):
                if isinstance(holder, dict):
                    holder.setdefault(step, fill)
                elif step == len(holder):
                    holder.append(fill)
                holder = holder[step]
        return root
