"""How publishing can fail."""

from ..._wire.errors import StreamError


class TopicFinished(StreamError):
    """The topic has had its `done`, or a `run` holds it."""

    def __init__(self, topic: str) -> None:
        super().__init__(f"the topic {topic!r} is finished, or already has a run; use a new topic")


class HubUnavailable(StreamError):
    """Redis could not be reached, or refused. A publish that raises this is stored at most once."""
