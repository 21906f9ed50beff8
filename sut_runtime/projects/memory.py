"""Translates each different unit once, and keeps the results for a run that is interrupted."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sut_runtime.errors import TooLargeError
from sut_runtime.files import replace_file, writing
from sut_runtime.formats.document import Languages
from sut_runtime.projects.folders import alone_in
from sut_runtime.projects.matching import digest
from sut_runtime.schema.replies import Result

PROGRESS_NAME = ".sut-progress"

# A batch fills the engine, and a shared server finishes it well within a request's time.
_BATCH_UNITS, _BATCH_CHARACTERS = 256, 20_000

Translate = Callable[[Languages, list[str]], list[Result]]  # of texts in the format `unit`


class Work(NamedTuple):
    languages: Languages
    unit: str  # as `formats.unit` encodes it
    size: int  # the characters to translate


class Answer(NamedTuple):
    text: str | None  # None if the unit is over a limit, and then the one warning says which
    warnings: list[str]


class Memory:
    def __init__(self, folder: Path, settings: str, translate: Translate) -> None:
        """What was saved with other `settings` is not used."""
        self._path, self._settings, self._translate = folder / PROGRESS_NAME, settings, translate
        self._answers: dict[str, Answer] = {}
        self.run_warnings: dict[str, None] = {}  # those that are the same for every unit
        with contextlib.suppress(OSError), self._path.open("rb") as lines:
            for line in lines:
                with contextlib.suppress(ValueError, TypeError):  # The last line may be cut short.
                    key, text, warnings = json.loads(line)
                    self._answers[key] = Answer(text, warnings)

    def get(self, work: Work) -> Answer | None:
        return self._answers.get(self._key(work))

    def batches(self, works: Iterable[Work]) -> Iterator[list[Work]]:
        """Group the work that has no answer yet, in order."""
        batch, size = list[Work](), 0
        for work in dict.fromkeys(works):
            if self.get(work) is not None:
                continue
            is_full = len(batch) == _BATCH_UNITS or size + work.size > _BATCH_CHARACTERS
            if batch and (is_full or batch[0].languages != work.languages):
                yield batch
                batch, size = [], 0
            batch.append(work)
            size += work.size
        yield from [batch] if batch else []

    def translate(self, batch: list[Work]) -> None:
        try:
            results = self._translate(batch[0].languages, [work.unit for work in batch])
        except TooLargeError as error:
            if error.param in ("glossary", "beam_size", "max_tokens"):
                raise
            if len(batch) == 1:
                self._answers[self._key(batch[0])] = Answer(None, [str(error)])
            else:
                self.translate(batch[: len(batch) // 2])
                self.translate(batch[len(batch) // 2 :])
            return
        answers = dict(zip(map(self._key, batch), map(self._answer, results), strict=True))
        self._answers |= answers
        with writing(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                file.write(self._lines(answers))

    def keep_only(self, works: Iterable[Work]) -> None:
        """End a run. What is kept need not be translated again when its file can be written."""
        keys = dict.fromkeys(self._key(w) for w in works if (a := self.get(w)) and a.text)
        if keys:
            with alone_in(self._path.parent):
                replace_file(self._path, self._lines(keys).encode())
        else:
            self._path.unlink(missing_ok=True)

    def _lines(self, keys: Iterable[str]) -> str:
        return "".join(f"\n{json.dumps([key, *self._answers[key]])}" for key in keys)

    def _key(self, work: Work) -> str:
        return digest(self._settings, *work.languages, work.unit) + digest(work.unit)

    def _answer(self, result: Result) -> Answer:
        warnings = {each["code"]: each["message"] for each in result["warnings"]}
        if "budget_ignored" in warnings:
            self.run_warnings[warnings.pop("budget_ignored")] = None
        if result["finish_reason"] == "length" and "untranslated" not in warnings:
            warnings.setdefault("length", "the translation was cut at its token limit")
        # The place that a message names is in the unit, which is always line 1.
        texts = [message.partition(" (the segment at ")[0] for message in warnings.values()]
        return Answer(result["text"], texts)
