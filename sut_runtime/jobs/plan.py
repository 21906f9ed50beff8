"""From a request to its sequences, with every check that needs the model."""

import itertools
import secrets
import sys
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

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
from sut_runtime.jobs.routing import Leg
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.text.directions import Prompt
from sut_runtime.text.tokenizer import Detokenizer, EncodedText, Encoding

_RAW_MAX_TOKENS = 256
_GENERATE_MAX_TOKENS = 128
_MIN_TRANSLATION_TOKENS = 2  # a translation may not be the end token alone
# In JSON, about: a token's text, its record, and one of its top_logprobs.
_TEXT_BYTES, _RECORD_BYTES, _CANDIDATE_BYTES = 5, 100, 55

_sequence_ids = itertools.count(1)


@dataclass(frozen=True)
class Bounds:
    """A server's limits on what a request comes to."""

    sequences: int = sys.maxsize
    output_tokens: int = sys.maxsize  # of a sequence whose request sets no max_tokens
    reply_bytes: int = sys.maxsize
    abandoned: Callable[[], bool] = bool  # asked between pieces of work that a thread does

    def check(self) -> None:
        if self.abandoned():
            raise CancelledError

    def check_reply(self, size: int, param: str | None) -> None:
        if size > self.reply_bytes:
            raise TooLargeError(
                f"the reply could come to over {self.reply_bytes} bytes, this server's limit "
                "(--max-reply-bytes); ask for fewer texts, tokens, details or top_logprobs",
                param,
            )


class Planner:
    def __init__(self, leg: Leg, request: Request, threshold: float, bounds: Bounds) -> None:
        self.leg, self._request, self._threshold = leg, request, threshold
        self._model, self._spec, self._tokenizer = leg.model, leg.model.spec, leg.model.tokenizer
        self.bounds, self._planned = bounds, 0
        self.reply_bytes = 0  # about the most that the sequences so far can add to the reply
        self.language_prompt = Prompt()
        if leg.source is not None and leg.target is not None:
            self.language_prompt = leg.model.directions.prompt(leg.source, leg.target)

    def translation(
        self, request: TranslateRequest, source: Encoding, detokenizer: Detokenizer, name: str
    ) -> SequenceOutput:
        if request.beam_size > self._model.options.max_batch:
            limit = self._model.options.max_batch
            raise TooLargeError(
                f"beam_size is over the batch of {limit} (--max-batch)", "beam_size"
            )
        length = len(source.ids) + 1  # the end token counts, and the family's prefix does not
        source, forced = self._source(source, name), list(self.language_prompt.target_prefix)
        beam = Beam(request.beam_size, request.length_penalty, request.n_best)
        sequence = self._sequence(
            name,
            source_ids=source.ids,
            prompt_ids=forced,
            max_tokens=self._max_tokens(
                request,
                _RAW_MAX_TOKENS if request.raw else 3 * length + 8,
                prompt_length=len(forced),
            ),
            min_tokens=max(request.min_tokens, _MIN_TRANSLATION_TOKENS),
            search=beam if request.beam_size > 1 else Sampling(),
            stream=request.stream,
            # Until it is well past the source's length, an output may be repeating the source.
            loop_check=None if request.raw else max(3 * length // 2 + 4, request.min_tokens),
        )
        return SequenceOutput(self._spec, sequence, source, detokenizer)

    def generation(
        self, request: GenerateRequest, prompt: str, name: str, sample: int
    ) -> SequenceOutput:
        encoded, stops = self._prompt(prompt, name), as_list(request.stop)
        seed = secrets.randbits(64) if request.seed is None else request.seed
        max_tokens = self._max_tokens(request, _GENERATE_MAX_TOKENS, len(encoded.ids))
        sequence = self._sequence(
            name,
            prompt_ids=encoded.ids,
            max_tokens=max_tokens,
            min_tokens=max_tokens + 1 if request.ignore_eos else request.min_tokens,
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
        return SequenceOutput(self._spec, sequence, encoded, detokenizer, stops, request.min_tokens)

    def scoring(
        self, request: ScoreRequest, given: str, output: str, name: str
    ) -> tuple[SequenceOutput, Encoding]:
        translates = request.text is not None
        if translates:
            encoded = self._source(self._tokenizer.encode(given, "source"), name)
            source_ids, prompt_ids = encoded.ids, list(self.language_prompt.target_prefix)
        else:
            encoded = self._prompt(given, name)
            source_ids, prompt_ids = [], encoded.ids
        continues = not translates and _ends_in_word(given)
        scored = self._encode_target(output, continues=continues)
        if translates if request.end_token is None else request.end_token:
            scored = self._with_end(scored)
        room = self._spec.decoder.max_positions - len(prompt_ids)
        if not scored.ids:
            raise InvalidValueError(f"the output for {name} has no tokens to score", "output")
        if len(scored.ids) > room:
            raise TooLargeError(
                f"the output for {name} has {len(scored.ids)} tokens; there is room for {room}",
                "output",
            )
        sequence = self._sequence(
            name,
            source_ids=source_ids,
            prompt_ids=prompt_ids,
            max_tokens=len(scored.ids),
            search=Forced(scored.ids),
        )
        return SequenceOutput(self._spec, sequence, encoded, self._tokenizer.detokenizer()), scored

    def _source(self, encoding: Encoding, name: str) -> Encoding:
        """With the family's prefix and the end token."""
        assert self._spec.encoder is not None
        prefix = self.language_prompt.source_prefix
        whole = Encoding([*prefix, *encoding.ids], [*(None for _ in prefix), *encoding.spans])
        return _within(self._with_end(whole), self._spec.encoder.max_positions, name)

    def _with_end(self, encoding: Encoding) -> Encoding:
        return Encoding([*encoding.ids, self._spec.special_tokens.end], [*encoding.spans, None])

    def _prompt(self, text: str, name: str) -> Encoding:
        encoding = self._encode_target(text)
        return _within(encoding, self._spec.decoder.max_positions - 1, name)

    def _encode_target(self, text: str, *, continues: bool = False) -> Encoding:
        if isinstance(text, EncodedText):
            return text.encoding
        return self._tokenizer.encode(text, "target", continues=continues)

    def _max_tokens(self, request: SearchRequest, usual: int, prompt_length: int) -> int:
        room = self._spec.decoder.max_positions - prompt_length
        for param in ("max_tokens", "min_tokens"):
            if (getattr(request, param) or 0) > room:
                after = f" after a prompt of {prompt_length}" if prompt_length else ""
                raise TooLargeError(
                    f"{param} is over the {room} that this model allows{after}", param
                )
        room = min(room, self.bounds.output_tokens)
        return request.max_tokens or max(min(usual, room), request.min_tokens)

    def _sequence(self, name: str, **fields: Any) -> Sequence:
        self._planned += 1
        self.bounds.check()
        if self._planned > self.bounds.sequences:
            raise TooLargeError(
                f"the request has over {self.bounds.sequences} segments, this server's limit "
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
        pages, available = pages_needed(sequence, self._spec), self._model.cache_pages
        if pages > available:
            raise TooLargeError(
                f"{name} may need {pages * PAGE_TOKENS} tokens of cache, and there are "
                f"{available * PAGE_TOKENS}; lower max_tokens or beam_size, "
                "or raise --cache-tokens and --cache-bytes",
                name.partition("[")[0],
            )
        self.reply_bytes += _reply_bytes(sequence, self._request)
        self.bounds.check_reply(self.reply_bytes, name.partition("[")[0])
        return sequence


def _reply_bytes(sequence: Sequence, request: Request) -> int:
    hypotheses = sequence.search.n_best if isinstance(sequence.search, Beam) else 1
    size = sequence.max_tokens * (
        hypotheses * _TEXT_BYTES + sequence.top_logprobs * _CANDIDATE_BYTES
    )
    if request.wants_tokens:
        size += (len(sequence.source_ids) + sequence.positions) * _RECORD_BYTES
    return size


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
