"""What OpenAI's two APIs share: the fields that steer sampling, errors, and the usage."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from typing_extensions import TypedDict

from sut_runtime.errors import InvalidValueError, PromptTooLongError, TooLargeError
from sut_runtime.pipeline.resolve import Submission
from sut_runtime.records import Record, Texts, build, option
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.replies import Reply
from sut_runtime.schema.requests import Budget, GenerateRequest, SamplingOptions
from sut_runtime.text.tokenizer import EncodedText, text_of
from sut_server.http.error_replies import ContextLengthError
from sut_server.limits import Limits

_PASSED_ON = ("n", "stream", "stop", "min_tokens", "ignore_eos")
# These steer a provider's caches, records, billing or speed, and never what the model writes.
_IGNORED = (
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "cache_control"),
    *("safety_identifier", "metadata", "store", "service_tier", "prediction"),
)


class StreamOptions(Record):
    include_usage: bool = False
    include_obfuscation: bool = option(False, "Accepted. Events are never padded.")


class SamplingFields(SamplingOptions, Budget):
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


def check_prompt_size(size: int, param: str, limits: Limits) -> None:
    """Refuse one prompt of `size` characters that is too long even to be split into tokens."""
    try:
        limits.require("max_characters", size, f"{param} has {size} characters", param)
    except TooLargeError as error:
        raise PromptTooLongError(str(error), param) from None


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
    halting_threshold: float | None


def usage(replies: list[Reply], generated: Reply | None, n: int, scored_tokens: int = 0) -> Usage:
    """Sum the usage of a request's `replies`. A prompt counts once for all its `n` samples."""
    usages: list[Any] = [each["usage"] for each in replies]
    macs = sum(each["macs"] for each in usages)
    tokens = sum(each["input_tokens"] + each["output_tokens"] for each in usages)
    prompt_tokens = (generated["usage"]["input_tokens"] if generated else scored_tokens) // n
    completion_tokens = generated["usage"]["output_tokens"] if generated else 0
    cached = [r.get("cached_tokens", 0) for r in generated["results"]] if generated else []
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
        "halting_threshold": replies[-1]["halting_threshold"],
    }
