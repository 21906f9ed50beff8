"""The words of a text from which its language is told."""

import re

from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.protect import MARKER, protect_delimited
from sut_runtime.text.language_id import sample

# Code and addresses are looked for in this much of a text, which is enough to leave a full sample.
_SEARCHED_CHARACTERS = 20_000
_PATH_OR_IDENTIFIER = re.compile(r"(?<!\S)(?=[!-~]*?[/\\_@=])[!-~]++")


def sample_words(readable: str) -> str:
    """A sample of a readable text for telling its language, with no code, addresses or paths."""
    protected = protect_delimited(Mapped.of(sample(readable, _SEARCHED_CHARACTERS))).text
    return sample(" ".join(_PATH_OR_IDENTIFIER.sub(" ", MARKER.sub(" ", protected)).split()))
