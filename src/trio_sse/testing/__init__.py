"""A kit for testing streaming code: servers that misbehave on cue, splits, fakes and recordings."""

from .._wire.names import publish as _publish
from ._asgi import App, open_asgi_client
from ._fakes import fake_reply
from ._recording import load_recording
from ._script import Cut, Raw, Script, Stall, Status, Step, body_of
from ._server import Request, ScriptedServer
from ._splits import Split, every_split

__all__ = [
    "App",
    "Cut",
    "Raw",
    "Request",
    "Script",
    "ScriptedServer",
    "Split",
    "Stall",
    "Status",
    "Step",
    "body_of",
    "every_split",
    "fake_reply",
    "load_recording",
    "open_asgi_client",
]

_publish(globals())
