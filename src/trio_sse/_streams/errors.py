"""The error of a consumer, not of the stream."""

from .._wire.errors import StreamError


class SlowConsumer(StreamError):
    """This consumer's buffer overflowed, so it was disconnected. Other consumers go on."""
