"""Making a job's sequences, with every check that needs the model."""

import itertools
import math
from typing import Any

from sut_kernels.spec import ModelSpec, Stack
from sut_runtime.engine.messages import Beam, Sequence
from sut_runtime.engine.options import PAGE_TOKENS, pages_needed
from sut_runtime.errors import PromptTooLongError, TooLargeError
from sut_runtime.jobs.bounds import Bounds
from sut_runtime.jobs.costs import Tally
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served import Stage
from sut_runtime.schema.requests import Request, SearchRequest, TranslateRequest
from sut_runtime.text.directions import Prompt
from sut_runtime.text.tokenizer import Encoding

# About how many bytes of JSON a token's text, its record, and one of its top_logprobs come to.
_TEXT_BYTES, _RECORD_BYTES, _CANDIDATE_BYTES = 5, 100, 55
_SEGMENT_BYTES = 120  # an entry in `segments`
_TRACED_STEP_BYTES, _EXPERT_BYTES = 12, 3
_LEAST_WINDOW, _BATCHES_PER_WINDOW = 1024, 4

_sequence_ids = itertools.count(1)


class Plan:
    """What the items of one job share: a planner for each stage that it may use, and its tally.

    A text is planned for all of the stages at once, so a request is refused before any has run.
    """

    def __init__(self, leg: Leg, request: Request, threshold: float, bounds: Bounds) -> None:
        self.leg, self.request, self.threshold, self.bounds = leg, request, threshold, bounds
        stages = leg.model.stages(leg.source, leg.target)
        self.tolerance, self.min_confidence = leg.model.tolerance(threshold), 0.0
        if self.tolerance == -math.inf:
            stages = stages[-1:]
        elif self.tolerance == math.inf:
            stages = [stages[0], stages[-1]]  # the last gives `full_depth_macs`
        if isinstance(request, TranslateRequest):
            self.min_confidence = leg.model.min_confidence(request, stages)
        self.planners = [Planner(stage, request, threshold, bounds) for stage in stages]
        self.tally = Tally()
        # The job keeps about this many sequences with the engines: enough to fill a batch, and few
        # enough that a long text takes little more memory than a short one.
        batch = stages[0].model.options.max_batch or 0  # The least window suits the defaults.
        self.window = max(_LEAST_WINDOW, _BATCHES_PER_WINDOW * batch)


class Planner:
    """It makes the sequences of one stage. `name` is what an error calls the text, as `text[2]`."""

    def __init__(self, stage: Stage, request: Request, threshold: float, bounds: Bounds) -> None:
        self.stage, self.model, self.bounds = stage, stage.model, bounds
        self._request, self._spec = request, stage.model.spec
        # A cascade's threshold is for its gates, and must not make its last stage lenient.
        self._threshold = threshold if stage.model.halts else 1.0
        # The totals of the sequences that have been counted. The last two are likely maximums.
        self.sequences = self.input_tokens = self.output_tokens = self.reply_bytes = 0
        self.language_prompt = Prompt()
        if stage.source is not None and stage.target is not None:
            self.language_prompt = self.model.directions.prompt(stage.source, stage.target)

    def source(self, encoding: Encoding, name: str) -> Encoding:
        """The encoder's whole input: the family's prefix, the text, and the end token."""
        assert self._spec.encoder is not None
        prefix = self.language_prompt.source_prefix
        whole = Encoding([*prefix, *encoding.ids], [*(None for _ in prefix), *encoding.spans])
        return within(self.with_end(whole), self._spec.encoder.max_positions, name)

    def with_end(self, encoding: Encoding) -> Encoding:
        return Encoding([*encoding.ids, self._spec.special_tokens.end], [*encoding.spans, None])

    def max_tokens(self, request: SearchRequest, usual: int, prompt_length: int) -> int:
        """The request's own limit, or else as much of `usual` as there is room for."""
        room = self._spec.decoder.max_positions - prompt_length
        for param in ("min_tokens", "max_tokens"):
            if (getattr(request, param) or 0) > room:
                after = f" after a prompt of {prompt_length}" if prompt_length else ""
                raise TooLargeError(
                    f"{param} is over the {room} that this model allows{after}", param
                )
        room = min(room, self.bounds.output_tokens)
        return request.max_tokens or max(min(usual, room), request.min_tokens)

    def sequence(self, name: str, *, is_counted: bool = True, **fields: Any) -> Sequence:
        """Only a sequence that `is_counted` weighs against the server's limits."""
        param = name.partition("[")[0]
        self.bounds.check()
        self.bounds.check_sequences(self.sequences + is_counted, param)
        sequence = Sequence(
            id=next(_sequence_ids),
            threshold=self._threshold,
            max_steps=self._request.max_steps,
            top_logprobs=self._request.top_logprobs,
            trace=self._request.trace,
            cache_scope=self.bounds.cache_scope,
            low_priority=self._request.priority == "batch",
            drafts=self._request.draft,
            **fields,
        )
        pages, available = pages_needed(sequence, self._spec), self.model.cache_pages
        if pages > available:
            advice = (
                "max_tokens or beam_size" if sequence.source_ids else "min_tokens or max_tokens"
            )
            raise (TooLargeError if sequence.source_ids else PromptTooLongError)(
                f"{name} may need {pages * PAGE_TOKENS} tokens of cache, and there are "
                f"{available * PAGE_TOKENS}; shorten it, lower {advice}, "
                "or raise --cache-tokens and --cache-bytes",
                param,
            )
        if is_counted:
            self.sequences += 1
            self.input_tokens += len(sequence.source_ids) + len(sequence.prompt_ids)
            self.output_tokens += sequence.seq_slots * sequence.likely_tokens
            self.reply_bytes += _reply_bytes(sequence, self._request, self._spec)
            self.bounds.check_reply(self.reply_bytes, param)
        return sequence


def within(
    encoding: Encoding, limit: int, name: str, error: type[TooLargeError] = TooLargeError
) -> Encoding:
    if len(encoding.ids) > limit:
        raise error(
            f"{name} has {len(encoding.ids)} tokens; this model accepts at most {limit}",
            name.partition("[")[0],
        )
    return encoding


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
