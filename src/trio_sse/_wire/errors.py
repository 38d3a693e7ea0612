"""The root of the package's errors, and the one that decoding can raise."""

from typing import Any


class StreamError(Exception):
    """A stream could not be opened, or could not be read to its end."""

    key: Any = None
    """Which stream failed, when it was one of several in `open_streams`."""

    @property
    def summary(self) -> str:
        """The message, without the advice that follows its semicolon."""
        return str(self).rpartition("; ")[0] or str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # The default would call a subclass's __init__ with the message alone.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class EventTooLarge(StreamError):
    """An event's data, or a single line, passed a decoder's or a hub's `max_event_size`."""

    def __init__(
        self, max_event_size: int, advice: str = "give the decoder a larger max_event_size"
    ) -> None:
        super().__init__(
            f"an event or a line is larger than {max_event_size:,} bytes; "
            f"if that is expected, {advice}"
        )
        self.max_event_size = max_event_size
