"""Plain text that holds an ICU message. Any other plain text is translated where it stands."""

from sut_runtime.formats.document import Document, Languages
from sut_runtime.formats.messages import icu
from sut_runtime.formats.messages import message as messages


def parse(source: str, languages: Languages | None = None) -> Document:
    document = Document(source, plain=True, escapes=messages.ESCAPES, languages=languages)
    document.budget.spend_on_text(len(source))
    if not icu.is_well_formed(document, source):  # then it is prose that only looks like a message
        document.replace(0, len(source), source, lambda writer, unit: writer.joined(unit))
        return document
    message = messages.Message(document, source, key_signs="")
    document.replace(0, len(source), message.text, message.translation)
    return document
