"""Telling which dialect a payload is in, for a caller who chose another."""

from typing import Any


def dialect_of(payload: dict[str, Any], name: str) -> str | None:
    """Return the name of the dialect whose streams begin with such a payload, if there is one."""
    event = payload.get("type") or name
    if "choices" in payload:
        return "OpenAIChat"
    if isinstance(event, str) and event.startswith("response."):
        return "OpenAIResponses"
    if event in ("message_start", "content_block_start", "content_block_delta"):
        return "Anthropic"
    if "candidates" in payload or "promptFeedback" in payload:
        return "Gemini"
    if "done" in payload and "model" in payload:
        return "Ollama"
    return "Deltas" if name == "delta" and "text" in payload else None
