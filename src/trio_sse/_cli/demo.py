"""Stream an answer on loopback to three consumers, and hang up in the middle."""

import argparse
import collections
import functools

import attrs
import trio

from .. import Event, Flow, Subscription, delta, open_client, open_stream
from ..server import EventResponse, Request, Sender, serve

_TEXT = """
One task reads this answer from a real socket and hands each event to every consumer.
Any of them may leave without disturbing the others. When the last one hangs up, the
connection closes at once, so the origin stops working. That is about to happen: nobody
will read the rest of this answer, and so the origin will never have to send it, which
with a language model at the other end means that nobody will have to pay for it either.
"""
_ANSWER = _TEXT.split()
_WORDS_SHOWN = 45
_WORDS_BEFORE_LEAVING = 5


@attrs.define
class _Origin:
    words_sent: int = 0
    closed_at: float = 0.0
    closed: trio.Event = attrs.Factory(trio.Event)

    async def route(self, request: Request) -> EventResponse:
        return EventResponse(self._answer)

    async def _answer(self, send: Sender) -> dict[str, str]:
        try:
            for word in _ANSWER:
                await send.send(delta(f"{word} "))
                self.words_sent += 1
                await trio.sleep(0.05)
            return {"finish_reason": "stop"}
        finally:  # A hang-up cancels the producer.
            self.closed_at = trio.current_time()
            self.closed.set()


@attrs.define
class _Counter:
    counts: collections.Counter[str] = attrs.Factory(collections.Counter)

    def absorb(self, event: Event) -> Flow:
        self.counts[event.event] += 1
        return Flow.Stop if self.counts.total() == _WORDS_SHOWN - 10 else Flow.Continue


async def _read_words(events: Subscription, count: int, show: bool, hang_ups: list[float]) -> None:
    async with events:
        for _ in range(count):
            word = (await events.receive()).json()["text"]
            if show:
                print(word, end="\n  " if word.endswith(". ") else "", flush=True)
        hang_ups.append(trio.current_time())


async def _demo() -> None:
    origin, counter, hang_ups = _Origin(), _Counter(), list[float]()
    async with trio.open_nursery() as servers, open_client(trust_env=False) as client:
        url = await servers.start(functools.partial(serve, origin.route, port=0))
        print(f"Reading {url} with three consumers. The live view:\n\n  ", end="")

        async with open_stream(url, client=client) as stream:
            early, live = stream.subscribe("delta"), stream.subscribe("delta")
            async with trio.open_nursery() as consumers:
                consumers.start_soon(_read_words, early, _WORDS_BEFORE_LEAVING, False, hang_ups)
                consumers.start_soon(_read_words, live, _WORDS_SHOWN, True, hang_ups)
                await stream.drain(counter)  # It subscribes before those tasks can start.
            await origin.closed.wait()  # Still inside the block: the hang-up did this.
        servers.cancel_scope.cancel()

    delay = origin.closed_at - hang_ups[-1]
    print(
        f"\n\nearly leaver  closed its subscription after {_WORDS_BEFORE_LEAVING} events\n"
        f"counter       answered Flow.Stop after {counter.counts['delta']} events\n"
        f"live view     hung up last, after {_WORDS_SHOWN} events\n"
        f"origin        saw the connection close {delay * 1000:.1f} ms "
        f"later, having sent {origin.words_sent} of {len(_ANSWER)} words"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The demo has no options."""


def run(arguments: argparse.Namespace) -> int:
    trio.run(_demo)
    return 0
