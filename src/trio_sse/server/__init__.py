"""Serving streams: a response, a listener for it, and a hub that clients can resume from."""

from ._body import end_streams
from ._hub.errors import HubUnavailable, TopicFinished
from ._hub.event import HubEvent
from ._hub.hub import Hub, open_hub
from ._hub.statistics import HubStatistics
from ._hub.subscription import HubSubscription
from ._listener.messages import Request, Response
from ._listener.serve import serve
from ._producer import Failure, Sender
from ._relay import relay
from ._response import EventResponse

__all__ = [
    "EventResponse",
    "Failure",
    "Hub",
    "HubEvent",
    "HubStatistics",
    "HubSubscription",
    "HubUnavailable",
    "Request",
    "Response",
    "Sender",
    "TopicFinished",
    "end_streams",
    "open_hub",
    "relay",
    "serve",
]
