"""The standard's algorithm, line by line, with no thought for speed."""

import re

from trio_sse import Event


def reference_events(body):
    text = body.decode(errors="replace").removeprefix("\ufeff")
    events, data, name, id = [], [], "", ""
    for line in re.split("\r\n|\r|\n", text)[:-1]:
        field, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if not line:
            if data:
                events.append(Event("\n".join(data), name or "message", id))
            data, name = [], ""
        elif field == "data":
            data.append(value)
        elif field == "event":
            name = value
        elif field == "id" and "\0" not in value:
            id = value
    return events
