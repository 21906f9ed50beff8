"""One item of a request, a text or a prompt, and its entry in the reply's `results`."""

from abc import ABC, abstractmethod

from sut_kernels.shapes import UNKNOWN_ID
from sut_runtime.jobs.plan import Planner
from sut_runtime.jobs.replies import FinishReason, Notice, Result, Token
from sut_runtime.jobs.requests import Request, ScoreRequest
from sut_runtime.jobs.served import ServedModel
from sut_runtime.jobs.track import Track
from sut_runtime.text.tokenizer import Language, Span

_WORST_FIRST: tuple[FinishReason, ...] = ("length", "repetition")


class Item(ABC):
    def __init__(
        self, model: ServedModel, request: Request, given: str, tracks: list[Track]
    ) -> None:
        self._model, self._request, self._given = model, request, given
        self.tracks = tracks

    @property
    @abstractmethod
    def text(self) -> str:
        """The whole output, once every track is done."""

    @abstractmethod
    def take_text(self) -> str:
        """The output that has become final since the last call."""

    @abstractmethod
    def _output_spans(self) -> dict[Track, list[Span | None]]:
        """Where in `text` the tokens are, for the tracks that it shows."""

    def result(self) -> Result:
        answers = self._answers()
        reasons = {track.finish_reason for track in answers}
        result: Result = {
            "text": self.text,
            "finish_reason": next((r for r in _WORST_FIRST if r in reasons), "stop"),
            "logprob": sum((sum(track.output.logprobs) for track in answers), 0.0),
            "warnings": self._warnings(),
        }
        if directions := self._model.config.directions:
            result["source"] = directions[0].source
        if self._request.wants_tokens:
            result["input_tokens"], result["output_tokens"], spans = [], [], self._output_spans()
            for segment, track in enumerate(dict.fromkeys(answers + self.tracks)):
                own = spans.get(track, [None] * len(track.output.ids))
                result["input_tokens"] += self._input_tokens(track, segment)
                result["output_tokens"] += self._output_tokens(track, segment, own)
        return result

    def _answers(self) -> list[Track]:
        """The tracks whose output is in `text`."""
        return self.tracks

    def _warnings(self) -> list[Notice]:
        if any(UNKNOWN_ID in track.input_encoding.ids for track in self.tracks):
            message = "the model has no token for part of the input, and read <unk> instead"
            return [{"code": "unknown_token", "message": message}]
        return []

    def _input_tokens(self, track: Track, segment: int) -> list[Token]:
        encoding = track.input_encoding
        tokens = zip(encoding.ids, encoding.spans, track.input_steps, strict=True)
        return [self._token("source", self._given, segment, *token) for token in tokens]

    def _output_tokens(self, track: Track, segment: int, spans: list[Span | None]) -> list[Token]:
        output, text, whole = track.output, self._model.tokenizer.token_text, self.text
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

    @property
    def text(self) -> str:
        return self.tracks[0].text

    def take_text(self) -> str:
        text = self.text
        news, self._taken = text[self._taken :], len(text)
        return news

    def _output_spans(self) -> dict[Track, list[Span | None]]:
        track, length = self.tracks[0], len(self.text)  # a stop string's tokens lie past the end
        return {
            track: [s and (min(s[0], length), min(s[1], length)) for s in track.detokenizer.spans]
        }


class Scoring(SingleItem):
    def __init__(
        self,
        planner: Planner,
        model: ServedModel,
        request: ScoreRequest,
        given: str,
        output: str,
        name: str,
    ) -> None:
        track, self._scored = planner.scoring(request, given, output, name)
        super().__init__(model, request, given, [track])
        self._output = output

    @property
    def text(self) -> str:
        return self._output

    def _output_spans(self) -> dict[Track, list[Span | None]]:
        return {self.tracks[0]: self._scored.spans}
