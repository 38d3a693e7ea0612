"""Record one response of a live stream, with its reads and their timing."""

import argparse
import contextlib
import math
import sys
from typing import BinaryIO

import trio

from .. import Decoder, StreamError
from .._http.body import Body, receive_some
from .._http.checks import check
from .._http.request import send
from .._http.response import open_body
from ..testing._recording import end_line, head_lines, read_line
from .request import add_request_arguments, make_client, make_source, request_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL")
    add("-o", "--output", metavar="FILE", help="by default, standard output")
    add("-m", "--max-time", type=float, default=math.inf, metavar="SECONDS", help="stop after this")
    add_request_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    trio.run(_record, arguments)
    return 0


async def _record(arguments: argparse.Namespace) -> None:
    source = make_source(arguments.url, request_options(arguments))
    decoder = source.decoder() if source.decoder else None
    async with make_client(arguments) as client:
        response = await send(client, source, (decoder or Decoder).media_type, source.last_event_id)
        decoder = await check(response, decoder)
        # Opened only now, so that a failed request does not wipe an earlier recording.
        async with contextlib.aclosing(open_body(response, source.idle_timeout)) as body:
            with _open(arguments.output) as file, trio.move_on_after(max(arguments.max_time, 0)):
                await _copy(body, response.headers.get("content-type", decoder.media_type), file)


async def _copy(body: Body, content_type: str, file: BinaryIO) -> None:
    last = trio.current_time()

    def write(line: str) -> None:
        file.write(line.encode())
        file.flush()

    def pause() -> float:
        nonlocal last
        seconds = round(max(trio.current_time() - last, 0.0), 3)
        last += seconds  # Rounding errors must not add up.
        return seconds

    write(head_lines(content_type))
    try:
        while chunk := await receive_some(body.feed):
            write(read_line(pause(), chunk))
    except StreamError:
        write(end_line(pause(), clean=False))
        raise
    write(end_line(pause(), clean=True))


def _open(path: str | None) -> contextlib.AbstractContextManager[BinaryIO]:
    return open(path, "wb") if path and path != "-" else contextlib.nullcontext(sys.stdout.buffer)
