"""What a route's handler works with: a visit, and the HTTP request that it is read from."""

import asyncio
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest

from sut_server.http.body import BodyLimit, parse_json, read_body
from sut_server.http.listener import unseen_wait_s
from sut_server.service.api_keys import key_in
from sut_server.service.service import Service
from sut_server.service.visit import Visit
from sut_server.service.workers import work


class RequestContext(Visit):
    def __init__(self, service: Service, http: HttpRequest) -> None:
        super().__init__(service, http.client and http.client.host, unseen_wait_s(http.scope))
        self.http = http

    def authorise(self, key: str | None = None) -> None:
        """Check the key that a body gave, or else the one in the headers."""
        self.check_key(key or key_in(self.http.headers))

    async def read(self, limit: BodyLimit = "max_body_bytes") -> bytes:
        with self.service.admission.uploading(self.seat):
            body = await read_body(self.http, self.service.limits, limit, self.hold)
        self.size = len(body)
        # After the body, the only message that can arrive is a disconnect.
        departure = asyncio.ensure_future(self.http.receive())
        departure.add_done_callback(lambda _: self.interrupt(ClientDisconnect()))
        self.cleanup.callback(departure.cancel)
        return body

    async def read_json(self) -> Any:
        """For a route whose key is in the headers, so that no body is read without a valid key."""
        self.authorise()
        body = await self.read()
        self.enter_queue()
        fields = await work(len(body), lambda: parse_json(body, self.service.limits))
        if isinstance(fields, dict):
            self.note_priority(fields.get("priority"))
        return fields
