"""How each kind of error looks over HTTP."""

import logging
from dataclasses import dataclass

from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from sut_runtime.errors import EngineError, InvalidValueError, TooLargeError, UnknownModelError
from sut_server.supervisor import EngineDownError

logger = logging.getLogger(__name__)

# The first that matches: status, code, and the `outcome` label of sut_requests_total.
_KINDS: list[tuple[type[Exception], int, str, str]] = [
    (UnknownModelError, 404, "model_not_found", "invalid"),
    (TooLargeError, 413, "too_large", "invalid"),
    (InvalidValueError, 400, "invalid_value", "invalid"),
    (ClientDisconnect, 499, "cancelled", "cancelled"),
    (EngineDownError, 503, "engine_unavailable", "unavailable"),
    (EngineError, 500, "engine_error", "error"),
]


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class ErrorReply(BaseModel):
    error: ErrorDetail


@dataclass(frozen=True)
class Failure:
    status: int
    code: str
    outcome: str
    message: str
    param: str | None = None

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        for kind, status, code, outcome in _KINDS:
            if isinstance(error, kind):
                return cls(status, code, outcome, str(error), getattr(error, "param", None))
        if isinstance(error, HTTPException):
            return cls(
                error.status_code, error.detail.lower().replace(" ", "_"), "invalid", error.detail
            )
        logger.error("a request failed unexpectedly", exc_info=error)
        return cls(500, "internal_error", "error", "internal error; see the server's log")

    def body(self) -> dict[str, object]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        detail = ErrorDetail(message=self.message, type=kind, param=self.param, code=self.code)
        return ErrorReply(error=detail).model_dump()

    def response(self) -> JSONResponse:
        headers = {"Retry-After": "1"} if self.status == 503 else None
        return JSONResponse(self.body(), self.status, headers)
