"""Broken replies do not pass for whole, and whole ones lose nothing."""

import json

import pytest

import trio_sse
from tests.llm.replies import DIALECTS, chat, fold, load, outcome, recordings, sse
from trio_sse import EventReader, llm


def read(dialect, *payloads):
    return fold(dialect, sse(*payloads)).result()


def gemini(*parts, **fields):
    return {"candidates": [{"content": {"parts": parts}, **fields}]}


def block(index, *deltas, incomplete=False, **fields):
    return [
        {"type": "content_block_start", "index": index, "content_block": fields},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index, "incomplete": incomplete},
    ]


def stop(reason, **fields):
    delta = {"stop_reason": reason, **fields}
    return [{"type": "message_delta", "delta": delta}, {"type": "message_stop"}]


def item(index=0, **fields):
    return {"type": "response.output_item.done", "output_index": index, "item": fields}


def ended(status="completed", **fields):
    return {"type": f"response.{status}", "response": fields}


CHAT_CALL = chat(tool_calls=[{"index": 0, "id": "a", "function": {"name": "f", "arguments": ""}}])
TOOL_USE = block(0, type="tool_use", id="a", name="f", input={})
CALL_ITEM = item(type="function_call", call_id="a", name="f", arguments="")
OUT_OF_TOKENS = ended("incomplete", incomplete_details={"reason": "max_output_tokens"})


@pytest.mark.parametrize(
    ("dialect", "call", "cut", "whole"),
    [
        (llm.OpenAIChat, [CHAT_CALL], [chat("length")], [chat("stop")]),
        (llm.Anthropic, TOOL_USE, stop("max_tokens"), stop("tool_use")),
        (llm.OpenAIResponses, [CALL_ITEM], [OUT_OF_TOKENS], [ended()]),
    ],
)
def test_no_arguments_are_whole_only_if_the_model_ended_them(dialect, call, cut, whole):
    for end, arguments, ending in (cut, None, "length"), (whole, {}, "tool_calls"):
        sink = fold(dialect, sse(*call, *end))
        reply, expected = sink.result(), llm.ToolCall("a", "f", arguments, "", arguments == {})
        assert (reply.tool_calls, sink.pieces, reply.ending) == ([expected], [expected], ending)


@pytest.mark.parametrize(
    ("dialect", "body", "said"),
    [
        (llm.OpenAIChat, sse(chat("network_error"), "[DONE]"), "network_error"),
        (llm.Gemini, sse(gemini(finishReason="MALFORMED_FUNCTION_CALL", finishMessage="f(")), "f("),
        (llm.Anthropic, sse(*stop("schema_enforcement_failed")), "schema"),
        (
            llm.OpenAIResponses,
            sse({**ended(status="done"), "response": {"status": "cancelled"}}),
            "cancelled",
        ),
        (llm.Ollama, '{"done": true, "done_reason": "error"}\n', "error"),
    ],
)
def test_a_reason_can_be_a_failure(dialect, body, said):
    with pytest.raises(llm.ProviderError) as caught:
        fold(dialect, body).result()
    assert said in caught.value.message
    assert caught.value.reply.ending is None


@pytest.mark.parametrize(
    ("reason", "ending"),
    [
        ("ESCALATION", "refusal"),
        ("LANGUAGE", "refusal"),
        ("CONTINUATION", "paused"),
        ("X", "other"),
    ],
)
def test_endings(reason, ending):
    reply = read(llm.Gemini, gemini(finishReason=reason))
    assert (reply.ending, bool(reply.refusal)) == (ending, ending == "refusal")


def choice(index, content, reason=None, **delta):
    fields = {"index": index, "delta": {"content": content, **delta}, "finish_reason": reason}
    return {"choices": [fields]}


@pytest.mark.parametrize("end", [[], ["[DONE]"]])
@pytest.mark.parametrize(("first", "rest"), [(None, None), ("assistant", None), ("assistant",) * 2])
def test_an_index_that_counts_the_chunks(first, rest, end):
    chunks = choice(0, "a", role=first), choice(1, "b", role=rest), choice(2, "c", "stop")
    assert read(llm.OpenAIChat, *chunks, *end).text == "abc"


def test_an_index_that_counts_chunks_which_all_have_a_finish_reason():
    chunks = (
        choice(0, "a", "stop", role="assistant"),
        choice(1, "b", "stop"),
        choice(2, "c", "stop"),
    )
    assert read(llm.OpenAIChat, *chunks, "[DONE]").text == "abc"


def test_a_gemini_index_that_counts_the_chunks():
    last = gemini({"text": "b"}, index=1, finishReason="STOP")
    assert read(llm.Gemini, gemini({"text": "a"}), last).text == "ab"


@pytest.mark.parametrize("role", [None, "assistant"])
def test_choices_that_begin_like_a_count(role):
    heads = [choice(n, text, role=role) for n, text in enumerate("axy")]
    tails = [choice(n, "b", "stop") for n in (2, 0, 1)]
    assert read(llm.OpenAIChat, *heads, *tails, "[DONE]").text == "ab"


@pytest.mark.parametrize(
    ("dialect", "event", "field", "end"),
    [
        (llm.Anthropic, "message_start", "message", stop("end_turn")),
        (llm.OpenAIResponses, "response.created", "response", [ended()]),
    ],
)
def test_a_second_reply_is_not_merged(dialect, event, field, end):
    first, second = ({"type": event, field: {"id": id}} for id in "ab")
    assert read(dialect, first, first, *end).id == "a"
    with pytest.raises(llm.BadPayload, match="second reply"):
        read(dialect, first, second, *end)


def test_a_fallback_withdraws_calls_and_incomplete_text():
    sink = fold(
        llm.Anthropic,
        sse(
            *block(0, type="text", text="kept "),
            *block(1, type="tool_use", id="a", name="f", input={"x": 1}),
            *block(2, {"type": "text_delta", "text": "lost"}, type="text", incomplete=True),
            *block(2, type="fallback", to={"model": "other"}),
            *block(3, type="text", text="new"),
            *block(4, type="tool_use", id="b", name="f", input={"x": 1}),
            *stop("tool_use"),
        ),
    )
    reply = sink.result()
    assert (reply.text, reply.model) == ("kept new", "other")
    assert [call.id for call in reply.tool_calls] == ["b"]
    assert [b["type"] for b in reply.message["content"]] == ["text", "fallback", "text", "tool_use"]
    assert [piece.pieces for piece in sink.pieces if isinstance(piece, llm.Withdrawn)] == [
        (llm.Text("lost"),),
        (llm.ToolCall("a", "f", {"x": 1}, '{"x":1}'),),
    ]


@pytest.mark.parametrize(
    ("dialect", "more", "last"),
    [
        (llm.Gemini, gemini({"text": "a"}), gemini({"text": "a"}, finishReason="STOP")),
        (llm.OpenAIChat, chat(content="a"), chat("stop", content="a")),
    ],
)
def test_a_cut_after_a_routine_reason(dialect, more, last):
    once = fold(dialect, sse(more, last))
    once.take_cut()
    assert once.result().text == "aa"
    for payloads in [last], [more, last, last]:
        routine = fold(dialect, sse(*payloads))
        routine.take_cut()
        with pytest.raises(llm.Truncated):
            routine.result()


@pytest.mark.parametrize("chosen", ["openai_chat", "openai_responses", "anthropic", "gemini"])
@pytest.mark.parametrize("sent", ["openai_chat", "openai_responses", "anthropic", "gemini"])
def test_the_wrong_dialect_is_told_the_right_one(chosen, sent):
    dialect, body, expected = load(next(name for name in recordings(sent) if "error" not in name))
    sink = fold(DIALECTS[chosen], body, "\n\n", sse("[DONE]"))
    if chosen == sent:
        assert sink.result().text == expected["text"]
    else:
        with pytest.raises(llm.BadPayload, match=f"with llm.{dialect.__name__}"):
            sink.result()


def test_a_custom_chat_call():
    head = {"index": 0, "id": "a", "type": "custom", "custom": {"name": "sql", "input": "{}"}}
    more = {"index": 0, "custom": {"input": " x"}}
    reply = read(llm.OpenAIChat, chat(tool_calls=[head]), chat("tool_calls", tool_calls=[more]))
    assert reply.tool_calls == [llm.ToolCall("a", "sql", "{} x", "{} x", kind="custom")]
    assert reply.message["tool_calls"][0]["custom"] == {"name": "sql", "input": "{} x"}


def test_the_calls_of_responses():
    items = [
        item(0, type="custom_tool_call", call_id="a", name="sql", input="x", namespace="db"),
        item(1, type="shell_call", call_id="b", action={"commands": ["ls"]}),
        item(2, type="shell_call", call_id="c", environment={"type": "container_reference"}),
        item(3, type="apply_patch_call", call_id="d", operation={}),
        item(4, type="computer_call", call_id="e", action={}),
    ]
    output = [event["item"] for event in items]
    for events in [*items, ended()], [*items, ended(output=output)], [ended(output=output)]:
        calls = read(llm.OpenAIResponses, *events).tool_calls
        assert [(c.name, c.kind, c.namespace, c.arguments, c.complete) for c in calls] == [
            ("sql", "custom", "db", "x", True),
            ("shell", "shell_call", "", {"action": {"commands": ["ls"]}}, True),
            ("apply_patch", "apply_patch_call", "", {"operation": {}}, True),
            ("computer", "computer_call", "", {"action": {}}, True),
        ]


def test_extras():
    sounds = [chat(audio={"id": "s", "data": data, "transcript": "o"}) for data in ("YQ==", "Yg==")]
    reply = read(llm.OpenAIChat, *sounds, chat("stop", images=[{"n": 1}]))
    assert reply.extras["audio"] == {"id": "s", "data": "YWI=", "transcript": "oo"}
    assert (reply.message["audio"], reply.message["images"]) == ({"id": "s"}, [{"n": 1}])

    fields = {"groundingMetadata": {"n": 1}, "continuationToken": "t"}
    reply = read(llm.Gemini, gemini({"inlineData": {"data": "x"}}, finishReason="STOP", **fields))
    assert reply.extras == {"inlineData": [{"data": "x"}], **fields}

    reply = read(llm.Anthropic, *stop("end_turn", container={"id": "c"}))
    assert reply.extras == {"container": {"id": "c"}}


def test_a_blank_line_parts_summaries():
    texts = [(0, "a"), (0, "b"), (1, "c")]
    event = "response.reasoning_summary_text.delta"
    deltas = [{"type": event, "summary_index": n, "delta": text} for n, text in texts]
    whole = item(
        type="reasoning", summary=[{"type": "summary_text", "text": t} for t in ("ab", "c")]
    )
    details = [chat(reasoning_details=[{"index": n, "summary": text}]) for n, text in texts]
    blocks = [*block(0, type="thinking", thinking="ab"), *block(1, type="thinking", thinking="c")]
    for reply in (
        read(llm.OpenAIResponses, *deltas, ended()),
        read(llm.OpenAIResponses, whole, ended()),
        read(llm.OpenAIChat, *details, "[DONE]"),
        read(llm.Anthropic, *blocks, *stop("end_turn")),
    ):
        assert reply.reasoning == "ab\n\nc"


def test_the_nesting_limit_is_200():
    def call(arguments):
        fragment = {"function": {"name": "f", "arguments": arguments}}
        return read(llm.OpenAIChat, chat("stop", tool_calls=[fragment])).tool_calls[0]

    assert call("[" * 200 + "]" * 200).complete
    assert call(json.dumps({"text": "[" * 500})).complete
    with pytest.raises(llm.BadPayload, match="200 levels"):
        call("[" * 201 + "]" * 201)
    with pytest.raises(llm.BadPayload, match="200 levels"):
        read(llm.Gemini, '{"a":' * 201 + "1" + "}" * 201)


def test_usage_means_the_same_everywhere():
    start = {"input_tokens": 3, "cache_read_input_tokens": 7, "output_tokens": 1}
    later = {"output_tokens": 5, "output_tokens_details": {"thinking_tokens": 2}}
    google = {
        "promptTokenCount": 10,
        "cachedContentTokenCount": 7,
        "candidatesTokenCount": 3,
        "thoughtsTokenCount": 2,
    }
    openai = {"prompt_tokens": 10, "total_tokens": 15, "cached_tokens": 7, "reasoning_tokens": 2}
    replies = [
        read(
            llm.Anthropic,
            {"type": "message_start", "message": {"usage": start}},
            {"type": "message_delta", "usage": {**later, "cache_read_input_tokens": None}},
            *stop("end_turn"),
        ),
        read(llm.Gemini, {**gemini(finishReason="STOP"), "usageMetadata": google}),
        read(llm.OpenAIChat, {**chat("stop"), "usage": {**openai, "completion_tokens": 5}}),
        read(llm.OpenAIChat, {**chat("stop"), "usage": {**openai, "completion_tokens": 3}}),
    ]
    assert {r.usage for r in replies} == {llm.Usage(input=10, cached=7, output=5, reasoning=2)}
    assert [(r.input_tokens, r.output_tokens) for r in replies] == [
        (3, 5),
        (10, 3),
        (10, 5),
        (10, 3),
    ]


def test_deltas_ignore_a_senders_own_fields():
    own = {"id": 7, "usage": "much", "ending": ["happy"]}
    thought = trio_sse.event("reasoning", {"text": "hm"})
    reply = fold(llm.Deltas, thought, trio_sse.done(own)).result()
    assert (reply.reasoning, reply.id, reply.usage, reply.ending) == ("hm", "", llm.Usage(), "stop")


def with_deltas(dialect, body):
    reader = EventReader(dialect())
    reader.sink.pieces, reader.sink.partial = [], True
    reader.feed(body)
    reader.finish()
    reply = reader.sink.result()
    return reply, [piece for piece in reader.sink.pieces if isinstance(piece, llm.ToolCallDelta)]


@pytest.mark.parametrize("name", [name for name in recordings() if "tool" in name])
def test_deltas_add_up_to_the_arguments(name):
    dialect, body, expected = load(name)
    if expected["error"]:
        pytest.skip("the reply is not whole")
    reply, deltas = with_deltas(dialect, body)
    assert {delta.index for delta in deltas} == set(range(len(expected["tool_calls"])))
    for index, call in enumerate(reply.tool_calls):
        own = [delta for delta in deltas if delta.index == index]
        assert "".join(delta.text for delta in own) == call.raw_arguments
        assert {delta.name for delta in own} == {call.name}


def test_deltas_skip_a_placeholder_and_keep_characters_whole():
    texts = "{}", '{"a":"\ud83d', "\ude00", '"}'
    chunks = [chat(tool_calls=[{"index": 0, "function": {"arguments": text}}]) for text in texts]
    _, deltas = with_deltas(llm.OpenAIChat, sse(CHAT_CALL, *chunks, "[DONE]").encode())
    assert [delta.arguments() for delta in deltas][-1] == {"a": "😀"}
    assert "".join(delta.text for delta in deltas) == '{"a":"😀"}'


@pytest.mark.parametrize(
    "odd",
    [
        {},
        {"error": {"message": "no"}},
        {"type": "error"},
        {"object": "error"},
        {"usage": {"completion_tokens": 7}},
        {"x_groq": {"usage": {"completion_tokens": 7}}},
        {"choices": [{"index": 0, "delta": {"content": "\ud83d"}}]},
        {"choices": [{"index": 1, "delta": {"content": "other"}}]},
        {"choices": [{"delta": {"content": "x"}, "finish_reason": "length"}]},
        {"choices": [{"delta": {"content": "x"}, "error": {"message": "no"}}]},
        {"choices": [{"delta": {"content": "x", "reasoning": "hm"}}]},
    ],
    ids=str,
)
def test_a_chunk_amid_plain_text_is_read_in_full(odd):
    class Watched(llm.OpenAIChat):
        def take(self, payload, name):
            seen.append(payload)
            super().take(payload, name)

    seen, plain = [], {"id": "c", "model": "m", **chat(content="a")}
    body = sse(plain, plain, plain, {**plain, **odd}, plain, "[DONE]")
    usual, watched = fold(llm.OpenAIChat, body), fold(Watched, body)
    assert (outcome(usual), usual.so_far()) == (outcome(watched), watched.so_far())
    assert seen[:3] == [plain] * 3


@pytest.mark.parametrize(
    "chunk", [chat("stop"), chat("content_filter"), chat("stop", refusal="no")]
)
def test_a_chat_message_with_no_text_can_be_sent_back(chunk):
    assert fold(llm.OpenAIChat, sse(chunk)).result().message["content"] == ""
