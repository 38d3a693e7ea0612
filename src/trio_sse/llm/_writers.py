"""Which writer goes with which dialect."""

from ._anthropic import Anthropic
from ._anthropic_writer import AnthropicWriter
from ._deltas import Deltas
from ._deltas_writer import DeltasWriter
from ._dialect import Dialect
from ._gemini import Gemini
from ._gemini_writer import GeminiWriter
from ._ollama import Ollama
from ._ollama_writer import OllamaWriter
from ._openai_chat import OpenAIChat
from ._openai_chat_writer import OpenAIChatWriter
from ._openai_responses import OpenAIResponses
from ._openai_responses_writer import OpenAIResponsesWriter
from ._writer import Writer

_WRITERS: dict[type[Dialect], type[Writer]] = {
    OpenAIChat: OpenAIChatWriter,
    OpenAIResponses: OpenAIResponsesWriter,
    Anthropic: AnthropicWriter,
    Gemini: GeminiWriter,
    Ollama: OllamaWriter,
    Deltas: DeltasWriter,
}


def writer_for(dialect: type[Dialect]) -> type[Writer]:
    if not isinstance(dialect, type):
        raise TypeError(f"expected a dialect's class, such as llm.OpenAIChat, not {dialect!r}")
    for known, writer in _WRITERS.items():
        if issubclass(dialect, known):
            return writer
    names = ", ".join(known.__name__ for known in _WRITERS)
    raise ValueError(f"there is no fake provider or writer for {dialect.__name__}; use {names}")
