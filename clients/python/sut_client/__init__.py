"""A client for sut-serve. Requests take the server's fields, and replies are its JSON, typed."""

from sut_client._async import AsyncClient
from sut_client._errors import (
    ApiError,
    AuthenticationError,
    DeadlineError,
    InvalidRequestError,
    NotFoundError,
    OverloadedError,
    QuotaError,
    SutClientError,
    TimedOutError,
    TransportError,
    UnavailableError,
)
from sut_client._sync import Client
from sut_client._types import (
    ChatCompletion,
    ChatMessage,
    Delta,
    FileReply,
    Model,
    Reply,
    Result,
    Token,
    Tool,
    ToolCall,
    Usage,
)

__all__ = [
    "ApiError",
    "AsyncClient",
    "AuthenticationError",
    "ChatCompletion",
    "ChatMessage",
    "Client",
    "DeadlineError",
    "Delta",
    "FileReply",
    "InvalidRequestError",
    "Model",
    "NotFoundError",
    "OverloadedError",
    "QuotaError",
    "Reply",
    "Result",
    "SutClientError",
    "TimedOutError",
    "Token",
    "Tool",
    "ToolCall",
    "TransportError",
    "UnavailableError",
    "Usage",
]
