"""One clause of a document on its way through a model, in one attempt after another."""

from dataclasses import dataclass, field

from sut_runtime.documents.mapped import Mapped
from sut_runtime.documents.remedies import Remedy, remedies
from sut_runtime.documents.restore import Draft, Restored, Restorer
from sut_runtime.documents.segment import Segment, has_words
from sut_runtime.documents.verdict import Fault, Verdict, judge
from sut_runtime.documents.wording import Clause, Wording
from sut_runtime.engine.messages import Output
from sut_runtime.errors import TooLargeError
from sut_runtime.jobs.features import is_broken
from sut_runtime.jobs.passage import Part
from sut_runtime.jobs.plan import Planner
from sut_runtime.jobs.requests import TranslateRequest
from sut_runtime.jobs.sequence_output import SequenceOutput

WARNINGS = {
    "untranslated": "every try was nonsense or had a wrong number, so the source was kept",
    "length": "the translation reached its token limit, and was cut",
    "repetition": "the translation repeats itself",
    "short_output": "the translation is far shorter than its source",
    "span_placed": "the model dropped a protected span, so its place is a guess",
    "markup_emptied": "no words were left for an inline element, which is now empty",
    "unknown_token": "the model cannot write one of the characters, so it is a guess or <unk>",
    "glossary_missed": "a glossary's term is missing from the translation, or its place is a guess",
    "restarted": "the stream had begun a sentence that then went wrong, so it starts again after …",
}
_SHORT_SHARE, _SHORT_FROM_TOKENS = 0.4, 10
_MOST_ATTEMPTS = 6
_HOPELESS = 1.5  # times the family's `wandering_logprob`
_RETRY_BEAM = 4


@dataclass(eq=False)
class Attempt:
    wording: Wording
    segment: Segment
    seq: SequenceOutput
    contents: dict[Segment, SequenceOutput]  # one for the words of each inline element
    is_wide: bool  # it searches a wider beam than the request asked for
    # Once it is done: each hypothesis with its verdict, the best first.
    judged: list[tuple[Output, Verdict]] = field(default_factory=list)

    @property
    def seqs(self) -> list[SequenceOutput]:
        return [self.seq, *self.contents.values()]

    @property
    def verdict(self) -> Verdict:
        return self.judged[0][1]


@dataclass(frozen=True)
class PartMaker:
    """For one text on one stage."""

    planner: Planner
    request: TranslateRequest
    name: str  # that an error calls the text by
    restorer: Restorer

    def part(self, clause: Clause) -> "SegmentPart":
        attempt = self.attempt(Remedy(Wording.first(clause)))
        text = attempt.segment.text.text
        return SegmentPart(
            attempt.seq, text.count(" ") + 1, len(attempt.segment.spans), self, [attempt], attempt
        )

    def attempt(self, remedy: Remedy, *, is_retry: bool = False) -> Attempt:
        placeholders, segment = (
            self.planner.stage.model.reader.placeholders,
            remedy.wording.segment(),
        )

        def plan(own: Segment, request: TranslateRequest) -> SequenceOutput:
            source, detokenizer = placeholders.encode(own), placeholders.detokenizer()
            return self.planner.translation(
                request, source, detokenizer, self.name, is_retry=is_retry
            )

        request = self.request
        if remedy.is_wide:
            size = max(_RETRY_BEAM, request.beam_size)
            request = request.model_copy(update={"beam_size": size, "n_best": size})
        seq = plan(segment, request)
        contents = {content: plan(content, self.request) for content in segment.contents()}
        return Attempt(remedy.wording, segment, seq, contents, remedy.is_wide)


@dataclass(eq=False)
class SegmentPart(Part):
    maker: PartMaker
    attempts: list[Attempt]
    attempt: Attempt  # the one that is running, and in the end the best
    restored: Restored | None = None
    false_start: str = ""  # what a stream had sent of an attempt that was then given up

    @property
    def seqs(self) -> list[SequenceOutput]:
        others = (attempt for attempt in self.attempts if attempt is not self.attempt)
        return [seq for attempt in (self.attempt, *others) for seq in attempt.seqs]

    @property
    def segment(self) -> Segment:
        return self.attempt.segment

    @property
    def has_failed(self) -> bool:
        return self.attempt.verdict.worst >= Fault.WRONG_NUMBER and not self._is_length_forced

    @property
    def needs_later_stage(self) -> bool:
        """A model that got there only with a beam is out of its depth."""
        return self.has_failed or self.attempt.is_wide

    @property
    def beginning(self) -> str:
        """What a stream may send while the model is still writing."""
        wording = self.attempt.wording
        if len(self.attempts) > 1 or wording.has_numbers_or_terms or wording.is_label:
            return ""
        # A model that wanders is unsure from its first word on.
        if _mean_logprob(self.seq.output) < self.seq.model.folder.family.wandering_logprob:
            return ""
        return self.maker.restorer.beginning(self.segment, self.seq.text)

    def check(self) -> list[SequenceOutput]:
        """Once `seq` is done: the sequences of the next attempt, if its output will not do."""
        attempt, seq = self.attempt, self.seq
        judged = [(output, self._judge(output)) for output in (seq.output, *seq.runners_up)]
        attempt.judged = sorted(judged, key=lambda pair: pair[1].worst)
        if (best := attempt.judged[0][0]) is not seq.output:
            seq.prefer(best, seq.model.reader.placeholders.detokenizer())
        if attempt.verdict.faults and not self._is_length_forced:
            try:
                following = self._next_attempt()
            except TooLargeError:  # the engine has no room for a beam, or for the longer wording
                following = None
            if following is not None:
                self.attempts.append(following)
                self.attempt, self.seq = following, following.seq
                return following.seqs
        self.attempt = min(
            self.attempts, key=lambda own: (own.verdict.worst, -_mean_logprob(own.seq.output))
        )
        self.seq = self.attempt.seq
        return []

    def hypotheses(self) -> list[tuple[Output, Verdict]]:
        """The output that is used, and then the others that are no worse."""
        if self.has_failed:
            return self.attempt.judged[:1]
        return [pair for pair in self.attempt.judged if pair[1].worst <= self.attempt.verdict.worst]

    def restore(self, verdict: Verdict) -> Restored:
        placeholders = self.seq.model.reader.placeholders

        def translate(content: Segment) -> Mapped | None:
            if (seq := self.attempt.contents.get(content)) is None:
                return None
            return placeholders.find(content, seq.output.ids, seq.detokenizer)

        restored = self.maker.restorer.restore(self.segment, verdict.text, translate)
        if self.has_failed:
            marks = self.attempt.wording.clause.marks
            return restored.as_copy(marks.written(self.segment.start, self.segment.end))
        return restored

    def is_copy(self, output: Output, verdict: Verdict) -> bool:
        """Whether the translation is just what the model read, with nothing to put in or mend."""
        if (
            self.attempt.wording.clause.terms
            or verdict.is_mended
            or self.segment.has_localised_span
        ):
            return False
        read, text = self.seq.text_ids, self.seq.model.tokenizer.token_text
        return len(output.ids) == len(read) + 1 and all(
            text(one, "source") == text(other, "target")  # the vocabularies may differ
            for one, other in zip(read, output.ids, strict=False)
        )

    def warnings(self, restored: Restored) -> list[str]:
        """Their codes."""
        seq, wording, verdict = self.seq, self.attempt.wording, self.attempt.verdict
        reason, length = seq.finish_reason, len(seq.text_ids) + 1
        short = length >= _SHORT_FROM_TOKENS and len(seq.output.ids) < _SHORT_SHARE * length
        found = {
            "length": reason == "length",
            "repetition": reason == "repetition",
            "short_output": reason == "stop" and short,
            "span_placed": bool(verdict.dropped),
            "markup_emptied": restored.emptied_markup,
            "unknown_token": seq.wrote_unknown
            and not verdict.faults.isdisjoint((Fault.GUESSED_LETTER, Fault.NONSENSE)),
            "glossary_missed": Fault.LACKS_TERM in verdict.faults
            or wording.has_unplaced_term
            or any(span.is_term for span in verdict.dropped),
        }
        codes = ["untranslated"] if self.has_failed else [c for c, is_so in found.items() if is_so]
        return codes + ["restarted"] * bool(self.false_start)

    @property
    def _is_length_forced(self) -> bool:
        """Whether the request itself cut the output short, or drew it out."""
        seq, least = self.seq, self.maker.request.min_tokens
        cut = seq.limit_was_asked_for and seq.finish_reason == "length"
        return cut or least > len(seq.text_ids) + 1

    def _judge(self, output: Output) -> Verdict:
        seq, segment = self.seq, self.segment
        placeholders, detokenizer = seq.model.reader.placeholders, seq.detokenizer
        if output is not seq.output:
            (detokenizer := placeholders.detokenizer()).whole(output.ids)
        found = placeholders.find(segment, output.ids, detokenizer)
        draft = self.maker.restorer.draft(segment, found)
        return judge(self.attempt.wording, segment, draft, self._fault_of_tokens(output, draft))

    def _fault_of_tokens(self, output: Output, draft: Draft) -> Fault:
        if not has_words(self.segment.text):  # it is all terms, so the output is not used
            return Fault.NONE
        if is_broken(self.seq, output) or not draft.text.text:
            return Fault.NONSENSE
        if self.attempt.wording.is_label:  # a model is rightly unsure of words with no context
            return Fault.NONE
        limit = self.seq.model.folder.family.wandering_logprob
        logprob = _mean_logprob(output)
        is_hopeless = logprob < _HOPELESS * limit and len(self.seq.text_ids) >= _SHORT_FROM_TOKENS
        return Fault.NONSENSE if is_hopeless else Fault.WANDERED if logprob < limit else Fault.NONE

    def _next_attempt(self) -> Attempt | None:
        """The first remedy that has not been tried, for the last wording or else an earlier one."""
        tried = [Remedy(attempt.wording, attempt.is_wide) for attempt in self.attempts]
        reworded = [attempt for attempt in self.attempts if not attempt.is_wide]
        for attempt in reversed(reworded) if len(tried) < _MOST_ATTEMPTS else ():
            for remedy in remedies(attempt.wording, attempt.segment, attempt.verdict):
                if remedy not in tried:
                    return self.maker.attempt(remedy, is_retry=True)
            if attempt.verdict.worst < Fault.LACKS_TERM:
                break
        return None


def _mean_logprob(output: Output) -> float:
    return sum(output.logprobs) / max(len(output.ids), 1)
