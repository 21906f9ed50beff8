"""From a request to its sequences, with every check that needs the model."""

import itertools
import secrets
import sys
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from sut_kernels.shapes import END_ID
from sut_runtime.engine.messages import Beam, Forced, Sampling, Sequence
from sut_runtime.engine.options import PAGE_TOKENS, pages_needed
from sut_runtime.errors import InvalidValueError, TooLargeError
from sut_runtime.jobs.requests import (
    GenerateRequest,
    Request,
    ScoreRequest,
    SearchRequest,
    TranslateRequest,
    as_list,
)
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.jobs.served import ServedModel
from sut_runtime.text.tokenizer import Detokenizer, Encoding

_RAW_MAX_TOKENS = 256
_GENERATE_MAX_TOKENS = 128
_MIN_TRANSLATION_TOKENS = 2  # a translation may not be the end token alone

_sequence_ids = itertools.count(1)


@dataclass(frozen=True)
class Bounds:
    """A server's limits on what a request comes to."""

    sequences: int = sys.maxsize
    output_tokens: int = sys.maxsize  # of a sequence whose request sets no max_tokens
    abandoned: Callable[[], bool] = bool  # asked at each sequence, for planning in a thread


class Planner:
    def __init__(
        self, model: ServedModel, request: Request, threshold: float, bounds: Bounds
    ) -> None:
        self._model, self._request, self._threshold = model, request, threshold
        self._tokenizer = model.tokenizer
        self._bounds, self._planned = bounds, 0

    def translation(
        self, request: TranslateRequest, source: Encoding, detokenizer: Detokenizer, name: str
    ) -> SequenceOutput:
        if request.beam_size > self._model.options.max_batch:
            limit = self._model.options.max_batch
            raise TooLargeError(
                f"beam_size is over the batch of {limit} (--max-batch)", "beam_size"
            )
        source = self._source(source, name)
        length = len(source.ids)
        beam = Beam(request.beam_size, request.length_penalty, request.n_best)
        sequence = self._sequence(
            name,
            source_ids=source.ids,
            max_tokens=self._max_tokens(
                request, _RAW_MAX_TOKENS if request.raw else 3 * length + 8, prompt_length=0
            ),
            min_tokens=max(request.min_tokens, _MIN_TRANSLATION_TOKENS),
            search=beam if request.beam_size > 1 else Sampling(),
            stream=request.stream,
            # Until it is well past the source's length, an output may be repeating the source.
            loop_check=None if request.raw else max(3 * length // 2 + 4, request.min_tokens),
        )
        return SequenceOutput(sequence, source, detokenizer)

    def generation(
        self, request: GenerateRequest, prompt: str, name: str, sample: int
    ) -> SequenceOutput:
        encoded, stops = self._prompt(prompt, name), as_list(request.stop)
        seed = secrets.randbits(64) if request.seed is None else request.seed
        sequence = self._sequence(
            name,
            prompt_ids=encoded.ids,
            max_tokens=self._max_tokens(request, _GENERATE_MAX_TOKENS, len(encoded.ids)),
            min_tokens=request.min_tokens,
            search=Sampling(
                temperature=request.temperature,
                seed=seed % 2**64 + (sample << 64),
                top_k=request.top_k or None,
                top_p=request.top_p,
                repetition_penalty=request.repetition_penalty,
                presence_penalty=request.presence_penalty,
                frequency_penalty=request.frequency_penalty,
            ),
            stream=request.stream or bool(stops),
        )
        detokenizer = self._tokenizer.detokenizer(continues=_ends_in_word(prompt))
        return SequenceOutput(sequence, encoded, detokenizer, stops)

    def scoring(
        self, request: ScoreRequest, given: str, output: str, name: str
    ) -> tuple[SequenceOutput, Encoding]:
        translates = request.text is not None
        if translates:
            encoded = self._source(self._tokenizer.encode(given, "source"), name)
        else:
            encoded = self._prompt(given, name)
        continues = not translates and _ends_in_word(given)
        scored = self._tokenizer.encode(output, "target", continues=continues)
        if translates if request.end_token is None else request.end_token:
            scored = _with_end(scored)
        room = self._model.shape.decoder.max_positions - (0 if translates else len(encoded.ids))
        if not scored.ids:
            raise InvalidValueError(f"the output for {name} has no tokens to score", "output")
        if len(scored.ids) > room:
            raise TooLargeError(
                f"the output for {name} has {len(scored.ids)} tokens; there is room for {room}",
                "output",
            )
        inputs = {"source_ids" if translates else "prompt_ids": encoded.ids}
        sequence = self._sequence(
            name, max_tokens=len(scored.ids), search=Forced(scored.ids), **inputs
        )
        return SequenceOutput(sequence, encoded, self._tokenizer.detokenizer()), scored

    def _source(self, encoding: Encoding, name: str) -> Encoding:
        assert self._model.shape.encoder is not None
        return _within(_with_end(encoding), self._model.shape.encoder.max_positions, name)

    def _prompt(self, text: str, name: str) -> Encoding:
        encoding = self._tokenizer.encode(text, "target")
        return _within(encoding, self._model.shape.decoder.max_positions - 1, name)

    def _max_tokens(self, request: SearchRequest, usual: int, prompt_length: int) -> int:
        room = self._model.shape.decoder.max_positions - prompt_length
        for param in ("max_tokens", "min_tokens"):
            if (getattr(request, param) or 0) > room:
                after = f" after a prompt of {prompt_length}" if prompt_length else ""
                raise TooLargeError(
                    f"{param} is over the {room} that this model allows{after}", param
                )
        room = min(room, self._bounds.output_tokens)
        return request.max_tokens or max(min(usual, room), request.min_tokens)

    def _sequence(self, name: str, **fields: Any) -> Sequence:
        self._planned += 1
        if self._bounds.abandoned():
            raise CancelledError
        if self._planned > self._bounds.sequences:
            raise TooLargeError(
                f"the request has over {self._bounds.sequences} segments, this server's limit "
                "(--max-segments)",
                name.partition("[")[0],
            )
        sequence = Sequence(
            id=next(_sequence_ids),
            threshold=self._threshold,
            max_steps=self._request.max_steps,
            top_logprobs=self._request.top_logprobs,
            **fields,
        )
        pages, available = pages_needed(sequence, self._model.shape), self._model.options.pages
        if pages > available:
            raise TooLargeError(
                f"{name} may need {pages * PAGE_TOKENS} tokens of cache, and there are "
                f"{available * PAGE_TOKENS}; lower max_tokens or beam_size, "
                "or raise --cache-tokens",
                name.partition("[")[0],
            )
        return sequence


def _with_end(encoding: Encoding) -> Encoding:
    return Encoding([*encoding.ids, END_ID], [*encoding.spans, None])


def _within(encoding: Encoding, limit: int, name: str) -> Encoding:
    if len(encoding.ids) > limit:
        raise TooLargeError(
            f"{name} has {len(encoding.ids)} tokens; this model accepts at most {limit}",
            name.partition("[")[0],
        )
    return encoding


def _ends_in_word(prompt: str) -> bool:
    """If not, the tokenizer has dropped the prompt's last space, and the output supplies it."""
    return bool(prompt) and not prompt[-1].isspace()
