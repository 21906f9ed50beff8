"""One item of a request, a text or a prompt, and its entry in the reply's `results`."""

from abc import ABC, abstractmethod

from sut_kernels.shapes import UNKNOWN_ID
from sut_runtime.engine.messages import Output, normalised_score
from sut_runtime.jobs.plan import Planner
from sut_runtime.jobs.replies import Notice, Result, Token
from sut_runtime.jobs.requests import GenerateRequest, Request, ScoreRequest, TranslateRequest
from sut_runtime.jobs.served import ServedModel
from sut_runtime.jobs.track import Track
from sut_runtime.text.tokenizer import Language, Span


class Item(ABC):
    def __init__(
        self, model: ServedModel, request: Request, given: str, tracks: list[Track]
    ) -> None:
        self._model, self._request, self._given = model, request, given
        self.tracks = tracks

    @property
    @abstractmethod
    def text(self) -> str:
        """The part of the output that is final. It only ever grows."""

    def result(self) -> Result:
        result: Result = {
            "text": self.text,
            "finish_reason": "stop" if all(track.ended for track in self.tracks) else "length",
            "logprob": sum((sum(track.output.logprobs) for track in self.tracks), 0.0),
            "warnings": self._warnings(),
        }
        if directions := self._model.config.directions:
            result["source"] = directions[0].source
        if self._request.wants_tokens:
            result["input_tokens"], result["output_tokens"] = [], []
            for segment, track in enumerate(self.tracks):
                result["input_tokens"] += self._input_tokens(track, segment)
                result["output_tokens"] += self._output_tokens(track, segment)
        return result

    def _warnings(self) -> list[Notice]:
        if any(UNKNOWN_ID in track.input_encoding.ids for track in self.tracks):
            message = "the model has no token for part of the input, and read <unk> instead"
            return [{"code": "unknown_token", "message": message}]
        return []

    def _output_spans(self, track: Track) -> list[Span | None]:
        length = len(track.text)  # a stop string's tokens lie past the end
        spans = track.detokenizer.spans
        return [span and (min(span[0], length), min(span[1], length)) for span in spans]

    def _input_tokens(self, track: Track, segment: int) -> list[Token]:
        encoding = track.input_encoding
        tokens = zip(encoding.ids, encoding.spans, track.input_steps, strict=True)
        return [self._token("source", self._given, segment, *token) for token in tokens]

    def _output_tokens(self, track: Track, segment: int) -> list[Token]:
        output, text = track.output, self._model.tokenizer.token_text
        parts, whole = (
            zip(output.ids, self._output_spans(track), output.steps, strict=True),
            self.text,
        )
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


class Generation(Item):
    def __init__(
        self, planner: Planner, model: ServedModel, request: GenerateRequest, prompt: str, name: str
    ) -> None:
        super().__init__(model, request, prompt, [planner.generation(request, prompt, name)])

    @property
    def text(self) -> str:
        return self.tracks[0].text


class Translation(Item):
    _request: TranslateRequest

    def __init__(
        self, planner: Planner, model: ServedModel, request: TranslateRequest, text: str, name: str
    ) -> None:
        # Invisible characters make no tokens, and from none a model would invent a sentence.
        blank = not (request.raw or (text.strip() and model.tokenizer.encode(text, "source").ids))
        super().__init__(
            model, request, text, [] if blank else [planner.translation(request, text, name)]
        )

    @property
    def text(self) -> str:
        return self.tracks[0].text if self.tracks else self._given

    def result(self) -> Result:
        result = super().result()
        result["score"] = self._score(self.tracks[0].output) if self.tracks else 0.0
        if self._request.n_best > 1:
            result["alternatives"] = [
                {"text": self._model.tokenizer.decode(output.ids), "score": self._score(output)}
                for track in self.tracks
                for output in track.runners_up
            ]
        return result

    def _score(self, output: Output) -> float:
        return normalised_score(sum(output.logprobs), len(output.ids), self._request.length_penalty)


class Scoring(Item):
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

    def _output_spans(self, track: Track) -> list[Span | None]:
        return self._scored.spans
