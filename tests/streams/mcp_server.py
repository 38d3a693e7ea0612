"""The `mcp` package's own server. Usage: python mcp_server.py PORT (sse | json)"""

import sys

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http import EventMessage, EventStore


class Store(EventStore):
    def __init__(self):
        self.events = []

    async def store_event(self, stream_id, message):
        self.events.append((stream_id, message))
        return str(len(self.events))

    async def replay_events_after(self, last_event_id, send_callback):
        position = int(last_event_id)
        wanted = self.events[position - 1][0]
        while position < len(self.events):
            stream_id, message = self.events[position]
            position += 1
            if stream_id == wanted and message:
                await send_callback(EventMessage(message, str(position)))
        return wanted


server, runs = MCPServer("test", log_level="ERROR"), []


@server.tool()
async def count(name: str, ctx: Context, close_after: int = 0) -> str:
    runs.append(name)
    for step in range(1, 5):
        await ctx.report_progress(step, 4)
        await anyio.sleep(0.2)
        if step == close_after:
            await ctx.close_sse_stream()
    return f"ran {runs.count(name)} time(s)"


app = server.streamable_http_app(
    json_response=sys.argv[2] == "json", event_store=Store(), retry_interval=250
)
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
