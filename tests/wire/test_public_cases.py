"""The cases of web-platform-tests and of LaunchDarkly's contract tests, and recorded feeds."""

import base64
import json

import pytest

from tests.support import shared, shared_files
from trio_sse import Event, SseDecoder


def decode(body, read_size):
    decoder = SseDecoder()
    reads = (body[start : start + read_size] for start in range(0, len(body), read_size))
    return [event for read in reads for event in decoder.push_bytes(read)], decoder


def expected_event(fields):
    parts = fields.get("data_parts") or [[fields["data"], 1]]
    data = "".join(text * times for text, times in parts)
    return Event(data, fields.get("event", "message"), fields["id"])


@pytest.mark.parametrize("number", range(91))
def test_wire_case(number):
    case = json.loads(shared("cases/wire.json").read_bytes())[number]
    parts = case.get("body_parts") or [[case["body_b64"], 1]]
    body = b"".join(base64.b64decode(part) * times for part, times in parts)
    for read_size in len(body) + 1, 65536 if "body_parts" in case else 1:
        events, decoder = decode(body, read_size)
        assert events == [expected_event(fields) for fields in case["events"]], case["name"]
        assert decoder.retry == case.get("retry", decoder.retry)


@pytest.mark.parametrize("name", shared_files("recordings/feeds/*.sse"))
@pytest.mark.parametrize("read_size", [1, 7, 10**9])
def test_recorded_feed(name, read_size):
    path = shared(name)
    expected = json.loads(path.with_suffix(".expected.json").read_bytes())
    events, _ = decode(path.read_bytes(), read_size)
    assert len(events) == expected["events"]
    assert [events[0], events[-1]] == [expected_event(expected[end]) for end in ("first", "last")]
