"""One item of a request, a text or a prompt, and its entry in the reply's `results`."""

from abc import ABC, abstractmethod
from collections.abc import Container

from sut_runtime.jobs.plan import Planner
from sut_runtime.jobs.replies import FinishReason, Notice, Result, Token
from sut_runtime.jobs.requests import Request, ScoreRequest
from sut_runtime.jobs.routing import Leg
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.text.tokenizer import Language, Span

_WORST_FIRST: tuple[FinishReason, ...] = ("length", "repetition")


def worst_finish_reason(reasons: Container[FinishReason]) -> FinishReason:
    return next((reason for reason in _WORST_FIRST if reason in reasons), "stop")


class Item(ABC):
    def __init__(self, leg: Leg, request: Request, given: str, seqs: list[SequenceOutput]) -> None:
        self._leg, self._model, self._request, self._given = leg, leg.model, request, given
        self.seqs = seqs

    @property
    @abstractmethod
    def text(self) -> str:
        """The whole output, once every sequence is done."""

    @abstractmethod
    def take_text(self) -> str:
        """The output that has become final since the last call, or the start of it."""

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
            for segment, seq in enumerate(dict.fromkeys(answers + self.seqs)):
                own = spans.get(seq, [None] * len(seq.output.ids))
                result["input_tokens"] += self._input_tokens(seq, segment)
                result["output_tokens"] += self._output_tokens(seq, segment, own)
        return result

    def _answers(self) -> list[SequenceOutput]:
        """The sequences whose output is in `text`."""
        return self.seqs

    def _warnings(self) -> list[Notice]:
        vocabulary = self._model.tokenizer.vocabularies["source"]
        if any(vocabulary.has_unknown(seq.input_encoding.ids) for seq in self.seqs):
            message = "the model has no token for part of the input, and read <unk> instead"
            return [{"code": "unknown_token", "message": message}]
        return []

    def _wrote_unknown(self, seq: SequenceOutput) -> bool:
        """In any hypothesis that the reply shows."""
        vocabulary = self._model.tokenizer.vocabularies["target"]
        return any(vocabulary.has_unknown(output.ids) for output in (seq.output, *seq.runners_up))

    def _input_tokens(self, seq: SequenceOutput, segment: int) -> list[Token]:
        encoding = seq.input_encoding
        tokens = zip(encoding.ids, encoding.spans, seq.input_steps, strict=True)
        return [self._token("source", self._given, segment, *token) for token in tokens]

    def _output_tokens(
        self, seq: SequenceOutput, segment: int, spans: list[Span | None]
    ) -> list[Token]:
        output, text, whole = seq.output, self._model.tokenizer.token_text, self.text
        parts = zip(output.ids, spans, output.steps, strict=True)
        tokens = [self._token("target", whole, segment, *part) for part in parts]
        for token, logprob in zip(tokens, output.logprobs, strict=True):
            token["logprob"] = logprob
        for token, top in zip(tokens, output.top, strict=False):
            token["top_logprobs"] = [
                {"id": i, "text": text(i, "target"), "logprob": p} for i, p in top
            ]
        return tokens

    def _token(
        self,
        language: Language,
        text: str,
        segment: int,
        token_id: int,
        span: Span | None,
        steps: int,
    ) -> Token:
        """A token's text is what its span covers; without a span, its piece."""
        start, end = span or (None, None)
        own = text[start:end] if span else self._model.tokenizer.token_text(token_id, language)
        return {
            "id": token_id,
            "text": own,
            "start": start,
            "end": end,
            "segment": segment,
            "steps": steps,
        }


class SingleItem(Item):
    """One sequence, whose text is the output."""

    _taken = 0
    _unknown_message = "the model cannot write one of the characters, so it is <unk>"

    @property
    def text(self) -> str:
        return self.seqs[0].text

    def take_text(self) -> str:
        text = self.text
        news, self._taken = text[self._taken :], len(text)
        return news

    def _warnings(self) -> list[Notice]:
        warnings = super()._warnings()
        if self._wrote_unknown(self.seqs[0]):
            warnings.append({"code": "unknown_token", "message": self._unknown_message})
        return warnings

    def _output_spans(self) -> dict[SequenceOutput, list[Span | None]]:
        seq, length = self.seqs[0], len(self.text)  # a stop string's tokens lie past the end
        return {seq: [s and (min(s[0], length), min(s[1], length)) for s in seq.detokenizer.spans]}


class Scoring(SingleItem):
    _unknown_message = "the model has no token for part of the output, and scored <unk> instead"

    def __init__(
        self,
        planner: Planner,
        request: ScoreRequest,
        given: str,
        output: str,
        name: str,
    ) -> None:
        seq, self._scored = planner.scoring(request, given, output, name)
        super().__init__(planner.leg, request, given, [seq])
        self._output = output

    @property
    def text(self) -> str:
        return self._output

    def _output_spans(self) -> dict[SequenceOutput, list[Span | None]]:
        return {self.seqs[0]: self._scored.spans}
