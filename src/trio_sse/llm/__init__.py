"""Language models' streamed replies: whole, or saying that they are not."""

from ._anthropic import Anthropic
from ._deltas import Deltas
from ._dialect import Dialect
from ._errors import BadPayload, ProviderError, ReplyError, Truncated
from ._gemini import Gemini
from ._ollama import Ollama
from ._openai_chat import OpenAIChat
from ._openai_responses import OpenAIResponses
from ._reading import ReplyStream, collect, open_reply
from ._reply import Piece, Reasoning, Reply, Text, ToolCall

__all__ = [
    "Anthropic",
    "BadPayload",
    "Deltas",
    "Dialect",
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
    "Text",
    "ToolCall",
    "Truncated",
    "collect",
    "open_reply",
]
