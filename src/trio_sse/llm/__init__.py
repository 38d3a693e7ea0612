"""Language models' streamed replies: whole, or saying that they are not."""

from .._wire.names import publish as _publish
from ._anthropic import Anthropic
from ._deltas import Deltas
from ._dialect import Dialect
from ._drafts import CallDraft
from ._errors import BadPayload, ProviderError, ReplyError, Stalled, Truncated
from ._first import AllFailed, open_first
from ._gemini import Gemini
from ._ollama import Ollama
from ._openai_chat import OpenAIChat
from ._openai_responses import OpenAIResponses
from ._reading import ReplyStream, ReplySubscription, collect, open_reply
from ._reply import (
    Ending,
    Piece,
    Reasoning,
    Reply,
    Text,
    Timings,
    ToolCall,
    ToolCallDelta,
    Usage,
    Withdrawn,
)

__all__ = [
    "AllFailed",
    "Anthropic",
    "BadPayload",
    "CallDraft",
    "Deltas",
    "Dialect",
    "Ending",
    "Gemini",
    "Ollama",
    "OpenAIChat",
    "OpenAIResponses",
    "Piece",
    "ProviderError",
    "Reasoning",
    "Reply",
    "ReplyError",
    "ReplyStream",
    "ReplySubscription",
    "Stalled",
    "Text",
    "Timings",
    "ToolCall",
    "ToolCallDelta",
    "Truncated",
    "Usage",
    "Withdrawn",
    "collect",
    "open_first",
    "open_reply",
]

_publish(globals())
