"""All that the two clients share, which is all but the waiting."""

import contextlib
import email.utils
import json
import random
import time
import urllib.parse
from collections.abc import Iterator
from typing import Any

import httpx

from sut_client import _errors as errors

DEFAULT_URL = "http://127.0.0.1:8000"
# The request was not run, or its reply never began, so it is safe to send again.
RETRIED_ERRORS = (httpx.NetworkError, httpx.ConnectTimeout, httpx.RemoteProtocolError)

_RETRIED_STATUSES = (429, 502, 503)
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.25, 60.0
_BY_STATUS = {
    400: errors.InvalidRequestError,
    401: errors.AuthenticationError,
    404: errors.NotFoundError,
    413: errors.InvalidRequestError,
    429: errors.OverloadedError,
    503: errors.UnavailableError,
    504: errors.DeadlineError,
}
_BY_CODE = {
    "engine_unavailable": errors.UnavailableError,
    "deadline_exceeded": errors.DeadlineError,
}


def http_options(url: str, api_key: str | None, timeout: float | None) -> dict[str, Any]:
    headers = {"authorization": f"Bearer {api_key}"} if api_key else {}
    return {"base_url": url, "headers": headers, "timeout": timeout}


def request_options(body: dict[str, Any] | None) -> dict[str, Any]:
    if body is None:
        return {"method": "GET"}
    if "file" in body:
        fields = {key: value for key, value in body.items() if key != "file" and value is not None}
        form = {key: v if isinstance(v, str) else json.dumps(v) for key, v in fields.items()}
        return {"method": "POST", "data": form, "files": {"file": body["file"]}}
    # In ASCII, so that it is the server that names a text which is not valid Unicode.
    headers = {"content-type": "application/json"}
    return {"method": "POST", "content": json.dumps(body), "headers": headers}


def file_reply(response: httpx.Response) -> Any:
    name = response.headers.get("content-disposition", "").partition("UTF-8''")[2]
    summary = json.loads(response.headers.get("x-sut-reply", ""))
    return {**summary, "name": urllib.parse.unquote(name), "content": response.content}


def wait_before_retry(response: httpx.Response | None, attempt: int, retries: int) -> float | None:
    """Seconds; or None to give up, also if the server asks for over a minute."""
    if attempt >= retries or (
        response is not None and response.status_code not in _RETRIED_STATUSES
    ):
        return None
    asked = 0.0 if response is None else _retry_after(response.headers.get("retry-after", ""))
    backoff = min(_FIRST_WAIT_S * 2.0 ** min(attempt, 16), _LONGEST_WAIT_S / 2)
    return max(asked, backoff) * random.uniform(1, 1.25) if asked <= _LONGEST_WAIT_S else None


@contextlib.contextmanager
def typed_errors() -> Iterator[None]:
    try:
        yield
    except httpx.TimeoutException as error:
        raise errors.TimedOutError(f"the server did not answer in time ({error!r})") from error
    except (httpx.HTTPError, json.JSONDecodeError) as error:
        raise errors.TransportError(f"no whole answer from the server ({error!r})") from error


def refusal(response: httpx.Response) -> errors.ApiError:
    try:
        error = response.json()["error"]
        message, code, param = error["message"], error["code"], error["param"]
    except (ValueError, KeyError, TypeError):  # a proxy's page
        message, code, param = f"HTTP {response.status_code}: {response.text[:200]}", None, None
    kind = _BY_STATUS.get(response.status_code, errors.ApiError)
    kind = errors.QuotaError if code == "quota_exceeded" else kind
    request_id, wait = (response.headers.get(name) for name in ("x-request-id", "retry-after"))
    wait_s = None if wait is None else _retry_after(wait)
    return kind(message, response.status_code, code, param, request_id, wait_s)


class EventReader:
    def __init__(self, response: httpx.Response) -> None:
        self._request_id, self._done = response.headers.get("x-request-id"), False

    def read(self, line: str) -> list[Any]:
        self._done |= line == "data: [DONE]"
        if self._done or not line.startswith("data: "):
            return []
        event = json.loads(line.removeprefix("data: "))
        if error := event.get("error"):
            kind = _BY_CODE.get(error["code"], errors.ApiError)
            raise kind(error["message"], None, error["code"], error["param"], self._request_id)
        return [event]

    def close(self) -> None:
        if not self._done:
            raise errors.TransportError("the stream ended before its reply")


def _retry_after(header: str) -> float:
    with contextlib.suppress(ValueError):
        return float(header)
    with contextlib.suppress(ValueError):
        return email.utils.parsedate_to_datetime(header).timestamp() - time.time()
    return 0.0
