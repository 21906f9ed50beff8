"""A flow is a stretch of running text, such as a paragraph, with the markup inside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sut_runtime.segmentation.mapped import Edit, Mapped
from sut_runtime.segmentation.marks import Mark


@dataclass(frozen=True)
class Flow:
    text: Mapped
    marks: list[Mark]
    escapes: Sequence[Edit] = ()  # applied to any source text that is copied into a translation
    # The number that a model reads in place of a count, by the count's offset in the source.
    samples: Mapping[int, float] = field(default_factory=dict)
