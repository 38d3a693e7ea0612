"""`tail --llm`: a model's answer, as text."""

import contextlib
import sys
from collections.abc import Callable

import httpx
import trio

from .. import ConnectionLost, EventReader, Flow, llm
from .._http.source import SourceOptions
from .inputs import is_url
from .request import make_source
from .saved import SavedFile
from .terminal import complain, escape_controls, write

_PIECES_PER_WRITE = 1024

DIALECTS: dict[str, type[llm.Dialect]] = {
    "openai-chat": llm.OpenAIChat,
    "openai-responses": llm.OpenAIResponses,
    "anthropic": llm.Anthropic,
    "gemini": llm.Gemini,
    "ollama": llm.Ollama,
    "deltas": llm.Deltas,
}


def dialect_name(text: str) -> str:
    """Return the dialect's name for a prefix or another spelling, such as OpenAIChat."""
    letters = text.lower().replace("-", "").replace("_", "")
    return next((name for name in DIALECTS if name.replace("-", "").startswith(letters)), text)


async def print_answer(
    argument: str, dialect_name: str, client: httpx.AsyncClient, options: SourceOptions
) -> int:
    """Print the answer on stdout and any tool calls or refusal on stderr; return the status."""
    dialect, last = DIALECTS[dialect_name](), "\n"

    def show(*pieces: llm.Piece) -> None:
        nonlocal last
        if any(isinstance(piece, llm.Withdrawn) for piece in pieces):
            complain("the provider withdrew part of its answer, and carries on without it")
        if text := "".join(piece.text for piece in pieces if isinstance(piece, llm.Text)):
            write(escape_controls(text) if sys.stdout.isatty() else text)
            last = text[-1]

    try:
        if is_url(argument):
            async with llm.open_reply(
                make_source(argument, options), dialect, client=client
            ) as pieces:
                with contextlib.suppress(trio.EndOfChannel):
                    while True:
                        show(*await pieces.receive_batch(_PIECES_PER_WRITE))
        else:
            await _read_saved(argument, dialect, show)
    finally:
        if last != "\n":
            write("\n")

    reply = dialect.result()
    for call in reply.tool_calls:
        complain(f"tool call: {call.name}({call.raw_arguments})")
    if reply.refusal:
        complain(f"refused: {reply.refusal}")
    return 1 if reply.refusal else 0


async def _read_saved(path: str, dialect: llm.Dialect, show: Callable[..., None]) -> None:
    """Feed a saved stream to `dialect` as if it were live, and show its pieces."""
    reader, pieces, is_cut = EventReader(dialect), list[llm.Piece](), False
    dialect.pieces = pieces
    try:
        async with contextlib.aclosing(SavedFile(path)) as chunks:
            async for chunk in chunks:
                flow = reader.feed(chunk)
                show(*pieces)
                pieces.clear()
                if flow is Flow.Stop:
                    break
    except ConnectionLost:
        is_cut = True
    reader.finish()
    if is_cut:
        dialect.take_cut()
    try:
        dialect.result()  # This releases any text that was held until the end.
    finally:
        show(*pieces)
