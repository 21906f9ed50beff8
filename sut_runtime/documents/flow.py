"""A flow: a stretch of running text, such as a paragraph, with the markup inside it."""

from collections.abc import Sequence
from dataclasses import dataclass

from sut_runtime.documents.mapped import Edit, Mapped
from sut_runtime.documents.marks import Mark


@dataclass(frozen=True)
class Flow:
    text: Mapped
    marks: list[Mark]
    escapes: Sequence[Edit] = ()  # made wherever its source is copied into a translation
