"""Fake model replies, as scripts."""

import json
import re
from collections.abc import Iterable
from typing import Any

import attrs

from .. import llm
from ..llm._writers import writer_for
from ._script import Cut, Status, Step

_INPUT_TOKENS = 10
_FRAGMENT = 8  # Characters of a call's arguments in one event.


def fake_reply(
    dialect: type[llm.Dialect],
    text: str = "",
    *,
    reasoning: str = "",
    tool_calls: Iterable[tuple[str, Any] | llm.ToolCall] = (),
    usage: llm.Usage | None = None,
    ending: llm.Ending | str | None = None,
    error: str | None = None,
    cut: bool = False,
) -> list[Step]:
    """Return a script of the stream that `dialect`'s provider would send, about a word per event.

    Each tool call is `(name, arguments)` or an `llm.ToolCall`. `usage` and `ending` are translated
    into the provider's terms. To make the reply fail in place of its end, pass `error` to send the
    provider's error with that message, or `cut` to break the connection.

    Raises `ValueError` if the dialect is not built in, or if its provider cannot express one of the
    calls or the ending.
    """
    words, thoughts = _words(text), _words(reasoning)
    calls = [_call(call, f"call_{number}") for number, call in enumerate(tool_calls, 1)]
    usage = usage or llm.Usage(input=_INPUT_TOKENS, output=len(words) + len(thoughts) + len(calls))
    reply = llm.Reply(
        text=text,
        reasoning=reasoning,
        refusal="the model declined to answer" if ending == llm.Ending.refusal else None,
        tool_calls=calls,
        finish_reason=str(ending or "stop"),
        input_tokens=usage.input,
        output_tokens=usage.output,
        message=None,
        usage=usage,
        ending=llm.Ending(ending or ("tool_calls" if calls else "stop")),
        id="fake",
        model="fake-model",
    )
    writer = writer_for(dialect)(
        id=reply.id, model=reply.model, usage=usage, created=0, is_fake=True, signature="ZmFrZQ=="
    )
    for thought in thoughts:
        writer.reasoning(thought)
    for word in words:
        writer.text(word)
    for call in calls:
        raw = call.raw_arguments
        writer.call_verbatim(
            call, [raw[at : at + _FRAGMENT] for at in range(0, len(raw), _FRAGMENT)]
        )
    if error is not None:
        writer.fail(error)
    elif not cut:
        writer.end(reply)
    head = Status(200, {"content-type": dialect.decoder().media_type})
    return [head, *writer.frames, *([Cut()] if cut else [])]


def _call(call: tuple[str, Any] | llm.ToolCall, id: str) -> llm.ToolCall:
    if not isinstance(call, llm.ToolCall):
        return llm.ToolCall(id, call[0], call[1], json.dumps(call[1]))
    is_free_text = call.kind == "custom" and isinstance(call.arguments, str)
    raw = call.raw_arguments or (call.arguments if is_free_text else json.dumps(call.arguments))
    return attrs.evolve(call, id=call.id or id, raw_arguments=raw)


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S{1,12}|\s+", text)
