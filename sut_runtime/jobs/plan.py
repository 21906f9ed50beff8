"""From a request to its sequences, with every check that needs the model."""

import itertools
import math
import secrets
import sys
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from sut_kernels.spec import ModelSpec, Stack
from sut_runtime.engine.messages import Beam, Forced, Sampling, Sequence
from sut_runtime.engine.options import PAGE_TOKENS, pages_needed
from sut_runtime.errors import InvalidValueError, PromptTooLongError, TooLargeError
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served import Stage
from sut_runtime.schema.requests import (
    GenerateRequest,
    Request,
    ScoreRequest,
    SearchRequest,
    TranslateRequest,
    as_list,
)
from sut_runtime.text.chat_tokenizer import ChatPrompt, ChatTokenizer
from sut_runtime.text.directions import Prompt
from sut_runtime.text.tokenizer import Detokenizer, EncodedText, Encoding

_RAW_MAX_TOKENS = 256
_GENERATE_MAX_TOKENS = 128
_MIN_TRANSLATION_TOKENS = 2  # a translation may not be the end token alone
# In JSON, about: a token's text, its record, and one of its top_logprobs.
_TEXT_BYTES, _RECORD_BYTES, _CANDIDATE_BYTES = 5, 100, 55
_SEGMENT_BYTES = 120  # an entry in `segments`
_TRACED_STEP_BYTES, _EXPERT_BYTES = 12, 3

_sequence_ids = itertools.count(1)


@dataclass(frozen=True)
class Bounds:
    """A server's limits on what a request comes to."""

    sequences: int = sys.maxsize
    output_tokens: int = sys.maxsize  # of a sequence whose request sets no max_tokens
    reply_bytes: int = sys.maxsize
    abandoned: Callable[[], bool] = bool  # asked between pieces of work that a thread does
    cache_scope: int = 0  # a request reuses only the prefixes of those with the same scope

    def check(self) -> None:
        """Batch work may pause here, so hold no lock, not even that of a cached_property."""
        if self.abandoned():
            raise CancelledError

    def check_reply(self, size: int, param: str | None) -> None:
        if size > self.reply_bytes:
            raise TooLargeError(
                f"the reply could come to over {self.reply_bytes} bytes, this server's limit "
                "(--max-reply-bytes); ask for fewer texts, tokens, details or top_logprobs",
                param,
            )


class UpToRequest(GenerateRequest):
    """A generation whose `max_tokens` is only an upper bound, lowered to the room that is left."""


class Plan:
    """The stages that a request may use, each with its planner.

    All of them are planned at once, so that a request is refused before any of it has run.
    """

    def __init__(self, leg: Leg, request: Request, threshold: float, bounds: Bounds) -> None:
        self.leg, self.request, self.bounds = leg, request, bounds
        stages = leg.model.stages(leg.source, leg.target)
        self.tolerance, self.min_confidence = leg.model.tolerance(threshold), 0.0
        if isinstance(request, TranslateRequest):
            self.min_confidence = leg.model.min_confidence(request, stages)
        if self.tolerance == -math.inf:
            stages = stages[-1:]
        elif self.tolerance == math.inf:
            stages = [stages[0], stages[-1]]  # the last gives `full_depth_macs`
        self.planners = [Planner(stage, request, threshold, bounds) for stage in stages]


class Planner:
    def __init__(self, stage: Stage, request: Request, threshold: float, bounds: Bounds) -> None:
        self.stage, self._request, self._threshold = stage, request, threshold
        model = self._model = stage.model
        self._spec, self._tokenizer = model.spec, model.tokenizer
        self.bounds, self._planned = bounds, 0
        self.reply_bytes = 0  # about the most that the sequences so far can add to the reply
        self.language_prompt = Prompt()
        if stage.source is not None and stage.target is not None:
            self.language_prompt = model.directions.prompt(stage.source, stage.target)

    def translation(
        self,
        request: TranslateRequest,
        source: Encoding,
        detokenizer: Detokenizer,
        name: str,
        *,
        is_retry: bool = False,
    ) -> SequenceOutput:
        """A retry is not the caller's doing, so it does not count against the server's limits."""
        if request.beam_size > self._model.options.max_batch:
            limit = self._model.options.max_batch
            raise TooLargeError(
                f"beam_size is over the batch of {limit} (--max-batch)", "beam_size"
            )
        length = len(source.ids) + 1  # the end token counts, and the family's prefix does not
        source, forced = self._source(source, name), list(self.language_prompt.target_prefix)
        beam = Beam(request.beam_size, request.length_penalty, request.n_best)
        usual = _RAW_MAX_TOKENS if request.raw else 3 * length + 8
        if self._model.is_task:  # nothing says how long its outputs are
            usual = self._spec.decoder.max_positions
        sequence = self._sequence(
            name,
            is_counted=not is_retry,
            source_ids=source.ids,
            prompt_ids=forced,
            max_tokens=self._max_tokens(request, usual, prompt_length=len(forced)),
            min_tokens=max(request.min_tokens, _MIN_TRANSLATION_TOKENS),
            search=beam if request.beam_size > 1 else Sampling(),
            stream=request.stream,
            # Until it is well past the source's length, an output may be repeating the source.
            loop_check=None if request.raw else max(3 * length // 2 + 4, request.min_tokens),
        )
        return SequenceOutput(
            self._model,
            sequence,
            source,
            detokenizer,
            prefix_length=len(self.language_prompt.source_prefix),
            limit_was_asked_for=request.max_tokens is not None,
        )

    def generation(
        self, request: GenerateRequest, prompt: str, name: str, sample: int
    ) -> SequenceOutput:
        defaults = self._model.folder.family.sampling_defaults
        if left_out := defaults.keys() - request.model_fields_set:
            request = request.model_copy(update={field: defaults[field] for field in left_out})
        name = "messages" if isinstance(prompt, ChatPrompt) else name
        encoded, stops = self._prompt(prompt, name), as_list(request.stop)
        inputs = self._prompt_fields(encoded)
        length = len(inputs["prompt_ids"])
        context = min(self._spec.decoder.max_positions, self._model.cache_pages * PAGE_TOKENS)
        room = max(context - length, 1)
        if isinstance(request, UpToRequest) and (request.max_tokens or 0) > room:
            request = request.model_copy(update={"max_tokens": max(room, request.min_tokens)})
        usual = room if isinstance(prompt, ChatPrompt) else _GENERATE_MAX_TOKENS
        seed = secrets.randbits(64) if request.seed is None else request.seed
        max_tokens = self._max_tokens(request, usual, length)
        sequence = self._sequence(
            name,
            **inputs,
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
        detokenizer = self._tokenizer.detokenizer(continues=self._is_continued(prompt))
        return SequenceOutput(
            self._model, sequence, encoded, detokenizer, stops, request.min_tokens
        )

    def scoring(
        self, request: ScoreRequest, given: str, output: str, name: str
    ) -> tuple[SequenceOutput, Encoding]:
        translates = request.text is not None
        if translates:
            encoded = self._source(self._tokenizer.encode(given, "source"), name)
            prefix = list(self.language_prompt.target_prefix)
            inputs: dict[str, Any] = {"source_ids": encoded.ids, "prompt_ids": prefix}
        else:
            encoded = self._prompt(given, name)
            inputs = self._prompt_fields(encoded)
        continues = not translates and self._is_continued(given)
        scored = self._encode_target(output, continues=continues)
        if translates if request.end_token is None else request.end_token:
            scored = self._with_end(scored)
        room = self._spec.decoder.max_positions - len(inputs["prompt_ids"])
        if not scored.ids:
            raise InvalidValueError(f"the output for {name} has no tokens to score", "output")
        if len(scored.ids) > room:
            raise (TooLargeError if translates else PromptTooLongError)(
                f"the output for {name} has {len(scored.ids)} tokens; there is room for {room}",
                "output",
            )
        sequence = self._sequence(
            name,
            **inputs,
            max_tokens=len(scored.ids),
            search=Forced(scored.ids),
        )
        return SequenceOutput(self._model, sequence, encoded, self._tokenizer.detokenizer()), scored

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
        if isinstance(self._tokenizer, ChatTokenizer) and not isinstance(text, EncodedText):
            encoding = self._tokenizer.with_start(encoding)
        return _within(encoding, self._spec.decoder.max_positions - 1, name, PromptTooLongError)

    def _prompt_fields(self, prompt: Encoding) -> dict[str, Any]:
        """Of its `Sequence`. A pretrained model's first input is the prompt's own first token."""
        fields: dict[str, Any] = {"shares_cache": self._model.folder.family.shares_cache}
        if isinstance(self._tokenizer, ChatTokenizer) and prompt.ids:
            return fields | {"start_id": prompt.ids[0], "prompt_ids": prompt.ids[1:]}
        return fields | {"prompt_ids": prompt.ids}

    def _is_continued(self, prompt: str) -> bool:
        """If not, the tokenizer has dropped the prompt's last space, and the output supplies it."""
        keeps_spaces = isinstance(self._tokenizer, ChatTokenizer)
        return bool(prompt) and (keeps_spaces or not prompt[-1].isspace())

    def _encode_target(self, text: str, *, continues: bool = False) -> Encoding:
        if isinstance(text, EncodedText):
            return text.encoding
        return self._tokenizer.encode(text, "target", continues=continues)

    def _max_tokens(self, request: SearchRequest, usual: int, prompt_length: int) -> int:
        room = self._spec.decoder.max_positions - prompt_length
        for param in ("min_tokens", "max_tokens"):
            if (getattr(request, param) or 0) > room:
                after = f" after a prompt of {prompt_length}" if prompt_length else ""
                raise TooLargeError(
                    f"{param} is over the {room} that this model allows{after}", param
                )
        room = min(room, self.bounds.output_tokens)
        return request.max_tokens or max(min(usual, room), request.min_tokens)

    def _sequence(self, name: str, *, is_counted: bool = True, **fields: Any) -> Sequence:
        self._planned += is_counted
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
            trace=self._request.trace,
            cache_scope=self.bounds.cache_scope,
            low_priority=self._request.priority == "batch",
            **fields,
        )
        pages, available = pages_needed(sequence, self._spec), self._model.cache_pages
        if pages > available:
            advice = (
                "max_tokens or beam_size" if sequence.source_ids else "min_tokens or max_tokens"
            )
            raise (TooLargeError if sequence.source_ids else PromptTooLongError)(
                f"{name} may need {pages * PAGE_TOKENS} tokens of cache, and there are "
                f"{available * PAGE_TOKENS}; shorten it, lower {advice}, "
                "or raise --cache-tokens and --cache-bytes",
                name.partition("[")[0],
            )
        if is_counted:
            self.reply_bytes += _reply_bytes(sequence, self._request, self._spec)
        self.bounds.check_reply(self.reply_bytes, name.partition("[")[0])
        return sequence


def _reply_bytes(sequence: Sequence, request: Request, spec: ModelSpec) -> int:
    hypotheses = sequence.search.n_best if isinstance(sequence.search, Beam) else 1
    size = sequence.max_tokens * (
        hypotheses * _TEXT_BYTES + sequence.top_logprobs * _CANDIDATE_BYTES
    )
    if request.wants_tokens:
        size += (len(sequence.source_ids) + sequence.positions) * _RECORD_BYTES
    if request.trace:
        size += len(sequence.source_ids) * _trace_bytes(spec.encoder or spec.decoder)
        size += sequence.positions * _trace_bytes(spec.decoder)
    if isinstance(request, TranslateRequest) and request.segments:
        size += _SEGMENT_BYTES
    return size


def _trace_bytes(stack: Stack) -> int:
    choices = sum(routing.top_k + 1 for routing in stack.block.routers.values())
    return stack.steps * _TRACED_STEP_BYTES + stack.loops * stack.layers * choices * _EXPERT_BYTES


def _within(
    encoding: Encoding, limit: int, name: str, error: type[TooLargeError] = TooLargeError
) -> Encoding:
    if len(encoding.ids) > limit:
        raise error(
            f"{name} has {len(encoding.ids)} tokens; this model accepts at most {limit}",
            name.partition("[")[0],
        )
    return encoding
