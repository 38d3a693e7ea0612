"""Server-Sent Events for Trio."""

from ._http.backoff import Reconnect
from ._http.client import open_client
from ._http.errors import BadContentType, BadStatus, ConnectFailed, ConnectionLost, IdleTimeout
from ._http.source import Source
from ._http.transport import Transport
from ._streams.errors import SlowConsumer, StartedOver
from ._streams.merge import MergedStreams, open_streams
from ._streams.opening import open_reader, open_stream, start_stream
from ._streams.payloads import json_lines_events, sse_events
from ._streams.statistics import StreamStatistics, SubscriptionStatistics
from ._streams.stream import EventStream, Subscription
from ._wire.decoders import DataLineDecoder, Decoder, JsonLinesDecoder, SseDecoder
from ._wire.errors import EventTooLarge, StreamError
from ._wire.event import Event
from ._wire.frames import CONTENT_TYPE, comment, delta, done, encode, event, failure, headers, retry
from ._wire.reader import EventReader, EventSink, Flow

__all__ = [
    "CONTENT_TYPE",
    "BadContentType",
    "BadStatus",
    "ConnectFailed",
    "ConnectionLost",
    "DataLineDecoder",
    "Decoder",
    "Event",
    "EventReader",
    "EventSink",
    "EventStream",
    "EventTooLarge",
    "Flow",
    "IdleTimeout",
    "JsonLinesDecoder",
    "MergedStreams",
    "Reconnect",
    "SlowConsumer",
    "Source",
    "SseDecoder",
    "StartedOver",
    "StreamError",
    "StreamStatistics",
    "Subscription",
    "SubscriptionStatistics",
    "Transport",
    "comment",
    "delta",
    "done",
    "encode",
    "event",
    "failure",
    "headers",
    "json_lines_events",
    "open_client",
    "open_reader",
    "open_stream",
    "open_streams",
    "retry",
    "sse_events",
    "start_stream",
]
