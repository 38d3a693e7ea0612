"""The fast path of Chat Completions: a chunk with text for the first choice, and no more."""

from typing import Literal

import msgspec


class _Delta(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    content: str


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta
    index: Literal[0] = 0
    finish_reason: None = None
    error: None = None


class TextChunk(msgspec.Struct, gc=False):
    """A chunk with only text. Every other field that `OpenAIChat` reads must be absent or null."""

    choices: tuple[_Choice]
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    type: None = None
    error: None = None
    usage: None = None
    x_groq: None = None


parse_text_chunk = msgspec.json.Decoder(TextChunk).decode
"""Parses a `TextChunk`, skipping unknown fields cheaply. Raises `ValueError` for other chunks."""
