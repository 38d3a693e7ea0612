"""The options that describe a request, spelled as curl spells them."""

import argparse
import codecs
import os
import ssl
import sys
from pathlib import Path

import httpx

from .. import DataLineDecoder, JsonLinesDecoder, Source, SseDecoder, open_client
from .._http.source import SourceOptions
from .terminal import CommandError

FRAMINGS = {"sse": SseDecoder, "data-lines": DataLineDecoder, "ndjson": JsonLinesDecoder}


def add_request_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the request, as in curl").add_argument
    add("-H", "--header", action="append", default=[], help="'Name: value', or @FILE of them")
    add("-X", "--request", metavar="METHOD", help="GET, or POST when there is a body")
    add("-d", "--data", action="append", default=[], help="a form body, or @FILE; @- is stdin")
    add("--json", help="a JSON body, or @FILE")
    add("-u", "--user", metavar="USER:PASSWORD", help="basic authentication")
    add("--cacert", metavar="FILE", help="the certificate authorities to trust")
    add("-k", "--insecure", action="store_true", help="do not check the server's certificate")
    # These curl flags are accepted and ignored, because they ask for what happens here anyway.
    add("-N", "--no-buffer", "-s", "-S", "-L", action="store_true", help=argparse.SUPPRESS)
    add("--last-event-id", metavar="ID", help="resume after this event")
    add("--idle-timeout", type=float, metavar="SECONDS", help="how long a silence counts as a cut")
    add("--framing", choices=FRAMINGS, help="by default, from the content type or the file's name")


def request_options(arguments: argparse.Namespace) -> SourceOptions:
    headers = []
    for line in b"\n".join(map(_value_or_file, arguments.header)).splitlines():
        name, colon, value = line.partition(b":")
        if colon:
            headers.append((name.strip(), value))
        elif line.strip():
            raise CommandError("a header has no colon; write it as -H 'Name: value'")

    options = SourceOptions(idle_timeout=arguments.idle_timeout, headers=headers)
    if arguments.json is not None and arguments.data:
        raise CommandError("pass --json or -d, not both")
    if arguments.json is not None or arguments.data:
        if arguments.data:
            kind = b"application/x-www-form-urlencoded"
            options["content"] = b"&".join(map(_form_part, arguments.data))
        else:
            kind, options["content"] = b"application/json", _value_or_file(arguments.json)
        if not any(name.lower() == b"content-type" for name, _ in headers):
            headers.append((b"content-type", kind))
    if arguments.request:
        options["method"] = arguments.request
    if arguments.user:
        options["auth"] = arguments.user.partition(":")[::2]
    if arguments.last_event_id is not None:
        options["last_event_id"] = arguments.last_event_id
    if arguments.framing:
        options["decoder"] = FRAMINGS[arguments.framing]
    return options


def make_source(url: str, options: SourceOptions) -> Source:
    try:
        source = Source(url if "://" in url else f"http://{url}", **options)
    except ValueError as error:
        raise CommandError(str(error)) from None
    if not source.url.host:
        raise CommandError("the URL has no host")
    return source


def make_client(arguments: argparse.Namespace) -> httpx.AsyncClient:
    if not arguments.cacert:
        return open_client(verify=not arguments.insecure)
    try:
        return open_client(verify=ssl.create_default_context(cafile=arguments.cacert))
    except OSError as error:
        raise CommandError(f"cannot use {arguments.cacert}: {error.strerror}") from None


def _form_part(argument: str) -> bytes:
    part = _value_or_file(argument)
    return b"".join(part.splitlines()) if argument.startswith("@") else part


def _value_or_file(argument: str) -> bytes:
    if not argument.startswith("@"):
        return os.fsencode(argument)
    try:
        content = sys.stdin.buffer.read() if argument == "@-" else Path(argument[1:]).read_bytes()
    except OSError as error:
        raise CommandError(f"cannot read {argument[1:]}: {error.strerror}") from None
    return content.removeprefix(codecs.BOM_UTF8)
