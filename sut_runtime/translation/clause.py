"""One clause of a text on its way through a model, in one attempt after another."""

from sut_runtime.engine.messages import Output
from sut_runtime.errors import TooLargeError
from sut_runtime.formats.translatable import Translatable
from sut_runtime.jobs.item import unknown_input
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.jobs.tokens import Spans
from sut_runtime.segmentation.reader import Clause
from sut_runtime.segmentation.restore import Restored
from sut_runtime.translation.attempt import Attempt, AttemptMaker
from sut_runtime.translation.part import Hypothesis, Part, Piece
from sut_runtime.translation.remedies import Remedy, remedies
from sut_runtime.translation.verdict import Fault, Verdict
from sut_runtime.translation.wording import Wording

_SHORT_SHARE, _SHORT_FROM_TOKENS = 0.4, 10
_MOST_ATTEMPTS = 6


class ClausePart(Part):
    def __init__(self, clause: Clause, maker: AttemptMaker, *, is_counted: bool) -> None:
        first = maker.attempt(Remedy(Wording.first(clause)), is_counted=is_counted)
        self._maker, self._attempts = maker, [first]
        self._attempt = first  # the one that is running, and in the end the best
        self._is_settled = False
        self.seq, self.span = first.seq, (first.segment.start, first.segment.end)
        self.source_text = first.segment.text.text
        self.words = self.source_text.count(" ") + 1
        self.protected_spans = len(first.segment.spans)

    @property
    def seqs(self) -> list[SequenceOutput]:
        others = (attempt for attempt in self._attempts if attempt is not self._attempt)
        return [seq for attempt in (self._attempt, *others) for seq in attempt.seqs]

    @property
    def has_failed(self) -> bool:
        """Whether even the best attempt is worse than leaving the source as it is."""
        return self._attempt.verdict.worst >= Fault.WRONG_NUMBER and not self._is_length_forced

    @property
    def needs_later_stage(self) -> bool:
        """Even a mild fault shows that a model is out of its depth, as does needing a beam."""
        return self._is_faulty or self._attempt.remedy.is_wide

    @property
    def beginning(self) -> str:
        return self._attempt.beginning if len(self._attempts) == 1 else ""

    def retry(self) -> list[SequenceOutput]:
        if self._is_settled:
            return []
        self._attempt.judge()
        try:
            following = self._next_attempt() if self._is_faulty else None
        except TooLargeError:  # the engine has no room for a beam, or for the longer wording
            following = None
        if following is not None:
            self._attempts.append(following)
        self._attempt = following or min(self._attempts, key=lambda attempt: attempt.rank)
        self.seq, self._is_settled = self._attempt.seq, following is None
        return following.seqs if following else []

    def joint(self, document: Translatable) -> str:
        return self._maker.restorer.joint(document.text[self.span[0] - 1])

    def finish(self, document: Translatable) -> tuple[Piece, Spans]:
        attempt, request = self._attempt, self._maker.request
        # An alternative is shown only if it is no worse than the output that is used.
        shown = [pair for pair in attempt.judged if pair[1].worst <= attempt.verdict.worst]
        shown = shown[: 1 if self.has_failed else request.n_best]
        restored = [self._restore(document, *pair) for pair in shown]
        piece = Piece(
            (attempt.segment.start, attempt.segment.end),
            tuple(Hypothesis.of(r.text, pair[0]) for r, pair in zip(restored, shown, strict=True)),
            self.seq.finish_reason,
            self.joint(document),
            self._warning_codes(restored[0]),
            (unknown_input(),) if any(seq.read_unknown for seq in self.seqs) else (),
        )
        return piece, restored[0].locate(self.seq.detokenizer.spans) if request.wants_tokens else []

    def _restore(self, document: Translatable, output: Output, verdict: Verdict) -> Restored:
        attempt = self._attempt
        start, end = attempt.segment.start, attempt.segment.end
        if document.keeps_copies and (not verdict.text.text or attempt.is_copy(output, verdict)):
            return Restored.copy_of(document.text[start:end])
        if self.has_failed:
            return Restored.copy_of(attempt.wording.clause.marks.written(start, end))
        return attempt.restore(verdict)

    def _warning_codes(self, restored: Restored) -> tuple[str, ...]:
        if self.has_failed:
            return ("untranslated",)
        seq, wording, verdict = self.seq, self._attempt.wording, self._attempt.verdict
        reason, length = seq.finish_reason, len(seq.text_ids) + 1
        short = length >= _SHORT_FROM_TOKENS and len(seq.output.ids) < _SHORT_SHARE * length
        found = {
            "length": reason == "length",
            "repetition": reason == "repetition",
            "short_output": reason == "stop" and short,
            "partly_untranslated": Fault.PARTLY_COPIED in verdict.faults,
            "doubtful": Fault.WANDERED in verdict.faults,
            "span_placed": bool(verdict.dropped),
            "markup_emptied": restored.emptied_markup,
            "unknown_token": seq.wrote_unknown
            and not {Fault.GUESSED_LETTER, Fault.NONSENSE}.isdisjoint(verdict.faults),
            "glossary_missed": Fault.LACKS_TERM in verdict.faults
            or wording.has_unplaced_term
            or any(span.is_term for span in verdict.dropped),
        }
        return tuple(code for code, is_so in found.items() if is_so)

    @property
    def _is_faulty(self) -> bool:
        return bool(self._attempt.verdict.faults) and not self._is_length_forced

    @property
    def _is_length_forced(self) -> bool:
        """Whether the request itself cut the output short, or drew it out."""
        seq, least = self.seq, self._maker.request.min_tokens
        cut = seq.limit_was_asked_for and seq.finish_reason == "length"
        return cut or least > len(seq.text_ids) + 1

    def _next_attempt(self) -> Attempt | None:
        """The first remedy that has not been tried, for the last wording or else an earlier one."""
        tried = [attempt.remedy for attempt in self._attempts]
        # With beams for what it gets wrong, a SUT would cost more at threshold 0 than above it.
        is_cheapest = self.seq.model.halts and self.seq.sequence.threshold == 0
        reworded = [attempt for attempt in self._attempts if not attempt.remedy.is_wide]
        for attempt in reversed(reworded) if len(tried) < _MOST_ATTEMPTS else ():
            for remedy in remedies(attempt.wording, attempt.segment, attempt.verdict):
                if remedy not in tried and not (remedy.is_wide and is_cheapest):
                    # A retry is not the caller's doing, so it does not count against the limits.
                    return self._maker.attempt(remedy, is_counted=False, earlier=attempt)
            if attempt.verdict.worst < Fault.LACKS_TERM:
                break
        return None
