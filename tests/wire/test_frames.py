import datetime
import decimal
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import trio_sse
from trio_sse import Event, SseDecoder, comment, encode, retry
from trio_sse.server import EventResponse
from trio_sse.testing import open_asgi_client

labels = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0"))
data = st.lists(st.text() | st.sampled_from(["\n", "\r", " ", "id: 1", "\ufeff"])).map("".join)


@given(data, labels, labels)
def test_what_is_encoded_is_read_back(data, name, id):
    expected = Event(data.replace("\r\n", "\n").replace("\r", "\n"), name or "message", id)
    assert SseDecoder().push_bytes(encode(Event(data, name, id))) == [expected]


@given(st.text(st.characters(exclude_categories=["Cs"]) | st.just("\ud83d")))
def test_any_text_survives_as_a_delta(text):
    (event,) = SseDecoder().push_bytes(trio_sse.delta(text))
    assert (event.event, event.json()) == ("delta", {"text": text})


def test_frames():
    assert trio_sse.delta("Hé") == 'event: delta\ndata: {"text":"Hé"}\n\n'.encode()
    assert trio_sse.failure("no") == b'event: error\ndata: {"error":"no"}\n\n'
    assert trio_sse.done({"a": [1, 2]}) == b'event: done\ndata: {"a":[1,2]}\n\n'
    assert trio_sse.event("e", None, id="7") == b"event: e\nid: 7\ndata: null\n\n"


@pytest.mark.parametrize("text", ["a\nb", "a\r", "\n\ndata: x"])
def test_a_name_or_id_cannot_add_a_field(text):
    for build in (
        lambda: encode(Event("", text)),
        lambda: encode(Event("", id=text)),
        lambda: trio_sse.event(text, 1),
        lambda: trio_sse.event("e", 1, id=text),
    ):
        with pytest.raises(ValueError, match="line break"):
            build()


def test_what_a_reader_would_misread_is_refused():
    with pytest.raises(ValueError, match="NUL"):
        encode(Event("", id="a\0"))
    with pytest.raises(ValueError, match="JSON"):
        trio_sse.done(math.nan)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("\ud83d"),
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=6,
)


@given(json_values)
def test_a_frame_holds_what_the_json_module_would_write(value):
    try:
        expected = json.loads(json.dumps(value, allow_nan=False))
    except ValueError:
        with pytest.raises(ValueError, match="JSON"):
            trio_sse.done(value)
    else:
        assert SseDecoder().push_bytes(trio_sse.done(value))[0].json() == expected


@pytest.mark.parametrize("value", [{1}, b"x", datetime.date.min, decimal.Decimal(1), object()])
def test_what_json_cannot_hold_is_not_converted(value):
    with pytest.raises(TypeError):
        trio_sse.done({"a": [value]})


def test_headers():
    common = {
        "content-type": "text/event-stream",
        "cache-control": "no-cache, no-transform",
        "x-accel-buffering": "no",
    }
    assert trio_sse.headers("2") == common
    assert trio_sse.headers() == {**common, "connection": "keep-alive"}


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
def test_a_comments_text_stays_a_comment(end):
    frame = comment(f"a{end}{end}id: 1{end}data: b{end}")
    assert frame == b": a\n: \n: id: 1\n: data: b\n: \n\n"


async def test_a_response_passes_these_frames_on():
    async def source():
        yield retry(2)
        yield comment("event: done\ndata: {}")
        yield Event("a")

    async with open_asgi_client(EventResponse(source())) as client:
        body = (await client.get("http://test/")).content
    assert b"retry: 2000\n\n: event: done\n: data: {}\n\ndata: a\n\n" in body


def test_retry_is_written_in_milliseconds():
    assert (retry(1.5), retry(0)) == (b"retry: 1500\n\n", b"retry: 0\n\n")


@pytest.mark.parametrize("seconds", [-1, float("inf"), float("nan")])
def test_a_retry_that_no_client_would_read_is_refused(seconds):
    with pytest.raises(ValueError, match="seconds"):
        retry(seconds)
