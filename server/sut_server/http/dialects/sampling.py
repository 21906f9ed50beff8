"""What OpenAI's two APIs share: the fields that steer sampling, errors, and the answer."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from typing_extensions import TypedDict

from sut_runtime.errors import InvalidValueError, PromptTooLongError
from sut_runtime.pipeline.resolve import Submission
from sut_runtime.records import Record, Texts, build, option
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.replies import Delta, Reply, Result
from sut_runtime.schema.requests import Budget, GenerateRequest, SamplingOptions, StructuredOptions
from sut_runtime.text.tokenizer import EncodedText, text_of
from sut_server.http.context import RequestContext
from sut_server.http.error_replies import ContextLengthError
from sut_server.http.responder import Answer, Closing, Events
from sut_server.limits import Limits
from sut_server.service.execution import Execution, Progress
from sut_server.service.workers import work

_PASSED_ON = ("n", "stream", "stop", "min_tokens", "ignore_eos", *StructuredOptions.model_fields)
# These steer a provider's caches, records, billing or speed, and never what the model writes.
_IGNORED = (
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "cache_control"),
    *("safety_identifier", "metadata", "store", "service_tier", "prediction"),
)


class StreamOptions(Record):
    include_usage: bool = False
    include_obfuscation: bool = option(False, "Accepted. Events are never padded.")


class SamplingFields(StructuredOptions, SamplingOptions, Budget):
    model: str | None = None
    # These two take values that our own route does not.
    top_p: float = option(1.0, "0 is greedy. The model may have its own default.", ge=0, le=1)
    top_k: int | None = option(None, "0 or -1 is all. Default: the model's, or all.", ge=-1)
    n: int = option(1, ge=1, le=128)
    stop: Texts | None = None
    user: str | None = option(None, "Has no effect on the reply, and is not logged.")
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    ignore_eos: bool = False
    min_tokens: int = option(0, ge=0)

    def submission(
        self,
        model: ServedModel,
        prompts: Sequence[str | EncodedText],
        max_tokens: int | None,
        top_logprobs: int | None,
        limits: Limits,
    ) -> Submission:
        """Make the native request. If `top_logprobs` is None, it asks for no token details.

        Clients send a large `max_tokens` to mean "as many as it takes", so it is lowered to fit.
        """
        names = (*_PASSED_ON, *SamplingOptions.model_fields.keys() & self.model_fields_set)
        fields = {name: getattr(self, name) for name in names} | self.budget()
        fields["top_k"] = self.top_k and max(self.top_k, 0)
        if self.top_p == 0:  # the likeliest token alone
            fields |= {"top_p": 1, "top_k": 1}
        fields |= {"details": top_logprobs is not None, "top_logprobs": top_logprobs}
        checked = build(GenerateRequest, fields | {"max_tokens": max_tokens, "prompt": ""})
        texts = [text_of(prompt) for prompt in prompts]
        is_list = isinstance(getattr(self, "prompt", None), list)  # errors then give an index
        allowed = max_tokens and min(max_tokens, limits.max_output_tokens)
        update = {"prompt": texts if is_list else texts[0], "max_tokens": allowed}
        request = checked.model_copy(update=update)
        return Submission(request, Leg(model), prompts=prompts, lowers_max_tokens=True)


@contextlib.contextmanager
def context_length_errors() -> Iterator[None]:
    """Refuse a prompt that is too long as OpenAI does, so that its caller knows to shorten it."""
    try:
        yield
    except PromptTooLongError as error:
        # Some clients look for these words, and not for the code.
        message = f"this model's maximum context length is exceeded: {error}"
        raise ContextLengthError(message, error.param) from None


def drop_unused(fields: object, unsupported: dict[str, tuple[object, ...]]) -> None:
    """Take out of a body the fields that change no answer, and those that are not supported.

    An unsupported field is refused, unless it is null or has one of the values listed for it.
    """
    if not isinstance(fields, dict):
        return
    for name in _IGNORED:
        fields.pop(name, None)
    for name, values in unsupported.items():
        if fields.pop(name, None) not in (None, *values):
            raise InvalidValueError(f"{name} is not supported", name)


class PromptTokensDetails(TypedDict):
    cached_tokens: int


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails
    macs: int
    macs_per_token: float
    full_depth_macs: int
    draft_macs: int
    draft_tokens: int
    accepted_draft_tokens: int
    halting_threshold: float | None


Fields = dict[str, Any]


class Completer(ABC):
    """Answers in OpenAI's shape, whole or as a stream. A subclass gives each choice's content."""

    id_prefix: str
    whole_kind: str  # the `object` of a whole answer
    chunk_kind: str  # and that of a stream's events

    def __init__(self, context: RequestContext, request: SamplingFields, choices: int) -> None:
        self.context, self._options, self._count = context, request, choices
        self.scored_tokens = 0  # of prompts that are scored, in all the choices
        self._created = int(time.time())

    @abstractmethod
    def opening(self) -> list[Fields]:
        """What a stream sends for each choice before the model has written, if anything."""

    @abstractmethod
    def delta(self, text: str) -> Fields:
        """A chunk's content. The text is empty only in a choice's last chunk."""

    @abstractmethod
    def whole(self, index: int, text: str) -> Fields: ...

    @abstractmethod
    def logprobs(self, index: int, result: Result) -> object: ...

    def increments(self, delta: Delta) -> list[Fields]:
        """Return the contents of the chunks for a choice's new text."""
        return [self.delta(delta["delta"])]

    def ending(self, index: int, result: Result) -> Fields:
        """Return a choice's content and finish reason, for a whole answer or for its last chunk."""
        content = self.delta("") if self._options.stream else self.whole(index, result["text"])
        return content | {
            "finish_reason": "stop" if result["finish_reason"] == "stop" else "length"
        }

    async def answer(self, execution: Execution | None) -> Answer:
        """There is no execution if the request asks for no new tokens."""
        if self._options.stream:
            return self._events(execution, execution.start() if execution else None)
        reply = await execution.complete() if execution else None
        choices = await work(self.context.size, lambda: self._choices(reply))
        return (
            self._body(self.whole_kind, choices) | {"usage": self._usage(reply)} | self._warnings()
        )

    async def _events(self, execution: Execution | None, progress: Progress | None) -> Events:
        def chunk(index: int, content: Fields) -> Fields:
            choice = {"index": index, **content, "finish_reason": None, "logprobs": None}
            return self._body(self.chunk_kind, [choice])

        if opening := self.opening():
            yield [chunk(*pair) for pair in enumerate(opening)]
        if progress is not None:
            async for deltas in progress:
                if chunks := [chunk(d["index"], c) for d in deltas for c in self.increments(d)]:
                    yield chunks
        reply = await execution.reply() if execution else None
        choices = await work(self.context.size, lambda: self._choices(reply))
        closing = [self._body(self.chunk_kind, [choice]) for choice in choices]
        if self._options.stream_options.include_usage:
            closing.append(self._body(self.chunk_kind, []) | {"usage": self._usage(reply)})
        yield Closing([*closing[:-1], *(last | self._warnings() for last in closing[-1:])])

    def _body(self, kind: str, choices: list[Fields]) -> Fields:
        head = {"id": f"{self.id_prefix}-{self.context.id}", "object": kind}
        return head | {"created": self._created, "model": self.context.model, "choices": choices}

    def _choices(self, reply: Reply | None) -> list[Fields]:
        """In a stream these are the last chunks, whose text has already been sent."""
        nothing = Result(text="", finish_reason="length", logprob=0, warnings=[], output_tokens=[])
        return [
            {"index": index, **self.ending(index, result), "logprobs": self.logprobs(index, result)}
            for index, result in enumerate(reply["results"] if reply else [nothing] * self._count)
        ]

    def _warnings(self) -> Fields:
        """OpenAI's choices have no place for warnings, so each is listed once for them all."""
        results = self.context.replies[-1]["results"]
        by_code = {one["code"]: one for result in results for one in result["warnings"]}
        return {"warnings": list(by_code.values())} if by_code else {}

    def _usage(self, reply: Reply | None) -> Usage:
        """Sum the usage of all the request's replies. A prompt counts once for its `n` samples."""
        usages, n = [each["usage"] for each in self.context.replies], self._options.n
        macs = sum(each["macs"] for each in usages)
        tokens = sum(each["input_tokens"] + each["output_tokens"] for each in usages)
        prompt_tokens = (reply["usage"]["input_tokens"] if reply else self.scored_tokens) // n
        completion_tokens = reply["usage"]["output_tokens"] if reply else 0
        cached = [result.get("cached_tokens", 0) for result in reply["results"]] if reply else []
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "prompt_tokens_details": {
                "cached_tokens": sum(min(cached[at : at + n]) for at in range(0, len(cached), n))
            },
            "macs": macs,
            "macs_per_token": macs / max(tokens, 1),
            "full_depth_macs": sum(each["full_depth_macs"] for each in usages),
            "draft_macs": sum(each["draft_macs"] for each in usages),
            "draft_tokens": sum(each["draft_tokens"] for each in usages),
            "accepted_draft_tokens": sum(each["accepted_draft_tokens"] for each in usages),
            "halting_threshold": self.context.replies[-1]["halting_threshold"],
        }
