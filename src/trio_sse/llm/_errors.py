"""How a reply can fail once its stream is open."""

from typing import Any

from .._http.errors import IdleTimeout
from .._wire.errors import StreamError
from ._reply import Reply

_EXCERPT = 300


class ReplyError(StreamError):
    """The base of the errors which say that a reply is not whole."""

    def __init__(self, message: str, reply: Reply) -> None:
        super().__init__(message)
        self.reply = reply
        """What had arrived before the failure."""


class Truncated(ReplyError):
    """The stream ended, or was cut, before the reply was whole."""


class Stalled(Truncated, IdleTimeout):
    """The reply was given up after `idle_timeout`. It is a `Truncated` and an `IdleTimeout`."""


class BadPayload(ReplyError):
    """A payload is not JSON, is nested too deeply, or does not have this dialect's shape."""

    def __init__(self, payload: str, fault: str, reply: Reply, remedy: str = "") -> None:
        super().__init__(
            f"a payload {fault}: {payload[:_EXCERPT]!r}; "
            + (remedy or "check that the dialect fits the server"),
            reply,
        )
        self.payload = payload
        """The text of the payload, or "" if the fault showed only at the end of the stream."""


class ProviderError(ReplyError):
    """The provider reported an error, in the stream or in a body with status 200."""

    def __init__(
        self, raw: Any, reply: Reply, *, type: str | None = None, message: str | None = None
    ) -> None:
        self.raw = raw
        """The provider's whole report, as parsed JSON or as text."""
        fields = raw if isinstance(raw, dict) else {"message": raw}
        if isinstance(inner := fields.get("error"), dict):
            fields = inner
        kinds = (fields.get(key) for key in ("type", "error_type", "status", "code"))
        self.type = type or next((str(kind) for kind in kinds if kind and kind != "error"), None)
        """The provider's name or code for the error, or None if it gave none."""
        texts = (fields.get(key) for key in ("message", "error", "detail", "details"))
        self.message = str(message or next(filter(None, texts), raw))
        """The provider's description of the error. Secrets in it are not redacted."""
        kind = f" {self.type[:_EXCERPT]!r}" if self.type else ""
        super().__init__(
            f"the provider reported an error{kind}: {self.message[:_EXCERPT]!r}; "
            "see .raw for the whole of it",
            reply,
        )


def reports_error(payload: dict[str, Any], *, alone: bool = False) -> bool:
    """Return whether `payload` is an error report.

    Pass `alone` if the payload is the whole body. Then a `message` or a `detail` is an error too.
    """
    if payload.get("error") or "error" in (payload.get("type"), payload.get("object")):
        return True
    return alone and (isinstance(payload.get("message"), str) or "detail" in payload)
