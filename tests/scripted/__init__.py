from .script import Cut, Raw, Stall, Status
from .server import Request, ScriptedServer

__all__ = ["Cut", "Raw", "Request", "ScriptedServer", "Stall", "Status"]
