"""Plain text. It is translated where it stands, unless it holds an ICU message."""

from sut_runtime.formats.document import Document, Languages
from sut_runtime.formats.messages import icu
from sut_runtime.formats.messages import message as messages
from sut_runtime.formats.translatable import Translatable
from sut_runtime.segmentation.flow import Flow
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.reader import Source


class PlainText(Translatable):
    streams_words = True

    def __init__(self, text: str) -> None:
        self.text = text

    def source(self) -> Source:
        return Source(
            self.text, [Flow(Mapped.of(self.text), [])], plain=True, lines_are_strings=True
        )


def parse(source: str, languages: Languages | None = None) -> PlainText | Document:
    return parse_message(source, languages) if icu.SELECTOR.search(source) else PlainText(source)


def parse_message(source: str, languages: Languages | None) -> Document:
    document = Document(source, plain=True, escapes=messages.ESCAPES, languages=languages)
    document.budget.spend_on_text(len(source))
    if not icu.is_well_formed(document, source):  # then it is prose that only looks like a message
        document.replace(0, len(source), source, lambda writer, unit: writer.joined(unit))
        return document
    message = messages.Message(document, source, key_signs="")
    document.replace(0, len(source), message.text, message.translation)
    return document
