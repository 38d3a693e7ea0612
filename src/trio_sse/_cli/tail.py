"""Print the events of live or saved streams."""

import argparse
import contextlib
import logging
import sys

import trio

from .. import MergedStreams, Source, StreamError
from .._http.errors import describe
from .._http.source import SourceOptions
from .._streams.nursery import open_hidden_nursery
from .._streams.remote import RemoteUpstream
from .._streams.upstream import Upstream
from .._wire.log import logger
from .answer import DIALECTS, dialect_name, print_answer
from .formats import FORMATS
from .inputs import SavedStream, is_url
from .request import add_request_arguments, make_client, make_source, request_options
from .status import StatusLine
from .terminal import CommandError, complain, escape_controls, raise_when_pipe_closes, write

_RECONNECT = {"auto": None, "always": True, "never": False}
_EVENTS_PER_WRITE = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="*", metavar="URL", help="a URL, a saved stream's file, or - for stdin")
    add("-e", "--event", action="append", metavar="NAME", help="only events with this name")
    add("-n", "--count", type=_positive, help="hang up after printing this many events")
    add("-f", "--format", choices=FORMATS, help="readable on a terminal, and otherwise json")
    add("--llm", choices=DIALECTS, type=dialect_name, help="print a model's answer as text")
    add("--reconnect", choices=_RECONNECT, default="auto", help="auto: a GET that has event ids")
    add("-v", "--verbose", action="store_true", help="report every reconnection on stderr")
    add_request_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if not arguments.inputs and sys.stdin.isatty():
        raise CommandError("name a URL or a file, or pipe a stream in")
    if arguments.llm and (
        arguments.inputs[1:] or arguments.event or arguments.count or arguments.format
    ):
        raise CommandError("--llm takes one input, and no --event, --count or --format")
    status = StatusLine(verbose=arguments.verbose, wanted=not arguments.llm)
    logger.addHandler(status)
    logger.setLevel(logging.INFO if arguments.verbose else logging.WARNING)
    try:
        return trio.run(_tail, arguments, status)
    finally:
        status.erase()
        logger.removeHandler(status)


async def _tail(arguments: argparse.Namespace, status: StatusLine) -> int:
    options = request_options(arguments)
    options["reconnect"] = _RECONNECT[arguments.reconnect]

    def upstream_for(source: Source | str) -> Upstream:
        if isinstance(source, Source):
            return RemoteUpstream(source, client)
        return SavedStream(source, options.get("decoder"))

    async with make_client(arguments) as client, open_hidden_nursery() as nursery:
        nursery.start_soon(raise_when_pipe_closes)
        inputs = arguments.inputs or ["-"]
        if arguments.llm:
            return await print_answer(inputs[0], arguments.llm, client, options)
        with contextlib.closing(MergedStreams[str](nursery, upstream_for)) as streams:
            for argument in inputs:
                _add(streams, argument, options)
            nursery.start_soon(status.follow, streams)
            return await _print_events(streams, arguments, status)


def _add(streams: MergedStreams[str], argument: str, options: SourceOptions) -> None:
    source = make_source(argument, options) if is_url(argument) else None
    key = name = describe(source.url) if source else argument
    number = 1
    while key in streams:
        number += 1
        key = f"{name} ({number})"
    streams.add(key, source or argument)


async def _print_events(
    streams: MergedStreams[str], arguments: argparse.Namespace, status: StatusLine
) -> int:
    on_terminal = sys.stdout.isatty()
    format = arguments.format or ("readable" if on_terminal else "json")
    exit_status = 0
    while status.events != arguments.count:
        try:
            batch = await streams.receive_batch(_EVENTS_PER_WRITE)
        except trio.EndOfChannel:
            break
        except (StreamError, CommandError) as failure:
            status.erase()
            complain(str(failure))
            batch, exit_status = [], 1
        if arguments.event:
            batch = [item for item in batch if item[1].event in arguments.event]
        if arguments.count:
            del batch[arguments.count - status.events :]
        status.events += len(batch)
        text = FORMATS[format](batch, len(arguments.inputs) > 1)
        status.erase()
        write(escape_controls(text) if on_terminal and format == "data" else text)
        status.draw()
    return exit_status


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number above zero")
    return int(text)
