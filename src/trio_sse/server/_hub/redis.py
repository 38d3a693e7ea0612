"""The store on Redis Streams. hub.lua holds its logic; this holds its two connections.

History is read from a stream per topic. Live events come by Pub/Sub from the same script that
stores them: in order across topics, and only for the topics that this process watches. A beat
every second, answered on the same connection, shows that nothing has been missed.

The connections are used directly, because coredis's client would send a publish again after a
cut, and its pool loses a place whenever a connection breaks.
"""

import contextlib
import hashlib
import math
import re
from collections import Counter
from collections.abc import AsyncIterator, Collection
from importlib.resources import files
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

import trio

try:
    import coredis
    from coredis.exceptions import NoScriptError, RedisError
except ImportError as error:
    raise ImportError("a hub on Redis needs coredis: install trio-sse's `redis` extra") from error

from ..._http.backoff import Reconnect, delay
from ..._wire.frames import failure
from ..._wire.log import logger
from .._producer import FAILED, first_leaf
from .errors import HubUnavailable, TopicFinished
from .store import (
    MAX_HISTORY_SIZE,
    PAGE_EVENTS,
    PAGE_SIZE,
    Draft,
    Entry,
    Listener,
    Page,
    Position,
    TopicPage,
    new_epoch,
)

_SCRIPT = files(__package__).joinpath("hub.lua").read_bytes()
_SCRIPT_HASH = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest()
_BACK_OFF = Reconnect(initial_delay=0.05, max_delay=1)
_BEAT = 1.0
_PATIENCE = 5  # Beats without an answer before reconnecting; seconds that a publish waits for that.
_RUN_DIED = failure("the process that was producing this stream went away")
_BROKEN = (RedisError, OSError, ReferenceError, trio.TooSlowError)


class _Pool(coredis.ConnectionPool[Any]):
    """A connection that fails to open leaves its memory streams unclosed, and they warn."""

    @contextlib.asynccontextmanager
    async def tidily(self) -> AsyncIterator[Self]:
        with contextlib.ExitStack() as self._leftovers:
            async with self:
                yield self

    async def _construct_connection(self) -> Any:
        connection = await super()._construct_connection()
        for part in vars(connection).values():
            if type(part).__name__.startswith("MemoryObject"):
                self._leftovers.callback(part.close)
        return connection


class RedisStore:
    def __init__(
        self, url: str, listener: Listener, history: int | None, ttl: float | None, prefix: str
    ) -> None:
        history, ttl = history or 1000, ttl or 3600
        parts = urlsplit(url)
        if parts.scheme not in ("redis", "rediss", "valkey", "valkeys", "unix"):
            raise ValueError("a hub's URL must start with redis://, rediss:// or unix://")
        self._url = re.sub("^valkey", "redis", url)
        self._where = parts.netloc.rpartition("@")[2] or parts.path
        self._listener = listener
        self._keys = f"{prefix}:v1:"
        # Channels, unlike keys, are shared by all databases.
        self._channels = f"{self._keys}{self._pool().connection_kwargs.get('db') or 0}:"
        self._beats = f"{self._channels}beat:{new_epoch()}"
        self._limits = history, math.ceil(ttl * 1000), MAX_HISTORY_SIZE
        self._fresh_epoch = new_epoch()
        self._known = Position("", 0)  # The newest that this process has seen.
        self._watched: set[str] = set()
        self._unconfirmed: Counter[str] = Counter()  # SUBSCRIBEs that are not yet answered.
        self._claimed: set[str] = set()
        self._commands: Any = None
        self._pushes: Any = None
        self._beats_without_push = self._beats_without_answer = 0
        self._closed = False
        self._changed = trio.lowlevel.ParkingLot()

    def newest(self) -> None:
        return None

    async def append(
        self, topics: tuple[str, ...], drafts: list[Draft], *, keep_all: bool
    ) -> Position:
        flags = int(drafts[-1].done), int(keep_all), len(topics)
        bodies = (draft.body for draft in drafts)
        answer = await self._write("append", *flags, *map(_key, topics), *bodies)
        if isinstance(answer, int):
            raise TopicFinished(topics[answer - 1])
        return self._note(answer)

    async def latest(self, topics: Collection[str]) -> Page:
        return await self._read(topics, "latest")

    async def read(self, topics: Collection[str], after: int | None) -> Page:
        return await self._read(topics, "" if after is None else after)

    async def _read(self, topics: Collection[str], after: int | str) -> Page:
        limits = after, PAGE_EVENTS, PAGE_SIZE
        while True:
            while not self._commands or any(topic in self._unconfirmed for topic in topics):
                await self._changed.park()
            try:
                id, pages = await self._call("read", *limits, *map(_key, topics))
            except _BROKEN:
                await trio.sleep(0.1)
            else:
                newest = self._note(id)
                named = zip(topics, pages, strict=True)
                return Page(newest, {t: _topic_page(t, newest.epoch, *page) for t, page in named})

    def watch(self, topic: str) -> None:
        self._watched.add(topic)
        if self._pushes:
            self._unconfirmed[topic] += 1
            self._send(b"SUBSCRIBE", topic)

    def unwatch(self, topic: str) -> None:
        self._watched.discard(topic)
        if self._pushes:
            self._send(b"UNSUBSCRIBE", topic)

    async def claim(self, topic: str) -> None:
        if not await self._write("claim", _key(topic)):
            raise TopicFinished(topic)
        self._claimed.add(topic)

    def release(self, topic: str) -> None:
        self._claimed.discard(topic)

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        """Stay connected. Only a failure of the first connection is raised."""
        waits, started = 0, False
        try:
            while True:
                try:
                    async with self._pool().tidily() as pool, trio.open_nursery() as nursery:
                        with trio.fail_after(_PATIENCE):
                            run_id = await self._connect(pool)
                        nursery.start_soon(self._listen, self._pushes)
                        if not started:
                            task_status.started()
                        waits, started = 0, True
                        await self._beat(run_id)
                except* _BROKEN as group:
                    problem = self._unavailable(first_leaf(group))
                # coredis reports a cancelled attempt to connect as one that failed.
                await trio.lowlevel.checkpoint_if_cancelled()
                if not started:
                    raise problem
                if not waits:
                    logger.warning("%s; reconnecting", problem.summary)
                await trio.sleep(delay(_BACK_OFF, waits, None, None))
                waits += 1
        finally:
            self._closed = True
            self._commands = self._pushes = None

    def _pool(self) -> Any:
        return _Pool.from_url(self._url, decode_components=True)

    async def _connect(self, pool: Any) -> str:
        commands, pushes = await pool.get_connection(), await pool.get_connection()
        info = await commands.create_request(b"INFO", b"server", decode=False)
        run_id = re.findall(r"run_id:(\w+)", str(info))[0]
        self._note(await self._call("hello", run_id, *self._known, connection=commands))
        pushes.send_command(b"SUBSCRIBE", self._beats)
        self._commands, self._pushes, self._beats_without_push = commands, pushes, 0
        self._unconfirmed.clear()
        for topic in self._watched:
            self.watch(topic)
        self._changed.unpark_all()
        return str(run_id)

    async def _beat(self, run_id: str) -> None:
        try:
            # Either connection can fall silent alone, while others' events keep coming.
            while max(self._beats_without_push, self._beats_without_answer) < _PATIENCE:
                self._beats_without_push += 1
                self._beats_without_answer += 1
                runs = map(_key, self._claimed)
                with trio.move_on_after(_BEAT) as beat:
                    await self._call("beat", self._beats, run_id, _RUN_DIED, FAILED, *runs)
                await trio.sleep_until(beat.deadline)
            raise trio.TooSlowError("it stopped answering")
        finally:
            self._commands = self._pushes = None
            self._listener.on_break()

    async def _listen(self, pushes: Any) -> None:
        async with contextlib.aclosing(pushes.push_messages) as messages:
            async for kind, channel, message in messages:
                topic = unquote(channel.decode().removeprefix(f"{self._channels}topic:"))
                if kind == b"subscribe" and topic in self._unconfirmed:
                    self._unconfirmed[topic] -= 1
                    if not self._unconfirmed[topic]:
                        del self._unconfirmed[topic]
                        self._changed.unpark_all()
                elif kind == b"message":
                    self._beats_without_push = 0
                    id, *rest = message.split(b" ", 2)
                    position = self._note(id)
                    if rest:
                        draft = Draft(rest[1], rest[0] == b"1")
                        self._listener.on_entry(Entry.of(topic, position, draft))
                    else:
                        self._listener.on_progress(position)

    def _note(self, id: bytes) -> Position:
        position = Position.parse(id.decode())
        assert position
        if position.epoch != self._known.epoch:  # Redis has lost its data.
            self._known, self._fresh_epoch = position, new_epoch()
            self._listener.on_break()
        self._known = max(self._known, position)
        return position

    def _send(self, command: bytes, topic: str) -> None:
        with contextlib.suppress(*_BROKEN):  # Then it is about to be sent on a new connection.
            self._pushes.send_command(command, f"{self._channels}topic:{_key(topic)}")

    async def _write(self, operation: str, *arguments: object) -> Any:
        """Wait a while for a connection, but once sent, never send again."""
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            if not (self._commands and self._commands.usable):
                with trio.fail_after(0 if self._closed else _PATIENCE):
                    while not (self._commands and self._commands.usable):
                        await self._changed.park()
            return await self._call(operation, *arguments)
        except _BROKEN as error:
            raise self._unavailable(error) from error

    async def _call(self, operation: str, *arguments: object, connection: Any = None) -> Any:
        request = (connection or self._commands).create_request
        arguments = (
            0,
            self._keys,
            operation,
            self._fresh_epoch,
            *self._limits,
            self._channels,
            *arguments,
        )
        try:
            answer = await request(b"EVALSHA", _SCRIPT_HASH, *arguments, decode=False)
        except NoScriptError:
            answer = await request(b"EVAL", _SCRIPT, *arguments, decode=False)
        self._beats_without_answer = 0
        return answer

    def _unavailable(self, error: BaseException) -> HubUnavailable:
        reason = str(error) or "it did not answer in time"
        return HubUnavailable(f"Redis at {self._where} failed: {reason}; check that it is up")


def _key(topic: str) -> str:
    """Escaped, so that no name reads as a pattern, a hash tag or a control character."""
    return quote(topic, safe=":/")


def _topic_page(
    topic: str, epoch: str, found: list[bytes], more: int, floor: bytes, trimmed: int, done: bytes
) -> TopicPage:
    entries = [
        Entry.of(topic, Position(epoch, int(number)), Draft(body, number == done))
        for number, body in zip(found[::2], found[1::2], strict=True)
    ]
    return TopicPage(entries, bool(more), int(floor), bool(trimmed), int(done) or None)
