"""Which events of a resumed response are delivered, and whether another response follows."""

import contextlib
import itertools
import json
import math

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from trio.testing import MockClock

from tests.running import examples
from tests.support import shared
from trio_sse import ConnectionLost, Event, StartedOver, StreamError, open_stream
from trio_sse.testing import Cut, ScriptedServer, Stall, Status, body_of

FIRST, LAST = 128, 1024
BOTH_MODES = pytest.mark.parametrize("reconnect", [None, True])


def script(text):
    """`a#1` is the data `a` with the id 1, `a` has no id, and `5s` is a silence."""

    def step(word):
        data, has_id, id = word.partition("#")
        if word == "cut":
            return Cut()
        if word == "204":
            return Status(204)
        if word.startswith("retry:"):
            return f"{word}\n\n"
        if word[0].isdigit() and word.endswith("s"):
            return Stall(float(word[:-1]))
        return (f"id: {id}\n" if has_id else "") + (f"data: {data}\n\n" if data else "\n")

    return [step(word) for word in text.split()]


def serve(text):
    """A server whose responses are separated by `|`."""
    return ScriptedServer(*map(script, text.split("|")))


def numbered(start, stop):
    return [Event(str(n), id=str(n)) for n in range(start, stop)]


def whole(*parts):
    """One write, which is faster than one for each event."""
    return body_of(itertools.chain(*parts))


@contextlib.asynccontextmanager
async def stream_from(server, **options):
    async with server.client() as client, open_stream(server.url, client=client, **options) as s:
        yield s


async def receive_all(server, *, late=0, pause=0, buffer=1024, **options):
    """Return the events, and the error that followed them, if any."""
    events = []
    with trio.fail_after(10**5):
        async with stream_from(server, **options) as stream:
            subscription = stream.subscribe(buffer=buffer)
            await trio.sleep(late)
            try:
                async for event in subscription:
                    events.append(event)
                    if pause:
                        await trio.sleep(pause)
            except StreamError as error:
                return events, error
    return events, None


async def outcome(server, **options):
    """The data, with `?` after what is marked, and then the class of the error, if any."""
    events, error = await receive_all(server, **options)
    words = [event.data + "?" * event.redelivered for event in events]
    return " ".join([*words, type(error).__name__] if error else words)


def words(numbers, mark=""):
    return [f"{n}{mark}" for n in numbers]


def sent_ids(server):
    return [request.headers.get("last-event-id") for request in server.requests]


def test_the_public_cases():
    def step(item):
        if isinstance(item, str):
            return item
        if "stall" in item:
            return Stall(item["stall"])
        return Status(item["status"]) if "status" in item else Cut()

    async def check(case):
        server = ScriptedServer(*([step(item) for item in steps] for steps in case["responses"]))
        events, error = await receive_all(server, **case["options"])
        seen = [{"redelivered": e.data} if e.redelivered else e.data for e in events]
        ending = type(error).__name__ if error else "end"
        assert (seen, ending) == (case["events"], case["ending"]), case["name"]
        assert trio.current_time() <= case.get("within", math.inf), case["name"]

    for case in json.loads(shared("cases/resume.json").read_text()):
        trio.run(check, case, clock=MockClock(autojump_threshold=0))


IN_EVERY_MODE = {
    "after the id": ("a#1 b#2 cut | c#3 | 204", "a b c"),
    "at the id": ("a#1 b#2 | b#2 c#3 | c#3 | 204", "a b c"),
    "at the only id": ("a#1 | a#1 b#2 c#3 | 204", "a b c"),
    "a window": ("a#1 b#2 c#3 cut | b#2 c#3 d#4 | 204", "a b c d"),
    "a slow replay after a cut": ("a#1 b#2 cut | a#1 9s b#2 9s c#3 | 204", "a b c"),
    "a replay, then silence": ("a#1 b#2 cut | a#1 b#2 999s c#3 | 204", "a b c"),
    "a snapshot": ("s#0 a#1 | s#0 b#2 | 204", "s a b"),
    "a shared id": ("a#1 b#2 c#2 cut | b#2 c#2 d#2 | 204", "a b c d"),
    "each as often as it came": ("a#1 a#1 cut | a#1 a#1 a#1 | 204", "a a a"),
    "the same data under a new id": ("a#1 cut | a#2 | 204", "a a"),
    "no id, and perhaps new": ("a#1 refresh cut | refresh b#2 | 204", "a refresh refresh? b"),
    "no id, and sent again": ("a#1 b c cut | b c d | 204", "a b c b? c? d"),
    "no id, and new": ("a#1 b c cut | d | 204", "a b c d"),
    "no id, in a window": ("a#1 b c#2 cut | b c#2 d#3 | 204", "a b c b? d"),
    "a greeting": ("hi a#1 | hi b#2 | 204", "hi a hi? b"),
    "a ping in a replay": ("a#1 b#2 cut | a#1 ping b#2 c#3 | 204", "a b ping b? c"),
    "a ping inside the last id": ("a#1 b#2 c#2 cut | b#2 ping c#2 d#3 | 204", "a b c ping c? d"),
    "a ping that is not replayed": ("a#1 b#2 ping | a#1 b#2 9s c#3 | 204", "a b ping c"),
    "a reset id in a replay": ("a#1 b# c#2 cut | a#1 b# c#2 d#3 | 204", "a b c b? d"),
    "marked, then replayed": ("a#1 t cut | t b#2 cut | a#1 t t b#2 c#3 | 204", "a t t? b t? c"),
    "an empty poll": ("a#1 |" + "retry:1000 |" * 12 + "b#2 | 204", "a b"),
    "a long poll": ("a#1 |" + "10s |" * 12 + "b#2 | 204", "a b"),
    "a long poll with a greeting": ("hi a#1 | hi 3s | b#2 | 204", "hi a hi? b"),
    "a known feed": ("a#1 | b#2 |" + "|" * 12 + "c#3 | 204", "a b c"),
    "a known feed replays slowly": ("a#1 | b#2 | a#1 9s b#2 c#3 | 204", "a b c"),
    "the same again, with no id": ("a#1 | a | a b#2 | 204", "a a? a? b"),
    "one more of the same is news": ("a#1 t | t t | t t b#2 | 204", "a t t? t? t? t? b"),
}

BY_DEFAULT = {
    "nothing more": ("a#1 b#2 |", "a b"),
    "only the last event": ("a#1 b#2 | b#2", "a b"),
    "only what followed the id": ("a#1 bye | bye", "a bye bye?"),
    "only what may be new": ("a#1 refresh cut | refresh", "a refresh refresh?"),
    "only what followed a lone id": ("a#1 #2 bye | bye | bye", "a bye bye? bye?"),
    "only a window": ("a#1 b c#2 | b c#2", "a b c b?"),
    "only a greeting": ("hi a#1 | hi", "hi a hi?"),
    "nothing after a cut": ("a#1 cut |", "a ConnectionLost"),
    "a greeting after a cut": ("hi a#1 cut | hi", "hi a hi? ConnectionLost"),
    "a long poll does not mend a cut": ("a#1 cut | 5s |", "a ConnectionLost"),
    "a whole replay mends a cut": ("a#1 b#2 cut | a#1 b#2", "a b"),
    "only what followed the id, many times": ("a#1 t t | t t", "a t t t? t?"),
    "a second run": ("hi a#1 b#2 | hi a#1 b#2", "hi a b"),
    "a second run that asks for a retry": ("a#1 b#2 | retry:10 a#1 b#2", "a b"),
    "a slow second run": ("hi a#1 9s b#2 | hi a#1 9s b#2", "hi a b"),
    "a second run with another greeting": ("hi a#1 | ho a#1", "hi a ho"),
    "a second run with other pings": ("a#1 p b#2 | a#1 q b#2", "a p b q b?"),
    "other events": ("a#1 b#2 | c#1 d#2", "a b StartedOver"),
    "other events after a cut": ("a#1 b#2 cut | c#1 d#2", "a b StartedOver"),
    "other events after a greeting": ("hi a#1 | hi c#1", "hi a StartedOver"),
    "other events after the same start": ("go#1 a#2 b#3 | go#1 c#2 d#3", "go a b StartedOver"),
}

CONSUMERS = pytest.mark.parametrize(
    "consumer",
    [{}, {"late": 100}, {"pause": 100, "buffer": 1}, {"pause": 100, "buffer": 2}],
    ids=["prompt", "late", "slow", "slow with room for two"],
)


@BOTH_MODES
@CONSUMERS
@pytest.mark.parametrize(("responses", "expected"), IN_EVERY_MODE.values(), ids=IN_EVERY_MODE)
async def test_in_every_mode(responses, expected, consumer, reconnect, autojump_clock):
    server = serve(responses)
    assert await outcome(server, reconnect=reconnect, **consumer) == expected
    assert len(server.requests) == responses.count("|") + 1


@CONSUMERS
@pytest.mark.parametrize(("responses", "expected"), BY_DEFAULT.values(), ids=BY_DEFAULT)
async def test_by_default(responses, expected, consumer, autojump_clock):
    server = serve(responses)
    assert await outcome(server, **consumer) == expected
    assert len(server.requests) == responses.count("|") + 1


@CONSUMERS
@pytest.mark.parametrize(
    ("responses", "expected"),
    [
        ("", ""),
        ("10s | f#6 | 204", "f"),
        ("e#5 f#5 g#6 h#5 | 204", "e? f? g h"),
        ("e#5 | e#5", "e?"),
        ("e#5 | e#5 10s | e#5 f#6 | 204", "e? f"),
        ("e#5 f#6 | e#5 f#6", "e? f"),
        ("a | a", "a a?"),
    ],
)
async def test_from_a_saved_id(responses, expected, consumer, autojump_clock):
    server = serve(responses)
    assert await outcome(server, last_event_id="5", **consumer) == expected
    assert len(server.requests) == responses.count("|") + 1


@pytest.mark.parametrize("size", [0, 1, 100])
@pytest.mark.parametrize("end", ["", "cut"])
async def test_a_server_that_ignores_the_id_repeats_nothing(size, end, autojump_clock):
    greeting = " ".join(f"hi{n}" for n in range(size))
    server = serve(f"{greeting} a#1 b#2 {end} | {greeting} a#1 b#2")
    assert (await outcome(server)).split() == [*greeting.split(), "a", "b"]


@pytest.mark.parametrize("seconds", [1.5, 3])
async def test_a_long_poll_is_timed_whole_behind_a_full_buffer(seconds, autojump_clock):
    server = serve("hi a#1 |" + f"hi {seconds}s |" * 3 + "b#2 | 204")
    assert await outcome(server, pause=100, buffer=1) == "hi a hi? hi? hi? b"


async def test_starting_over_names_the_remedies(autojump_clock):
    _, error = await receive_all(serve("a#1 | b#1"), params={"key": "secret"})
    assert isinstance(error, StartedOver)
    assert isinstance(error, ConnectionLost)
    assert "reconnect=True" in str(error)
    assert "reconnect=False" in str(error)
    assert "secret" not in str(error)


async def test_a_browser_follows_a_new_numbering_and_forgets_the_old(autojump_clock, caplog):
    server = serve("a#1 b#2 | c#1 cut | b#2 cut | c#1 b#2 d#3 | 204")
    assert await outcome(server, reconnect=True) == "a b c b d"
    assert caplog.text.count("started over") == 1


async def test_repeats_are_counted_and_do_not_move_the_id_back(autojump_clock):
    server = serve("a#1 b#2 c#3 cut | a#1 b#2 cut | c#3 d#4 | 204")
    async with stream_from(server) as stream:
        assert [event.data async for event in stream] == list("abcd")
        assert stream.statistics().events_skipped == 3
    assert sent_ids(server) == [None, "3", "3", "4"]


async def test_a_second_run_is_hung_up_on_after_two_seconds(autojump_clock):
    server = serve("a#1 9s b#2 | a#1 9s b#2")
    await outcome(server)
    assert server.requests[1].hung_up_at - server.requests[1].time == pytest.approx(2)


@pytest.mark.parametrize(
    ("responses", "options", "seconds"),
    [
        ("hi a#1 | hi 99s", {}, 2),
        ("hi a#1 cut | hi 99s", {}, 1),
        ("hi a#1 | hi b#2 99s", {}, 0),
        ("hi a#1 | b#2 | hi 99s", {}, 0),
        ("hi a#1 | hi 99s", {"reconnect": True}, 0),
    ],
)
async def test_how_long_a_possible_repeat_is_held(responses, options, seconds, autojump_clock):
    server = serve(responses)
    async with stream_from(server, **options) as stream:
        while not (await stream.receive()).redelivered:
            pass
        assert trio.current_time() - server.requests[-1].time == pytest.approx(seconds)


async def test_a_paced_feed_is_not_backed_off_from(autojump_clock):
    server = serve("a#1 |" + "retry:1000 |" * 12 + "204")
    await outcome(server)
    assert all(b.time - a.time <= 1.2 for a, b in itertools.pairwise(server.requests))


@pytest.mark.parametrize("opening", [["ping"] * 200, ["x" * 2**21] * 5], ids=["many", "large"])
async def test_a_long_greeting_is_no_sign_of_starting_over(opening, autojump_clock):
    greeting = [Event(data) for data in opening]
    server = ScriptedServer([*greeting, *script("a#1")], [*greeting, *script("b#2")], script("204"))
    assert (await outcome(server)).split() == [*opening, "a", *words(opening, "?"), "b"]


async def test_ids_are_plain_strings(autojump_clock):
    events, _ = await receive_all(serve("a#1 t cut | t u b#2 | 204"))
    assert [(type(event.id), event.id) for event in events] == [(str, id) for id in "11112"]


# Unterminated events.

FRAGMENT = "id: 2\ndata: b"


@pytest.mark.parametrize(
    ("later", "options"),
    [
        ([], {"reconnect": False}),
        ([[]], {}),
        ([script("204")], {}),
        ([[FRAGMENT]], {}),
        ([[*script("a#1"), FRAGMENT]], {}),
    ],
    ids=["never", "nothing more", "204", "sent again", "a second run"],
)
async def test_an_unterminated_event_carries_the_id_before_it(later, options, autojump_clock):
    server = ScriptedServer([*script("a#1"), FRAGMENT], *later)
    events = [Event("a", id="1"), Event("b", id="1", unterminated=True)]
    assert await receive_all(server, **options) == (events, None)
    assert sent_ids(server) == [None, *["1"] * len(later)]


async def test_an_unterminated_event_gives_way_to_the_whole_one(autojump_clock):
    server = ScriptedServer([*script("a#1"), FRAGMENT], script("bcd#2"), script("204"))
    assert await outcome(server) == "a bcd"


async def test_an_unterminated_event_that_may_be_a_repeat_is_marked(autojump_clock):
    server = ScriptedServer(script("a#1 b#2"), [FRAGMENT], [FRAGMENT])
    assert await outcome(server) == "a b b?"


async def test_a_replay_that_ends_inside_an_old_event_is_asked_for_again(autojump_clock):
    partial = [*script("a#1"), FRAGMENT]
    server = ScriptedServer(script("a#1 b#2 c#3"), partial, script("d#4"), script("204"))
    assert await outcome(server) == "a b c d"


# The limits of the memory.


@BOTH_MODES
@pytest.mark.parametrize(
    ("count", "start"), [(FIRST + LAST, 0), (3000, 3000 - LAST)], ids=["everything", "a window"]
)
async def test_the_longest_replays_that_are_remembered(count, start, reconnect, autojump_clock):
    server = ScriptedServer(
        [whole(numbered(0, count)), Cut()], [whole(numbered(start, count + 1))], script("204")
    )
    assert (await outcome(server, reconnect=reconnect)).split() == words(range(count + 1))


async def test_a_window_that_starts_at_a_forgotten_event_looks_new(autojump_clock):
    window = range(3000 - LAST - 1, 3000)
    server = ScriptedServer(
        [whole(numbered(0, 3000)), Cut()], [whole(numbered(window.start, 3000))], script("204")
    )
    assert (await outcome(server)).split() == words([*range(3000), *window])


@pytest.mark.parametrize("ping", [[], ["ping"]], ids=["plain", "with a ping that is not replayed"])
@pytest.mark.parametrize(("end", "error"), [([], []), ([Cut()], ["StartedOver"])])
async def test_a_replay_that_outruns_the_memory_is_not_delivered(end, error, ping, autojump_clock):
    count = FIRST + LAST + 1
    first = whole(numbered(0, 1), map(Event, ping), numbered(1, count))
    server = ScriptedServer([first, *end], [whole(numbered(0, count + 1))])
    assert (await outcome(server)).split() == ["0", *ping, *words(range(1, count)), *error]


async def test_a_feed_that_outruns_the_memory_raises(autojump_clock):
    parts = [(0, 1), (0, 2000), (0, 2001)]
    server = ScriptedServer(*([whole(numbered(*part))] for part in parts))
    assert (await outcome(server)).split() == [*words(range(2000)), "StartedOver"]


async def test_a_browser_marks_the_forgotten_part_of_a_replay(autojump_clock):
    server = ScriptedServer([whole(numbered(0, 2000))], [whole(numbered(0, 2001))], script("204"))
    expected = [*words(range(2000)), *words(range(FIRST, 2000 - LAST), "?"), "2000"]
    assert (await outcome(server, reconnect=True)).split() == expected


@pytest.mark.parametrize("id", ["#{}", ""], ids=["unique ids", "sparse ids"])
async def test_a_snapshot_is_no_replay_of_a_long_stream(id, autojump_clock):
    first = script("s#s " + " ".join(f"x{n}{id.format(n)}" for n in range(2000)) + " y#y")
    server = ScriptedServer([whole(first)], script("s#s z#z"), script("204"))
    assert (await outcome(server)).split()[2001:] == ["y", "z"]


@BOTH_MODES
@pytest.mark.parametrize("data", ["x{}", "x"], ids=["distinct", "all alike"])
@pytest.mark.parametrize(
    ("first", "second"),
    [("a#1 b#2 {}", "{}"), ("a#1 b#2 {}", "b#2 {}"), ("{} a#1 b#2", "{} a#1 b#2")],
    ids=["after the id", "at the id", "before the first id"],
)
async def test_a_forgotten_run_without_ids_is_marked(
    first, second, data, reconnect, autojump_clock
):
    run = " ".join(data.format(n) for n in range(2000))
    server = ScriptedServer(
        [whole(script(first.format(run))), Cut()],
        [whole(script(second.format(run) + " c#3"))],
        script("204"),
    )
    seen = (await outcome(server, reconnect=reconnect)).split()
    assert [word for word in seen[2002:] if not word.endswith("?")] == ["c"]


# Any server, cut anywhere.


@st.composite
def logs(draw):
    """What a server has to send: pairs of data and an id, which may be None."""
    style = draw(st.sampled_from(["unique", "shared", "sparse"]))
    payloads = draw(st.sampled_from(["x", "xy", "xyz", None]))
    log, id = [], 0
    for n in range(draw(st.integers(1, 12))):
        is_new = style == "unique" or draw(st.booleans())
        id += is_new
        data = draw(st.sampled_from(payloads)) if payloads else f"e{n}"
        log.append((data, str(id) if is_new or style == "shared" else None))
    return log


class LogServer:
    """Sends a log, and breaks off each response as the next of `faults` says."""

    def __init__(self, log, kind, greets, faults):
        self.log, self.kind, self.greets, self.faults = log, kind, greets, iter(faults)
        self.sent = 0  # How much of the log has gone out whole.

    def __call__(self, request):
        fault, amount = next(self.faults, (None, 0))
        if not fault and self.sent == len(self.log):
            return [Status(204)]
        start = self.start(request.headers.get("last-event-id"))
        blocks = script(" ".join(f"{data}#{id}" if id else data for data, id in self.log[start:]))
        body = "".join(blocks)
        if fault == "cut":
            body = body[: amount % (len(body) + 1)]
        elif fault:  # A server that ends cleanly has first sent something new, if it has any.
            body = "".join(blocks[: (stop := self.sent - start + 1 + amount % 3)])
            if fault == "end inside an event":
                body += "".join(blocks[stop : stop + 1])[:-1][: amount % 20]
        self.sent = max(self.sent, start + body.count("\n\n"))
        steps = [*script("hello" * self.greets), body[: amount % 50], body[amount % 50 :]]
        return [*steps, Cut()] if fault == "cut" else steps

    def start(self, last_id):
        if last_id is None or self.kind == "all":
            return 0
        ids = [id for _, id in self.log]
        if self.kind == "after" and ids.count(last_id) == 1:
            return ids.index(last_id) + 1
        # After a shared id there is no right place but its first event.
        return max(ids.index(last_id) - (self.kind if isinstance(self.kind, int) else 0), 0)


def possible_counts(events, log):
    """How much of `log` `events` can be, in order, if each marked event may also be a repeat."""
    counts = {0}
    for event in events:
        new = {n + 1 for n in counts if n < len(log) and log[n][0] == event.data}
        old = {n for n in counts if any(data == event.data for data, _ in log[:n])}
        counts = new | old if event.redelivered else new
    return counts


FAULTS = st.tuples(
    st.sampled_from(["cut", "cut", "end", "end inside an event"]), st.integers(0, 200)
)


@settings(max_examples=examples(200))
@given(
    log=logs(),
    kind=st.sampled_from(["after", "at", 1, 2, 5, "all"]),  # A number is the size of a window.
    greets=st.booleans(),
    faults=st.lists(FAULTS, max_size=8),
    reconnect=st.sampled_from([None, True]),
    consumer=st.sampled_from([{}, {"late": 100}, {"pause": 5, "buffer": 1}]),
)
def test_nothing_is_lost_and_nothing_comes_twice_unmarked(
    log, kind, greets, faults, reconnect, consumer
):
    origin = LogServer(log, kind, greets, faults)
    server = ScriptedServer(origin)

    async def main():
        return await receive_all(server, reconnect=reconnect, **consumer)

    events, error = trio.run(main, clock=MockClock(autojump_threshold=0))
    assert not any(event.unterminated for event in events[:-1])
    assert all(event.redelivered for event in events[1:] if event.data == "hello")
    events = [event for event in events if event.data != "hello" and not event.unterminated]
    counts = possible_counts(events, log)
    assert origin.sent in counts
    assert not error or (reconnect, type(error)) == (None, ConnectionLost)
    # The default mode stops early with no id to resume from, or if all news looked like a greeting.
    has_id = any(id for _, id in log[: origin.sent])
    like_a_greeting = log[0][1] is None and log[0] in log[1:] and kind == "after"
    if reconnect or (has_id and not like_a_greeting):
        assert origin.sent == len(log)
