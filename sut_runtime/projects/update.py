"""What the updates of catalogues and documents share: whose a text is, and what is to be done.

A text is the machine's only while it is exactly what the lock says was written. Any other text is
a person's, and is never replaced or dropped. So a lock that is wrong or out of date can cause a
needless review, but no loss.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sut_runtime.projects.draft import Draft
from sut_runtime.projects.lock import Record
from sut_runtime.projects.matching import Matches, digest, match_equal
from sut_runtime.segmentation.glossary import Glossary
from sut_runtime.segmentation.mapped import Mapped

# The states of a record. The first two are the machine's.
TRANSLATED, EXCLUDED = "", "excluded"
EDITED = "edited"
CHANGED, GONE, BESIDE = "changed", "gone", "beside"  # These await a review.

REVIEWS = {
    CHANGED: "the source of this edit has changed",
    GONE: "the source of this edit is gone",
    BESIDE: "this was added where the source has new text, which has now been translated too",
}


@dataclass(frozen=True)
class Rules:
    accept: bool = False
    refresh: bool = False
    exclude: Sequence[str] = ()
    glossary: Glossary | None = None

    def source_hash(self, text: str, words: str = "") -> str:
        """Hash a source with the terms in its `words`, so that it changes when they do."""
        if self.glossary is None or not words:
            return digest(text)
        line = Mapped.of(" ".join(words.split()))
        whole = self.glossary.find_whole(line)
        return digest(
            text, *(t.translation for t in ([whole] if whole else self.glossary.find(line)))
        )

    def state_of_edit(self, record: Record | None, source: str, written: str) -> str:
        """Return the state of a person's text. `source` is empty if it has none."""
        if record is None or self.accept:
            return EDITED
        # This is the source that it had when it was listed for review.
        listed_with = record.source if record.state == CHANGED else ""
        if record.state in REVIEWS and source == listed_with:
            return record.state if written == record.written else EDITED
        return EDITED if source == record.source else CHANGED if source else GONE


def is_machines(record: Record | None, written: str) -> bool:
    if record is None:
        return False
    return record.state in (TRANSLATED, EXCLUDED) and record.written == written


def source_to_record(record: Record | None, source: str, state: str) -> str:
    """An edit whose source is gone remembers it until the review, in case it comes back."""
    return record.source if record and state == GONE else source


def match_sources(records: Sequence[Record], sources: Sequence[str]) -> Matches:
    """Match records with sources by hash. One whose source was gone never takes another's."""
    spare = Counter(sources) - Counter(r.source for r in records if r.state != GONE)
    return match_equal(
        [r.source if r.state != GONE or spare[r.source] else "" for r in records], sources
    )


class Finding(NamedTuple):
    kind: Literal["missing", "outdated", "removed", "review"]
    place: str  # a key, or a line
    cause: str = ""  # of a review


class Update(ABC):
    """Making one compares the files. Then `merge` takes the translations of `units`."""

    draft: Draft
    units: list[int]  # of the draft's document
    changes: list[Finding]  # what the merge will put right
    # How badly the records fit the output. Of several entries in the lock, the best is believed.
    misfits: int

    # These are known after the merge.
    text: str
    warnings: Mapping[str, str]  # by code

    @abstractmethod
    def merge(self, translations: Mapping[int, str]) -> None:
        """Make the new output. Raise a FormatError if it is not certain to keep every edit."""

    @abstractmethod
    def records(self) -> list[Record]: ...

    @abstractmethod
    def reviews(self) -> list[Finding]: ...

    @abstractmethod
    def sources(self) -> set[str]:
        """Return the hashes of the texts to translate, by which a renamed file is recognised."""

    def place_of(self, unit: int) -> str:
        """Name the place of a unit for a warning."""
        document = self.draft.document
        return document.place(document.units[unit].start)
