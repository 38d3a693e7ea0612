"""How `tail` writes events. Each format takes a batch of `(source, event)`."""

import os
from collections.abc import Callable

import msgspec

from .. import Event
from .terminal import escape_controls

Batch = list[tuple[str, Event]]


def json_lines(batch: Batch, with_source: bool) -> str:
    lines = []
    for source, event in batch:
        line: dict[str, object] = {"event": event.event, "id": event.id, "data": event.data}
        if with_source:
            line["source"] = source.encode(errors="replace").decode()  # A file's name may be bytes.
        if event.unterminated or event.redelivered:
            line.update(dict.fromkeys(_marks(event), True))
        lines.append(line)
    text = msgspec.json.Encoder().encode_lines(lines).decode()
    # JSON leaves DEL and C1 raw, and a pipe often ends on a terminal.
    return text if text.isascii() and "\x7f" not in text else escape_controls(text)


def bare_data(batch: Batch, with_source: bool) -> str:
    return "".join([f"{event.data}\n" for _, event in batch])


def readable(batch: Batch, with_source: bool) -> str:
    dim, name, plain = ("\x1b[2m", "\x1b[1;36m", "\x1b[0m") if _colour() else ("", "", "")
    lines = []
    for source, event in batch:
        where = f"{dim}{escape_controls(source)}{plain} " if with_source else ""
        id = f" {dim}#{escape_controls(event.id)}{plain}" if event.id else ""
        data = escape_controls(event.data).replace("\n", "\n    ")
        mark = "".join(f" {dim}({mark}){plain}" for mark in _marks(event))
        lines.append(f"{where}{name}{escape_controls(event.event)}{plain}{id}  {data}{mark}\n")
    return "".join(lines)


def _marks(event: Event) -> list[str]:
    return ["unterminated"] * event.unterminated + ["redelivered"] * event.redelivered


def _colour() -> bool:
    return os.isatty(1) and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"


FORMATS: dict[str, Callable[[Batch, bool], str]] = {
    "readable": readable,
    "json": json_lines,
    "data": bare_data,
}
