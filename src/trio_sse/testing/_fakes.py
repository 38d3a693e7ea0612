"""Fake model replies, as scripts."""

import json
import re
from collections.abc import Iterable
from typing import Any

from .. import llm
from . import _providers
from ._providers import Call, Content
from ._script import Cut, Status, Step

_PROVIDERS = {
    llm.OpenAIChat: _providers.openai_chat,
    llm.OpenAIResponses: _providers.openai_responses,
    llm.Anthropic: _providers.anthropic,
    llm.Gemini: _providers.gemini,
    llm.Ollama: _providers.ollama,
    llm.Deltas: _providers.deltas,
}


def fake_reply(
    dialect: type[llm.Dialect],
    text: str = "",
    *,
    reasoning: str = "",
    tool_calls: Iterable[tuple[str, Any] | llm.ToolCall] = (),
    error: str | None = None,
    cut: bool = False,
) -> list[Step]:
    """Return a script: the stream that `dialect`'s provider would send, about a word an event.

    A tool call is `(name, arguments)` or an `llm.ToolCall`. In place of the reply's end, `error`
    sends the provider's error with that message, and `cut` breaks the connection. `Deltas` carries
    no reasoning. Raises `ValueError` for a dialect that is not one of the six.
    """
    provider = next((make for kind, make in _PROVIDERS.items() if issubclass(dialect, kind)), None)
    if provider is None:
        raise ValueError(f"there is no fake provider for {dialect.__name__}")
    calls = [
        Call(
            call.id or f"call_{number}", call.name, call.raw_arguments or json.dumps(call.arguments)
        )
        if isinstance(call, llm.ToolCall)
        else Call(f"call_{number}", call[0], json.dumps(call[1]))
        for number, call in enumerate(tool_calls, 1)
    ]
    frames = provider(Content(_words(text), _words(reasoning), calls, error or ""))
    script: list[Step] = [
        Status(200, {"content-type": dialect.decoder().media_type}),
        *frames.content,
    ]
    if error is not None:
        script += frames.error
    if cut:
        script.append(Cut())
    elif error is None:
        script += frames.end
    return script


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S{1,12}|\s+", text)
