"""A catalogue for `sut translate`: its target language, and its merge with the one at --out."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from sut_runtime.errors import InvalidValueError
from sut_runtime.formats.catalogue import FileFormat, parse
from sut_runtime.formats.languages import same_language
from sut_runtime.formats.merging import MERGERS
from sut_runtime.formats.source_file import SourceFile
from sut_runtime.registry.routing import abridged
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.text.decoding import SAVE_AS_UTF8
from sut_server.cli.translate.output_file import OutputFile

logger = logging.getLogger(__name__)


class CatalogueInput(NamedTuple):
    text: str  # to translate
    target: str | None  # the language that was asked for, or else that the files name
    finish: Callable[[str], str] = str  # makes the output from the translation of `text`


def read_catalogue(
    content: bytes,
    file_format: FileFormat,
    encoding: str | None,
    request: TranslateRequest,
    output: OutputFile,
) -> CatalogueInput:
    language = request.stated_source or "en"
    source = SourceFile(content, "", file_format, encoding)
    own_target = source.own_target(language)
    if output.existing is None:
        return CatalogueInput(source.text, request.target or own_target)
    parse(source.text_format, source.text)  # a fault in the source is blamed on the source
    try:
        existing = SourceFile(output.existing, "", file_format, None, SAVE_AS_UTF8)
        parse(existing.text_format, existing.text)
        merge = MERGERS[file_format](source.text, existing.text)
    except InvalidValueError as error:
        raise output.refusal(f"the source cannot be merged into it ({error})") from None
    declared = existing.own_target(language)
    if merge.language and not same_language(merge.language, language):
        declared = merge.language.replace("_", "-")
    for other in (request.target, own_target if merge.copies_translations else None):
        if declared and other and not same_language(declared, other):
            raise output.refusal(f"is for the language {declared[:20]!r}, not {other[:20]!r}")
    logger.info("%s keeps its translations; --force would replace them", output.path)
    if merge.outdated:
        logger.warning(
            "%s: the source has changed for %s; delete those entries to have them translated again",
            output.path,
            abridged([repr(name[:40]) for name in merge.outdated]),
        )
    return CatalogueInput(merge.text, request.target or declared or own_target, merge.finish)
