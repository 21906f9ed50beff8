"""Adding a dialect's routes to the application, and describing them in OpenAPI.

The runtime checks each body, not FastAPI, so the schemas are made from the runtime's definitions.
"""

from typing import Any, NamedTuple

from fastapi import APIRouter
from fastapi.responses import Response
from pydantic import BaseModel

from sut_server.http.error_replies import ErrorReply, Failure
from sut_server.http.responder import Handler, Refuse, Responder
from sut_server.service.service import Service


class Errors(NamedTuple):
    """How a dialect reports its errors."""

    refuse: Refuse
    body: type[BaseModel]
    meanings: dict[int, str]  # by status


_MEANINGS = {
    400: "An invalid request",
    401: "The API key is missing or wrong",
    404: "No such model",
    408: "The body did not arrive in time",
    413: "Over a size limit",
    429: "The queue is full, or the client's quota is spent; see Retry-After",
    503: "Starting, shutting down, or the engine is being replaced",
    504: "Not done by the deadline",
}
_EVENTS: dict[str, Any] = {"content": {"text/event-stream": {}}}
_ERRORS = Errors(Failure.response, ErrorReply, _MEANINGS)


class Routes:
    """A handler's name and docstring become its route's summary and description."""

    def __init__(self, router: APIRouter, service: Service) -> None:
        self.service, self.get, self._router = service, router.get, router
        self.posts: list[str] = []  # their paths
        self._nested_schemas: dict[str, Any] = {}  # the objects inside request bodies, by name

    def post(
        self,
        path: str,
        handler: Handler,
        request: type[BaseModel],
        reply: Any,
        example: dict[str, Any],
        errors: Errors = _ERRORS,
    ) -> None:
        schema = request.model_json_schema(ref_template="#/components/schemas/{model}")
        self._nested_schemas |= schema.pop("$defs", {})
        events = _EVENTS if "stream" in schema["properties"] else {}
        content = {"application/json": {"schema": schema, "example": example}}
        self._add(path, handler, errors, content, events, response_model=reply)

    def upload(
        self,
        path: str,
        handler: Handler,
        fields: dict[str, Any],
        reply: dict[str, Any],
        errors: Errors = _ERRORS,
        required: tuple[str, ...] = (),
    ) -> None:
        """Add a route that takes a form with a `file` and these fields."""
        properties = {"file": {"type": "string", "format": "binary"}, **fields}
        schema = {"type": "object", "properties": properties, "required": ["file", *required]}
        more = {} if "model" in reply else {"response_class": Response}
        self._add(path, handler, errors, {"multipart/form-data": {"schema": schema}}, reply, **more)

    def _add(
        self, path: str, handler: Handler, errors: Errors, content: Any, reply: Any, **more: Any
    ) -> None:
        async def respond() -> Response:
            return Responder(self.service, path, handler, errors.refuse)

        responses: dict[int | str, dict[str, Any]] = {200: reply}
        for status, meaning in errors.meanings.items():
            responses[status] = {"model": errors.body, "description": meaning}
        more |= {"name": handler.__name__, "description": handler.__doc__}
        more["openapi_extra"] = {"requestBody": {"required": True, "content": content}}
        self._router.post(path, responses=responses, **more)(respond)
        self.posts.append(path)

    def completed(self, document: dict[str, Any]) -> dict[str, Any]:
        """Add what FastAPI cannot know: the bodies' nested objects, and how /docs sends a key."""
        components = document["components"]
        components["schemas"] |= self._nested_schemas
        if self.service.keys.required:
            components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
            for path in self.posts:
                document["paths"][path]["post"]["security"] = [{"key": []}]
        return document
