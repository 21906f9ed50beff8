"""A text to translate, as passages with their confidence. A raw text is one passage."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Generic

from sut_runtime.engine.messages import Output, normalised_score
from sut_runtime.jobs.items import Item, shown_spans
from sut_runtime.jobs.passage import AnyPart, Draft, Part, Passage
from sut_runtime.jobs.plan import Plan
from sut_runtime.jobs.sequence_output import Costs, SequenceOutput
from sut_runtime.schema.replies import Notice, Result, SegmentRecord
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.text.tokenizer import Span

_NAMED_PLACES = 5
_QUOTED_CHARACTERS = 40  # of the input, in a warning


class Translation(Item, Generic[AnyPart]):
    _request: TranslateRequest

    def __init__(self, plan: Plan, text: str, passages: list[Passage[AnyPart]]) -> None:
        super().__init__(plan, text)
        self.passages, self._min_confidence = passages, plan.min_confidence
        self._undecided = {seq: p for p in passages if not p.halted for seq in p.draft.seqs}

    @property
    def seqs(self) -> list[SequenceOutput]:
        return [seq for passage in self.passages for seq in passage.draft.seqs]

    @abstractmethod
    def _passage_spans(self) -> list[Span]:
        """Where in `text` each of `_written` is."""

    def advance(self, seq: SequenceOutput) -> list[SequenceOutput]:
        if (passage := self._undecided.pop(seq, None)) is None:
            return []
        following = passage.advance()
        if not passage.halted:
            self._undecided |= dict.fromkeys(following, passage)
        return following

    def add_costs(self, total: Costs) -> None:
        for passage in self.passages:
            passage.add_costs(total)

    def result(self) -> Result:
        result, written = super().result(), self._written
        result["score"] = self._score([seq.output for seq in self._answers()])
        if not (self._request.segments or self._min_confidence):
            return result
        confidences = [passage.draft.confidence() for passage in written]
        doubted = [
            passage.span[0]
            for passage, confidence in zip(written, confidences, strict=True)
            if confidence is not None and confidence < self._min_confidence
        ]
        if doubted:
            message = (
                f"the translation may be poor: its confidence is under {self._min_confidence:g}"
            )
            result["warnings"].append(self._placed_warning("low_confidence", message, doubted))
        if self._request.segments:
            records = zip(written, self._passage_spans(), confidences, strict=True)
            result["segments"] = [_record(*record) for record in records]
        return result

    @property
    def _written(self) -> list[Passage[AnyPart]]:
        """The passages that a model wrote. One that its stage cannot read at all is copied."""
        return [passage for passage in self.passages if passage.draft.parts]

    def _await_also(self, seq: SequenceOutput, others: list[SequenceOutput]) -> None:
        """The passage that `seq` is in is not to be judged until these are done too."""
        if (passage := self._undecided.get(seq)) is not None:
            passage.await_more(len(others))
            self._undecided |= dict.fromkeys(others, passage)

    def _placed_warning(self, code: str, message: str, starts: list[int]) -> Notice:
        """One for all the segments with a fault, which names the first few."""
        named = ", ".join(dict.fromkeys(self._places(starts[:_NAMED_PLACES])))
        more = f" and {n} more" if (n := len(starts[_NAMED_PLACES:])) else ""
        return {"code": code, "message": f"{message} (the segment at {named}{more})"}

    def _places(self, starts: list[int]) -> list[str]:
        return [f"character {starts[0]}", *map(str, starts[1:])]

    def _segments(self) -> list[list[SequenceOutput]]:
        return [[part.seq for part in passage.draft.parts] for passage in self._written]

    def _score(self, outputs: Sequence[Output]) -> float:
        total, length = sum(sum(o.logprobs) for o in outputs), sum(len(o.ids) for o in outputs)
        return normalised_score(total, length, self._request.length_penalty)


class RawTranslation(Translation[Part]):
    def __init__(self, plan: Plan, request: TranslateRequest, text: str, name: str) -> None:
        drafts = []
        for planner in plan.planners:
            tokenizer = planner.stage.model.tokenizer
            source = tokenizer.encode(text, "source")
            seq = planner.translation(request, source, tokenizer.detokenizer(), name)
            drafts.append(Draft(planner.stage, [Part(seq, len(text.split()), 0)]))
        super().__init__(plan, text, [Passage((0, len(text)), drafts, plan.tolerance)])

    @property
    def text(self) -> str:
        return self.seqs[0].text if self.passages[0].halted else ""

    def result(self) -> Result:
        result, seq = super().result(), self.seqs[0]
        if self._request.n_best > 1:
            decode = seq.model.tokenizer.decode
            result["alternatives"] = [
                {"text": str(decode(output.ids)), "score": self._score([output])}
                for output in seq.runners_up
            ]
        return result

    def _passage_spans(self) -> list[Span]:
        return [(0, len(self.text))]

    def _output_spans(self) -> dict[SequenceOutput, list[Span | None]]:
        return {self.seqs[0]: shown_spans(self.seqs[0])}

    def _warnings(self) -> list[Notice]:
        return super()._warnings() + self._unknown_output(self.seqs[0])

    def _unknown_input(self) -> str:
        for seq in self.seqs:
            unknown = seq.model.tokenizer.vocabularies["source"].unknown_ids
            for token, span in zip(seq.input_encoding.ids, seq.input_encoding.spans, strict=True):
                if token in unknown and span:
                    return repr(self._given[slice(*span)][:_QUOTED_CHARACTERS])
        return super()._unknown_input()


class BlankTranslation(Translation[Part]):
    """A blank text for a task, whose model would make up an answer to it."""

    def __init__(self, plan: Plan, text: str) -> None:
        super().__init__(plan, text, [])

    @property
    def text(self) -> str:
        return self._given

    def result(self) -> Result:
        result = super().result()
        if self._request.n_best > 1:
            result["alternatives"] = []
        return result

    def _passage_spans(self) -> list[Span]:
        return []

    def _output_spans(self) -> dict[SequenceOutput, list[Span | None]]:
        return {}


def _record(passage: Passage[AnyPart], span: Span, confidence: float | None) -> SegmentRecord:
    return {
        "source_start": passage.span[0],
        "source_end": passage.span[1],
        "start": span[0],
        "end": span[1],
        "model": passage.draft.stage.name,
        "confidence": confidence,
    }
