"""One item of a request, a text or a prompt, and its entry in the reply's `results`."""

from abc import ABC, abstractmethod
from collections.abc import Container
from typing import NamedTuple

from sut_runtime.engine.messages import TokenTrace
from sut_runtime.jobs.plan import Plan
from sut_runtime.jobs.sequence_output import Costs, SequenceOutput
from sut_runtime.schema.replies import FinishReason, Notice, Result, Token
from sut_runtime.schema.requests import ScoreRequest
from sut_runtime.text.tokenizer import Language, Span

_WORST_FIRST: tuple[FinishReason, ...] = ("length", "repetition")


def worst_finish_reason(reasons: Container[FinishReason]) -> FinishReason:
    return next((reason for reason in _WORST_FIRST if reason in reasons), "stop")


class Skipped(str):
    """An empty text in the place of one that this job is not to translate."""


class Finding(NamedTuple):
    """What language detection adds to a text's result."""

    warnings: list[Notice]
    source_confidence: float | None = None

    def add_to(self, result: Result) -> None:
        result["warnings"] = self.warnings + result["warnings"]
        if self.source_confidence is not None:
            result["source_confidence"] = self.source_confidence


class Item(ABC):
    _unknown_message = "the model cannot write one of the characters, so it is <unk>"

    def __init__(self, plan: Plan, given: str) -> None:
        self._leg, self._request, self._given = plan.leg, plan.request, given
        self._taken = 0

    @property
    @abstractmethod
    def seqs(self) -> list[SequenceOutput]:
        """At first, the sequences to run. In the end, those whose tokens the reply shows."""

    @property
    @abstractmethod
    def text(self) -> str:
        """The whole output, once every sequence is done."""

    def advance(self, seq: SequenceOutput) -> list[SequenceOutput]:
        """The sequences to run now that `seq` is done."""
        return []

    def add_costs(self, total: Costs) -> None:
        for seq in self.seqs:
            for phase, cost in total.items():
                cost.add(seq.costs[phase])

    def take_text(self) -> str:
        """The output that has become final since the last call, or the start of it."""
        text = self.text
        news, self._taken = text[self._taken :], len(text)
        return news

    def written(self, taken: str) -> str:
        """What `take_text` gave, as the caller is to get it. This needs nothing of the job."""
        return taken

    @property
    def has_backlog(self) -> bool:
        """Whether `take_text` has more to give at once."""
        return False

    @abstractmethod
    def _output_spans(self) -> dict[SequenceOutput, list[Span | None]]:
        """Where in `text` the tokens are, for the sequences that it shows."""

    def result(self) -> Result:
        answers = self._answers()
        reasons = {seq.finish_reason for seq in answers}
        result: Result = {
            "text": self.text,
            "finish_reason": worst_finish_reason(reasons),
            "logprob": sum((sum(seq.output.logprobs) for seq in answers), 0.0),
            "warnings": self._warnings(),
        }
        if self._leg.source is not None and self._leg.target is not None:
            result["source"], result["target"] = self._leg.source, self._leg.target
        if self._request.wants_tokens:
            result["input_tokens"], result["output_tokens"], spans = [], [], self._output_spans()
            shown = set(answers)
            helpers = [[seq] for seq in self.seqs if seq not in shown]
            for segment, seqs in enumerate(self._segments() + helpers):
                for seq in seqs:
                    own = spans.get(seq, [None] * len(seq.output.ids))
                    result["input_tokens"] += self._input_tokens(seq, segment)
                    result["output_tokens"] += self._output_tokens(seq, segment, own)
        return result

    def _segments(self) -> list[list[SequenceOutput]]:
        """The sequences whose output is in `text`, by segment."""
        return [self.seqs]

    def _answers(self) -> list[SequenceOutput]:
        return [seq for seqs in self._segments() for seq in seqs]

    def _warnings(self) -> list[Notice]:
        if any(seq.read_unknown for seq in self.seqs):
            message = f"the model has no token for {self._unknown_input()}, and read <unk> instead"
            return [{"code": "unknown_token", "message": message}]
        return []

    def _unknown_input(self) -> str:
        return "part of the input"

    def _unknown_output(self, seq: SequenceOutput) -> list[Notice]:
        notice: Notice = {"code": "unknown_token", "message": self._unknown_message}
        return [notice] if seq.wrote_unknown else []

    def _input_tokens(self, seq: SequenceOutput, segment: int) -> list[Token]:
        encoding = seq.input_encoding
        tokens = zip(encoding.ids, encoding.spans, seq.input_steps, strict=True)
        records = [_token(seq, "source", self._given, segment, *token) for token in tokens]
        return _with_traces(records, seq.input_traces)

    def _output_tokens(
        self, seq: SequenceOutput, segment: int, spans: list[Span | None]
    ) -> list[Token]:
        output, text, whole = seq.output, seq.model.tokenizer.token_text, self.text
        parts = zip(output.ids, spans, output.steps, strict=True)
        tokens = [_token(seq, "target", whole, segment, *part) for part in parts]
        for token, logprob in zip(tokens, output.logprobs, strict=True):
            token["logprob"] = logprob
        for token, top in zip(tokens, output.top, strict=False):
            token["top_logprobs"] = [
                {"id": i, "text": text(i, "target"), "logprob": p} for i, p in top
            ]
        return _with_traces(tokens, output.traces)


def _with_traces(tokens: list[Token], traces: list[TokenTrace]) -> list[Token]:
    for token, (halts, experts) in zip(tokens, traces, strict=False):
        token["halts"], token["experts"] = [float(f"{p:.5g}") for p in halts], experts
    return tokens


def _token(
    seq: SequenceOutput,
    language: Language,
    text: str,
    segment: int,
    token_id: int,
    span: Span | None,
    steps: int,
) -> Token:
    """A token's text is what its span covers; without a span, its piece."""
    start, end = span or (None, None)
    own = text[start:end] if span else seq.model.tokenizer.token_text(token_id, language)
    return {
        "id": token_id,
        "text": own,
        "start": start,
        "end": end,
        "segment": segment,
        "steps": steps,
    }


def shown_spans(seq: SequenceOutput) -> list[Span | None]:
    """Of its tokens in its own text. A stop string's tokens lie past the end."""
    length = len(seq.text)
    return [s and (min(s[0], length), min(s[1], length)) for s in seq.detokenizer.spans]


class SkippedItem(Item):
    """A text that another job translates, or that is copied. Its result is handed in."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan, "")
        self.outcome = Result(text=Skipped(), finish_reason="stop", logprob=0.0, warnings=[])

    @property
    def seqs(self) -> list[SequenceOutput]:
        return []

    @property
    def text(self) -> str:
        return self.outcome["text"]

    def result(self) -> Result:
        return self.outcome.copy()

    def _output_spans(self) -> dict[SequenceOutput, list[Span | None]]:
        return {}


class SingleItem(Item):
    """One sequence, whose text is the output."""

    def __init__(self, plan: Plan, given: str, seq: SequenceOutput) -> None:
        super().__init__(plan, given)
        self._seq = seq

    @property
    def seqs(self) -> list[SequenceOutput]:
        return [self._seq]

    @property
    def text(self) -> str:
        return self._seq.text

    def result(self) -> Result:
        result = super().result()
        if self._seq.sequence.shares_cache:
            result["cached_tokens"] = self._seq.reused_tokens
        return result

    def _warnings(self) -> list[Notice]:
        return super()._warnings() + self._unknown_output(self._seq)

    def _output_spans(self) -> dict[SequenceOutput, list[Span | None]]:
        return {self._seq: shown_spans(self._seq)}


class Scoring(SingleItem):
    _unknown_message = "the model has no token for part of the output, and scored <unk> instead"

    def __init__(
        self,
        plan: Plan,
        request: ScoreRequest,
        given: str,
        output: str,
        name: str,
    ) -> None:
        seq, self._scored = plan.planners[-1].scoring(request, given, output, name)
        super().__init__(plan, given, seq)
        self._output = output

    @property
    def text(self) -> str:
        return self._output

    def _output_spans(self) -> dict[SequenceOutput, list[Span | None]]:
        return {self._seq: self._scored.spans}
