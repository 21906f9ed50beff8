"""OpenAPI for routes whose bodies the runtime checks, from the runtime's own definitions."""

from typing import Any

from pydantic import BaseModel, TypeAdapter

from sut_server.http.error_replies import ErrorReply

_ERRORS = {
    400: "An invalid request",
    401: "The API key is missing or wrong",
    404: "No such model",
    408: "The body did not arrive in time",
    413: "Over a size limit",
    429: "The queue is full; see Retry-After",
    503: "Starting, shutting down, or the engine is being replaced",
    504: "Not done by the deadline",
}


def documented(
    request: type[Any],
    reply: Any,
    example: dict[str, Any],
    *,
    error: type[BaseModel] = ErrorReply,
    errors: dict[int, str] = _ERRORS,
    strict: bool = True,
) -> dict[str, Any]:
    """Keyword arguments for FastAPI's route decorators."""
    schema: dict[str, Any] = TypeAdapter(request).json_schema()
    schema = _inlined(schema, schema.pop("$defs", {})) | {"additionalProperties": not strict}
    responses: dict[int, Any] = {c: {"model": error, "description": d} for c, d in errors.items()}
    if "stream" in schema["properties"]:
        responses[200] = {"content": {"text/event-stream": {}}}
    content = {"application/json": {"schema": schema, "example": example}}
    return {
        "response_model": reply,
        "responses": responses,
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inlined(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {key: _inlined(value, definitions) for key, value in schema.items()}
