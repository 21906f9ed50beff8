class SutClientError(Exception):
    """Base of every error that the client raises."""


class TransportError(SutClientError):
    """The server could not be reached, or its answer broke off."""


class TimedOutError(TransportError, TimeoutError):
    """The server was silent for the client's `timeout`."""


class ApiError(SutClientError):
    """The server refused or failed a request. `param` names the field at fault, if one is."""

    def __init__(
        self,
        message: str,
        status: int | None = None,  # none for a failure inside a stream
        code: str | None = None,
        param: str | None = None,
        request_id: str | None = None,
        retry_after: float | None = None,  # seconds, if the server said when to ask again
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param, self.request_id = status, code, param, request_id
        self.retry_after = retry_after


class InvalidRequestError(ApiError):
    """400 or 413."""


class AuthenticationError(ApiError):
    """401."""


class NotFoundError(ApiError):
    """404: no such model."""


class OverloadedError(ApiError):
    """429: the queue was still full at the last retry."""


class QuotaError(OverloadedError):
    """429: the key's quota is spent for the next `retry_after` seconds."""


class UnavailableError(ApiError):
    """503: the server is starting, stopping or replacing its engine, or a model did not load."""


class DeadlineError(ApiError):
    """504."""
