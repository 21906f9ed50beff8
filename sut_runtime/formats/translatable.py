"""What the translator needs of a parsed text, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from sut_runtime.formats.document import Languages
from sut_runtime.segmentation.reader import Source
from sut_runtime.segmentation.restore import Escapes
from sut_runtime.text.tokenizer import Span


class Rendered(NamedTuple):
    """A text as the caller sees it, with all of its format's markup."""

    text: str
    locate: Callable[[Span], Span] = lambda span: span  # from the translator's offsets to `text`'s
    warnings: Mapping[str, str] = {}  # by code


class Translatable(ABC):
    """The translator replaces stretches of `text`, and the format then renders the result.

    The defaults are for a text that is translated where it stands, and so needs no rendering.
    """

    text: str
    escapes: Escapes = MappingProxyType({})  # for what a model writes, not for what is copied
    warnings: Mapping[str, str] = MappingProxyType({})  # by code
    # A second text inside this one's markup, such as a page's attributes. It is translated first.
    embedded: "Translatable | None" = None
    # Whether a stream may send a sentence word by word. One that is begun and then given up would
    # spoil a file or a page.
    streams_words = False
    # Whether a segment that the model copies or leaves empty keeps its source to the byte.
    keeps_copies = False

    @abstractmethod
    def source(self) -> Source:
        """The running text to cut into clauses. Each stage of a cascade asks for it afresh."""

    def readable(self) -> str:
        """The words that are for people to read."""
        return self.text

    def copied(self, start: int, end: int | None) -> str:
        """What stands between two segments in the translation, or with no `end` after the last."""
        return self.text[start:end]

    def places(self, starts: list[int]) -> list[str]:
        """How a warning names these offsets into `text`."""
        return [f"character {starts[0]}", *map(str, starts[1:])]

    def original(self) -> Rendered:
        """The text as the caller gave it."""
        return Rendered(self.text)

    def render(self, translation: str, languages: Languages, embedded: str) -> Rendered:
        """The whole output, from the translations of `text` and of the embedded text."""
        return Rendered(translation)

    def renderer(self, languages: Languages, embedded: str) -> Callable[[str], str]:
        """For a stream: a function from each new part of the translation to new output."""
        return str

    def for_first_leg(self) -> "Translatable":
        """What to translate into a pivot language."""
        return self

    def for_second_leg(self, translation: str, language: str) -> "str | Translatable":
        """What to translate on from a pivot language. `language` is that of the original."""
        return translation
