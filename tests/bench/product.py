"""The rest of the product: importing, the command, the test kit, and tiny and huge inputs."""

import resource
import subprocess
import sys
import tempfile
import time

from .clients import Tally, run
from .harness import heading, measure, medians, number, row
from .reading import PEERS, cost
from .shapes import frames


def process_cost(*arguments):
    """Return the CPU seconds of a Python process whose output goes into a pipe."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def importing(url):
    heading("Importing: ms of CPU", "`import trio, httpx`", "`import trio_sse`")
    program = (
        "import time; start = time.process_time(); import {}; print(time.process_time() - start)"
    )

    def one(modules):
        runs = (
            subprocess.check_output([sys.executable, "-c", program.format(modules)])
            for _ in range(5)
        )
        return min(map(float, runs)) * 1000

    row("best of five", medians(one, ["trio, httpx", "trio_sse"]))


def command(url):
    heading("The command into a pipe, with its start-up", "events per CPU second")
    count = 500_000
    flood = url("flood", shape="named_crlf", count=count)
    with tempfile.NamedTemporaryFile() as saved:
        saved.write(b"".join(frames("named_crlf", count)))
        saved.flush()
        calls = {
            "`tail URL`": ["tail", flood],
            "`tail URL`, TLS": [
                "tail",
                "-k",
                url("flood", "https", shape="named_crlf", count=count),
            ],
            "`tail URL --format data`": ["tail", flood, "--format=data"],
            "`tail FILE`": ["tail", saved.name],
            "`tail URL --llm`": [
                "tail",
                "--llm=anthropic",
                url("flood", shape="reply-Anthropic-text", count=count),
            ],
            "`record URL`": ["record", flood],
        }
        costs = medians(lambda call: process_cost("-m", "trio_sse", *call), calls.values())
    for label, seconds in zip(calls, costs, strict=True):
        print(f"| {label} | {number(round(count / seconds, -3))} |")


def tiny_cost(contender, url, streams=2000):
    """Return the µs for each of many short streams, one after another on one client."""
    tally = Tally()

    async def start(events):
        nonlocal started
        await Tally().count(events)
        started = time.process_time()

    started = None
    run(contender, url, 1, tally.count, start, repeats=streams)
    assert tally.events == streams * 2
    return (time.process_time() - started) / streams * 1e6


def sizes(url):
    heading("Other sizes and shapes", *PEERS[:3])
    for label, scheme in ("plain", "http"), ("TLS", "https"):
        tiny = url("flood", scheme, shape="chat", count=3)
        row(
            f"µs per stream of 3 events, {label}",
            medians(lambda p, u=tiny: measure(tiny_cost, p, u), PEERS[:3]),
        )
    for label, shape, count in [
        ("µs per event, mixed with pings", "mixed", 100_000),
        ("µs per event of 1 byte", "one_byte", 100_000),
        ("µs per event of 1 MB", "huge", 100),
    ]:
        flood = url("flood", shape=shape, count=count)
        row(label, medians(lambda p, a=(flood, 1, count): measure(cost, p, *a), PEERS[:3]))


async def kit_cost(interface, count):
    import trio_sse
    from trio_sse import server, testing

    async def source():
        for frame in script:
            yield frame

    script = frames("chat", count)
    start = time.process_time()
    if interface == "every_split":
        assert sum(map(len, testing.every_split(b"".join(script))))
    else:
        app, scripted = server.EventResponse(source, done=False), testing.ScriptedServer(script)
        async with (
            testing.open_asgi_client(app)
            if interface == "open_asgi_client"
            else scripted.client() as client,
            trio_sse.open_stream(scripted.url, client=client) as stream,
        ):
            assert len([event async for event in stream]) == count
    return (time.process_time() - start) * 1000


def kit(url):
    heading("The test kit: ms", "3 events", "50,000 events")
    for interface in "ScriptedServer", "open_asgi_client", "every_split":
        costs = medians(lambda count, i=interface: measure(kit_cost, i, count), [3, 50_000])
        print(f"| `{interface}` | {' | '.join(map(number, costs))} |")


TABLES = [importing, command, sizes, kit]
