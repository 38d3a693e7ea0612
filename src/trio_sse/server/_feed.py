"""What fills one response's outbox."""

import abc
import math

import trio


class Feed(abc.ABC):
    resumable = False
    """Whether a client loses nothing if this ends now."""
    expires_at = math.inf
    """When `expire` is to be called."""

    @abc.abstractmethod
    def start(self, nursery: trio.Nursery) -> None:
        """Begin to fill the outbox, and end it some time."""

    async def wait_head(self) -> tuple[int | None, dict[str, str]]:
        """Return a failure's status, and the headers that replace or add to those of a stream."""
        return None, {}

    @abc.abstractmethod
    async def wait_ended(self) -> None:
        """Block until the tasks that `start` began have finished."""

    @abc.abstractmethod
    def shut_down(self) -> None:
        """End the outbox soon, because the server is stopping."""

    def expire(self) -> None:
        self.shut_down()

    @abc.abstractmethod
    def close(self) -> None:
        """Stop, because the response is over."""
