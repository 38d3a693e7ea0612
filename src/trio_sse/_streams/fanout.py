"""The sink that copies each read's events to every consumer, and stops when they are gone."""

from typing import Literal, NoReturn, get_args

import attrs
import trio

from .._wire.event import Event
from .._wire.reader import CONTINUE, STOP, Flow
from .errors import SlowConsumer, log_unreceived
from .mailbox import DEFAULT_BUFFER, Mailbox, Meter, weigh

Overflow = Literal["wait", "drop_oldest", "disconnect"]

# How long the reader pauses for a consumer that may lose events but is still taking them.
_GRACE = 0.1


@attrs.define(eq=False)
class Consumer:
    mailbox: Mailbox[Event]
    names: frozenset[str]
    overflow: Overflow
    dropped: int = 0


class Fanout(Meter):
    def __init__(self) -> None:
        super().__init__()
        self.consumers: list[Consumer] = []
        self.crowded = False
        self.hung_up = False
        self.direct: bool | None = None  # Whether the stream is read without subscriptions.
        self.events_dropped = 0
        self.reader_scope = trio.CancelScope()
        self.wanted = False
        self._receiving: list[Consumer] = []  # The consumers that were not disconnected.
        self._changed = trio.lowlevel.ParkingLot()
        self._ended = False
        self._failure: Exception | None = None
        self._failure_seen = False

    # The reader's side.

    async def wait_wanted(self) -> None:
        while not self.wanted:
            await self._changed.park()

    def absorb(self, event: Event) -> Flow:
        return self.absorb_all([event])

    def absorb_all(self, events: list[Event]) -> Flow:
        whole_size = self.measure(events)
        for consumer in self._receiving:
            batch, size = events, whole_size
            if names := consumer.names:
                if not (batch := [event for event in events if event.event in names]):
                    continue
                size = weigh(batch)
            if consumer.overflow != "wait" and not self._overflow(consumer, len(batch)):
                continue
            if consumer.mailbox.put(batch, size):
                self.crowded = True
        return CONTINUE if self._receiving else STOP

    async def make_room(self, size: int, *, in_hand: bool) -> None:
        # A burst is read faster than even an idle consumer takes it, which is not being slow.
        deadline = trio.current_time() + _GRACE
        backlog = self._lossy_backlog()
        while backlog and trio.current_time() < deadline:
            await trio.lowlevel.checkpoint()
            await trio.lowlevel.checkpoint()
            backlog, before = self._lossy_backlog(), backlog
            if backlog >= before:
                break
        while any(c.overflow == "wait" and c.mailbox.full for c in self._receiving):
            await self._changed.park()
        self.crowded = False

    def end(self, failure: Exception | None, *, log_if_unseen: bool = True) -> None:
        self._failure_seen = not log_if_unseen
        self._ended = True
        self._failure = failure
        self._traceback = failure.__traceback__ if failure else None
        for consumer in self._receiving:
            self._end_mailbox(consumer.mailbox)
        if self.hung_up:
            self._log_unseen_failure()

    # The consumers' side.

    def direct_mailbox(self) -> Mailbox[Event]:
        """Return the stream's own mailbox, which joins the consumers at its first receive."""

        def on_demand() -> None:
            if self.direct is False:
                raise RuntimeError("this stream has subscriptions; receive from one of them")
            if not self.direct:
                self._join(Consumer(mailbox, frozenset(), "wait"))
                self.direct = True
            self._on_demand()

        mailbox: Mailbox[Event] = Mailbox(DEFAULT_BUFFER, on_demand)
        return mailbox

    def subscribe(self, names: tuple[str, ...], buffer: int, overflow: Overflow) -> Consumer:
        if self.direct and not self.hung_up:
            raise RuntimeError("this stream is read directly; use subscribe() for every consumer")
        if overflow not in get_args(Overflow):
            raise ValueError(f"overflow must be one of {get_args(Overflow)}, not {overflow!r}")
        if not buffer >= 1:
            raise ValueError("buffer must be at least 1")
        if not all(isinstance(name, str) for name in names):
            raise TypeError('event names must be strings, as in subscribe("delta", "done")')
        consumer = Consumer(Mailbox(buffer, self._on_demand), frozenset(names), overflow)
        self._join(consumer)
        self.direct = False
        return consumer

    def _join(self, consumer: Consumer) -> None:
        if self.hung_up:
            raise trio.ClosedResourceError("the stream is closed: its last consumer has left")
        self.consumers.append(consumer)
        self._receiving.append(consumer)
        if self._ended:
            self._end_mailbox(consumer.mailbox)

    def leave(self, consumer: Consumer) -> None:
        consumer.mailbox.close()
        if consumer in self.consumers:
            self.consumers.remove(consumer)
            self._stop_sending_to(consumer)

    def close(self) -> None:
        for consumer in self.consumers:
            consumer.mailbox.close()
        self.consumers, self._receiving = [], []
        self._hang_up()

    def _on_demand(self) -> None:
        self.wanted = True
        self._changed.unpark_all()

    def _overflow(self, consumer: Consumer, incoming: int) -> bool:
        """Apply a lossy policy, and return whether the consumer gets the incoming events."""
        if consumer.overflow == "drop_oldest":
            dropped = consumer.mailbox.drop_oldest(incoming, weigh)
            consumer.dropped += dropped
            self.events_dropped += dropped
        elif consumer.mailbox.full:
            consumer.mailbox.end(_raise_slow_consumer)
            self._stop_sending_to(consumer)
            return False
        return True

    def _lossy_backlog(self) -> int:
        lossy = (c.mailbox for c in self._receiving if c.overflow != "wait")
        return sum(len(mailbox) for mailbox in lossy if mailbox.full)

    def _stop_sending_to(self, consumer: Consumer) -> None:
        # A new list, as `absorb_all` may be going through the old one.
        self._receiving = [other for other in self._receiving if other is not consumer]
        self._changed.unpark_all()
        if not self._receiving:
            self._hang_up()

    def _hang_up(self) -> None:
        self.hung_up = True
        # Flow.Stop alone would wait for the next event, and a silent server sends none.
        self.reader_scope.cancel()
        self._log_unseen_failure()

    def _end_mailbox(self, mailbox: Mailbox[Event]) -> None:
        mailbox.end(self._raise_failure if self._failure else None)

    def _raise_failure(self) -> NoReturn:
        assert self._failure
        self._failure_seen = True
        raise self._failure.with_traceback(self._traceback)

    def _log_unseen_failure(self) -> None:
        if self._failure and not self._failure_seen:
            self._failure_seen = True
            log_unreceived(self._failure)


def _raise_slow_consumer() -> NoReturn:
    raise SlowConsumer(
        "this consumer fell behind and was disconnected; receive faster, or subscribe with a "
        'larger buffer or with overflow="wait"'
    )
