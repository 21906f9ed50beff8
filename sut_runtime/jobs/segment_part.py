"""One clause of a document on its way through a model, in one attempt after another."""

from dataclasses import dataclass

from sut_runtime.engine.messages import Output
from sut_runtime.errors import TooLargeError
from sut_runtime.jobs.attempt import Attempt, AttemptMaker
from sut_runtime.jobs.passage import Part
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.segmentation.reader import Clause
from sut_runtime.segmentation.remedies import Remedy, remedies
from sut_runtime.segmentation.restore import Restored
from sut_runtime.segmentation.segment import Segment
from sut_runtime.segmentation.verdict import Fault, Verdict
from sut_runtime.segmentation.wording import Wording

WARNINGS = {
    "untranslated": "every try was nonsense or had a wrong number, so the source was kept",
    "length": "the translation reached its token limit, and was cut",
    "repetition": "the translation repeats itself",
    "short_output": "the translation is far shorter than its source",
    "doubtful": "the model was unsure of its words in every try, and may have changed the meaning",
    "span_placed": "the model dropped a protected span, so its place is a guess",
    "markup_emptied": "no words were left for an inline element, which is now empty",
    "unknown_token": "the model cannot write one of the characters, so it is a guess or <unk>",
    "glossary_missed": "a glossary's term is missing from the translation, or its place is a guess",
    "restarted": "the stream had begun a sentence that then went wrong, so it starts again after …",
}
_SHORT_SHARE, _SHORT_FROM_TOKENS = 0.4, 10
_MOST_ATTEMPTS = 6


@dataclass(eq=False)
class SegmentPart(Part):
    maker: AttemptMaker
    attempts: list[Attempt]
    attempt: Attempt  # the one that is running, and in the end the best
    restored: Restored | None = None
    false_start: str = ""  # what a stream had sent of an attempt that was then given up

    @classmethod
    def of(cls, clause: Clause, maker: AttemptMaker) -> "SegmentPart":
        first = maker.attempt(Remedy(Wording.first(clause)), is_retry=False)
        words = first.segment.text.text.count(" ") + 1
        return cls(first.seq, words, len(first.segment.spans), maker, [first], first)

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
        """Even a mild fault shows that a model is out of its depth, as does needing a beam."""
        is_faulty = bool(self.attempt.verdict.faults) and not self._is_length_forced
        return is_faulty or self.attempt.remedy.is_wide

    @property
    def beginning(self) -> str:
        """What a stream may send while the model is still writing."""
        return self.attempt.beginning if len(self.attempts) == 1 else ""

    def check(self) -> list[SequenceOutput]:
        """Once `seq` is done: the sequences of the next attempt, if its output will not do."""
        self.attempt.judge()
        if self.attempt.verdict.faults and not self._is_length_forced:
            try:
                following = self._next_attempt()
            except TooLargeError:  # the engine has no room for a beam, or for the longer wording
                following = None
            if following is not None:
                self.attempts.append(following)
                self.attempt, self.seq = following, following.seq
                return following.seqs
        self.attempt = min(self.attempts, key=lambda attempt: attempt.rank)
        self.seq = self.attempt.seq
        return []

    def hypotheses(self) -> list[tuple[Output, Verdict]]:
        """The output that is used, and then the others that are no worse."""
        if self.has_failed:
            return self.attempt.judged[:1]
        return [pair for pair in self.attempt.judged if pair[1].worst <= self.attempt.verdict.worst]

    def restore(self, verdict: Verdict) -> Restored:
        restored = self.attempt.restore(verdict)
        if self.has_failed:
            marks = self.attempt.wording.clause.marks
            return restored.as_copy(marks.written(self.segment.start, self.segment.end))
        return restored

    def warnings(self, restored: Restored) -> list[str]:
        """Their codes."""
        seq, wording, verdict = self.seq, self.attempt.wording, self.attempt.verdict
        reason, length = seq.finish_reason, len(seq.text_ids) + 1
        short = length >= _SHORT_FROM_TOKENS and len(seq.output.ids) < _SHORT_SHARE * length
        found = {
            "length": reason == "length",
            "repetition": reason == "repetition",
            "short_output": reason == "stop" and short,
            "doubtful": Fault.WANDERED in verdict.faults,
            "span_placed": bool(verdict.dropped),
            "markup_emptied": restored.emptied_markup,
            "unknown_token": seq.wrote_unknown
            and not {Fault.GUESSED_LETTER, Fault.NONSENSE}.isdisjoint(verdict.faults),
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

    def _next_attempt(self) -> Attempt | None:
        """The first remedy that has not been tried, for the last wording or else an earlier one."""
        tried = [attempt.remedy for attempt in self.attempts]
        # With beams for what it gets wrong, a SUT would cost more at threshold 0 than above it.
        is_cheapest = self.seq.model.halts and self.seq.sequence.threshold == 0
        reworded = [attempt for attempt in self.attempts if not attempt.remedy.is_wide]
        for attempt in reversed(reworded) if len(tried) < _MOST_ATTEMPTS else ():
            for remedy in remedies(attempt.wording, attempt.segment, attempt.verdict):
                if remedy not in tried and not (remedy.is_wide and is_cheapest):
                    return self.maker.attempt(remedy, is_retry=True)
            if attempt.verdict.worst < Fault.LACKS_TERM:
                break
        return None
