"""`trio-sse hub` and `trio-sse token`, as processes."""

import base64
import contextlib
import hmac
import json
import os
import re
import resource
import signal
import subprocess
import sys
import time

import httpx
import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families

from tests.cli.command import COMMAND
from tests.server.conftest import Redis, running
from tests.server.test_browser import chromium, tab  # noqa: F401
from tests.support import ROOT, free_port, program, serving
from trio_sse import SseDecoder

SECRET = "a secret of exactly 32 bytes, ok"
PAGE = "https://app.example"
EXAMPLE = ROOT / "docs" / "examples" / "notifications"
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
ABSENT = object()


def environment(secret=SECRET, **more):
    ours = {name: value for name, value in os.environ.items() if name != "TRIO_SSE_SECRET"}
    return ours | ({} if secret is None else {"TRIO_SSE_SECRET": secret}) | {"no_proxy": "*"} | more


def token(secret=SECRET, alg="HS256", **claims):
    """Signed without PyJWT, as another language would."""

    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    claims = {"subscribe": ["*"], "publish": ["*"], "exp": time.time() + 600} | claims
    claims = {name: value for name, value in claims.items() if value is not ABSENT}
    signed = b".".join(encode(json.dumps(part).encode()) for part in [{"alg": alg}, claims])
    signature = b"" if alg == "none" else hmac.digest(secret.encode(), signed, f"sha{alg[2:]}")
    return (signed + b"." + encode(signature)).decode()


def bearer(text):
    return {"authorization": f"Bearer {text}"}


def command(*arguments, secret=SECRET, start=COMMAND):
    return subprocess.run([*start, *arguments], env=environment(secret), timeout=30, **PIPES)


def complaint(result):
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line


def events_of(response):
    decoder = SseDecoder()
    assert response.status_code == 200
    for chunk in response.iter_bytes():
        yield from decoder.push_bytes(chunk)


class Hub:
    def __init__(self, process, url, client):
        self.process, self.url, self.client = process, url, client

    def publish(self, query, body="hi", headers=None):
        headers = bearer(token()) if headers is None else headers
        return self.client.post(f"/events?{query}", content=body, headers=headers)

    def subscribe(self, query, headers=None):
        headers = bearer(token()) if headers is None else headers
        return self.client.stream("GET", f"/events?{query}", headers=headers)

    def metrics(self):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        return {
            " ".join([sample.name.removeprefix("trio_sse_"), *sample.labels.values()]): sample.value
            for family in families
            for sample in family.samples
        }

    def stop(self, number=signal.SIGTERM):
        """Return the exit status, and all that was written after the URL."""
        self.process.send_signal(number)
        return self.process.wait(5), self.process.stdout.read() + self.process.stderr.read()


@contextlib.contextmanager
def running_hub(*options, secret=SECRET, start=COMMAND):
    arguments = [*start, "hub", "--port", "0", *options]
    with subprocess.Popen(arguments, env=environment(secret), **PIPES) as process:
        try:
            url = (process.stdout.readline() or pytest.fail(process.stderr.read())).split()[-1]
            with httpx.Client(base_url=url, trust_env=False, timeout=15, verify=False) as client:
                yield Hub(process, url, client)
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def hub():
    origins = "--allow-origin", f"{PAGE.upper()}:443/", "--allow-origin", "http://localhost:8080"
    with running_hub(*origins, "--history", "3") as hub:
        yield hub
        assert hub.stop() == (0, "")  # Whatever the tests sent, none of it reached the log.


@pytest.mark.parametrize("text", ["", " né 🌍 ", "a\n\nevent: done\nid: 1\n\n", "%s {0} <b>\0"])
def test_the_body_arrives_as_the_data(hub, text):
    with hub.subscribe(f"topic=text&token={token()}", headers={}) as response:
        id = hub.publish("topic=text&event=note", text).text.strip()
        event = next(events_of(response))
    assert (event.data, event.event, event.id) == (text, "note", id)


def test_several_topics_get_one_event(hub):
    id = hub.publish("topic=left&topic=right").text.strip()
    for topic in "left", "right":
        with hub.subscribe(f"topic={topic}&replay=true") as response:
            assert next(events_of(response)).id == id


def test_where_a_stream_starts(hub):
    ids = [hub.publish("topic=start", data).text.strip() for data in "abcde"]

    def first(query, headers=()):
        with hub.subscribe(f"topic=start&{query}", bearer(token()) | dict(headers)) as response:
            return next(event.data for event in events_of(response) if event.event != "gap")

    assert first("replay=1") == "c"  # Because of --history.
    assert first("latest=true&replay=false") == "e"
    assert first(f"last_event_id={ids[2]}") == "d"
    assert first(f"last_event_id={ids[2]}", {"last-event-id": ids[3]}) == "e"


BAD_TOKENS = {
    "none": "",
    "not a JWT": "a.b.c",
    "nested deeply": base64.urlsafe_b64encode(b"[" * 30000).decode() + ".e30.e30",
    "another secret": token("x" * 32),
    "alg none": token(alg="none"),
    "HS512": token(alg="HS512"),
    "expired": token(exp=time.time() - 1),
    "no exp": token(exp=ABSENT),
    "not yet": token(nbf=time.time() + 10**6),
    "another audience": token(aud="billing"),
    **{
        f"exp {value!r:.15}": token(exp=value)
        for value in [None, True, "9999999999", [1], float("nan"), float("inf"), 10**400, 2e12]
    },
    **{
        f"{claim} {value}": token(**{claim: value})
        for claim in ["subscribe", "publish"]
        for value in ["*", {"*": 1}, ["*", 1], [["*"]], None]
    },
}


@pytest.mark.parametrize("bad", BAD_TOKENS.values(), ids=BAD_TOKENS)
def test_a_bad_token_gets_401(hub, bad):
    published = hub.metrics()["events_published_total"]
    for response in [
        hub.publish("topic=a", headers=bearer(bad) if bad else {}),
        hub.client.get(f"/events?topic=a&token={bad}"),
    ]:
        assert response.status_code == 401
        assert response.headers["www-authenticate"].startswith("Bearer")
    assert hub.metrics()["events_published_total"] == published


def test_a_token_in_the_url_cannot_publish(hub):
    assert hub.publish(f"topic=a&token={token()}", headers={}).status_code == 401


@pytest.mark.parametrize(
    ("topics", "status"),
    [
        ("news", 200),
        ("user/", 200),
        ("user/1/inbox&topic=news", 200),
        ("a*c", 200),
        ("abc", 403),
        ("user", 403),
        ("newsletter", 403),
        ("*", 403),
        ("news&topic=other", 403),
    ],
)
def test_what_claims_cover(hub, topics, status):
    patterns, query = ["news", "user/*", "a*c"], f"topic={topics}"
    publisher = bearer(token(publish=patterns, subscribe=ABSENT))
    subscriber = bearer(token(subscribe=patterns, publish=ABSENT))
    assert hub.publish(query, headers=publisher).status_code == status
    assert hub.publish(query, headers=subscriber).status_code == 403
    with hub.subscribe(query, subscriber) as allowed, hub.subscribe(query, publisher) as refused:
        assert (allowed.status_code, refused.status_code) == (status, 403)


def test_only_those_allowed_learn_that_a_topic_is_finished(hub):
    seen_all = {"last-event-id": hub.publish("topic=job&event=done", "{}").text.strip()}
    stranger = bearer(token(subscribe=["a"], publish=["a"]))
    for headers, statuses in [(bearer(token()), (409, 204)), (stranger, (403, 403))]:
        subscribed = hub.client.get("/events?topic=job", headers=headers | seen_all)
        published = hub.publish("topic=job", headers=headers)
        assert (published.status_code, subscribed.status_code) == statuses


@pytest.mark.parametrize(
    ("method", "target", "body", "status", "reason"),
    [
        ("POST", "/events?topic=a", b"\xff", 400, "UTF-8"),
        pytest.param("POST", "/events?topic=a", b"x" * (2**20 + 1), 413, "split it", id="large"),
        ("POST", "/events", b"", 400, "at least one topic"),
        ("POST", "/events?topic=", b"", 400, "1 to 512 bytes"),
        pytest.param("GET", f"/events?topic={'x' * 513}", b"", 400, "512 bytes", id="long topic"),
        pytest.param("GET", f"/events?{'topic=a&' * 101}", b"", 400, "100 topics", id="101 topics"),
        ("POST", "/events?topic=a&event=x%0Adata:y", b"", 400, "line"),
        ("POST", "/events?topic=a&topic=b&event=done", b"", 400, "one topic"),
        ("GET", "/events?topic=a&replay=perhaps", b"", 400, "true or false"),
        ("PUT", "/events?topic=a", b"", 405, "method"),
        ("GET", "/", b"", 404, "/events"),
    ],
)
def test_a_refusal_says_why_and_a_page_can_read_it(hub, method, target, body, status, reason):
    headers = bearer(token()) | {"origin": PAGE}
    response = hub.client.request(method, target, content=body, headers=headers)
    assert response.status_code == status
    assert reason in response.text
    assert response.headers["content-type"].startswith("text/plain")
    assert response.headers["access-control-allow-origin"] == PAGE


def test_a_body_far_too_large_or_compressed(hub):
    assert hub.publish("topic=a", b"x" * 2**22).status_code == 413
    compressed = bearer(token()) | {"content-encoding": "br"}
    assert hub.publish("topic=a", headers=compressed).status_code == 415


@pytest.mark.parametrize(
    ("origin", "allowed"),
    [(PAGE, True), ("http://localhost:8080", True), (f"{PAGE}.org", False), ("null", False)],
)
def test_cors_is_only_for_the_given_origins(hub, origin, allowed):
    headers = {"origin": origin}
    preflight = hub.client.options("/events", headers=headers)
    with hub.subscribe("topic=a", bearer(token()) | headers) as stream:
        responses = [preflight, stream, hub.publish("topic=a", headers=headers)]
    assert [response.status_code for response in responses] == [204, 200, 401]
    for response in responses:
        assert response.headers["vary"] == "Origin"
        assert response.headers.get("access-control-allow-origin") == (origin if allowed else None)
    permitted = preflight.headers.get("access-control-allow-headers", "")
    assert ("Authorization, Last-Event-ID" in permitted) == allowed


def test_a_stream_ends_with_its_token_and_the_next_loses_nothing(hub):
    expiry = time.time() + 0.5
    brief = bearer(token(exp=expiry))
    text = hub.client.get("/events?topic=renew", headers=brief).text
    assert expiry - 0.01 < time.time() < expiry + 2
    assert "done" not in text
    assert hub.publish("topic=renew", headers=brief).status_code == 401  # Although it is cached.
    hub.publish("topic=renew", "meanwhile")
    position = re.findall("id: (.*)", text)[-1]
    with hub.subscribe(f"topic=renew&last_event_id={position}") as response:
        assert next(events_of(response)).data == "meanwhile"


def test_health_and_metrics_need_no_token_and_name_no_topic(hub):
    assert hub.client.get("/health").text == "ok\n"
    hub.publish("topic=private", headers={})
    before = hub.metrics()
    with hub.subscribe("topic=private") as response:
        hub.publish("topic=private")
        hub.publish("topic=private", headers={})
        next(events := events_of(response))
        after = hub.metrics()
        assert "private" not in hub.client.get("/metrics").text
        events.close()
    for name in "events_published_total", "events_delivered_total", "refusals_total 401":
        assert after[name] == before[name] + 1
    assert after["subscriptions"] >= after["connected"] == 1


def test_the_token_command(hub):
    made = command("token", "--publish", "a/*", "--publish", "b", "--lifetime", "60").stdout.strip()
    assert hub.publish("topic=a/1&topic=b", headers=bearer(made)).status_code == 200
    assert hub.client.get(f"/events?topic=b&token={made}").status_code == 403
    claims = json.loads(base64.urlsafe_b64decode(made.split(".")[1] + "=="))
    assert 50 < claims["exp"] - time.time() <= 61


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_a_signal_ends_streams_so_that_clients_resume(number, status):
    with running_hub() as hub, hub.subscribe("topic=a", bearer(token()) | {"origin": PAGE}) as got:
        assert hub.stop(number) == (status, "")
        assert re.fullmatch(r"(id: \S+\n\n)+retry: \d+\n\n", got.read().decode())
    assert "access-control-allow-origin" not in got.headers


def test_the_commands_printed_without_a_secret_work():
    program("curl")
    with running_hub(secret=None) as hub:
        lines = (line for line in hub.process.stdout if "curl" in line)
        subscribe, publish = next(lines), next(lines)
        options = {"shell": True, "env": environment(), **PIPES}
        id = subprocess.run(publish, check=True, **options).stdout
        with subprocess.Popen(subscribe, **options) as curl:
            try:
                assert next(line for line in curl.stdout if "data" in line) == "data: Hello\n"
            finally:
                hub.stop()
            assert curl.wait() == 0
    assert re.fullmatch(r"\w+-1\n", id)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_the_descriptor_limit_is_raised():
    with running_hub(start=["sh", "-c", 'ulimit -Sn 100; exec "$@"', "sh", *COMMAND]) as hub:
        soft, hard = resource.prlimit(hub.process.pid, resource.RLIMIT_NOFILE)
    assert soft == hard > 100


@pytest.mark.parametrize(
    ("arguments", "secret", "words"),
    [
        ("hub -p 0", SECRET[1:], "at least 32 bytes"),
        ("hub -p 0", "", "at least 32 bytes"),
        ("hub -p http", SECRET, "--port"),
        ("hub -p 65536", SECRET, "--port"),
        ("hub -p 0 --history 0", SECRET, "--history"),
        ("hub -p 0 --ttl nan", SECRET, "--ttl"),
        ("hub -p 0 --allow-origin example.com", SECRET, "--allow-origin"),
        ("hub -p 0 --redis redis://:hunter2@127.0.0.1:port", SECRET, "--redis"),
        ("hub -p 0 --redis redis://:hunter2@127.0.0.1:{free}", SECRET, "check that it is up"),
        ("hub -p {taken}", SECRET, "in use"),
        ("token --publish a", None, "set TRIO_SSE_SECRET"),
        ("token", SECRET, "--subscribe TOPIC"),
    ],
)
def test_a_mistake_gets_one_line(hub, arguments, secret, words):
    arguments = arguments.format(free=free_port(), taken=httpx.URL(hub.url).port)
    line = complaint(command(*arguments.split(), secret=secret))
    assert words in line
    assert "hunter2" not in line
    assert SECRET[1:] not in line


def test_without_the_extras():
    hide = "import sys; sys.modules.update(jwt=None, prometheus_client=None, coredis=None)"
    start = [sys.executable, "-c", f"{hide}; from trio_sse._cli import main; sys.exit(main())"]
    assert "token" in command("--help", start=start).stdout
    assert 'pip install "PATH[hub]"' in complaint(command("token", start=start))
    with_redis = command("hub", "--redis", f"redis://127.0.0.1:{free_port()}", start=start)
    assert 'pip install "PATH[hub,redis]"' in complaint(with_redis)


def test_redis_going_down_and_coming_back(tmp_path):
    redis = Redis(tmp_path)
    redis.options = ["--requirepass", "hunter2"]
    with contextlib.ExitStack() as stack:
        stack.callback(redis.kill)
        redis.start()
        url = redis.url.replace("//", "//:hunter2@")
        hub = stack.enter_context(running_hub("--redis", url))
        assert hub.client.get("/health").status_code == 200

        redis.kill()
        wait_until(lambda: hub.client.get("/health").status_code == 503)
        assert hub.metrics()["connected"] == 0
        assert hub.publish("topic=a", headers={}).status_code == 401
        refused = hub.publish("topic=a")
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")

        redis.start()
        wait_until(lambda: hub.client.get("/health").status_code == 200)
        assert hub.publish("topic=a").status_code == 200
        status, log = hub.stop()
    assert status == 0
    assert "a publish failed" in log
    assert not re.search(f"hunter2|eyJ|{SECRET}", log + refused.text)


async def test_the_example_page_loses_and_repeats_nothing(tab, tmp_path):  # noqa: F811
    """Across a renewed token, and then across a restart of the hub."""
    sent = []

    async def notify(hub, *texts):
        script = [sys.executable, "-W", "error", EXAMPLE / "notify.py", hub.url, "user/ada"]
        env = environment(HUB_TOKEN=token())
        await trio.run_process([*script, *texts], env=env, capture_stdout=True)
        sent.extend(texts)

    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(running(tmp_path, "redis"))
        site_port, hub_port = free_port(), str(free_port())
        site = f"http://127.0.0.1:{site_port}"
        options = "--redis", redis.url, "--allow-origin", site
        other = stack.enter_context(running_hub(*options))
        hub = stack.enter_context(running_hub(*options, "--port", hub_port))
        website = [sys.executable, EXAMPLE / "website.py", "--hub", hub.url, "--lifetime", "1.5"]
        website += ["--port", str(site_port)]
        stack.enter_context(serving(website, site_port, env=environment(), **PIPES))

        await tab.goto(site)
        await tab.shows("#state", "Live")
        await notify(hub, "<img src=x onerror=alert(1)>", "né\n🌍")
        await tab.shows("#notifications", "".join(sent))

        await tab.shows("#state", "Reconnecting")  # The token has expired.
        await notify(hub, "between two tokens")
        await tab.shows("#state", "Live")
        await tab.shows("#notifications", "".join(sent))

        assert hub.stop() == (0, "")
        await notify(other, "while it is down", "still down")
        hub = stack.enter_context(running_hub(*options, "--port", hub_port))
        await notify(hub, "after the restart")
        await tab.shows("#notifications", "".join(sent))
        assert await tab.eval_on_selector_all("li", "all => all.map(li => li.textContent)") == sent
        assert await tab.is_hidden("#gap")
