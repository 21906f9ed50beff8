"""An item whose result comes from just one sequence."""

from collections.abc import Iterable

from sut_runtime.jobs.item import Item, Work, unknown_input, unknown_output
from sut_runtime.jobs.planner import Plan
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.jobs.tokens import input_tokens, output_tokens
from sut_runtime.schema.replies import Result
from sut_runtime.text.matchers import Matcher
from sut_runtime.text.tokenizer import EncodedText

_SCORED_UNKNOWN = "the model has no token for part of the output, and scored <unk> instead"
_INCOMPLETE = "a stop string ended the text before it had the form that `{}` asks for"


class SingleSequence(Item):
    work_count = 1

    def __init__(
        self,
        plan: Plan,
        given: str,
        seq: SequenceOutput,
        scored: EncodedText | None = None,
        matcher: Matcher | None = None,  # the output's grammar, if it has one
    ) -> None:
        """`given` is the prompt or the source. `scored` is the output, if the caller gave it."""
        self._plan, self._given, self._seq, self._scored = plan, given, seq, scored
        self._matcher = matcher

    def works(self) -> Iterable[Work]:
        return [self._run()]

    def _run(self) -> Work:
        yield [self._seq]
        tally = self._plan.tally
        tally.first_token_at = min(tally.first_token_at, self._seq.first_token_at)
        for phase, cost in tally.costs.items():
            cost.add(self._seq.costs[phase])

    @property
    def text(self) -> str:
        return self._scored.text if self._scored else self._seq.text

    def result(self) -> Result:
        seq, leg, scored = self._seq, self._plan.leg, self._scored
        result: Result = {
            "text": self.text,
            "finish_reason": seq.finish_reason,
            "logprob": sum(seq.output.logprobs, 0.0),
            "warnings": [unknown_input()] if seq.read_unknown else [],
        }
        matcher, cut = self._matcher, seq.stopped_text
        if matcher and cut and not matcher.may_end_before(cut, seq.output.ids):
            result["finish_reason"] = "length"  # Callers take "stop" to mean that it is valid.
            message = _INCOMPLETE.format(seq.grammar_param)
            result["warnings"].append({"code": "incomplete_output", "message": message})
        if seq.wrote_unknown:
            result["warnings"].append(warning := unknown_output())
            if scored:
                warning["message"] = _SCORED_UNKNOWN
        if leg.source is not None and leg.target is not None:
            result["source"], result["target"] = leg.source, leg.target
        if self._plan.request.wants_tokens:
            spans = scored.encoding.spans if scored else seq.output_spans
            result["input_tokens"] = input_tokens(seq, self._given, seq.input_encoding.spans)
            result["output_tokens"] = output_tokens(seq, result["text"], spans)
        if seq.sequence.shares_cache:
            result["cached_tokens"] = seq.reused_tokens
        return result
