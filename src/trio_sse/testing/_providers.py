"""What each provider sends for a given content."""

import json
from typing import Any, NamedTuple

from .._wire.event import Event
from .._wire.frames import delta, done, encode, event, failure

_MODEL = "fake-model"
_INPUT_TOKENS = 10


class Call(NamedTuple):
    id: str
    name: str
    arguments: str

    def fragments(self) -> list[str]:
        return [self.arguments[start : start + 8] for start in range(0, len(self.arguments), 8)]


class Content(NamedTuple):
    words: list[str]
    thoughts: list[str]
    calls: list[Call]
    error: str

    @property
    def tokens(self) -> int:
        return len(self.words) + len(self.thoughts) + len(self.calls)


class Frames(NamedTuple):
    content: list[bytes]
    end: list[bytes]
    error: list[bytes]
    """In place of `end`."""


def _data(payload: Any) -> bytes:
    return encode(Event(json.dumps(payload)))


def _typed(name: str, /, **fields: Any) -> bytes:
    return event(name, {"type": name, **fields})


def openai_chat(content: Content) -> Frames:
    base = {"id": "chatcmpl-fake", "object": "chat.completion.chunk", "created": 0, "model": _MODEL}

    def chunk(finish_reason: str | None = None, **delta: Any) -> bytes:
        return _data(
            {**base, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
        )

    frames = [chunk(role="assistant", content="")]
    frames += [chunk(reasoning_content=thought) for thought in content.thoughts]
    frames += [chunk(content=word) for word in content.words]
    for index, call in enumerate(content.calls):
        function = {"name": call.name, "arguments": ""}
        frames.append(
            chunk(
                tool_calls=[
                    {"index": index, "id": call.id, "type": "function", "function": function}
                ]
            )
        )
        frames += [
            chunk(tool_calls=[{"index": index, "function": {"arguments": part}}])
            for part in call.fragments()
        ]
    usage = {
        "prompt_tokens": _INPUT_TOKENS,
        "completion_tokens": content.tokens,
        "total_tokens": _INPUT_TOKENS + content.tokens,
    }
    end = [
        chunk("tool_calls" if content.calls else "stop"),
        _data({**base, "choices": [], "usage": usage}),
        b"data: [DONE]\n\n",
    ]
    return Frames(
        frames, end, [_data({"error": {"type": "server_error", "message": content.error}})]
    )


def openai_responses(content: Content) -> Frames:
    frames: list[bytes] = []
    output: list[dict[str, Any]] = []

    def numbered(name: str, /, **fields: Any) -> bytes:
        return _typed(name, sequence_number=len(frames), **fields)

    def send(name: str, /, **fields: Any) -> None:
        frames.append(numbered(f"response.{name}", **fields))

    def response(status: str, **fields: Any) -> dict[str, Any]:
        tools = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        about = {"id": "resp_fake", "object": "response", "created_at": 0, "model": _MODEL}
        return {**about, **tools, "status": status, "output": output, **fields}

    def send_item(
        item: dict[str, Any], whole: dict[str, Any], steps: list[tuple[str, dict[str, Any]]]
    ) -> None:
        item, index = {"id": f"item_{len(output)}", **item}, len(output)
        send("output_item.added", output_index=index, item={**item, "status": "in_progress"})
        for name, fields in steps:
            send(name, item_id=item["id"], output_index=index, **fields)
        output.append({**item, **whole, "status": "completed"})
        send("output_item.done", output_index=index, item=output[-1])

    def send_text(
        item: dict[str, Any],
        field: str,
        part: dict[str, Any],
        events: tuple[str, str],
        words: list[str],
        **extra: Any,
    ) -> None:
        where, whole = {f"{field}_index": 0}, {**part, "text": "".join(words)}
        steps: list[tuple[str, dict[str, Any]]] = [
            (f"{events[0]}.added", {**where, "part": {**part, "text": ""}}),
            *((f"{events[1]}.delta", {**where, **extra, "delta": word}) for word in words),
            (f"{events[1]}.done", {**where, **extra, "text": whole["text"]}),
            (f"{events[0]}.done", {**where, "part": whole}),
        ]
        if words:
            send_item({**item, field: []}, {field: [whole]}, steps)

    send("created", response=response("in_progress"))
    events = "reasoning_summary_part", "reasoning_summary_text"
    send_text({"type": "reasoning"}, "summary", {"type": "summary_text"}, events, content.thoughts)
    message, part = (
        {"type": "message", "role": "assistant"},
        {"type": "output_text", "annotations": []},
    )
    send_text(message, "content", part, ("content_part", "output_text"), content.words, logprobs=[])
    for call in content.calls:
        whole = {"name": call.name, "arguments": call.arguments}
        steps = [("function_call_arguments.delta", {"delta": part}) for part in call.fragments()]
        item = {"type": "function_call", "call_id": call.id, **whole, "arguments": ""}
        send_item(item, whole, [*steps, ("function_call_arguments.done", whole)])
    usage = {
        "input_tokens": _INPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": content.tokens,
        "output_tokens_details": {"reasoning_tokens": len(content.thoughts)},
        "total_tokens": _INPUT_TOKENS + content.tokens,
    }
    failed = response("failed", error={"code": "server_error", "message": content.error})
    return Frames(
        frames,
        [numbered("response.completed", response=response("completed", usage=usage))],
        [numbered("response.failed", response=failed)],
    )


def anthropic(content: Content) -> Frames:
    blocks: list[tuple[dict[str, Any], list[dict[str, str]]]] = []
    if content.thoughts:
        deltas = [{"type": "thinking_delta", "thinking": thought} for thought in content.thoughts]
        deltas.append({"type": "signature_delta", "signature": "ZmFrZQ=="})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if content.words:
        deltas = [{"type": "text_delta", "text": word} for word in content.words]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for call in content.calls:
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in call.fragments()]
        blocks.append(({"type": "tool_use", "id": call.id, "name": call.name, "input": {}}, deltas))

    message = {
        "id": "msg_fake",
        "type": "message",
        "role": "assistant",
        "model": _MODEL,
        "content": [],
    }
    usage = {"input_tokens": _INPUT_TOKENS, "output_tokens": 0}
    frames = [_typed("message_start", message={**message, "stop_reason": None, "usage": usage})]
    for index, (block, deltas) in enumerate(blocks):
        frames.append(_typed("content_block_start", index=index, content_block=block))
        frames += [_typed("content_block_delta", index=index, delta=delta) for delta in deltas]
        frames.append(_typed("content_block_stop", index=index))
    stop = {"stop_reason": "tool_use" if content.calls else "end_turn", "stop_sequence": None}
    end = [
        _typed("message_delta", delta=stop, usage={"output_tokens": content.tokens}),
        _typed("message_stop"),
    ]
    return Frames(
        frames, end, [_typed("error", error={"type": "api_error", "message": content.error})]
    )


def gemini(content: Content) -> Frames:
    def chunk(part: dict[str, Any], usage: dict[str, int], **fields: Any) -> bytes:
        candidate = {"content": {"role": "model", "parts": [part]}, "index": 0, **fields}
        usage = {"promptTokenCount": _INPUT_TOKENS, **usage}
        return _data({"candidates": [candidate], "usageMetadata": usage, "modelVersion": _MODEL})

    parts: list[dict[str, Any]] = [
        {"text": thought, "thought": True} for thought in content.thoughts
    ]
    parts += [{"text": word} for word in content.words]
    parts += [
        {"functionCall": {"id": c.id, "name": c.name, "args": json.loads(c.arguments)}}
        for c in content.calls
    ]
    end = chunk({"text": ""}, {"candidatesTokenCount": content.tokens}, finishReason="STOP")
    error = {"error": {"code": 500, "status": "INTERNAL", "message": content.error}}
    return Frames([chunk(part, {}) for part in parts], [end], [_data(error)])


def ollama(content: Content) -> Frames:
    def line(payload: dict[str, Any]) -> bytes:
        return f"{json.dumps(payload)}\n".encode()

    def chunk(message: dict[str, Any], **fields: Any) -> bytes:
        message = {"role": "assistant", "content": "", **message}
        return line({"model": _MODEL, "message": message, "done": False, **fields})

    frames = [chunk({"thinking": thought}) for thought in content.thoughts]
    frames += [chunk({"content": word}) for word in content.words]
    for call in content.calls:
        function = {"name": call.name, "arguments": json.loads(call.arguments)}
        frames.append(chunk({"tool_calls": [{"id": call.id, "function": function}]}))
    counts = {"prompt_eval_count": _INPUT_TOKENS, "eval_count": content.tokens}
    end = chunk({}, done=True, done_reason="stop", **counts)
    return Frames(frames, [end], [line({"error": content.error or "error"})])


def deltas(content: Content) -> Frames:
    summary = {
        "finish_reason": "stop",
        "input_tokens": _INPUT_TOKENS,
        "output_tokens": content.tokens,
    }
    calls = {"tool_calls": [call._asdict() for call in content.calls]} if content.calls else {}
    error = [failure(content.error), done({"finish_reason": "error"})]
    return Frames([delta(word) for word in content.words], [done({**summary, **calls})], error)
