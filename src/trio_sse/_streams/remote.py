"""An upstream that makes its own request."""

import httpx

from .._http.body import close_shielded, open_body
from .._http.checks import check
from .._http.client import open_client
from .._http.request import send
from .._http.source import Source
from .._wire.decoders import Decoder
from .upstream import Outlet, Upstream


class RemoteUpstream(Upstream):
    def __init__(self, source: Source, client: httpx.AsyncClient | None) -> None:
        super().__init__()
        self._source = source
        self._owns_client = client is None
        self._client = client or open_client()
        self._decoder = source.decoder() if source.decoder else None

    async def open(self) -> None:
        accept = (self._decoder or Decoder).media_type
        self.response = await send(self._client, self._source, accept)
        self._decoder = await check(self.response, self._decoder)
        self._body = open_body(self.response)
        self.state = "open"

    async def feed(self, outlet: Outlet) -> None:
        assert self._decoder
        await self._pump(outlet, self._decoder)

    async def aclose(self) -> None:
        try:
            await super().aclose()
        finally:
            if self._owns_client:
                await close_shielded(self._client)
