"""How a reply can fail once its stream is open."""

from typing import Any

from .._http.errors import IdleTimeout
from .._wire.errors import StreamError
from ._reply import Reply

_EXCERPT = 300


class ReplyError(StreamError):
    """The reply is not whole. `reply` holds what had arrived."""

    def __init__(self, message: str, reply: Reply) -> None:
        super().__init__(message)
        self.reply = reply


class Truncated(ReplyError):
    """The stream ended, or was cut, before its dialect's end."""


class Stalled(Truncated, IdleTimeout):
    """Both at once: the reply was given up after `idle_timeout`."""


class BadPayload(ReplyError):
    """A `payload` is not JSON, is nested too deeply, or is not of this dialect's shape."""

    def __init__(self, payload: str, fault: str, reply: Reply, remedy: str = "") -> None:
        super().__init__(
            f"a payload {fault}: {payload[:_EXCERPT]!r}; "
            + (remedy or "check that the dialect fits the server"),
            reply,
        )
        self.payload = payload


class ProviderError(ReplyError):
    """The provider reported an error: its `type` or None, its `message`, the `raw` payload."""

    def __init__(
        self, raw: Any, reply: Reply, *, type: str | None = None, message: str | None = None
    ) -> None:
        self.raw = raw
        fields = raw if isinstance(raw, dict) else {"message": raw}
        if isinstance(inner := fields.get("error"), dict):
            fields = inner
        kinds = (fields.get(key) for key in ("type", "error_type", "status", "code"))
        self.type = type or next((str(kind) for kind in kinds if kind and kind != "error"), None)
        texts = (fields.get(key) for key in ("message", "error", "detail", "details"))
        self.message = str(message or next(filter(None, texts), raw))
        kind = f" {self.type[:_EXCERPT]!r}" if self.type else ""
        super().__init__(
            f"the provider reported an error{kind}: {self.message[:_EXCERPT]!r}; "
            "see .raw for the whole of it",
            reply,
        )


def reports_error(payload: dict[str, Any], *, alone: bool = False) -> bool:
    """`alone` is for a body that is one JSON object, where a mere message is bad news too."""
    if payload.get("error") or "error" in (payload.get("type"), payload.get("object")):
        return True
    return alone and (isinstance(payload.get("message"), str) or "detail" in payload)
