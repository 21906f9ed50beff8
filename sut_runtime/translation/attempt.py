"""One run of a segment through a model, and the verdicts on what it wrote."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sut_runtime.engine.messages import Output
from sut_runtime.jobs.planner import Planner
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.restore import Draft, Restored, Restorer
from sut_runtime.segmentation.segment import Segment, has_words
from sut_runtime.translation.features import is_broken
from sut_runtime.translation.part import plan_sequence
from sut_runtime.translation.remedies import Remedy
from sut_runtime.translation.verdict import Fault, Verdict, judge
from sut_runtime.translation.wording import Wording

_RETRY_BEAM = 4
_HOPELESS = 1.5  # times the family's `wandering_logprob`: such an output is nonsense
_HOPELESS_FROM_TOKENS = 10


@dataclass(frozen=True)
class AttemptMaker:
    """It makes the attempts for one text at one stage."""

    planner: Planner
    request: TranslateRequest
    name: str  # what an error calls the text
    restorer: Restorer

    def attempt(
        self, remedy: Remedy, *, is_counted: bool, earlier: "Attempt | None" = None
    ) -> "Attempt":
        """An `earlier` attempt's output is this one's draft, since most of it comes again."""
        segment, request = remedy.wording.segment(), self.request
        if remedy.is_wide:
            size = max(_RETRY_BEAM, request.beam_size)
            request = request.model_copy(update={"beam_size": size, "n_best": size})
        seq = self._seq(segment, request, is_counted, earlier.seq.output.ids if earlier else ())
        contents = {
            inner: self._seq(inner, self.request, is_counted) for inner in segment.contents()
        }
        return Attempt(remedy, segment, seq, contents, self.restorer)

    def _seq(
        self,
        segment: Segment,
        request: TranslateRequest,
        is_counted: bool,
        hint: Sequence[int] = (),
    ) -> SequenceOutput:
        placeholders = self.planner.stage.model.reader.placeholders
        source, detokenizer = placeholders.encode(segment), placeholders.detokenizer()
        return plan_sequence(
            self.planner,
            request,
            source,
            detokenizer,
            self.name,
            is_counted=is_counted,
            hint_ids=hint,
        )


@dataclass(eq=False)
class Attempt:
    remedy: Remedy
    segment: Segment
    seq: SequenceOutput
    contents: dict[Segment, SequenceOutput]  # one for the words of each inline element
    restorer: Restorer
    # After `judge`: each hypothesis with its verdict, the best first.
    judged: list[tuple[Output, Verdict]] = field(default_factory=list)

    @property
    def wording(self) -> Wording:
        return self.remedy.wording

    @property
    def seqs(self) -> list[SequenceOutput]:
        return [self.seq, *self.contents.values()]

    @property
    def verdict(self) -> Verdict:
        return self.judged[0][1]

    @property
    def rank(self) -> tuple[Fault, float]:
        """Attempts are sorted by this: the mildest fault first, then the likeliest output."""
        return self.verdict.worst, -_mean_logprob(self.seq.output)

    @property
    def beginning(self) -> str:
        """What a stream may send while the model is still writing."""
        if self.wording.has_numbers_or_terms or self.wording.is_label:
            return ""
        if _mean_logprob(self.seq.output) < self._wandering_logprob:  # it may be wandering
            return ""
        return self.restorer.beginning(self.segment, self.seq.text)

    def judge(self) -> None:
        """Call this once `seq` is done. The soundest of a beam's hypotheses becomes its output."""
        seq = self.seq
        judged = [(output, self._verdict(output)) for output in (seq.output, *seq.runners_up)]
        self.judged = sorted(judged, key=lambda pair: pair[1].worst)
        if (best := self.judged[0][0]) is not seq.output:
            seq.prefer(best, seq.model.reader.placeholders.detokenizer())

    def restore(self, verdict: Verdict) -> Restored:
        placeholders = self.seq.model.reader.placeholders

        def translate(content: Segment) -> Mapped | None:
            if (seq := self.contents.get(content)) is None:
                return None
            return placeholders.find(content, seq.output.ids, seq.detokenizer)

        return self.restorer.restore(self.segment, verdict.text, translate)

    def is_copy(self, output: Output, verdict: Verdict) -> bool:
        """Whether the translation is just what the model read, with nothing to put in or mend."""
        if self.wording.clause.terms or verdict.is_mended or self.segment.has_localised_span:
            return False
        read, text = self.seq.text_ids, self.seq.model.tokenizer.token_text
        return len(output.ids) == len(read) + 1 and all(
            text(one, "source") == text(other, "target")  # the vocabularies may differ
            for one, other in zip(read, output.ids, strict=False)
        )

    @property
    def _wandering_logprob(self) -> float:
        return self.seq.model.folder.family.wandering_logprob

    def _verdict(self, output: Output) -> Verdict:
        placeholders, detokenizer = self.seq.model.reader.placeholders, self.seq.detokenizer
        if output is not self.seq.output:
            (detokenizer := placeholders.detokenizer()).whole(output.ids)
        found = placeholders.find(self.segment, output.ids, detokenizer)
        draft = self.restorer.draft(self.segment, found)
        return judge(self.wording, self.segment, draft, self._fault_of_tokens(output, draft))

    def _fault_of_tokens(self, output: Output, draft: Draft) -> Fault:
        if not has_words(self.segment.text):  # it is all terms, so the output is not used
            return Fault.NONE
        if is_broken(self.seq, output) or not draft.text.text:
            return Fault.NONSENSE
        logprob, limit = _mean_logprob(output), self._wandering_logprob
        if logprob >= limit or self.wording.is_label:  # with no context, a model is rightly unsure
            return Fault.NONE
        is_long = len(self.seq.text_ids) >= _HOPELESS_FROM_TOKENS
        return Fault.NONSENSE if is_long and logprob < _HOPELESS * limit else Fault.WANDERED


def _mean_logprob(output: Output) -> float:
    return sum(output.logprobs) / max(len(output.ids), 1)
