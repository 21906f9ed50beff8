"""What a model reads, and writes, in place of a segment's protected spans.

A model that was trained with placeholder tokens gets those. Any other gets short made-up codes,
which translators copy. No other word of a segment looks like one, for it would be protected too.
"""

import re

from sut_runtime.documents.mapped import Mapped
from sut_runtime.documents.protect import PLACEHOLDER
from sut_runtime.documents.segment import Kept, Segment
from sut_runtime.text.tokenizer import Detokenizer, Encoding, Span, Tokenizer

MAX_SPANS = 16
# In an output, span i of the segment is SLOTS[i]. These too are noncharacters.
SLOTS = "".join(map(chr, range(0xFDE0, 0xFDE0 + MAX_SPANS)))
RESERVED = re.compile("[\ufdd0-\ufdef]")


class Placeholders:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._ids = tokenizer.placeholder_ids[:MAX_SPANS]
        self.capacity = len(self._ids) or MAX_SPANS

    def encode(self, segment: Segment) -> Encoding:
        """Its spans are offsets into the source."""
        text = segment.text
        if self._ids:
            encoding = self._with_placeholders(text.text, segment.spans)
        else:
            codes = _codes(segment)
            text = text.edited(
                (s.at, s.at + 1, c) for s, c in zip(segment.spans, codes, strict=True)
            )
            encoding = self._tokenizer.encode(text.text, "source")
        return Encoding(encoding.ids, [span and text.origin(*span) for span in encoding.spans])

    def detokenizer(self) -> Detokenizer:
        return self._tokenizer.detokenizer(placeholder=PLACEHOLDER)

    def find(self, segment: Segment, ids: list[int], output: Detokenizer) -> Mapped:
        """The output with each placeholder as its slot. Any that the model made up is left out."""
        text, slots = Mapped.of(output.text), SLOTS[: len(segment.spans)]
        by_id = dict(zip(self._ids, slots, strict=False))
        tokens = zip(ids, output.spans, strict=True) if by_id else ()
        by_end = {span[1]: by_id[i] for i, span in tokens if span and i in by_id}
        text = text.sub(RESERVED, lambda match: by_end.get(match.end(), ""))
        if slots and not self._ids:
            by_code = dict(zip(_codes(segment), slots, strict=True))
            pattern = re.compile(rf"(?<![A-Z\d])(?:{'|'.join(by_code)})(?!\d)")
            text = text.sub(pattern, lambda match: by_code[match[0]])
        return text

    def _with_placeholders(self, text: str, kept: list[Kept]) -> Encoding:
        ids: list[int] = []
        spans: list[Span | None] = []
        start = 0
        for index, end in enumerate([*(span.at for span in kept), len(text)]):
            if between := text[start:end].rstrip(" "):
                part = self._tokenizer.encode(
                    between, "source", continues=index > 0 and not between[0].isalpha()
                )
                ids += part.ids
                spans += [span and (start + span[0], start + span[1]) for span in part.spans]
            if index < len(kept):
                ids.append(self._ids[index])
                spans.append((end, end + 1))
            start = end + 1
        return Encoding(ids, spans)


def _codes(segment: Segment) -> list[str]:
    return [
        f"{101 + index}" if span.written[:1].isdigit() else f"X{index + 1}"
        for index, span in enumerate(segment.spans)
    ]
