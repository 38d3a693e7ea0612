"""A kit for testing streaming code: servers that misbehave on cue, splits, fakes and recordings."""

from ._asgi import open_asgi_client
from ._fakes import fake_reply
from ._recording import load_recording
from ._script import Cut, Raw, Stall, Status, body_of
from ._server import Request, ScriptedServer
from ._splits import Split, every_split

__all__ = [
    "Cut",
    "Raw",
    "Request",
    "ScriptedServer",
    "Split",
    "Stall",
    "Status",
    "body_of",
    "every_split",
    "fake_reply",
    "load_recording",
    "open_asgi_client",
]
