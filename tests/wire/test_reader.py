import pytest

from tests.support import Take, source_of
from trio_sse import EventReader, EventTooLarge, Flow, JsonLinesDecoder, SseDecoder


def test_nothing_follows_a_stop():
    reader = EventReader(Take(1))
    assert reader.feed(b"data: a") is Flow.Continue
    assert reader.feed(b"\n\ndata: b\n\ndata: c") is Flow.Stop
    assert reader.feed(b"\n\n") is Flow.Stop
    reader.finish()
    assert reader.sink.data == ["a"]


async def test_the_sink_names_the_framing_and_gets_the_unterminated_end():
    class Lines(Take):
        decoder = JsonLinesDecoder

    reader = EventReader(Lines())
    await reader.read(source_of(b"1\n", b"2"))
    assert reader.sink.data == ["1", "2"]


async def test_a_stop_closes_the_source_and_reads_no_more():
    log = []

    async def source():
        try:
            while True:
                log.append("read")
                yield b"data: a\n\n"
        finally:
            log.append("closed")

    assert await EventReader(Take(2)).read(source()) is Flow.Stop
    assert log == ["read", "read", "closed"]


def test_a_large_event_raises_in_the_same_feed_after_the_earlier_ones():
    reader = EventReader(Take(), SseDecoder(max_event_size=10))
    with pytest.raises(EventTooLarge, match="max_event_size"):
        reader.feed(b"data: a\n\ndata: " + b"x" * 100)
    assert reader.sink.data == ["a"]
