"""Plain text for `sut translate`: line for line, and each written as soon as it is done."""

import itertools
import logging
import re
from collections.abc import Callable, Iterable
from typing import Any

from sut_runtime.errors import InvalidValueError, SutError, TooLargeError
from sut_runtime.formats.plain_text import CodeFences, tied_lines
from sut_runtime.schema.replies import FinishReason, Notice
from sut_server.cli.options import log_new_warnings
from sut_server.cli.translate.translators import Translator

logger = logging.getLogger(__name__)

_STRAY_CHARACTERS = 300

Write = Callable[[str], object]


def translate_lines(
    model: Translator, batches: Iterable[list[str]], fields: dict[str, Any], write: Write
) -> None:
    """Translate and write each batch. Lines inside a Markdown code fence are copied."""
    translator = _BatchTranslator(model, fields, write)
    first = 1  # the number of the next line
    fences = CodeFences()
    for batch in batches:
        for code, group in itertools.groupby(
            batch, lambda x: not fields["raw"] and fences.holds(x)
        ):
            lines = list(group)
            if code:
                write("".join(f"{line}\n" for line in lines))
            else:
                texts = (
                    lines if fields["raw"] else ["\n".join(lines[run]) for run in tied_lines(lines)]
                )
                translator.translate(texts, first)
            first += len(lines)
    if fences.warning:
        logger.warning("%s", fences.warning)


def log_warnings(warnings: list[Notice], finish_reason: FinishReason, prefix: str = "") -> None:
    complaints = {warning["code"]: warning["message"] for warning in warnings}
    if finish_reason == "length" and "untranslated" not in complaints:
        complaints.setdefault("length", "the translation was cut at its token limit")
    for complaint in complaints.values():
        logger.warning("%s%s", prefix, complaint)


class _BatchTranslator:
    def __init__(self, model: Translator, fields: dict[str, Any], write: Write) -> None:
        self._model, self._fields, self._write = model, fields, write
        self._characters_done = 0
        self._warned: set[str] = set()

    def translate(self, texts: list[str], first: int) -> None:
        """`first` is the number of the first text's line."""
        numbers = list(itertools.accumulate((t.count("\n") + 1 for t in texts), initial=first))
        size = sum(map(len, texts))
        try:
            reply = self._model.translate(texts[0] if len(texts) == 1 else texts, **self._fields)
        except TooLargeError as error:
            if len(texts) == 1:
                raise SutError(f"line {first}: {error}") from None
            # Halve, so that the lines before the one at fault are still written.
            half = len(texts) // 2
            self.translate(texts[:half], first)
            self.translate(texts[half:], numbers[half])
            return
        except InvalidValueError as error:
            # An input in the wrong language is refused. But a later batch in another language is
            # copied, if it is short or smaller than what has been translated before it.
            done = self._characters_done
            if error.param != "source" or not done or size > max(done, _STRAY_CHARACTERS):
                raise
            logger.warning("line %d: %s, so it was copied", first, str(error).partition(":")[0])
            self._write("".join(f"{text}\n" for text in texts))
            return
        self._characters_done += size
        for number, result in zip(numbers, reply["results"], strict=False):
            # An ignored budget is the same for every line, so it is logged only once.
            of_run = [one for one in result["warnings"] if one["code"] == "budget_ignored"]
            log_new_warnings(of_run, self._warned)
            of_line = [one for one in result["warnings"] if one not in of_run]
            log_warnings(of_line, result["finish_reason"], f"line {number}: ")
        outputs = (result["text"] for result in reply["results"])
        if self._fields["raw"]:  # only a raw translation can contain a line end
            outputs = (re.sub("[\r\n]", " ", text) for text in outputs)
        self._write("".join(f"{text}\n" for text in outputs))
