"""Reading a request's body, within the server's limits."""

import asyncio
import io
import json
from collections.abc import Callable
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl

import python_multipart
from starlette.requests import Request as HttpRequest

from sut_runtime.errors import InvalidValueError, SutError, TooLargeError, first_line
from sut_server.limits import Limits

_SPARE_FIELDS = 64  # how many fields a form may have beside its texts
_MAX_UPLOADS = 4

BodyLimit = Literal["max_body_bytes", "max_upload_bytes"]


class SlowClientError(SutError):
    """A client stopped sending its request."""


class Upload(NamedTuple):
    name: str
    content: bytes


async def read_body(
    http: HttpRequest, limits: Limits, limit: BodyLimit, hold: Callable[[int], None]
) -> bytes:
    """`hold` is told the size of each piece as it arrives, and may raise to refuse it."""
    declared = http.headers.get("content-length", "")
    if declared.isdecimal():
        limits.require(limit, int(declared), f"the body has {declared} bytes")
    body, loop = io.BytesIO(), asyncio.get_running_loop()
    began = loop.time()
    try:
        async with asyncio.timeout(limits.client_timeout) as timeout:
            async for chunk in http.stream():
                hold(len(chunk))
                body.write(chunk)
                limits.require(limit, body.tell(), "the body has too many bytes")
                # An upload gets one more timeout for each `max_body_bytes` that has arrived.
                if bodies := body.tell() // limits.max_body_bytes:
                    timeout.reschedule(began + (bodies + 1) * limits.client_timeout)
    except TimeoutError:
        raise SlowClientError(
            f"the body did not arrive in {limits.client_timeout:g} s (--client-timeout)"
        ) from None
    return body.getvalue()


def parse_json(body: bytes, limits: Limits, what: str = "the body") -> Any:
    try:
        parsed = json.loads(body)
        depth = _depth(parsed, limits.max_json_depth)
    except RecursionError:
        depth = limits.max_json_depth + 1
    except ValueError as error:
        raise InvalidValueError(f"{what} is not valid JSON: {first_line(error)}") from None
    limits.require("max_json_depth", depth, f"{what}'s JSON is nested too deeply")
    limits.check_lists(parsed)
    return parsed


def glossary_field(text: str, limits: Limits) -> Any:
    """Read a form's `glossary`: a JSON object, or the name of one of the server's glossaries."""
    if text.lstrip().startswith("{"):
        return parse_json(text.encode(errors="surrogatepass"), limits, "glossary")
    return text or None


def parse_form(content: bytes, content_type: str, limits: Limits) -> list[tuple[str, str]]:
    """Return the fields of a query string, or of a URL-encoded or multipart form."""
    fields, uploads = parse_uploads(content, content_type, limits)
    if uploads:
        raise InvalidValueError("the form cannot be read: it holds a file")
    return fields


def parse_uploads(
    content: bytes, content_type: str, limits: Limits
) -> tuple[list[tuple[str, str]], dict[str, Upload]]:
    """Return a form's fields, and its files by field name."""
    most = limits.max_texts + _SPARE_FIELDS
    too_many = TooLargeError(f"the form has over {limits.max_texts} texts (--max-texts)")
    fields: list[tuple[str, str]] = []
    uploads: dict[str, Upload] = {}
    beside_file = 0

    def count(size: int) -> None:
        """Everything but the file to translate counts towards `max_body_bytes`."""
        nonlocal beside_file
        beside_file += size
        limits.require("max_body_bytes", beside_file, "the form's fields have too many bytes")

    def add_field(field: Any) -> None:
        count(len(field.field_name) + len(field.value or b""))
        fields.append((field.field_name.decode(), (field.value or b"").decode()))
        if len(fields) > most:
            raise too_many

    def add_file(file: Any) -> None:
        if (field := file.field_name.decode()) in uploads or len(uploads) == _MAX_UPLOADS:
            raise ValueError("it holds too many files; send one at a time")
        count(len(file.file_name or b"") + (0 if field == "file" else file.size))
        name = (file.file_name or b"").decode(errors="replace")
        uploads[field] = Upload(name, file.file_object.getvalue())

    try:
        if not content_type.lower().startswith("multipart/form-data"):
            count(len(content))
            if content.count(b"&") > most:
                raise too_many
            return parse_qsl(content.decode(), keep_blank_values=True, errors="strict"), {}
        parser = python_multipart.create_form_parser(
            {"Content-Type": content_type.encode("latin-1")},
            add_field,
            add_file,
            {"MAX_MEMORY_FILE_SIZE": len(content)},
        )
        parser.write(content)
        parser.finalize()
    except TooLargeError:
        raise
    except ValueError as error:
        raise InvalidValueError(f"the form cannot be read: {first_line(error)}") from None
    return fields, uploads


def _depth(value: Any, limit: int) -> int:
    depth, level = 0, [value]
    while depth <= limit and (level := [v for v in level if isinstance(v, dict | list)]):
        level = [item for v in level for item in (v.values() if isinstance(v, dict) else v)]
        depth += 1
    return depth
