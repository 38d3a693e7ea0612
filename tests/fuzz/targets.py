"""Each target takes bytes and raises if a promise is broken. The package makes its own seeds."""

import contextlib
import functools
import gzip
import itertools
import json
import random
import zlib

import httpx
import trio
import trio.testing

import trio_sse
from tests.wire.reference import reference_events
from trio_sse import Event, EventTooLarge, StreamError, llm
from trio_sse._http.request_parser import BadRequest, RequestParser
from trio_sse.llm._framing import ChunkDecoder
from trio_sse.server import open_hub
from trio_sse.server._hub.store import Position
from trio_sse.server._listener.messages import as_request
from trio_sse.testing import Cut, Raw, ScriptedServer, Status, _recording, body_of, fake_reply

DECODERS = trio_sse.SseDecoder, trio_sse.DataLineDecoder, trio_sse.JsonLinesDecoder, ChunkDecoder
DIALECTS = llm.OpenAIChat, llm.OpenAIResponses, llm.Anthropic, llm.Gemini, llm.Ollama, llm.Deltas
FEED = body_of([Event("a\né🙂", "name", "1"), b": hi\r\nretry: 5\r\r", trio_sse.done({})])


def split(body):
    """Cut at places that depend only on the body, so that a failure repeats."""
    chance = random.Random(body)
    points = sorted(chance.choices(range(len(body) + 1), k=chance.choice([1, 3, 30])))
    return [body[start:end] for start, end in itertools.pairwise([0, *points, len(body)])]


def run(scenario):
    """On the virtual clock, where a hang is a time-out that costs nothing."""

    async def bounded():
        with trio.fail_after(1e7):
            await scenario()

    trio.run(bounded, clock=trio.testing.MockClock(autojump_threshold=0))


def decode(decoder, reads):
    events = []
    try:
        for read in reads:
            events += decoder.push_bytes(read)
        end = decoder.flush()
    except EventTooLarge:
        end = EventTooLarge
    return events, end, decoder.last_event_id, decoder.retry


def decoders(data):
    choice, body = sum(data[:1]), data[1:]
    kind = DECODERS[choice % 4]
    if choice == 8 and body:  # Long enough for the path that takes a run of like blocks.
        body *= 1 + 5000 // len(body)
    options = {"max_event_size": 24} if choice & 4 else {}
    whole = decode(kind(**options), [body])
    assert whole == decode(kind(**options), split(body))
    if kind is trio_sse.SseDecoder and not options:
        assert whole[0] == reference_events(body)


def decoder_seeds():
    bodies = FEED, trio_sse.delta("a"), b"\xef\xbb\xbf" + trio_sse.encode(Event("a", id="1"))
    return [bytes([choice]) + body for choice in range(9) for body in bodies]


def outcome(dialect, reads):
    reader = trio_sse.EventReader(dialect())
    reader.sink.pieces = pieces = []
    for read in reads:
        reader.feed(read)
    reader.finish()
    try:
        reply, failure = reader.sink.result(), None
    except llm.ReplyError as error:
        reply, failure = error.reply, (type(error), str(error).encode())
    # As httpx will when the message is sent back.
    json.dumps(reply.message, ensure_ascii=False, allow_nan=False).encode()
    for kind, whole in (llm.Text, reply.text), (llm.Reasoning, reply.reasoning):
        assert "".join(piece.text for piece in pieces if type(piece) is kind) == whole
    assert all(piece in reply.tool_calls for piece in pieces if type(piece) is llm.ToolCall)
    return reply, failure, pieces


def replies(data):
    dialect, body = DIALECTS[sum(data[:1]) % 6], data[1:]
    assert outcome(dialect, [body]) == outcome(dialect, split(body))


def fake_body(dialect, **options):
    calls = [("f", {"x": "é"}), ("g", {})]
    return body_of(fake_reply(dialect, "a 🙂", reasoning="b", tool_calls=calls, **options))


def reply_seeds():
    for number, dialect in enumerate(DIALECTS):
        yield bytes([number]) + fake_body(dialect)
        yield bytes([number]) + body_of(fake_reply(dialect, "a", error="no"))


KEYS = """type index id name text content thinking signature arguments input message delta error
    usage finish_reason reasoning reasoning_details function_call refusal annotations audio summary
    citation partialArgs willContinue jsonPath stringValue output output_index item_id status"""
VALUES = [None, True, 0, 1, 1e999, "", "a", "{", "{}", "[1e999]", "\ud83e", "\udd89", "$.a[0]"]
VALUES += [[], {}, [{}], "text", "thinking", "tool_use", "function_call", "citations_delta"]


@functools.cache
def fake_payloads(dialect):
    return [(event.event, event.data) for event in dialect.decoder().push_bytes(fake_body(dialect))]


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from containers(inner)


def shapes(data):
    """Changed bytes seldom stay JSON, so this edits a reply's payloads, four bytes an edit."""
    dialect = DIALECTS[sum(data[:1]) % 6]
    events = [(name, json.loads(text)) for name, text in fake_payloads(dialect) if text[0] == "{"]
    for at, place, key, pick in zip(*[iter(data[1:65])] * 4, strict=False):
        name, payload = events[at % len(events)]
        holders = list(containers(payload))
        holder = holders[place % len(holders)]
        value = json.loads(json.dumps([*VALUES, *holders][pick % (len(VALUES) + len(holders))]))
        if at >= 224:
            events.insert(place % len(events), (name, payload))
        elif at >= 192 and len(events) > 1:
            del events[at % len(events)]
        elif len(holders) > 100:  # Copies of copies double the size each time.
            break
        elif isinstance(holder, list):
            holder.append(value)
        else:
            keys = [*holder, *KEYS.split()] if key & 1 or not holder else [*holder]
            holder[keys[key // 2 % len(keys)]] = value
    frame = "{1}\n" if dialect is llm.Ollama else "event: {0}\ndata: {1}\n\n"
    outcome(dialect, [frame.format(name, json.dumps(body)).encode() for name, body in events])


def responses(data):
    choice, response = sum(data[:1]), data[1:]

    async def scenario():
        # In memory, so a redirect reaches nothing real, wherever it points.
        first = [Raw(read) for read in (split(response) if choice & 4 else [response])]
        server = ScriptedServer(first, lambda request: [Status(204)])
        async with server.client(trust_env=False) as client:
            if choice % 4 == 0:
                with contextlib.suppress(httpx.HTTPError):
                    request = client.build_request("GET", server.url)
                    await (await client._transport.handle_async_request(request)).aread()
                return
            options = {"client": client, "reconnect": choice % 4 == 1 or None}
            with contextlib.suppress(StreamError):
                if choice % 4 == 3:
                    await llm.collect(server.url, llm.OpenAIChat, **options)
                    return
                async with trio_sse.open_stream(server.url, **options) as stream:
                    async for _ in stream:
                        pass

    run(scenario)


def response_seeds():
    def response(status, field, body=b""):
        return b"HTTP/1.1 %b\r\ncontent-type: text/event-stream\r\n%b\r\n\r\n%b" % (
            status,
            field,
            body,
        )

    resumable = trio_sse.encode(Event("a", id="1"))
    chunks = b"%x\r\n%b\r\n0\r\nx: y\r\n\r\n" % (len(resumable), resumable)
    seeds = [
        response(b"200 OK", b"transfer-encoding: chunked", chunks),
        response(b"100 Go", b"x: y") + response(b"200 OK", b"content-length: 9", FEED),
        response(b"200 OK", b"content-encoding: gzip", gzip.compress(FEED, mtime=0)),
        response(b"200 OK", b"content-encoding: deflate", zlib.compress(FEED)),
        response(b"200 OK", b"content-type: application/json", b'{"error": "no"}'),
        response(b"200 OK", b"set-cookie: a=b; max-age=1", resumable),
        response(b"302 Found", b"set-cookie: a=b\r\nlocation: http://u:p@other.test:81/a?b#c"),
        response(b"307 Again", b"location: /a"),
        response(b"429 Slow", b"retry-after: 1.5"),
        response(b"503 Busy", b"retry-after: Fri, 31 Dec 1999 23:59:59 GMT"),
    ]
    return [bytes([choice]) + seed for choice in range(8) for seed in seeds]


def parse_requests(reads, *limits):
    """Return the requests that the listener would answer, and whether it would then refuse."""
    parser, seen = RequestParser(*limits), []
    try:
        for read in reads:
            parser.unparsed += read
            while (raw := parser.next_request()) or parser.unparsed:
                if not raw:
                    continue
                request = as_request(raw)
                assert request.path.startswith("/") or request.path == "*"
                query, headers = request.query.multi_items(), request.headers.multi_items()
                seen.append((request.method, request.path, query, headers, request.body))
                if not raw.keep_alive:
                    return seen, False
    except BadRequest as refusal:
        assert refusal.status in (400, 413, 414, 431, 505)  # noqa: PT017
        return seen, True
    return seen, False


def requests(data):
    assert parse_requests([data]) == parse_requests(split(data))
    for *_, headers, body in parse_requests(split(data), 200, 8)[0]:
        assert sum(len(name) + len(value) for name, value in headers) <= 200
        assert len(body) <= 8


def request_seeds():
    post = b"POST /a%20b?c=%C3%A9&c HTTP/1.1\r\nhost: x\r\n"
    upgrade = b"connection: upgrade\r\nupgrade: h2c\r\n"
    sized = b"content-length: 2\r\n\r\nhi"
    chunked = b"transfer-encoding: chunked\r\n\r\n2;a=b\r\nhi\r\n0\r\n%b\r\n"
    trailers = b"", b"x: y\r\n", b"connection: close\r\n", b"content-length: 1\r\n", upgrade
    seeds = [
        b"GET / HTTP/1.0\r\nconnection: keep-alive\r\n\r\n",
        b"GET http://[::1]:1/a?b HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n",
        b"OPTIONS * HTTP/1.1\r\nhost: x\r\n\r\n",
        b"CONNECT x:1 HTTP/1.1\r\nhost: x\r\n\r\n",
        *(
            post + offer + body
            for offer in (b"", upgrade, b"expect: 100-continue\r\n")
            for body in (sized, *(chunked % trailer for trailer in trailers))
        ),
    ]
    return [seed * 2 for seed in seeds]


def hub_ids(data):
    """An id resumes exactly where it points, or else gets `gap`."""
    text = data.decode("latin-1")
    if position := Position.parse(text):
        assert str(position) == text

    async def scenario():
        async with open_hub(history=3) as hub:
            ids = [await hub.publish("t", Event(str(n))) for n in range(5)]
            ids.append(await hub.finish("t"))
            asked = text.replace("@", ids[0].partition("-")[0])  # The epoch is random.
            async with hub.subscribe("t", last_event_id=asked) as events:
                seen = ["gap" if event.event == "gap" else event.id async for event in events]
        if asked in ids[2:]:
            assert seen == ids[ids.index(asked) + 1 :]
        elif asked:
            assert seen in (["gap", *ids[3:]], ["gap", ids[-1]])

    run(scenario)


def recorded(reads, clean):
    lines = [_recording.read_line(0, read) for read in reads]
    head, end = _recording.head_lines(trio_sse.CONTENT_TYPE), _recording.end_line(0, clean=clean)
    return "".join([head, *lines, end]).encode()


def recordings(data):
    with contextlib.suppress(ValueError):
        script = _recording.parse_recording(data, 1)
        if b"trio-sse recording" not in data and not data.startswith(b"HTTP/"):
            assert body_of(script) == data
    reads, clean = split(data), len(data) % 2
    script = _recording.parse_recording(recorded(reads, clean), 1)
    assert script[1:] == reads + [Cut()] * (not clean)


def recording_seeds():
    return FEED, recorded(split(FEED), True), fake_body(llm.Ollama), response_seeds()[0][1:]


TARGETS = {
    "decoders": (decoders, decoder_seeds),
    "replies": (replies, reply_seeds),
    "shapes": (shapes, lambda: [bytes([number, 1, 2, 3, 4]) for number in range(6)]),
    "responses": (responses, response_seeds),
    "requests": (requests, request_seeds),
    "hub_ids": (hub_ids, lambda: [b"@-4", b"@-0", str(Position("0" * 12, 4)).encode()]),
    "recordings": (recordings, recording_seeds),
}
