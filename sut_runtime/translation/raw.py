"""A `raw` text, which the model reads whole and untouched. Its output is never checked."""

from sut_runtime.formats.translatable import Translatable
from sut_runtime.jobs.item import unknown_input, unknown_output
from sut_runtime.jobs.planner import Planner
from sut_runtime.jobs.tokens import Spans
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.translation.part import Hypothesis, Part, Piece, plan_sequence

_QUOTED_CHARACTERS = 40  # of the input, in a warning


class RawPart(Part):
    def __init__(self, planner: Planner, request: TranslateRequest, text: str, name: str) -> None:
        tokenizer = planner.model.tokenizer
        source, detokenizer = tokenizer.encode(text, "source"), tokenizer.detokenizer()
        self.seq = plan_sequence(planner, request, source, detokenizer, name, is_counted=True)
        self.span, self.source_text, self.words = (0, len(text)), text, len(text.split())

    @property
    def beginning(self) -> str:
        return self.seq.text

    def finish(self, document: Translatable) -> tuple[Piece, Spans]:
        seq, tokenizer = self.seq, self.seq.model.tokenizer
        others = (Hypothesis.of(tokenizer.decode(output.ids), output) for output in seq.runners_up)
        piece = Piece(self.span, (Hypothesis.of(seq.text, seq.output), *others), seq.finish_reason)
        if seq.read_unknown:
            unknown_ids, source = tokenizer.vocabularies["source"].unknown_ids, seq.input_encoding
            tokens = zip(source.ids, source.spans, strict=True)
            span = next((span for token, span in tokens if token in unknown_ids and span), None)
            quoted = [repr(document.text[slice(*span)][:_QUOTED_CHARACTERS])] if span else []
            piece.notices += (unknown_input(*quoted),)
        if seq.wrote_unknown:
            piece.notices += (unknown_output(),)
        return piece, seq.output_spans
