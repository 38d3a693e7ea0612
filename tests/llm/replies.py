"""Reading bodies into replies, and building bodies."""

import json

from tests.support import shared, shared_files
from trio_sse import EventReader, llm
from trio_sse.testing import ScriptedServer

DIALECTS = {
    "openai_chat": llm.OpenAIChat,
    "openai_responses": llm.OpenAIResponses,
    "anthropic": llm.Anthropic,
    "gemini": llm.Gemini,
    "ollama": llm.Ollama,
}
ERRORS = {llm.ProviderError: "provider", llm.Truncated: "truncated"}


def recordings(*dialects):
    return [
        name
        for dialect in dialects or DIALECTS
        for name in shared_files(
            f"recordings/{dialect}/*.{'ndjson' if dialect == 'ollama' else 'sse'}"
        )
    ]


def load(name):
    path = shared(name)
    expected = json.loads(path.with_suffix(".expected.json").read_bytes())
    del expected["oracle"]
    return DIALECTS[path.parent.name], path.read_bytes(), expected


def fold(dialect, *reads):
    """Return a dialect that has read these, with no socket."""
    reader = EventReader(dialect())
    reader.sink.pieces = []
    for read in reads:
        reader.feed(read.encode() if isinstance(read, str) else read)
    reader.finish()
    return reader.sink


def values(reply, error=None):
    fields = "text", "reasoning", "finish_reason", "input_tokens", "output_tokens"
    calls = [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in reply.tool_calls]
    return {**{name: getattr(reply, name) for name in fields}, "tool_calls": calls, "error": error}


def outcome(dialect):
    try:
        return values(dialect.result())
    except llm.ReplyError as error:
        return values(error.reply, ERRORS[type(error)])


async def stream(dialect, *scripts, **options):
    """Return the pieces that `open_reply` gives for these scripts, and its reply or error."""
    server, seen = ScriptedServer(*scripts), []
    async with server.client() as client:
        try:
            async with llm.open_reply(
                server.url, dialect, client=client, json={}, **options
            ) as pieces:
                async for piece in pieces:
                    seen.append(piece)
                return seen, pieces.result()
        except llm.ReplyError as error:
            return seen, error


def sse(*payloads):
    return "".join(f"data: {p if isinstance(p, str) else json.dumps(p)}\n\n" for p in payloads)


def chat(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
