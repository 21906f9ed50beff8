"""LibreTranslate's files: a translation is answered with an address at which to fetch it."""

from typing import NotRequired
from urllib.parse import quote

from fastapi.responses import Response
from typing_extensions import TypedDict

from sut_runtime.errors import InvalidValueError
from sut_runtime.formats import catalogue
from sut_runtime.records import build
from sut_runtime.registry.routing import require_translator
from sut_runtime.schema.files import FileRequest
from sut_runtime.schema.replies import Notice
from sut_server.http.body import parse_form
from sut_server.http.context import RequestContext
from sut_server.http.dialects import files, libretranslate
from sut_server.http.downloads import KEPT_S, Downloads
from sut_server.http.error_replies import Failure
from sut_server.http.responder import Answer
from sut_server.http.routes import Routes


class FileFields(libretranslate.Options):
    model_config = libretranslate.Text.model_config

    api_key: str | None = None


class TranslatedFile(TypedDict):
    translatedFileUrl: str
    warnings: NotRequired[list[Notice]]


def add_routes(routes: Routes) -> None:
    downloads = Downloads()

    async def translate_file_as_libretranslate(context: RequestContext) -> Answer:
        """Translate a file, as LibreTranslate does. The reply says where to fetch it."""
        return await _answer(downloads, context)

    fields, reply = FileFields.model_json_schema()["properties"], {"model": TranslatedFile}
    handler, required = translate_file_as_libretranslate, ("source", "target")
    routes.upload("/translate_file", handler, fields, reply, libretranslate.ERRORS, required)

    @routes.get("/download_file/{name}", include_in_schema=False)
    async def download_file(name: str) -> Response:
        if file := downloads.fetch(name.partition(".")[0]):
            return files.attachment(file.content, file.name, file.media_type)
        message = f"there is no such file; a translation is kept for {KEPT_S // 60} minutes"
        return libretranslate.refuse(Failure(404, "not_found", "invalid", message))


async def _answer(downloads: Downloads, context: RequestContext) -> Answer:
    pairs, uploads = await files.read_form(context)
    http, limits = context.http, context.service.limits
    given = dict(parse_form(http.scope["query_string"], "", limits) + pairs)
    fields, upload = (
        build(FileFields, libretranslate.admit(context, given)),
        files.required_file(uploads),
    )
    if "glossary" in uploads:
        raise InvalidValueError("glossary must be a name or a JSON object, not a file", "glossary")
    context.check_quota()
    # The translation will be about as large, and a refusal after making it would waste the work.
    downloads.make_room(context.owner, len(upload.content), limits.waiting_bytes)
    options = fields.budget() | {"glossary": fields.glossary}
    given_file = await files.parse_file(
        context, lambda: FileRequest.of(upload.content, upload.name, options)
    )
    require_translator(context.models)
    source, target = libretranslate.resolve_direction(fields, context.snapshot.languages)
    content, warnings = upload.content, list[Notice]()
    if source != target:
        request = given_file.request.model_copy(update={"source": source, "target": target})
        reply = await files.run_file(context, given_file._replace(request=request))
        content, warnings = reply["content"], reply["warnings"]
    name = given_file.file.translated_name(target)[-200:]
    media_type = catalogue.FORMATS[given_file.file.format].media_type
    token = downloads.add(name, content, media_type, context.owner, limits.waiting_bytes)
    url = f"{http.base_url}download_file/{token}.{quote(name, safe='')}"
    return {"translatedFileUrl": url} | ({"warnings": warnings} if warnings else {})
