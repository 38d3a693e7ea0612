"""Quirks that are harmless alone, but together can make a reply wrong with no error."""

import json

import pytest

from tests.llm.replies import chat, fold, outcome, sse
from trio_sse import llm


def read(dialect, body):
    whole = outcome(fold(dialect, body))
    assert outcome(fold(dialect, *body)) == whole
    return whole


def calls_of(dialect, *payloads):
    return [tuple(call.values()) for call in read(dialect, sse(*payloads))["tool_calls"]]


def fragment(id=None, name=None, arguments=None, reason=None):
    function = {"name": name, "arguments": arguments}
    return chat(reason, tool_calls=[{"index": 0, "id": id, "function": function}])


def pretty(payload):
    return "".join(f"data: {line}\n" for line in json.dumps(payload, indent=1).splitlines())


@pytest.mark.parametrize(
    "rest",
    [
        "error: no\ndata: [DONE]",
        "event: error\ndata: no\nevent: done\ndata: [DONE]\n",
        'event: chunk\ndata: {"error": "no"}\n\ndata: [DONE]\n\n',
        'event: other\ndata: {"choices": [], "error": "no"}\n\ndata: [DONE]\n\n',
    ],
)
def test_an_end_marker_hides_no_error(rest):
    found = read(llm.OpenAIChat, f"event: chunk\n{sse(chat(content='a'))}{rest}")
    assert (found["text"], found["error"]) == ("a", "provider")


def test_a_broken_chunk_is_not_skipped_because_chunks_have_names():
    body = f"event: chunk\n{sse(chat(content='a'))}event: chunk\n{sse('{oops', '[DONE]')}"
    with pytest.raises(llm.BadPayload):
        fold(llm.OpenAIChat, body).result()


def test_payloads_of_several_lines_with_no_blank_lines():
    body = pretty(chat(content='"}')) + pretty(chat(content="{")) + "data: [DONE]"
    assert fold(llm.OpenAIChat, body).result().text == '"}{'


def test_an_unknown_event_of_text_with_no_blank_lines():
    body = 'event: ping\ndata: hi\nevent: message_stop\ndata: {"type": "message_stop"}'
    assert read(llm.Anthropic, body)["error"] is None
    ping = "event: ping\ndata: hi\ndata: {there\n"
    found = read(llm.OpenAIChat, f"{ping}{pretty(chat(content='a'))}{ping}data: [DONE]")
    assert (found["text"], found["error"]) == ("a", None)


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("error", [{"error": {"message": "no"}}, {"detail": "no"}])
def test_a_gateways_error_in_place_of_ndjson(error, indent):
    assert read(llm.Ollama, json.dumps(error, indent=indent))["error"] == "provider"


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        ([("a", "f", "{}", "stop"), (None, None, '{"x":1}', "stop")], [("a", "f", {"x": 1})]),
        ([("a", None, '{"x":1}', "stop"), (None, "f")], [("a", "f", {"x": 1})]),
        ([("a", "f", '{"x": 1}'), ("a", "f", {"x": 1})], [("a", "f", {"x": 1})]),
        ([("a", "f", "{}"), ("b",), (None, "g", "{}")], [("a", "f", {}), ("b", "g", {})]),
        ([(None, "f", '{"x":"cu'), (None, "g", "{}")], [("", "f", None), ("", "g", {})]),
        (
            [(None, "f", '{"x"'), (None, "g", '{"y"'), (None, "f", ":1}"), (None, "g", ":2}")],
            [("", "f", {"x": 1}), ("", "g", {"y": 2})],
        ),
    ],
)
def test_chat_calls(fragments, calls):
    assert calls_of(llm.OpenAIChat, *(fragment(*fields) for fields in fragments), "[DONE]") == calls


@pytest.mark.parametrize(
    "deltas",
    [
        [{"reasoning": "a"}, {"reasoning": "b"}, {"reasoning_details": [{"text": "ab"}]}],
        [{field: text} for text in "ab" for field in ("reasoning", "reasoning_content")],
        [{"reasoning": "ab", "content": [{"type": "thinking", "thinking": "ab"}]}],
        [{"reasoning": "a"}, {"thought": "b"}],
    ],
)
def test_reasoning_is_not_doubled(deltas):
    assert read(llm.OpenAIChat, sse(*(chat(**delta) for delta in deltas)))["reasoning"] == "ab"


@pytest.mark.parametrize(
    "payload",
    [
        {"choices": [{"finish_reason": "stop", "usage": {"completion_tokens": 2}}]},
        {"usage": {"output_tokens": 2}},
    ],
)
def test_usage_elsewhere(payload):
    assert read(llm.OpenAIChat, sse(payload))["output_tokens"] == 2


def test_half_an_emoji_at_the_end_leaves_a_mark():
    assert read(llm.OpenAIChat, sse(chat("length", content="a\ud83e")))["text"] == "a\ufffd"


def test_a_message_can_always_be_sent_back():
    body = sse(chat("stop", annotations=[{"title": "\ud83e", "score": float("inf")}]))
    message = fold(llm.OpenAIChat, body).result().message
    assert message["annotations"] == [{"title": "\ufffd", "score": None}]


def test_an_anthropic_block_that_is_not_an_object():
    with pytest.raises(llm.BadPayload):
        fold(llm.Anthropic, sse({"type": "content_block_start", "content_block": None})).result()


def test_a_repeated_anthropic_start():
    block = {"type": "tool_use", "id": "a", "name": "f"}
    start = {"type": "content_block_start", "content_block": block}
    delta = {"type": "content_block_delta", "delta": {"type": "input_json_delta"}}
    delta["delta"]["partial_json"] = '{"x":1}'
    assert calls_of(llm.Anthropic, start, start, delta) == [("a", "f", {"x": 1})]


@pytest.mark.parametrize(
    ("index", "ids", "interleave"),
    [(0, True, True), (0, False, False), (None, True, True), (None, False, False)],
)
def test_responses_calls_with_one_index(index, ids, interleave):
    def events(name):
        id = name if ids else None
        item = {"type": "function_call", "id": id, "call_id": name, "name": name}
        for kind, fields in [
            ("output_item.added", {"item": item}),
            ("function_call_arguments.delta", {"item_id": id, "delta": f'{{"{name}":1}}'}),
            ("output_item.done", {"item": item}),
        ]:
            yield {"type": f"response.{kind}", "output_index": index, **fields}

    groups = events("f"), events("g")
    payloads = [p for group in (zip(*groups, strict=True) if interleave else groups) for p in group]
    assert calls_of(llm.OpenAIResponses, *payloads) == [(n, n, {n: 1}) for n in "fg"]


def test_gemini_streamed_calls_with_a_reason_on_each_chunk():
    functions = [
        {"name": "cut", "willContinue": True},
        {"name": "f", "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.x", "numberValue": 1}]},
    ]
    payloads = [
        {"candidates": [{"content": {"parts": [{"functionCall": f}]}, "finishReason": "STOP"}]}
        for f in functions
    ]
    assert calls_of(llm.Gemini, *payloads) == [("", "cut", None), ("", "f", {"x": 1})]
