"""Plain text for `sut translate`: line for line, and each written as soon as it is done."""

import itertools
import logging
import re
from collections.abc import Callable, Iterable
from typing import Any

import sut_runtime
from sut_runtime.errors import SutError, TooLargeError
from sut_runtime.jobs.replies import FinishReason, Notice
from sut_server.cli.input_lines import MAX_BATCH_LINES

logger = logging.getLogger(__name__)

_FENCE = re.compile(r"\s*+(`{3,}+|~{3}(?!~))[^`~]*")

Write = Callable[[str], object]


def translate_lines(
    model: sut_runtime.Model, batches: Iterable[list[str]], fields: dict[str, Any], write: Write
) -> None:
    first, fence = 1, None

    def is_code(line: str) -> bool:
        nonlocal fence
        was_open = fence is not None
        if not fields["raw"] and (found := _FENCE.fullmatch(line)):
            fence = found[1] if fence is None else None if found[1].startswith(fence) else fence
        return was_open or fence is not None

    for batch in batches:
        for code, group in itertools.groupby(batch, is_code):
            while lines := list(itertools.islice(group, MAX_BATCH_LINES)):
                if code:
                    write("".join(f"{line}\n" for line in lines))
                else:
                    _translate_batch(model, lines, first, fields, write)
                first += len(lines)
    if fence:
        logger.warning("a %s fence never closes, so the lines after it are untranslated", fence)


def log_warnings(warnings: list[Notice], finish_reason: FinishReason, prefix: str = "") -> None:
    complaints = {warning["code"]: warning["message"] for warning in warnings}
    if finish_reason == "length":
        complaints.setdefault("length", "the translation was cut at its token limit")
    for complaint in complaints.values():
        logger.warning("%s%s", prefix, complaint)


def _translate_batch(
    model: sut_runtime.Model, lines: list[str], first: int, fields: dict[str, Any], write: Write
) -> None:
    try:
        results = model.translate(lines[0] if len(lines) == 1 else lines, **fields)["results"]
    except TooLargeError as error:
        if len(lines) == 1:
            raise SutError(f"line {first}: {error}") from None
        # Halve, so that the lines before the one at fault are still written.
        half = len(lines) // 2
        _translate_batch(model, lines[:half], first, fields, write)
        _translate_batch(model, lines[half:], first + half, fields, write)
        return
    for number, result in enumerate(results, start=first):
        log_warnings(result["warnings"], result["finish_reason"], f"line {number}: ")
    # Only a raw translation can have a line end of its own.
    write("".join(re.sub("[\r\n]", " ", result["text"]) + "\n" for result in results))
