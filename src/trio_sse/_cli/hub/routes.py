"""What the hub answers to each request."""

from ... import Event, EventTooLarge
from ..._wire.log import logger
from ...server import EventResponse, Hub, HubUnavailable, Request, Response, TopicFinished
from .cors import Cors
from .metrics import CONTENT_TYPE, Metrics
from .tokens import Action, BadToken, Tokens

Headers = dict[str, str]

_METHODS = {
    "/events": ("GET", "HEAD", "POST", "OPTIONS"),
    "/health": ("GET", "HEAD", "OPTIONS"),
    "/metrics": ("GET", "HEAD", "OPTIONS"),
}
_FLAGS = {"true": True, "1": True, "": True, "false": False, "0": False}
_TRY_AGAIN = {"retry-after": "1"}


class _Refusal(Exception):
    def __init__(self, status: int, reason: str, headers: Headers | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = headers or {}


class Routes:
    def __init__(self, hub: Hub, tokens: Tokens, cors: Cors) -> None:
        self._hub = hub
        self._tokens = tokens
        self._cors = cors
        self._metrics = Metrics(hub)

    async def answer(self, request: Request) -> EventResponse | Response:
        headers = self._cors.headers(request.method, request.headers.get("origin"))
        try:
            return await self._dispatch(request, headers)
        except _Refusal as refusal:
            self._metrics.refusals[refusal.status] += 1
            return Response(refusal.status, f"{refusal}\n", headers | refusal.headers)

    async def _dispatch(self, request: Request, headers: Headers) -> EventResponse | Response:
        if not (methods := _METHODS.get(request.path)):
            raise _Refusal(404, f"the hub has only {', '.join(_METHODS)}")
        if request.method not in methods:
            raise _Refusal(405, "this path does not take that method", _allow(methods))
        match request.method, request.path:
            case "OPTIONS", _:
                return Response(204, headers=headers | _allow(methods))
            case "POST", "/events":
                return Response(200, f"{await self._publish(request)}\n", headers)
            case _, "/events":
                return self._subscribe(request, headers)
            case _, "/metrics":
                headers["content-type"] = CONTENT_TYPE
                return Response(200, self._metrics.render(), headers)
        if self._hub.statistics().connected:
            return Response(200, "ok\n", headers)
        return Response(503, "Redis cannot be reached\n", headers | _TRY_AGAIN)

    def _subscribe(self, request: Request, headers: Headers) -> EventResponse:
        topics, lifetime = self._authorise(request, "subscribe")
        try:
            return self._hub.response(
                *topics,
                last_event_id=request.query.get("last_event_id"),
                replay=_flag(request, "replay"),
                latest=_flag(request, "latest"),
                lifetime=lifetime,
                headers=headers,
            )
        except ValueError as error:
            raise _Refusal(400, str(error)) from None

    async def _publish(self, request: Request) -> str:
        topics, _ = self._authorise(request, "publish")
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise _Refusal(415, "the body must not be compressed")
        try:
            event = Event(request.body.decode(), request.query.get("event") or "message")
            return await self._hub.publish(topics, event)
        except UnicodeDecodeError:
            raise _Refusal(400, "the body must be text in UTF-8") from None
        except EventTooLarge as error:
            raise _Refusal(413, str(error)) from None
        except ValueError as error:
            raise _Refusal(400, str(error)) from None
        except TopicFinished as error:
            raise _Refusal(409, str(error)) from None
        except HubUnavailable as error:
            logger.warning("a publish failed: %s", error)  # Clients must not see Redis's address.
            reason = "Redis did not confirm the event, which is stored at most once"
            raise _Refusal(503, reason, _TRY_AGAIN) from None

    def _authorise(self, request: Request, action: Action) -> tuple[list[str], float]:
        """Return the request's topics, and the seconds that its token has left."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            # URLs end up in logs, so a token in one may only subscribe. That is allowed because
            # a browser's EventSource cannot set a header.
            token = request.query.get("token", "") if action == "subscribe" else ""
        if not token:
            reason = (
                "send a token as `Authorization: Bearer TOKEN` or, only to subscribe, as token="
            )
            raise _Refusal(401, reason, {"www-authenticate": "Bearer"})
        try:
            grant, remaining = self._tokens.verify(token.strip())
        except BadToken as error:
            raise _Refusal(401, str(error), _challenge("invalid_token")) from None
        if not (topics := request.query.get_list("topic")):
            raise _Refusal(400, "name at least one topic, as in /events?topic=news")
        for topic in topics:
            if not grant.allows(action, topic):
                reason = f"the token's {action} claim does not cover the topic {topic!r}"
                raise _Refusal(403, reason, _challenge("insufficient_scope"))
        return topics, remaining


def _flag(request: Request, name: str) -> bool:
    if (value := _FLAGS.get(request.query.get(name, "false").lower())) is None:
        raise _Refusal(400, f"{name} must be true or false")
    return value


def _allow(methods: tuple[str, ...]) -> Headers:
    return {"allow": ", ".join(methods)}


def _challenge(error: str) -> Headers:
    return {"www-authenticate": f'Bearer error="{error}"'}
