import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.running import examples
from tests.support import memory_below
from tests.wire.reference import reference_events
from trio_sse import DataLineDecoder, Event, EventTooLarge, JsonLinesDecoder, SseDecoder

DECODERS = [SseDecoder, DataLineDecoder, JsonLinesDecoder]
TOKENS = [
    *(b"data", b"data:", b"data: ", b"event: ", b"event:", b"id: ", b"id", b"retry: ", b":", b" "),
    *(b"\n", b"\n", b"\n\n", b"\r", b"\r\n", b"\r\n\r\n", b"a", b"12", b"\0", b"\x0b", b"\xff"),
    *(b"\xef\xbb\xbf", b"\xe2\x80", "é🙂\u2028\x85".encode()),
]
bodies = st.lists(st.sampled_from(TOKENS) | st.binary(max_size=3), max_size=50).map(b"".join)
cuts = st.lists(st.floats(0, 1), max_size=8)


def split(body, fractions):
    points = [0, *sorted(int(fraction * len(body)) for fraction in fractions), len(body)]
    return [body[points[n] : points[n + 1]] for n in range(len(points) - 1)]


def decode(decoder, reads):
    """Return all that can be seen of a decoder: its events, then "too large" if it gave up."""
    seen = []
    try:
        for read in reads:
            seen += decoder.push_bytes(read)
        seen += filter(None, [decoder.flush()])
    except EventTooLarge:
        seen.append("too large")
    return seen


def bytewise(body):
    return [bytes([byte]) for byte in body]


@pytest.mark.parametrize("kind", DECODERS)
@settings(max_examples=examples(300))
@given(bodies, cuts, st.sampled_from([1, 4, 12, 2**20]))
def test_where_reads_end_changes_nothing(kind, body, fractions, limit):
    results = []
    for reads in [body], split(body, fractions), bytewise(body):
        decoder = kind(max_event_size=limit)
        results.append((decode(decoder, reads), decoder.last_event_id, decoder.retry))
    assert results[0] == results[1] == results[2]


@settings(max_examples=examples(500))
@given(bodies)
def test_agrees_with_the_reference(body):
    assert SseDecoder().push_bytes(body) == reference_events(body)


prefixes = st.sampled_from(["data: ", "data: ", "data:", "event: ", "event:", "id: ", "id:"])
values = st.sampled_from(["", " ", " x", "x", "data: y", "a: b", "\0", "é🙂", ":", "\u2028"])


@settings(max_examples=examples(400))
@given(st.lists(prefixes, min_size=1, max_size=4), st.data(), cuts)
def test_long_runs_agree_with_the_reference(layout, data, fractions):
    """Runs of like events take the fast path; one odd block among them must not fool it."""
    line_end = data.draw(st.sampled_from(["\n", "\r\n", "\r"]))

    def block(value):
        return ("".join(prefix + value() + line_end for prefix in layout) + line_end).encode()

    blocks = [block(lambda n=n: f"value {n:040}") for n in range(300)]
    odd = data.draw(bodies | st.just(block(lambda: data.draw(values))) | st.just(b""))
    blocks.insert(data.draw(st.sampled_from([0, 1, 2, 150, 299, 300])), odd)
    body, decoder = b"".join(blocks), SseDecoder()
    events = [event for read in split(body, fractions[:2]) for event in decoder.push_bytes(read)]
    assert events == reference_events(body)


def test_a_large_read_of_wide_text():
    body = "".join(f"id: {n}\r\ndata: 🙂 {n}\r\n\r\n" for n in range(20_000)).encode()
    assert SseDecoder().push_bytes(body) == reference_events(body)


def test_events_are_frozen_values():
    (event,) = SseDecoder().push('event: tick\nid: 7\ndata: {"a":\ndata: 1}\n\n')
    assert type(event) is Event
    assert {event} == {Event('{"a":\n1}', "tick", "7")} == {pickle.loads(pickle.dumps(event))}
    assert event.json() == {"a": 1}
    with pytest.raises(AttributeError):
        event.data = ""


def test_a_cr_ends_its_line_at_once():
    assert SseDecoder().push("data: a\r\r") == [Event("a")]


def test_an_id_counts_once_its_block_is_closed():
    decoder = SseDecoder()
    decoder.push("id: 1\n\nid: 2\ndata: a\n")
    assert decoder.last_event_id == "1"
    assert decoder.flush() == Event("a", id="1", unterminated=True)
    assert decoder.last_event_id == "1"
    assert decoder.flush() is None


@pytest.mark.parametrize(
    ("value", "retry"),
    [
        ("250", 250),
        ("0" * 5000 + "7", 7),
        ("0", 0),
        *((v, None) for v in ["", "٣", "²", "-1", " 1"]),
    ],
)
def test_retry(value, retry):
    decoder = SseDecoder()
    decoder.push(f"retry: {value}\n")
    assert decoder.retry == retry


def test_an_absurd_retry_is_still_a_number():
    decoder = SseDecoder()
    decoder.push(f"retry: {'9' * 5000}\n")
    assert decoder.retry / 1000 > 86400


@pytest.mark.parametrize(
    ("kind", "body", "payloads"),
    [
        (DataLineDecoder, b"data: a\ndata: b\n", ["a", "b"]),
        (DataLineDecoder, b"data:a\r\ndata: b\r\n", ["a", "b"]),
        (DataLineDecoder, b"data: a\ndata: b", ["a", "b"]),
        (DataLineDecoder, b": hi\n\nevent: x\nid: 7\ndata: a\n", ["a"]),
        (DataLineDecoder, b"data: a\xffb\n", ["a\ufffdb"]),
        (DataLineDecoder, b"data: a\xe2\x80", ["a\ufffd"]),
        (DataLineDecoder, b"  data: a\xc2\xa0 \t\n", ["a\xa0"]),
        (JsonLinesDecoder, b'\xef\xbb\xbf{"a":1}\r\n\r\n  \n [2] \n3', ['{"a":1}', "[2]", "3"]),
        (JsonLinesDecoder, '"a\u2028b"\n'.encode(), ['"a\u2028b"']),
    ],
)
def test_line_framings(kind, body, payloads):
    assert [event.data for event in decode(kind(), bytewise(body))] == payloads


@pytest.mark.parametrize("kind", DECODERS)
@pytest.mark.parametrize(
    ("body", "warning"),
    [
        (b"data: \xff\n\ndata: \xfe\n\ndata: \xfd", "invalid UTF-8"),
        (b"data: a\xe2\x80", "mid-character"),
        ("data: \ufffd🙂\n\n".encode(), None),
    ],
)
def test_bad_text_is_logged_once(kind, body, warning, caplog):
    decode(kind(), bytewise(body))
    assert [warning in message for message in caplog.messages] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("kind", "frame"),
    [(SseDecoder, "data: {}\n\n"), (DataLineDecoder, "data:{}\n"), (JsonLinesDecoder, "{}\n")],
)
def test_the_limit_is_exact_and_in_bytes(kind, frame):
    body = "".join(frame.format(data) for data in ("é" * 50, "é" * 50 + "x", "after")).encode()
    assert decode(kind(max_event_size=100), [body]) == [Event("é" * 50), "too large"]


def test_comments_never_add_up_to_the_limit():
    reads = [b"data: a\n", *[b": ping\n"] * 1000, b"\n"]
    assert decode(SseDecoder(max_event_size=100), reads) == [Event("a")]


@pytest.mark.parametrize("read", [b"x" * 4096, b"data: ab\n" * 400, b"data\n" * 800])
def test_an_endless_line_or_event_stops_in_bounded_memory(read):
    with memory_below(1):
        assert decode(SseDecoder(max_event_size=100_000), [read] * 1000) == ["too large"]


def test_the_default_limit_is_64_mib():
    reads = [b"data: ", *[b"x" * 2**16] * 2**10]
    assert len(decode(SseDecoder(), [*reads, b"\n\n"])[0].data) == 64 * 2**20
    assert decode(SseDecoder(), [*reads, b"x\n\n"]) == ["too large"]


@pytest.mark.parametrize("sizes", [[50_000, 1, 1, 50_000], [1] * 2000 + [50_000], [20_000] * 30])
def test_long_lines_among_short_ones(sizes):
    body = b"".join(b"id: %d\ndata: %b\n\n" % (n, b"x" * size) for n, size in enumerate(sizes))
    assert SseDecoder().push_bytes(body) == reference_events(body)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("fields", ["", "id: é\n", "event: ü\n"])
@pytest.mark.parametrize("text", ["x", "é", "\x85🙂"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_few_long_events_in_one_read(count, text, fields, end):
    payloads = ["first", *(f"{n}{text * 5000}" for n in range(count))]
    body = "".join(f"{fields}data: {data}\n\n" for data in payloads).replace("\n", end)
    events = SseDecoder().push(body)
    assert [event.data for event in events] == payloads
    decoder = SseDecoder()
    assert events == [
        event for line in body.split("\n")[:-1] for event in decoder.push(f"{line}\n")
    ]


def test_a_subclass_sees_every_line_of_a_long_read():
    class Shouting(SseDecoder):
        def parse(self, text):
            return super().parse(text.replace("quiet", "LOUD"))

    assert Shouting().push("data: quiet\n\n" * 1000) == [Event("LOUD")] * 1000
