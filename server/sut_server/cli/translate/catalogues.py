"""Translating a message catalogue, such as a PO file, so that --out keeps its translations."""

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
    text: str  # the catalogue to translate, merged with the one at --out
    target: str | None  # the language that was asked for, or else the one that the files name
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
    source_target = source.own_target(language)
    if output.existing is None:
        return CatalogueInput(source.text, request.target or source_target)
    parse(source.text_format, source.text)  # so that its faults are not blamed on --out
    try:
        existing = SourceFile(output.existing, "", file_format, None, SAVE_AS_UTF8)
        parse(existing.text_format, existing.text)
        merge = MERGERS[file_format](source.text, existing.text)
    except InvalidValueError as error:
        raise output.refusal(f"the source cannot be merged into it ({error})") from None
    declared = existing.own_target(language)
    if merge.language and not same_language(merge.language, language):
        declared = merge.language.replace("_", "-")
    for other in (request.target, source_target if merge.copies_translations else None):
        if declared and other and not same_language(declared, other):
            raise output.refusal(f"is for the language {declared[:20]!r}, not {other[:20]!r}")
    logger.info("%s keeps its translations; --force would replace them", output.path)
    if merge.outdated:
        logger.warning(
            "%s: the source has changed for %s; delete those entries to have them translated again",
            output.path,
            abridged([repr(name[:40]) for name in merge.outdated]),
        )
    return CatalogueInput(merge.text, request.target or declared or source_target, merge.finish)
