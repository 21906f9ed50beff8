"""The outline of a catalogue: its keys and values, with their places in the file.

A catalogue's module has a function `outline(source) -> Item` beside its `parse`. With it, one rule
updates a translated catalogue of any format. The outline lists every value, also one that is not
for people, and it must read a translation as well as a source.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sut_runtime.segmentation.mapped import Edit
from sut_runtime.text.tokenizer import Span


@dataclass(eq=False)
class Item:
    """A key with its value, or a *group* of items. The whole file is a group.

    Whatever lies between a group's items is taken for whitespace, separators and comments.
    """

    key: str | None  # None in a list, and for the whole file
    start: int  # of its key, its start tag or its dash
    end: int  # of its value or its end tag, before any separator, comment or line end
    inside: Span  # its value as it is written, or the stretch that holds a group's items
    # Its value with no quotes or escapes. It is empty if there is none, and None for a group.
    text: str | None = None
    children: list["Item"] = field(default_factory=list)
    separator: str = ""  # what stands between a group's items, such as a comma
    is_indented: bool = False  # A group's items must all start in one column.
    language: str | None = None  # for the whole file, the language that it says it is in
    anchor: str = ""  # the name by which other values refer to it, as in YAML
    anchor_span: Span | None = None  # where that is or could be written, with the space before it

    # The rest is for a *bilingual* format, which keeps each source beside its translation.
    source: str | None = None
    source_span: Span | None = None  # where the source is written, if that is one stretch
    clearing: Sequence[Edit] = ()  # These take the translation out, so that `parse` fills it in.
    remembering: Sequence[Edit] = ()  # These copy it into a comment.
    is_unsure: bool = False  # The translation is marked as a guess, which may be another source's.
    is_outdated: bool = False  # The file itself says that the translation is another source's.
