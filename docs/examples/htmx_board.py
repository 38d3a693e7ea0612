"""A message board whose page is kept up to date by htmx, with no JavaScript of its own.

Usage: python htmx_board.py, and then open http://127.0.0.1:8000/ in two windows.
"""

import functools
import html
from urllib.parse import parse_qs

import trio

from trio_sse import Event, server

PAGE = """<!doctype html>
<title>Messages</title>
<script src="https://cdn.jsdelivr.net/npm/htmx.org@2.0.8/dist/htmx.min.js"></script>
<script src="https://cdn.jsdelivr.net/npm/htmx-ext-sse@2.2.4/sse.js"></script>
<div hx-ext="sse" sse-connect="/events">
  <ul sse-swap="posted" hx-swap="beforeend"></ul>
</div>
<form hx-post="/messages" hx-swap="none">
  <textarea name="text" required></textarea>
  <button>Post</button>
</form>
"""


def fragment(text):
    return Event(f"<li>\n  <pre>{html.escape(text)}</pre>\n</li>", "posted")


async def route(hub, request):
    match request.method, request.path:
        case "GET", "/":
            return server.Response(200, PAGE, {"content-type": "text/html; charset=utf-8"})
        case "GET", "/events":
            return hub.response("board", replay=True)
        case "POST", "/messages":
            form = parse_qs(request.body.decode(errors="replace"))
            if "text" not in form:
                return server.Response(400, "The message is empty.")
            await hub.publish("board", fragment(form["text"][0]))
            return server.Response(204)
    return server.Response(404, "There is nothing here.")


async def main(port=8000, task_status=trio.TASK_STATUS_IGNORED):
    async with server.open_hub() as hub:
        await server.serve(
            functools.partial(route, hub), port=port, max_body_size=10_000, task_status=task_status
        )


if __name__ == "__main__":
    trio.run(main)
