"""The hub on a Redis that evicts, fills up, limits its users or speaks TLS."""

import re
import traceback

import pytest
import trio

from tests.server.conftest import wait_while
from tests.server.hubs import publish, take
from tests.support import ROOT, free_port
from trio_sse import Event
from trio_sse.server import HubUnavailable, open_hub


def user_url(redis, rights):
    assert redis.ask(f"ACL SETUSER hub on >secret ~trio_sse:* +@all {rights}") == "+OK\r\n"
    return redis.url.replace("//", "//hub:secret@")


@pytest.mark.parametrize("evicted", ["topic:a", "events:a", "topic:a events:a"])
@pytest.mark.parametrize("then_published", [[], ["3"]])
async def test_an_evicted_key_is_a_gap(evicted, then_published, redis):
    async with open_hub(redis.url) as hub:
        first, _ = await publish(hub, "a", 1, 2)
        for key in evicted.split():
            redis.ask(f"DEL trio_sse:v1:{key}")
        await publish(hub, "a", *then_published)
        for start in first, None:
            async with hub.subscribe("a", last_event_id=start, replay=True) as events:
                assert await take(events, 1 + len(then_published)) == ["gap", *then_published]
        async with hub.subscribe("untouched", last_event_id=first) as events:
            await publish(hub, "untouched", "no gap")
            assert await take(events, 1) == ["no gap"]


async def test_volatile_lru_is_a_gap(redis):
    async with open_hub(redis.url) as hub:
        first, _ = await publish(hub, "a", 1, 2)
        redis.ask("CONFIG SET maxmemory-policy volatile-lru maxmemory 1")
        await wait_while(
            lambda: any(key.endswith(("topic:a", "events:a")) for key in redis.key_names())
        )
        redis.ask("CONFIG SET maxmemory 0")
        async with hub.subscribe("a", last_event_id=first) as events:
            await publish(hub, "a", 3)
            assert await take(events, 2) == ["gap", "3"]


async def test_a_full_redis_is_still_read_and_publish_says_that_it_is_full(redis):
    async with open_hub(redis.url) as hub:
        await publish(hub, "a", 1)
        redis.ask("CONFIG SET maxmemory 1")
        async with open_hub(redis.url) as other, other.subscribe("a", replay=True) as events:
            assert await take(events, 1) == ["1"]
            with pytest.raises(HubUnavailable, match="it is full"):
                await publish(other, "a", "refused")
            redis.ask("CONFIG SET maxmemory 0")
            await publish(hub, "a", 2)
            assert await take(events, 1) == ["2"]


@pytest.mark.parametrize(
    ("rights", "missing"),
    [
        ("resetchannels", "PUBLISH on trio_sse:v1:0:"),
        ("&trio_sse:* -subscribe", "SUBSCRIBE"),
        ("&trio_sse:* -xtrim", "XTRIM"),
        ("&trio_sse:* -info", "'info'"),
    ],
)
async def test_open_hub_names_a_missing_right(rights, missing, redis):
    with pytest.raises(HubUnavailable, match=f"{missing}.*grant that right"):
        async with open_hub(user_url(redis, rights)):
            pass


async def test_the_documented_rights_are_enough_and_losing_one_does_no_damage(redis):
    manual = (ROOT / "docs" / "deployment.md").read_text()
    rights = re.search(r"ACL SETUSER hub on >PASSWORD (.*)", manual)[1]
    url, ids = user_url(redis, f"-@all {rights}"), []
    async with open_hub(url, history=2) as hub, hub.subscribe("a") as events:
        for command in re.findall(r"\+(\w+)", rights):
            redis.ask(f"ACL SETUSER hub -{command}")
            try:
                ids += await publish(hub, "a", command)
                stored = [command]
            except HubUnavailable:
                stored = []
            redis.ask(f"ACL SETUSER hub +{command}")
            async with open_hub(url, history=2) as other:
                before = ids[-1] if ids else None
                ids += await publish(other, "a", "next")
                async with other.subscribe("a", last_event_id=before, replay=True) as again:
                    assert await take(again, 1) == ["next"]
            assert await take(events, len(stored) + 1) == [*stored, "next"]
    assert len(set(ids)) == len(ids)


async def test_a_script_that_fails_after_writing_gives_no_id_twice(redis):
    async with open_hub(redis.url) as hub:
        await publish(hub, "b", 1)
        redis.ask("XSETID trio_sse:v1:events:b 9000000000000000-0")  # Now XADD fails there.
        with pytest.raises(HubUnavailable):
            await hub.publish(["a", "b"], Event("doubtful"))
        (last,) = await publish(hub, "a", 2)
        async with hub.subscribe("a", replay=True) as events:
            doubtful, second = await events.receive(), await events.receive()
        assert doubtful.id != second.id == last


async def test_a_damaged_topic_does_not_stop_other_readers(redis):
    async def read_damaged():
        async with hub.subscribe("damaged"):
            pass

    redis.ask("SET trio_sse:v1:events:damaged text")
    async with open_hub(redis.url) as hub, trio.open_nursery() as nursery:
        nursery.start_soon(read_damaged)
        await publish(hub, "a", 1)
        async with hub.subscribe("a", replay=True) as events:
            assert await take(events, 1) == ["1"]
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize("first_to_publish", ["server", "script"])
async def test_a_process_given_no_retention_does_not_shorten_anothers(first_to_publish, redis):
    async with (
        open_hub(redis.url, history=1500, ttl=86_400) as server,
        open_hub(redis.url) as script,
    ):
        if first_to_publish == "server":
            await publish(server, "a", "x")
            async with open_hub(redis.url, history=1, ttl=1):  # For topics of its own.
                pass
        await script.publish("a", b"data: x\n\n" * 1600)
    assert redis.ask("XLEN trio_sse:v1:events:a") == ":1500\r\n"
    assert int(redis.ask("TTL trio_sse:v1:events:a")[1:]) > 80_000


async def test_a_topic_lives_an_hour_unless_told_otherwise_and_is_then_forgotten(redis):
    async with open_hub(redis.url) as hub:
        await publish(hub, "lasting", 1)
    assert 3500 < int(redis.ask("TTL trio_sse:v1:events:lasting")[1:]) <= 3600
    async with open_hub(redis.url, ttl=0.05) as hub:
        first, _ = await publish(hub, "brief", 1, 2)
        await wait_while(
            lambda: "brief" in redis.ask("HKEYS trio_sse:v1:meta\r\nZRANGE trio_sse:v1:topics 0 -1")
        )
        async with hub.subscribe("brief", last_event_id=first) as events:
            assert await take(events, 1) == ["gap"]


@pytest.mark.parametrize("name", ["127.0.0.1", "other.test"])
async def test_a_certificate_must_be_for_the_urls_host(name, redis, tls, tmp_path):
    port, authority, key = free_port(), tmp_path / "ca.pem", tmp_path / "key.pem"
    tls.authority.cert_pem.write_to_path(authority)
    tls.authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(key)
    files = f"tls-cert-file {key} tls-key-file {key} tls-ca-cert-file {authority}"
    assert redis.ask(f"CONFIG SET {files} tls-auth-clients no tls-port {port}") == "+OK\r\n"
    url = f"rediss://127.0.0.1:{port}?ssl_ca_certs={authority}"
    if name == "other.test":
        with pytest.raises(HubUnavailable, match="certificate is not valid for"):
            async with open_hub(url):
                pass
        url += "&ssl_check_hostname=false"
    async with open_hub(url) as hub:
        await publish(hub, "a", 1)


@pytest.mark.parametrize(
    "url",
    [
        "http://:PASSWORD@127.0.0.1:1",
        "redis://:PASSWORD@",
        "redis://:PASSWORD@127.0.0.1:99999",
        "redis://127.0.0.1:PASSWORD/x@127.0.0.1:1",
        "redis://127.0.0.1:1#PASSWORD@127.0.0.1:1",
        "redis://:[PASSWORD@127.0.0.1:1",
        "redis://:PASSWORD@127.0.0.1:1/one",
        "redis://127.0.0.1:1?db=PASSWORD",
        "rediss://:PASSWORD@127.0.0.1:1?ssl_ca_certs=missing.pem",
        "unix://:PASSWORD@",
    ],
)
async def test_a_wrong_url_is_a_value_error_without_the_password(url):
    with pytest.raises(ValueError, match="URL") as caught:
        async with open_hub(url):
            pass
    assert "PASSWORD" not in "".join(traceback.format_exception(caught.value))
