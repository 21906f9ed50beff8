"""Stray lines in another language. A model would turn them into nonsense, so they are copied."""

from sut_runtime.formats.plain_text import PlainText
from sut_runtime.formats.translatable import Translatable
from sut_runtime.jobs.planner import Plan
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.protect import MARKER
from sut_runtime.text.language_id import foreign_language
from sut_runtime.text.language_tags import language_name


class ForeignLines:
    """The foreign lines of one text.

    None are looked for if the request states its source, or if the text is a single line, whose
    language was already judged when the request was resolved.
    """

    def __init__(self, plan: Plan, request: TranslateRequest, document: Translatable) -> None:
        is_one_line = isinstance(document, PlainText) and "\n" not in document.text.strip()
        is_judged = request.stated_source is None and not is_one_line
        self._expected = plan.leg.source if is_judged else None
        self._languages: dict[int, str | None] = {}  # by offset; each stage asks again

    def test(self, line: Mapped) -> bool:
        """Whether the line is plainly not in the language that the model reads."""
        if self._expected is None:
            return False
        if (start := line.starts[0]) not in self._languages:
            self._languages[start] = foreign_language(MARKER.sub(" ", line.text), self._expected)
        return self._languages[start] is not None

    @property
    def starts(self) -> list[int]:
        return [start for start, language in self._languages.items() if language]

    @property
    def message(self) -> str:
        first, *others = set(filter(None, self._languages.values()))
        language = "other languages" if others else language_name(first)
        return f"some text seems to be in {language}, so it was copied"
