"""The part of a text that is for people to read, which is all that a translator is given."""

import re
from collections.abc import Callable, Iterator

from sut_runtime.formats import catalogue
from sut_runtime.formats.catalogue import TextFormat
from sut_runtime.formats.document import REFERENCE, SEPARATOR
from sut_runtime.formats.html.flows import read_html
from sut_runtime.formats.units import Units
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.protect import MARKER, protect_delimited
from sut_runtime.text.language_id import sample

# Code and addresses are looked for in this much of a text, which is enough to leave a full sample.
_SEARCHED_CHARACTERS = 20_000
_PATH_OR_IDENTIFIER = re.compile(r"(?<!\S)(?=[!-~]*?[/\\_@=])[!-~]++")


def readable_text(
    text: str, text_format: TextFormat = "text", check: Callable[[], object] = lambda: None
) -> str:
    """A text without its format's markup, keys, pictures and finished translations.

    `check` is called between pieces of work, and may raise to abandon the rest.
    """
    if not isinstance(text, Units):
        if text_format == "text":
            return text
        if text_format == "html":
            return "\n".join(filter(str.strip, _html_texts(text, check)))
        text = Units.of(catalogue.parse(text_format, text))
    return REFERENCE.sub(" ", text).replace(SEPARATOR, "\n")


def _html_texts(source: str, check: Callable[[], object]) -> Iterator[str]:
    page = read_html(source)
    for flow in page.flows:
        check()
        yield flow.text.text
    yield from (source[a.start : a.end] for a in page.attributes if not a.name.endswith("lang"))


def sample_words(readable: str) -> str:
    """A sample of a readable text for telling its language, with no code, addresses or paths."""
    protected = protect_delimited(Mapped.of(sample(readable, _SEARCHED_CHARACTERS))).text
    return sample(" ".join(_PATH_OR_IDENTIFIER.sub(" ", MARKER.sub(" ", protected)).split()))
