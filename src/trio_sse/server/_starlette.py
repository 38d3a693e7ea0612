"""`EventResponse` as Starlette's own response, which is all that FastAPI lets through."""

from starlette.responses import Response

from .._wire.frames import CONTENT_TYPE
from ._responder import Message, Receive, Responder, Send


class StarletteResponse(Response):
    media_type = CONTENT_TYPE

    def __init__(self, responder: Responder) -> None:
        # Not Response.__init__, which would set a content-length.
        self.status_code = 200
        self.background = None
        self.raw_headers = list(responder.headers)
        self._responder = responder

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        await self._responder.serve(scope, receive, send, self.raw_headers, self.status_code)
        if self.background is not None:
            await self.background()
