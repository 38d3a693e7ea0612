"""Call a tool on an MCP server over Streamable HTTP, and print its progress and its result.

If the connection breaks, or the server closes it in order to be polled, the call is resumed with
a GET, so the tool runs once.

Usage: python mcp_client.py URL TOOL [ARGUMENTS_AS_JSON]
"""

import itertools
import json
import sys

import trio

import trio_sse

VERSION = "2025-11-25"


class Session:
    def __init__(self, client, url):
        self.client, self.url = client, url
        self.headers = {}
        self.ids = itertools.count(1)

    def post(self, message):
        return trio_sse.open_stream(
            self.url,
            client=self.client,
            headers=self.headers,
            json={"jsonrpc": "2.0", **message},
            allow_json=True,
            resume=lambda last_id: trio_sse.Source(self.url, headers=self.headers),
        )

    async def notify(self, method):
        async with self.post({"method": method}):
            pass  # The server answers 202, with no body.

    async def request(self, method, params):
        id = next(self.ids)
        async with self.post({"id": id, "method": method, "params": params}) as stream:
            if session := stream.response.headers.get("mcp-session-id"):
                self.headers["mcp-session-id"] = session
            async for event in stream:
                if not event.data:  # It only gives an id to resume from.
                    continue
                message = event.json()
                if message.get("method") == "notifications/progress":
                    print("progress:", message["params"]["progress"], flush=True)
                elif "error" in message:
                    raise RuntimeError(message["error"]["message"])
                elif "result" in message and message["id"] == id:
                    return message["result"]
        raise RuntimeError(f"the server did not answer {method}")


async def main(url, tool, arguments="{}"):
    async with trio_sse.open_client() as client:
        session = Session(client, url)
        about = {"name": "example", "version": "1"}
        hello = {"protocolVersion": VERSION, "capabilities": {}, "clientInfo": about}
        agreed = await session.request("initialize", hello)
        session.headers["mcp-protocol-version"] = agreed["protocolVersion"]
        await session.notify("notifications/initialized")

        call = {"name": tool, "arguments": json.loads(arguments), "_meta": {"progressToken": 1}}
        for part in (await session.request("tools/call", call))["content"]:
            print("result:", part.get("text", part["type"]))
        await client.delete(url, headers=session.headers)


trio.run(main, *sys.argv[1:])
