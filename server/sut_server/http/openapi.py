"""OpenAPI for routes whose bodies the runtime checks, from the runtime's own definitions."""

from typing import Any

from pydantic import BaseModel

from sut_server.http.error_replies import ErrorReply

_ERRORS = {
    400: "An invalid request",
    401: "The API key is missing or wrong",
    404: "No such model",
    408: "The body did not arrive in time",
    413: "Over a size limit",
    429: "The queue is full, or the client's quota is spent; see Retry-After",
    503: "Starting, shutting down, or the engine is being replaced",
    504: "Not done by the deadline",
}
_nested_schemas: dict[str, Any] = {}  # the objects inside request bodies, by name


def documented(
    request: type[BaseModel],
    reply: Any,
    example: dict[str, Any],
    *,
    error: type[BaseModel] = ErrorReply,
    errors: dict[int, str] = _ERRORS,
) -> dict[str, Any]:
    """Return the keyword arguments that document a JSON route in FastAPI's decorator."""
    schema = request.model_json_schema(ref_template="#/components/schemas/{model}")
    _nested_schemas.update(schema.pop("$defs", {}))
    responses: dict[int, Any] = {c: {"model": error, "description": d} for c, d in errors.items()}
    if "stream" in schema["properties"]:
        responses[200] = {"content": {"text/event-stream": {}}}
    content = {"application/json": {"schema": schema, "example": example}}
    return {
        "response_model": reply,
        "responses": responses,
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }


def documented_upload(
    fields: dict[str, Any],
    reply: dict[str, Any],
    *,
    required: tuple[str, ...] = (),
    error: type[BaseModel] = ErrorReply,
    errors: dict[int, str] = _ERRORS,
) -> dict[str, Any]:
    """Like `documented`, for a route that takes a form with a `file` and these fields."""
    properties = {"file": {"type": "string", "format": "binary"}, **fields}
    schema = {"type": "object", "properties": properties, "required": ["file", *required]}
    responses = {code: {"model": error, "description": text} for code, text in errors.items()}
    body = {"required": True, "content": {"multipart/form-data": {"schema": schema}}}
    return {"responses": {200: reply, **responses}, "openapi_extra": {"requestBody": body}}


def complete(document: dict[str, Any], *, keys_required: bool) -> None:
    """Add what FastAPI cannot know: the bodies' nested objects, and how /docs sends a key."""
    document["components"]["schemas"] |= _nested_schemas
    if keys_required:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for methods in document["paths"].values():
            if "post" in methods:
                methods["post"]["security"] = [{"key": []}]
