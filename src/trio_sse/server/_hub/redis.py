"""The store on Redis Streams. hub.lua holds its logic; this holds its two connections.

History is read from a stream per topic. Live events come by Pub/Sub from the same script that
stores them: in order across topics, and only for the topics that this process watches. A beat
every second, answered on the same connection, shows that nothing has been missed.

Reads wait here and go in small batches, one at a time, so that a publish is never behind many.

The connections are used directly, because coredis's client would send a publish again after a
cut, and its pool loses a place whenever a connection breaks.
"""

import contextlib
import hashlib
import math
import re
from collections import OrderedDict
from collections.abc import Collection
from importlib.resources import files
from typing import Any
from urllib.parse import unquote

import trio

from ..._http.backoff import Reconnect, delay
from ..._wire.frames import failure
from ..._wire.log import logger
from .._producer import FAILED, first_leaf
from .errors import TopicFinished
from .redis_reads import Read, escaped
from .redis_server import BROKEN, NoScriptError, Server
from .store import (
    DEFAULT_HISTORY,
    DEFAULT_TTL,
    MAX_HISTORY_SIZE,
    PAGE_SIZE,
    Draft,
    Entry,
    Listener,
    Page,
    Position,
    new_epoch,
)

_SCRIPT = files(__package__).joinpath("hub.lua").read_bytes()
_SCRIPT_HASH = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest()
_BACK_OFF = Reconnect(initial_delay=0.05, max_delay=1)
_BEAT = 1.0
_PATIENCE = 5  # Beats without an answer before reconnecting; seconds that a publish waits for that.
_RUN_DIED = failure("the process that was producing this stream went away")
_BATCH_TOPICS, _BATCH_EVENTS = 256, 1024


class RedisStore:
    def __init__(
        self, url: str, listener: Listener, history: int | None, ttl: float | None, prefix: str
    ) -> None:
        self._server = Server(url)
        self._listener = listener
        self._keys = f"{prefix}:v1:"
        # Channels, unlike keys, are shared by all databases.
        self._channels = f"{self._keys}{self._server.database}:"
        self._beats = f"{self._channels}beat:{new_epoch()}"
        given = history or "", math.ceil(ttl * 1000) if ttl else ""
        self._limits = MAX_HISTORY_SIZE, *given, DEFAULT_HISTORY, DEFAULT_TTL * 1000
        self._fresh_epoch = new_epoch()
        self._run_id = ""
        self._known = Position("", 0)  # The newest that this process has seen.
        self._watched: set[str] = set()
        self._unsent: set[str] = set()  # Topics whose change in `_watched` Redis has yet to hear.
        self._unconfirmed = 0  # Subscriptions that Redis has yet to answer.
        self._reads: OrderedDict[Read, None] = OrderedDict()
        self._claimed: set[str] = set()
        self._commands: Any = None
        self._beats_without_push = self._beats_without_answer = 0
        self._closed = False
        self._connected = trio.lowlevel.ParkingLot()
        self._work = trio.lowlevel.ParkingLot()  # Only `_serve_reads` waits here.

    def is_connected(self) -> bool:
        return bool(self._commands and self._commands.usable)

    def newest(self) -> None:
        return None

    async def append(
        self, topics: tuple[str, ...], drafts: list[Draft], *, keep_all: bool
    ) -> Position:
        flags = int(drafts[-1].done), int(keep_all), len(topics)
        bodies = (draft.body for draft in drafts)
        answer = await self._write("append", *flags, *map(escaped, topics), *bodies)
        if isinstance(answer, int):
            raise TopicFinished(topics[answer - 1])
        return self._note(answer)

    async def latest(self, topics: Collection[str]) -> Page:
        return await self._read(topics, "latest")

    async def read(self, topics: Collection[str], after: int | None) -> Page:
        return await self._read(topics, "" if after is None else after)

    def watch(self, topic: str) -> None:
        if topic not in self._watched:
            self._toggle(topic)

    def unwatch(self, topic: str) -> None:
        if topic in self._watched:
            self._toggle(topic)

    async def claim(self, topic: str) -> None:
        if not await self._write("claim", escaped(topic)):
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
                    async with self._server.open_pool() as pool, trio.open_nursery() as nursery:
                        with trio.fail_after(_PATIENCE):
                            pushes = await self._connect(pool)
                        nursery.start_soon(self._listen, pushes)
                        nursery.start_soon(self._serve_reads, self._commands, pushes)
                        if not started:
                            task_status.started()
                        waits, started = 0, True
                        await self._beat()
                except* BROKEN as group:
                    problem = self._server.unavailable(first_leaf(group))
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
            self._commands = None

    async def _connect(self, pool: Any) -> Any:
        """Return the connection for Pub/Sub."""
        commands, pushes = await pool.get_connection(), await pool.get_connection()
        info = await commands.create_request(b"INFO", b"server", decode=False)
        self._run_id = re.findall(r"run_id:(\w+)", str(info))[0]
        self._note(await self._call(commands, "hello", self._beats, *self._known))
        pushes.send_command(b"SUBSCRIBE", self._beats)
        self._commands, self._beats_without_push = commands, 0
        self._unsent, self._unconfirmed = set(self._watched), 1
        self._connected.unpark_all()
        return pushes

    async def _beat(self) -> None:
        try:
            # Either connection can fall silent alone, while others' events keep coming.
            while max(self._beats_without_push, self._beats_without_answer) < _PATIENCE:
                self._beats_without_push += 1
                self._beats_without_answer += 1
                runs = map(escaped, self._claimed)
                with trio.move_on_after(_BEAT) as beat:
                    await self._call(self._commands, "beat", self._beats, _RUN_DIED, FAILED, *runs)
                await trio.sleep_until(beat.deadline)
            raise trio.TooSlowError("it stopped answering")
        finally:
            self._commands = None
            self._listener.on_break()

    async def _listen(self, pushes: Any) -> None:
        async with contextlib.aclosing(pushes.push_messages) as messages:
            async for kind, channel, message in messages:
                self._beats_without_push = 0
                if kind == b"subscribe":
                    self._unconfirmed -= 1
                    if not self._unconfirmed:
                        self._work.unpark()
                elif kind == b"message":
                    topic = unquote(channel.decode().removeprefix(f"{self._channels}topic:"))
                    id, *rest = message.split(b" ", 2)
                    position = self._note(id)
                    if rest:
                        draft = Draft(rest[1], rest[0] == b"1")
                        self._listener.on_entry(Entry.of(topic, position, draft))
                        await self._listener.wait_for_room()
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

    def _toggle(self, topic: str) -> None:
        self._watched ^= {topic}
        self._unsent ^= {topic}  # A change that is undone before it is sent is none.
        self._work.unpark()

    async def _read(self, topics: Collection[str], start: int | str) -> Page:
        while True:
            read = Read(tuple(topics), start)
            self._reads[read] = None
            self._work.unpark()
            try:
                await read.answered.wait()
            finally:
                self._reads.pop(read, None)
            if isinstance(read.answer, Page):
                return read.answer
            logger.warning("reading from Redis failed: %s; trying again", read.answer)
            await trio.sleep(_BEAT)

    async def _serve_reads(self, commands: Any, pushes: Any) -> None:
        """A read stays in line until it is answered, so the next connection takes it over."""
        while True:
            while not (self._reads or self._unsent):
                await self._work.park()
            batch = self._next_batch()
            # Subscribe first, or an event could fall between the page and the live feed.
            await self._update_subscriptions(pushes)
            if batch:
                arguments = [argument for read in batch for argument in read.arguments()]
                id, answers = await self._call(
                    commands, "read", _BATCH_EVENTS, PAGE_SIZE, *arguments
                )
                newest = self._note(id)
                for read, pages in zip(batch, answers, strict=False):
                    self._reads.pop(read, None)
                    read.resolve(newest, pages)

    def _next_batch(self) -> list[Read]:
        batch, topics = [], 0
        for read in self._reads:
            batch.append(read)
            if (topics := topics + len(read.topics)) >= _BATCH_TOPICS:
                break
        return batch

    async def _update_subscriptions(self, pushes: Any) -> None:
        changed, self._unsent = self._unsent, set()
        joined = changed & self._watched
        self._unconfirmed += len(joined)
        for command, topics in (b"SUBSCRIBE", joined), (b"UNSUBSCRIBE", changed - joined):
            if topics:
                channels = (f"{self._channels}topic:{escaped(topic)}" for topic in topics)
                pushes.send_command(command, *channels)
        while self._unconfirmed:
            await self._work.park()

    async def _write(self, operation: str, *arguments: object) -> Any:
        """Wait a while for a connection, but once sent, never send again."""
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            if not self.is_connected():
                with trio.fail_after(0 if self._closed else _PATIENCE):
                    while not self.is_connected():
                        await self._connected.park()
            return await self._call(self._commands, operation, *arguments)
        except BROKEN as error:
            raise self._server.unavailable(error) from error

    async def _call(self, connection: Any, operation: str, *arguments: object) -> Any:
        common = self._keys, self._channels, self._fresh_epoch, self._run_id, *self._limits
        arguments = 0, operation, *common, *arguments
        request = connection.create_request
        try:
            answer = await request(b"EVALSHA", _SCRIPT_HASH, *arguments, decode=False)
        except NoScriptError:
            answer = await request(b"EVAL", _SCRIPT, *arguments, decode=False)
        self._beats_without_answer = 0
        return answer
