"""How each kind of error looks over HTTP."""

import logging
from dataclasses import dataclass

from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from sut_runtime.errors import (
    DeadlineError,
    EngineError,
    InvalidValueError,
    TooLargeError,
    UnknownModelError,
)
from sut_server.engine_process.supervisor import EngineDownError
from sut_server.http.body import SlowClientError
from sut_server.service.admission import QueueFullError
from sut_server.service.api_keys import MissingKeyError, WrongKeyError
from sut_server.service.quota import QuotaError
from sut_server.service.residency import ModelUnavailableError

logger = logging.getLogger(__name__)


class ContextLengthError(InvalidValueError):
    """A prompt is too long, on a route whose callers expect OpenAI's status and code for that."""


# An error's first match gives its status, its code and the `outcome` label of sut_requests_total.
_KINDS: list[tuple[type[Exception], int, str, str]] = [
    (UnknownModelError, 404, "model_not_found", "invalid"),
    (TooLargeError, 413, "too_large", "invalid"),
    (ContextLengthError, 400, "context_length_exceeded", "invalid"),
    (InvalidValueError, 400, "invalid_value", "invalid"),
    (MissingKeyError, 401, "missing_api_key", "unauthorised"),
    (WrongKeyError, 401, "invalid_api_key", "unauthorised"),
    (SlowClientError, 408, "request_timeout", "invalid"),
    (QueueFullError, 429, "queue_full", "refused"),
    (QuotaError, 429, "quota_exceeded", "over_quota"),
    (DeadlineError, 504, "deadline_exceeded", "deadline"),
    (ClientDisconnect, 499, "cancelled", "cancelled"),
    (ModelUnavailableError, 503, "model_unavailable", "unavailable"),
    (EngineDownError, 503, "engine_unavailable", "unavailable"),
    (EngineError, 500, "engine_error", "error"),
]
OUTCOMES = ("ok", *dict.fromkeys(outcome for *_, outcome in _KINDS))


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
    retry_after_s: int = 1

    @classmethod
    def of(cls, error: Exception, request_id: str) -> "Failure":
        for kind, status, code, outcome in _KINDS:
            if isinstance(error, kind):
                param, wait_s = getattr(error, "param", None), getattr(error, "retry_after_s", 1)
                return cls(status, code, outcome, str(error), param, wait_s)
        fields = {"request_id": request_id}
        logger.error("a request failed unexpectedly", exc_info=error, extra={"fields": fields})
        return cls(500, "internal_error", "error", "internal error; see the server's log")

    def body(self) -> dict[str, object]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        detail = ErrorDetail(message=self.message, type=kind, param=self.param, code=self.code)
        return ErrorReply(error=detail).model_dump()

    @property
    def headers(self) -> dict[str, str]:
        if self.status == 401:
            return {"WWW-Authenticate": "Bearer"}
        if self.status == 504:  # or the openai client would run the request twice more
            return {"X-Should-Retry": "false"}
        if self.status == 408:
            return {"Connection": "close"}
        return {"Retry-After": str(self.retry_after_s)} if self.status in (429, 503) else {}

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status, self.headers)
