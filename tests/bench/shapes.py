"""The events that the benchmarks send: a function from an event's number to its bytes."""

import json

WORDS = ["The", " quick", " brown", " fox", " jumps", " over", " a", " lazy", " dog", ".\n"]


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


def ndjson(n):
    return chat_chunk({"content": WORDS[n % 10]}) + "\n"


SSE_SHAPES = ["chat", "named_crlf", "large_with_id", "multi_line", "non_ascii"]


def frames(shape, count):
    return [globals()[shape](n).encode() for n in range(count)]
