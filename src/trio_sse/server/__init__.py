"""Serving streams: a response, a listener for it, and a hub that clients can resume from."""

from .._wire.names import publish as _publish
from ._body import end_streams
from ._hub.errors import HubUnavailable, TopicFinished
from ._hub.event import HubEvent
from ._hub.hub import Hub, open_hub
from ._hub.statistics import HubStatistics
from ._hub.subscription import HubSubscription
from ._listener.client import Route
from ._listener.messages import Request, Response
from ._listener.serve import serve
from ._producer import Failure, ProducerSource, Sender
from ._relay import relay
from ._relay_source import Relay
from ._response import EventResponse

__all__ = [
    "EventResponse",
    "Failure",
    "Hub",
    "HubEvent",
    "HubStatistics",
    "HubSubscription",
    "HubUnavailable",
    "ProducerSource",
    "Relay",
    "Request",
    "Response",
    "Route",
    "Sender",
    "TopicFinished",
    "end_streams",
    "open_hub",
    "relay",
    "serve",
]

_publish(globals())
