"""What the rest of the runtime asks of a tokenizer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from sut_runtime.text.vocabulary import Vocabulary

Language = Literal["source", "target"]
Span = tuple[int, int]  # character offsets


@dataclass(frozen=True)
class Encoding:
    ids: list[int]  # no start or end token
    spans: list[Span | None]


@dataclass(frozen=True)
class EncodedText:
    """A text with its token ids. The model reads those, however the text itself would be split."""

    text: str
    encoding: Encoding


def text_of(given: str | EncodedText) -> str:
    return given if isinstance(given, str) else given.text


class Detokenizer(ABC):
    """Builds one output's text token by token. `text` only ever grows, by whole characters."""

    def __init__(self) -> None:
        self.text = ""
        self.spans: list[Span | None] = []

    @abstractmethod
    def push(self, token_id: int) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Add whatever text was being held back."""

    def whole(self, ids: list[int]) -> EncodedText:
        for token_id in ids:
            self.push(token_id)
        self.finish()
        return EncodedText(self.text, Encoding(ids, self.spans))


class Tokenizer(ABC):
    def __init__(self, content: bytes, source: Vocabulary, target: Vocabulary) -> None:
        self.content = content  # of its file, for writing a model folder
        self.vocabularies: dict[Language, Vocabulary] = {"source": source, "target": target}
        self.placeholder_ids: list[int] = []  # tokens that the model was taught to copy

    @abstractmethod
    def encode(self, text: str, language: Language, *, continues: bool = False) -> Encoding:
        """With `continues`, the text follows a prompt, and starts a new word only after a space."""

    @abstractmethod
    def detokenizer(self, *, continues: bool = False, placeholder: str = "") -> Detokenizer:
        """With `continues`, the text follows a prompt and keeps its leading space.

        Any `placeholder` is written for each placeholder token, in place of its name.
        """

    def spells(self, character: str) -> bool:
        """Whether a source can hold the character, and reach the model as it is."""
        ids = self.encode(character, "source").ids
        return bool(ids) and not self.vocabularies["source"].has_unknown(ids)

    @abstractmethod
    def token_text(self, token_id: int, language: Language) -> str:
        """One token as a reader would see it."""

    @abstractmethod
    def pieces(self) -> set[str]: ...

    def decode(self, ids: list[int]) -> str:
        return self.decode_with_spans(ids).text

    def decode_with_spans(self, ids: list[int]) -> EncodedText:
        return self.detokenizer().whole(ids)
