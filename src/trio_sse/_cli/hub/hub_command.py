"""Run a hub: any program publishes with a POST, and clients subscribe and resume."""

import argparse
import contextlib
import functools
import logging
import secrets
import shlex
import signal
import sys

import trio

from ..._streams.nursery import open_hidden_nursery
from ...server import open_hub, serve
from ..terminal import CommandError
from .cors import Cors
from .settings import (
    MIN_SECRET_SIZE,
    SECRET_VARIABLE,
    read_secret,
    require_extras,
    seconds,
    whole_number,
)

# A body is read before its token is checked, so the limit is small. It is twice the largest event,
# so that a body which is slightly too large reaches the routes and gets a helpful refusal.
_MAX_BODY_SIZE = 2 * 1024 * 1024
_TO_TRY = """
{variable} is not set, so this hub has made up a secret that ends with it.
These commands work for an hour. Subscribe in one terminal:

  {subscribe}

Publish from another:

  {publish}
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (127.0.0.1)")
    add("-p", "--port", default="8000", help="0 takes any free one (8000); the URL is printed")
    add("--redis", metavar="URL", help="keep events in Redis, shared with other hubs")
    add("--history", metavar="EVENTS", help="how many events each topic keeps (1000)")
    add("--ttl", metavar="SECONDS", help="how long a topic outlives its last event (3600)")
    add(
        "--allow-origin",
        action="append",
        default=[],
        metavar="ORIGIN",
        help="let pages from here use the hub, as in https://example.com; repeat it for several",
    )
    parser.epilog = f"Tokens are signed with {SECRET_VARIABLE}; `trio-sse token` makes one."


def run(arguments: argparse.Namespace) -> int:
    require_extras(*(["hub"] if arguments.redis is None else ["hub", "redis"]))
    arguments.port = whole_number("--port", arguments.port, 0, 65535)
    if arguments.history is not None:
        arguments.history = whole_number("--history", arguments.history, 1)
    if arguments.ttl is not None:
        arguments.ttl = seconds("--ttl", arguments.ttl)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _raise_descriptor_limit()
    stopped_by = trio.run(
        _serve_until_signal, arguments, Cors(arguments.allow_origin), read_secret()
    )
    return 130 if stopped_by == signal.SIGINT else 0


async def _serve_until_signal(
    arguments: argparse.Namespace, cors: Cors, secret: bytes | None
) -> int:
    from .routes import Routes
    from .tokens import Tokens

    tokens = Tokens(secret or secrets.token_hex(MIN_SECRET_SIZE).encode())
    host, port = arguments.host, arguments.port
    async with contextlib.AsyncExitStack() as stack:
        try:
            hub = await stack.enter_async_context(
                open_hub(arguments.redis, history=arguments.history, ttl=arguments.ttl)
            )
        except ValueError as error:
            raise CommandError(f"--redis: {error}") from None
        signals = stack.enter_context(trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT))
        # The listener ends before the hub does, so that publishes under way get their answers.
        listener = await stack.enter_async_context(open_hidden_nursery())
        start = functools.partial(serve, host=host, port=port, max_body_size=_MAX_BODY_SIZE)
        try:
            url = await listener.start(start, Routes(hub, tokens, cors).answer)
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise CommandError(f"cannot listen on port {port} of {host}: {reason}") from None
        greeting = f"The hub is listening on {url}"
        if secret is None:
            token = tokens.make(subscribe=["demo"], publish=["demo"], lifetime=3600)
            greeting += f"\n{_commands_to_try(url, token)}"
        print(greeting, flush=True)
        return await anext(signals)


def _commands_to_try(url: str, token: str) -> str:
    header, topic = f"Authorization: Bearer {token}", f"{url}events?topic=demo"
    return _TO_TRY.format(
        variable=SECRET_VARIABLE,
        subscribe=shlex.join(["curl", "-N", "-H", header, f"{topic}&replay=true"]),
        publish=shlex.join(["curl", "-H", header, "--data-binary", "Hello", topic]),
    )


def _raise_descriptor_limit() -> None:
    """Raise the limit on open files, which is often 1,024, since each subscriber needs one."""
    if sys.platform != "win32":
        import resource

        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with contextlib.suppress(ValueError, OSError):  # macOS refuses its own "unlimited".
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
