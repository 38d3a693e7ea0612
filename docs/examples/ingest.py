"""Copy 500 feeds into SQLite, so that each event is stored once however the process dies.

The server has /token, 498 ordinary feeds under /feeds/, /prices, which resumes by `?since=`, and
/orders, which is NDJSON with a cursor in each line. Each resumes after the id that it is given;
for a server that may send older events again, give `events` a unique key.

Usage: python ingest.py SERVER_URL DATABASE
"""

import contextlib
import sqlite3
import sys

import httpx
import trio

import trio_sse

SCHEMA = """
pragma journal_mode = wal;
create table if not exists events (feed text, id text, data text);
create table if not exists positions (feed text primary key, id text);
"""


class ExpiringToken(httpx.Auth):
    """Gets a new token when the server refuses one: once, however many feeds notice."""

    def __init__(self, client, url):
        self.client, self.url = client, url
        self.token, self.lock = None, trio.Lock()

    async def other_than(self, stale):
        async with self.lock:
            if self.token == stale:
                self.token = (await self.client.post(self.url)).raise_for_status().text
            return self.token

    async def async_auth_flow(self, request):
        token = self.token or await self.other_than(None)
        request.headers["authorization"] = f"Bearer {token}"
        if (yield request).status_code == 401:
            request.headers["authorization"] = f"Bearer {await self.other_than(token)}"
            yield request


def sources_for(server, auth, positions):
    def source(feed, **options):
        options |= {"auth": auth, "reconnect": True, "idle_timeout": 90}
        return trio_sse.Source(f"{server}/{feed}", last_event_id=positions.get(feed), **options)

    return {
        **{f"feeds/{n}": source(f"feeds/{n}") for n in range(498)},
        "prices": source("prices", resume=lambda id: source("prices", params={"since": id})),
        "orders": source(
            "orders",
            cursor=lambda event: event.json()["cursor"],
            resume=lambda id: source("orders", params={"after": id}),
        ),
    }


def save(database, batch):
    rows = [(feed, event.id, event.data) for feed, event in batch]
    with database:  # One transaction, so the positions never disagree with the events.
        database.executemany("insert into events values (?, ?, ?)", rows)
        positions = {feed: id for feed, id, _ in rows}
        database.executemany("replace into positions values (?, ?)", positions.items())


async def main(server, path):
    with contextlib.closing(sqlite3.connect(path, check_same_thread=False)) as database:
        database.executescript(SCHEMA)
        positions = dict(database.execute("select feed, id from positions"))
        async with (
            trio_sse.open_client() as client,
            trio_sse.open_streams(
                sources_for(server, ExpiringToken(client, f"{server}/token"), positions),
                client=client,
                on_end=lambda feed: print(feed, "ended"),
                on_error=lambda feed, error: print(feed, "failed:", error),
            ) as feeds,
        ):
            with contextlib.suppress(trio.EndOfChannel):
                while True:
                    batch = await feeds.receive_batch(1000, within=0.1)
                    await trio.to_thread.run_sync(save, database, batch)


trio.run(main, *sys.argv[1:])
