"""Plain text that holds an ICU message. Any other plain text is translated where it stands."""

from sut_runtime.formats import messages
from sut_runtime.formats.document import Document


def parse(source: str) -> Document:
    document = Document(source, plain=True, escapes=messages.ESCAPES)
    document.replace(
        0,
        len(source),
        messages.with_whole_sentences(document, source) or source,
        lambda writer, unit: messages.without_elisions(source, writer.joined(unit)),
    )
    return document
