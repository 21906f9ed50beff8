"""POST /v1/translate/file: a form with a file in it, answered with the translated file."""

import contextlib
import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from fastapi.responses import Response

from sut_runtime.errors import InvalidValueError
from sut_runtime.formats.catalogue import FORMATS
from sut_runtime.pipeline.resolve import Submission
from sut_runtime.schema.files import NOT_FOR_FILES, FileOptions, FileReply, FileRequest
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.segmentation.glossary_file import parse_glossary
from sut_server.http.body import Upload, glossary_field, parse_uploads
from sut_server.http.context import RequestContext
from sut_server.http.responder import Answer
from sut_server.http.routes import Routes
from sut_server.limits import Limits
from sut_server.service.execution import execute
from sut_server.service.workers import PARSING_SIZE, work

_TEXT_FIELDS = ("model", "source", "target", "preset", "priority", "format", "encoding")


def add_routes(routes: Routes) -> None:
    fields = TranslateRequest.model_json_schema()["properties"]
    fields = {name: schema for name, schema in fields.items() if name not in NOT_FOR_FILES}
    fields |= FileOptions.model_json_schema()["properties"]
    fields["glossary"] = {"type": "string", "description": "JSON, a name, or a CSV or TSV file."}
    reply = {"description": "The translated file", "content": {"application/octet-stream": {}}}
    routes.upload("/v1/translate/file", translate_file, fields, reply)


async def read_form(context: RequestContext) -> tuple[list[tuple[str, str]], dict[str, Upload]]:
    """Return an upload's fields, and its files by field name. The body itself is not kept."""
    body, limits = await context.read("max_upload_bytes"), context.service.limits
    content_type = context.http.headers.get("content-type", "")
    return await work(len(body), lambda: parse_uploads(body, content_type, limits))


async def parse_file(context: RequestContext, parse: Callable[[], FileRequest]) -> FileRequest:
    """Read a file in a thread, however small it is, since a small archive may unpack to much."""
    upload = await context.parse(max(context.size, PARSING_SIZE), parse)
    context.hold(max(upload.file.size - context.size, 0))
    context.size = max(context.size, upload.file.size, PARSING_SIZE)
    return upload


async def run_file(context: RequestContext, upload: FileRequest) -> FileReply:
    reply = await execute(context, Submission.of_file(upload))
    return await work(context.size, lambda: upload.reply(reply))


def required_file(uploads: dict[str, Upload]) -> Upload:
    if "file" not in uploads:
        raise InvalidValueError("file is required, as a file in a multipart form", "file")
    return uploads["file"]


def attachment(content: bytes, name: str, media_type: str) -> Response:
    """Make a response that a browser saves as a file, and never shows as a page of this server."""
    # curl reads only the first of the two names, which must be plain ASCII.
    plain = re.sub(r"[^\w.-]", "_", name[-200:], flags=re.ASCII)
    encoded = quote(name[-200:], safe="")
    headers = {
        "Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{encoded}",
        "Content-Security-Policy": "sandbox",
        "X-Content-Type-Options": "nosniff",
    }
    return Response(content, headers=headers, media_type=media_type)


async def translate_file(context: RequestContext) -> Answer:
    """Translate a file. The header X-Sut-Reply has the usage and any warnings, as JSON."""
    context.authorise()
    pairs, uploads = await read_form(context)
    context.enter_queue()
    context.check_quota()
    context.note_priority(dict(pairs).get("priority"))
    upload = await parse_file(context, lambda: _read(pairs, uploads, context.service.limits))
    reply = await run_file(context, upload)
    response = attachment(reply["content"], reply["name"], FORMATS[upload.file.format].media_type)
    summary = {key: value for key, value in reply.items() if key not in ("name", "content")}
    response.headers["X-Sut-Reply"] = json.dumps(summary)
    return response


def _read(pairs: list[tuple[str, str]], uploads: dict[str, Upload], limits: Limits) -> FileRequest:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields or name in uploads:
            raise InvalidValueError(f"the form has {name[:80]!a} twice", name[:80])
        fields[name] = _value(name, value, limits)
    file = required_file(uploads)
    if extra := uploads.keys() - {"file", "glossary"}:
        raise InvalidValueError(f"{min(extra)[:80]!a} cannot be a file", min(extra)[:80])
    if glossary := uploads.get("glossary"):
        fields["glossary"] = parse_glossary(glossary.content, "glossary")
    return FileRequest.of(file.content, file.name, fields)


def _value(name: str, text: str, limits: Limits) -> Any:
    """Convert a form's string to its field's type. If that fails, validation refuses it later."""
    if not text or name in _TEXT_FIELDS:
        return text or None
    if name == "glossary":
        return glossary_field(text, limits)
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text.lower())
    return text
