"""The events that the benchmarks send: a function from an event's number to its bytes."""

import json

WORDS = ["The", " quick", " brown", " fox", " jumps", " over", " a", " lazy", " dog", ".\n"]
SOME_NON_ASCII = [*WORDS, " café", " \u2014", " it\u2019s", *WORDS[:6], " 🙂"]


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def chat_chunk(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
    return compact(
        {
            "id": "chatcmpl-9xYzAbCdEfGhIjKl",
            "object": "chat.completion.chunk",
            "created": 1790000000,
            "model": "small-model",
            "choices": [choice],
        }
    )


def chat(n):
    return f"data: {chat_chunk({'content': WORDS[n % 10]})}\n\n"


def named_crlf(n):
    data = compact({"index": n, "delta": {"type": "text_delta", "text": WORDS[n % 10]}})
    return f"event: content_block_delta\r\ndata: {data}\r\n\r\n"


def large_with_id(n):
    return f"id: {n}\ndata: {compact({'n': n, 'text': 'lorem ipsum ' * 84})}\n\n"


def multi_line(n):
    return "".join(f"data: line {line} of event number {n}\n" for line in range(5)) + "\n"


def non_ascii(n):
    return f"data: {chat_chunk({'content': f'こんにちは、мир 🙂 {n}'})}\n\n"


def some_non_ascii(n):
    return f"data: {chat_chunk({'content': SOME_NON_ASCII[n % 20]})}\n\n"


def mixed(n):
    return (chat, named_crlf, multi_line)[n * n % 7 % 3](n) + ": ping\n\n" * (n % 20 == 0)


def one_byte(n):
    return "data:x\n\n"


def huge(n):
    return f"data: {'x' * 10**6}\n\n"


def ndjson(n):
    return chat_chunk({"content": WORDS[n % 10]}) + "\n"


SSE_SHAPES = ["chat", "some_non_ascii", "named_crlf", "large_with_id", "multi_line", "non_ascii"]


def frames(shape, count):
    if shape.startswith("reply-"):
        return reply_frames(*shape.split("-")[1:], count)
    return [globals()[shape](n).encode() for n in range(count)]


def reply_frames(dialect, kind, count):
    """A whole reply of `count` tokens of text, or of a tool call's arguments."""
    tokens = [WORDS[n % 10] for n in range(count)]
    if kind == "tool":
        tokens = ['{"text":"', *["abcdefgh "] * (count - 2), '"}']
    start, middle, end = globals()[f"_{dialect}"](tokens, kind == "tool")
    middle[0], middle[-1] = start + middle[0], middle[-1] + end
    return [frame.encode() for frame in middle]


def _named(name, **fields):
    return f"event: {name}\ndata: {compact({'type': name, **fields})}\n\n"


def _OpenAIChat(tokens, tool):
    first, deltas = {"role": "assistant"}, [{"content": token} for token in tokens]
    if tool:
        first["tool_calls"] = [
            {"index": 0, "id": "c", "type": "function", "function": {"name": "f", "arguments": ""}}
        ]
        deltas = [{"tool_calls": [{"index": 0, "function": {"arguments": t}}]} for t in tokens]
    middle = [f"data: {chat_chunk(delta)}\n\n" for delta in deltas]
    return (
        f"data: {chat_chunk(first)}\n\n",
        middle,
        f"data: {chat_chunk({}, 'stop')}\n\ndata: [DONE]\n\n",
    )


def _Anthropic(tokens, tool):
    usage = {"input_tokens": 9, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "content": [], "usage": usage}
    block, kind, field = {"type": "text", "text": ""}, "text_delta", "text"
    if tool:
        block = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
        kind, field = "input_json_delta", "partial_json"
    return (
        _named("message_start", message=message)
        + _named("content_block_start", index=0, content_block=block),
        [_named("content_block_delta", index=0, delta={"type": kind, field: t}) for t in tokens],
        _named("content_block_stop", index=0)
        + _named("message_delta", delta={"stop_reason": "end_turn"}, usage=usage)
        + _named("message_stop"),
    )


def _OpenAIResponses(tokens, tool):
    where = {
        "item_id": "msg_0123456789abcdef",
        "output_index": 0,
        "content_index": 0,
        "logprobs": [],
    }
    middle = [_named("response.output_text.delta", delta=token, **where) for token in tokens]
    return "", middle, _named("response.completed", response={"status": "completed"})


def _Gemini(tokens, tool):
    def chunk(text, **more):
        candidate = {"content": {"parts": [{"text": text}], "role": "model"}, "index": 0, **more}
        usage = {"promptTokenCount": 9, "candidatesTokenCount": 1, "totalTokenCount": 10}
        return f"data: {compact({'candidates': [candidate], 'usageMetadata': usage})}\r\n\r\n"

    return "", [chunk(token) for token in tokens], chunk("", finishReason="STOP")


def _Ollama(tokens, tool):
    def line(text, done):
        message = {"role": "assistant", "content": text}
        fields = {"model": "small", "created_at": "2027-01-01T00:00:00Z", "message": message}
        return compact({**fields, "done": done}) + "\n"

    return "", [line(token, False) for token in tokens], line("", True)


def _Deltas(tokens, tool):
    middle = [f"event: delta\ndata: {compact({'text': token})}\n\n" for token in tokens]
    return "", middle, "event: done\ndata: {}\n\n"
