"""Server-Sent Events for Trio."""

from ._http.backoff import Reconnect
from ._http.client import open_client
from ._http.errors import (
    BadContentType,
    BadResponse,
    BadStatus,
    ConnectFailed,
    ConnectionLost,
    IdleTimeout,
)
from ._http.likeness import ClientLike, ResponseLike
from ._http.proxies import ProxyLike
from ._http.source import HeadersLike, Source, SourceLike, SourceOptions
from ._http.transport import Transport
from ._streams.errors import SlowConsumer, StartedOver
from ._streams.fanout import Overflow
from ._streams.merge import MergedStreams, open_streams
from ._streams.opening import open_reader, open_stream, start_stream
from ._streams.payloads import Payloads, json_lines_events, sse_events
from ._streams.statistics import StreamState, StreamStatistics, SubscriptionStatistics
from ._streams.stream import EventStream, Subscription
from ._wire.decoders import DataLineDecoder, Decoder, JsonLinesDecoder, SseDecoder
from ._wire.errors import EventTooLarge, StreamError
from ._wire.event import Event
from ._wire.frames import CONTENT_TYPE, comment, delta, done, encode, event, failure, headers, retry
from ._wire.names import publish as _publish
from ._wire.reader import EventReader, EventSink, Flow

__all__ = [
    "CONTENT_TYPE",
    "BadContentType",
    "BadResponse",
    "BadStatus",
    "ClientLike",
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
    "HeadersLike",
    "IdleTimeout",
    "JsonLinesDecoder",
    "MergedStreams",
    "Overflow",
    "Payloads",
    "ProxyLike",
    "Reconnect",
    "ResponseLike",
    "SlowConsumer",
    "Source",
    "SourceLike",
    "SourceOptions",
    "SseDecoder",
    "StartedOver",
    "StreamError",
    "StreamState",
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

_publish(globals())
