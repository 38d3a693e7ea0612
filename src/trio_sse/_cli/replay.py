"""Serve a recording, or a saved body, to every request on a loopback port."""

import argparse
import math

import trio

from ..testing import Cut, Request, ScriptedServer, Status, Step, load_recording
from .terminal import CommandError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE")
    add("-p", "--port", type=int, default=0, help="by default, any free one; the URL is printed")
    add("--speed", type=float, default=1, help="2 is twice as fast; 0 or inf leaves out the pauses")


def run(arguments: argparse.Namespace) -> int:
    if not 0 <= arguments.port <= 65535:
        raise CommandError("a port is a number up to 65535")
    try:
        script = load_recording(arguments.file, speed=arguments.speed or math.inf)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise CommandError(f"cannot replay {arguments.file}: {reason}") from None
    trio.run(_serve, script, arguments.port)
    return 0


async def _serve(script: list[Step], port: int) -> None:
    def answer(request: Request) -> list[Step]:
        server.requests.clear()  # Otherwise the list would grow for as long as we serve.
        # A client that comes back after a clean end has had everything.
        return (
            [Status(204)] if "last-event-id" in request.headers and script[-1] != Cut() else script
        )

    server = ScriptedServer(answer)
    async with server.listen(port) as url:
        print(url, flush=True)
        await trio.sleep_forever()
