"""A rule for each kind of quirk, on bodies of our own."""

import json

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import trio_sse
from tests.llm.replies import DIALECTS, chat, fold, sse
from tests.running import examples
from trio_sse import llm
from trio_sse.testing import ScriptedServer, body_of, fake_reply


def fragment(index=None, id=None, name=None, arguments=None, **more):
    function = {"name": name, "arguments": arguments}
    return chat(tool_calls=[{"index": index, "id": id, "function": function, **more}])


def calls_of(*fragments):
    reply = fold(llm.OpenAIChat, sse(*fragments, "[DONE]")).result()
    return [(call.id, call.name, call.arguments) for call in reply.tool_calls]


texts = st.text(st.sampled_from('a{}"\\ é🙂'), max_size=6)
arguments = st.dictionaries(
    texts, texts | st.dictionaries(texts, texts, max_size=2), min_size=1, max_size=2
)


@settings(max_examples=examples(600))
@given(
    st.lists(st.tuples(st.sampled_from("fg"), arguments), min_size=1, max_size=3),
    st.sampled_from(["counted", "missing", "zero", "offset"]),
    st.sampled_from(["first", "repeated", "none", "changing"]),
    st.booleans(),
    st.booleans(),
    st.randoms(use_true_random=False),
)
def test_tool_call_quirks_combined(calls, indexes, ids, names_repeat, interleave, chance):
    queues = []
    for number, (name, value) in enumerate(calls):
        text = json.dumps(value, ensure_ascii=False)
        points = [0, *sorted(chance.sample(range(1, len(text)), 3)), len(text)]
        # With a name and a new id, this would rightly be taken for the head of another call.
        assume(not (ids == "changing" and names_repeat and text[points[1] :].lstrip()[0] == "{"))
        index = {"counted": number, "missing": None, "zero": 0, "offset": number + 5}[indexes]
        queue = []
        for n in range(4):
            id = {"repeated": f"id{number}", "none": None, "changing": f"other{number}{n}"}.get(ids)
            id = f"id{number}" if n == 0 and ids != "none" else id
            named = name if n == 0 or names_repeat else None
            queue.append(fragment(index, id, named, text[points[n] : points[n + 1]]))
        queues.append(queue)
    if interleave and (indexes in ("counted", "offset") or ids == "repeated"):
        queues = zip(*queues, strict=True)
    found = calls_of(*(chunk for queue in queues for chunk in queue))
    assert found == [("" if ids == "none" else f"id{n}", *call) for n, call in enumerate(calls)]


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        ([(0, "a", "get_"), (0, None, "time", "{}")], [("a", "get_time", {})]),
        ([(0, "a"), (0, None, "f", '{"x":1}')], [("a", "f", {"x": 1})]),
        ([(0, "a", "f", ""), (0, "b", "f", "")], [("a", "f", {}), ("b", "f", {})]),
        (
            [(0, "a", "f", "{}"), (0, None, None, '{"x"'), (0, None, None, ":1}")],
            [("a", "f", {"x": 1})],
        ),
        (
            [(0, "a", "f", '{"x"'), (0, None, None, ":1}"), (0, "a", "f", '{"x":1}')],
            [("a", "f", {"x": 1})],
        ),
        ([(0, "a", "f", '{"x"'), (1, None, None, ":1}")], [("a", "f", {"x": 1})]),
        ([(0, "a", "f", "{}"), (1, "a", "f", "{}")], [("a", "f", {})] * 2),
        ([(0, None, "f", ""), (0, None, None, '{"x":1}')] * 2, [("", "f", {"x": 1})] * 2),
        ([(0, "a", "f", {"x": 2**70}), (0, None, None, {})], [("a", "f", {"x": 2**70})]),
        ([(0, "a", "f", '{"x":"\ud83e'), (0, None, None, '\udd89"}')], [("a", "f", {"x": "🦉"})]),
        ([(0, "a", "f", '{"x":NaN}')], [("a", "f", None)]),
    ],
)
def test_tool_call_oddities(fragments, calls):
    assert calls_of(*(fragment(*fields) for fields in fragments)) == calls


def test_an_early_finish_reason_hands_no_half_call_over():
    first = fragment(0, "a", "f", '{"x"')
    first["choices"][0]["finish_reason"] = "tool_calls"
    dialect = fold(llm.OpenAIChat, sse(first, fragment(0, None, None, ":1}")))
    assert (
        dialect.result().tool_calls
        == dialect.pieces
        == [llm.ToolCall("a", "f", {"x": 1}, '{"x":1}')]
    )


def test_a_call_in_a_partial_reply_is_marked():
    with pytest.raises(llm.Truncated) as caught:
        fold(llm.OpenAIChat, sse(fragment(0, "a", "f", ""))).result()
    assert not caught.value.reply.tool_calls[0].complete


def test_a_chat_message_keeps_its_signatures():
    detail = {"type": "reasoning.text", "index": 0}
    body = sse(
        chat(reasoning="a", reasoning_details=[{**detail, "text": "a"}]),
        chat(reasoning="b", reasoning_details=[{**detail, "text": "b"}]),
        chat(
            reasoning_details=[
                {**detail, "signature": "sig"},
                {"type": "reasoning.encrypted", "data": "x"},
            ]
        ),
        fragment(0, "id", "f", "", extra_content={"google": {"thought_signature": "t"}}),
        chat("tool_calls"),
    )
    assert fold(llm.OpenAIChat, body).result().message == {
        "role": "assistant",
        "content": None,
        "reasoning": "ab",
        "reasoning_details": [
            {**detail, "text": "ab", "signature": "sig"},
            {"type": "reasoning.encrypted", "data": "x"},
        ],
        "tool_calls": [
            {
                "id": "id",
                "type": "function",
                "function": {"name": "f", "arguments": "{}"},
                "extra_content": {"google": {"thought_signature": "t"}},
            }
        ],
    }


def test_an_emoji_in_halves_is_one_piece():
    dialect = fold(llm.OpenAIChat, sse(chat(content="a\ud83e"), chat(content="\udd89"), "[DONE]"))
    assert dialect.pieces == [llm.Text("a"), llm.Text("🦉")]


@pytest.mark.parametrize(
    "body",
    [
        'data: {"choices":[{"delta":{"content":"a"}}]}\ndata: [DONE]\n',
        'data: {"choices": [\ndata:   {"delta": {"content": "a"}}\ndata: ]}\n\ndata: [DONE]',
        'data:{"choices":[{"delta":{"content":"a"}}]}\n\n'
        'event: x\ndata: {"error":1}\n\nevent: y\ndata: ?\n\ndata:[DONE]\n\n',
        '{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}]}',
    ],
)
def test_framings(body):
    assert (
        fold(llm.OpenAIChat, body).result().text == fold(llm.OpenAIChat, *body).result().text == "a"
    )


def test_pieces_need_no_blank_line_to_arrive():
    reader = trio_sse.EventReader(llm.OpenAIChat())
    reader.feed(sse(chat(content="a")).encode()[:-1])
    assert reader.sink.so_far().text == "a"


@pytest.mark.parametrize(
    "dialect", [llm.OpenAIChat, llm.OpenAIResponses, llm.Anthropic, llm.Gemini]
)
@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (sse({"type": "error", "error": {"type": "busy", "message": "no"}}), "busy"),
        (sse({"type": "error", "code": "busy", "message": "no"}), "busy"),
        (sse({"object": "error", "message": "no", "code": 400}), "400"),
        (sse({"error": "no"}), None),
        ("event: error\ndata: no\n\n", None),
        ('data: {"message": "no"}\nevent: error\n\n', None),
        ("error: no\n", None),
        (
            json.dumps([{"error": {"status": "BUSY", "code": 503, "message": "no"}}], indent=2),
            "BUSY",
        ),
        ('{"detail": "no"}', None),
    ],
)
def test_errors(dialect, body, kind):
    for reads in [body], body:
        with pytest.raises(llm.ProviderError, match="'no'") as caught:
            fold(dialect, *reads).result()
        assert (caught.value.type, caught.value.message) == (kind, "no")


def framed(dialect, payload):
    return {llm.Ollama: "{}\n", llm.Deltas: "event: delta\ndata: {}\n\n"}.get(
        dialect, "data: {}\n\n"
    ).format(payload)


@pytest.mark.parametrize("dialect", [*DIALECTS.values(), llm.Deltas])
@pytest.mark.parametrize(
    ("payload", "fault"),
    [("<html>", "not JSON: '<html>'"), ('{"a":' * 100_000, "too deeply"), ("[1]", "expects")],
    ids=["html", "deep", "list"],
)
def test_a_bad_payload_is_named(dialect, payload, fault):
    with pytest.raises(llm.BadPayload, match=fault):
        fold(dialect, framed(dialect, payload)).result()


def test_a_bad_payload_is_named_without_blank_lines_too():
    with pytest.raises(llm.BadPayload, match="oops"):
        fold(llm.OpenAIChat, "data: {oops\n", sse(chat("stop"))[:-1]).result()


@pytest.mark.parametrize("end", [chat("tool_calls"), "[DONE]"])
@pytest.mark.parametrize(
    "deep", ["[" * 100_000, '{"a":' * 50_000 + "1" + "}" * 50_000], ids=["open", "closed"]
)
def test_deeply_nested_arguments(deep, end):
    with pytest.raises(llm.BadPayload, match="too deeply"):
        fold(llm.OpenAIChat, sse(fragment(0, "a", "f", deep), end)).result()


KEYS = """type index choices delta content tool_calls function name arguments id usage finish_reason
    message candidates parts text functionCall item response output content_block thinking done
    reasoning_details error partial_json input refusal partialArgs jsonPath"""
WORDS = """content_block_start content_block_delta content_block_stop message_stop text text_delta
    tool_use input_json_delta response.output_item.done response.completed function_call message"""
anything = st.recursive(
    st.sampled_from([None, True, 0, 1, "", "{", *WORDS.split()]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
    max_leaves=12,
)


@settings(max_examples=examples(200))
@given(st.lists(anything, max_size=4))
def test_any_json_gives_a_reply_or_a_reply_error(payloads):
    for dialect in [*DIALECTS.values(), llm.Deltas]:
        try:
            reply = fold(dialect, *(framed(dialect, json.dumps(p)) for p in payloads)).result()
        except llm.ReplyError as error:
            reply = error.reply
        assert isinstance(reply.text, str)


@pytest.mark.parametrize(
    ("dialect", "payloads", "refusal"),
    [
        (llm.OpenAIChat, [chat(refusal="I "), chat("stop", refusal="won't")], "I won't"),
        (llm.OpenAIChat, [chat("content_filter")], "filter"),
        (
            llm.OpenAIResponses,
            [{"type": "response.refusal.delta", "delta": "no"}, {"type": "response.completed"}],
            "no",
        ),
        (
            llm.Anthropic,
            [
                {"type": "message_delta", "delta": {"stop_reason": "refusal"}},
                {"type": "message_stop"},
            ],
            "declined",
        ),
        (llm.Gemini, [{"promptFeedback": {"blockReason": "SAFETY"}}], "SAFETY"),
        (llm.Gemini, [{"candidates": [{"finishReason": "RECITATION"}]}], "RECITATION"),
    ],
)
def test_a_refusal_is_never_an_empty_answer(dialect, payloads, refusal):
    assert refusal in fold(dialect, sse(*payloads)).result().refusal


def test_responses_that_come_whole():
    output = [
        {"type": "message", "content": [{"type": "output_text", "text": "a"}]},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
    ]
    items = [
        {"type": "response.output_item.done", "output_index": n, "item": item}
        for n, item in enumerate(output)
    ]
    for before, final in ([], output), (items, []), (items, output):
        end = {"type": "response.completed", "response": {"output": final}}
        reply = fold(llm.OpenAIResponses, sse(*before, end)).result()
        assert (reply.text, reply.message) == ("a", output)
        assert reply.tool_calls == [llm.ToolCall("c", "f", {}, "{}")]


def test_a_failed_response():
    failed = {
        "type": "response.failed",
        "response": {"error": {"code": "server_error", "message": "no"}},
    }
    with pytest.raises(llm.ProviderError, match="server_error"):
        fold(llm.OpenAIResponses, sse(failed)).result()


def test_a_block_that_anthropic_takes_back_is_not_run_or_sent_back():
    dialect = fold(
        llm.Anthropic,
        sse(
            {
                "type": "content_block_start",
                "index": 0,
                "content_block": {"type": "tool_use", "id": "a", "name": "f"},
            },
            {"type": "content_block_stop", "index": 0, "incomplete": True},
            {"type": "message_stop"},
        ),
    )
    reply = dialect.result()
    assert (dialect.pieces, reply.message["content"], reply.tool_calls[0].arguments) == (
        [],
        [],
        None,
    )


def gemini(*parts, **fields):
    return {"candidates": [{"content": {"parts": parts}, **fields}]}


def test_gemini_arguments_that_stream():
    def more(path, **value):
        return gemini(
            {"functionCall": {"partialArgs": [{"jsonPath": path, **value}], "willContinue": True}}
        )

    body = sse(
        gemini({"functionCall": {"name": "f", "willContinue": True}, "thoughtSignature": "s"}),
        more("$.to[0].city", stringValue="Os"),
        more("$.to[0].city", stringValue="lo"),
        more("$['max stops']", numberValue=0),
        gemini({"functionCall": {}}, finishReason="STOP"),
    )
    reply, args = fold(llm.Gemini, body).result(), {"to": [{"city": "Oslo"}], "max stops": 0}
    assert [call.arguments for call in reply.tool_calls] == [args]
    assert reply.message["parts"] == [
        {"functionCall": {"name": "f", "args": args}, "thoughtSignature": "s"}
    ]


def test_gemini_cut_inside_a_chunk_after_a_finish_reason():
    with pytest.raises(llm.Truncated):
        fold(llm.Gemini, (sse(gemini({"text": "a"}, finishReason="STOP")) * 2)[:-9]).result()


def test_deltas():
    start = trio_sse.delta("a") + trio_sse.event("other", [1])
    reply = fold(
        llm.Deltas, start, trio_sse.done({"finish_reason": "stop", "output_tokens": 1})
    ).result()
    assert (reply.text, reply.finish_reason, reply.output_tokens) == ("a", "stop", 1)
    assert fold(llm.Deltas, start, trio_sse.done(None)).result().text == "a"
    for rest, kind in (
        (trio_sse.failure("no"), llm.ProviderError),
        (trio_sse.event("gap", {}), llm.Truncated),
    ):
        with pytest.raises(kind):
            fold(llm.Deltas, start, rest, trio_sse.done({})).result()


def finished_chunks(dialect, count):
    """Return a body whose index counts the chunks, each of which has an "a" and a finish reason."""
    if dialect is llm.Gemini:
        field, choice = (
            "candidates",
            {"content": {"parts": [{"text": "a"}]}, "finishReason": "STOP"},
        )
    else:
        field, choice = "choices", {"delta": {"content": "a"}, "finish_reason": "stop"}
    return sse(*({field: [{**choice, "index": index}]} for index in range(count)))


@pytest.mark.parametrize("dialect", [llm.OpenAIChat, llm.Gemini])
@pytest.mark.parametrize(("count", "length"), [(128, 1), (129, 129), (200, 200)])
def test_an_index_too_high_for_a_choice_counts_the_chunks(dialect, count, length):
    assert fold(dialect, finished_chunks(dialect, count)).result().text == "a" * length


@pytest.mark.parametrize(
    ("dialect", "request_json", "text"),
    [
        (llm.OpenAIChat, {"messages": []}, "aaa"),
        (llm.OpenAIChat, {"messages": [], "n": 1}, "aaa"),
        (llm.OpenAIChat, {"messages": [], "n": 3}, "a"),
        (llm.OpenAIChat, {"prompt": ["one", "choice", "each"]}, "a"),
        (llm.Gemini, {"contents": []}, "aaa"),
        (llm.Gemini, {"contents": [], "generationConfig": {"candidateCount": 3}}, "a"),
        (llm.Gemini, {"contents": [], "generation_config": {"candidate_count": 3}}, "a"),
    ],
)
async def test_the_request_tells_a_count_from_short_choices(dialect, request_json, text):
    server = ScriptedServer([finished_chunks(dialect, 3)])
    async with (
        server.client() as client,
        llm.open_reply(server.url, dialect, client=client, json=request_json) as pieces,
    ):
        assert "".join([piece.text async for piece in pieces]) == pieces.result().text == text


def test_a_fake_custom_call_keeps_its_text():
    call = llm.ToolCall("a", "run", "print(1)", "", kind="custom")
    reply = fold(llm.OpenAIChat, body_of(fake_reply(llm.OpenAIChat, tool_calls=[call]))).result()
    assert reply.tool_calls[0].arguments == "print(1)"
