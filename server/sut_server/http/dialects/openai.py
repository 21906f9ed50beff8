"""OpenAI's completions API."""

import time
from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal, NotRequired

from fastapi import APIRouter
from fastapi.responses import Response
from pydantic import Field
from typing_extensions import TypedDict

from sut_runtime.errors import InvalidValueError
from sut_runtime.jobs.job import Job
from sut_runtime.jobs.replies import Delta, Reply, Result, Token
from sut_runtime.jobs.requests import GenerateRequest, Request, ScoreRequest, as_list
from sut_runtime.jobs.routing import choose_route
from sut_runtime.jobs.served import ServedModel
from sut_runtime.records import Record, Texts, build, option
from sut_runtime.text.tokenizer import EncodedText
from sut_server.http.context import RequestContext
from sut_server.http.dialects.budget import Budget
from sut_server.http.openapi import documented
from sut_server.http.responder import Answer, Closing, Events, Responder
from sut_server.http.workers import work
from sut_server.service.service import Service

_PASSED_ON = (
    *("model", "n", "stream", "temperature", "top_p", "seed", "stop"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "min_tokens", "ignore_eos"),
)


Ids = Annotated[list[int], Field(fail_fast=True)]
IdLists = Annotated[list[Ids], Field(fail_fast=True)]


class StreamOptions(Record):
    include_usage: bool = False
    include_obfuscation: bool = option(False, "Accepted. Events are never padded.")


class CompletionRequest(Budget):
    model: str | None = None
    prompt: Texts | Ids | IdLists = option("", "Text or token ids, or a list of either.")
    max_tokens: int = option(16, "0, with echo, only scores the prompt.", ge=0)
    temperature: float = option(1.0, ge=0, le=100)
    top_p: float = option(1.0, ge=0, le=1)
    n: int = option(1, ge=1, le=128)
    stop: Texts | None = None
    seed: int | None = None
    logprobs: int | None = option(None, ge=0, le=20)
    echo: bool = False
    presence_penalty: float = option(0.0, ge=-2, le=2)
    frequency_penalty: float = option(0.0, ge=-2, le=2)
    best_of: int | None = option(None, "Only 1, or n.")
    suffix: str = option("", "Only an empty one.")
    user: str | None = option(None, "Has no effect on the reply, and is not logged.")
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    top_k: int | None = option(None, "0 or -1 is all.", ge=-1)
    ignore_eos: bool = False
    repetition_penalty: float = option(1.0, gt=0, le=100)
    min_tokens: int = option(0, ge=0)

    def model_post_init(self, _: Any) -> None:
        if self.suffix:
            raise InvalidValueError("suffix is not supported", "suffix")
        if self.best_of not in (None, 1, self.n):
            raise InvalidValueError("best_of is not supported, unless it equals n", "best_of")
        if self.max_tokens == 0 and (not self.echo or self.min_tokens):
            raise InvalidValueError("max_tokens may be 0 only with echo", "max_tokens")


class Logprobs(TypedDict):
    tokens: list[str]
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float]]
    text_offset: list[int]


class Choice(TypedDict):
    index: int
    text: str
    finish_reason: Literal["stop", "length"] | None
    logprobs: Logprobs | None


class CompletionUsage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    macs: int
    macs_per_token: float
    full_depth_macs: int
    halting_threshold: float | None


class Completion(TypedDict):
    id: str
    object: Literal["text_completion"]
    created: int
    model: str
    choices: list[Choice]
    usage: NotRequired[CompletionUsage]


def add_routes(router: APIRouter, service: Service) -> None:
    example = {"model": "stories", "prompt": "Once upon a time", "halting_threshold": 0.7}

    @router.post("/v1/completions", **documented(CompletionRequest, Completion, example))
    async def completions() -> Response:
        """Continue a prompt, as OpenAI's API does."""
        return Responder(service, "/v1/completions", _answer)


async def _answer(context: RequestContext) -> Answer:
    fields = await context.read_json()
    if isinstance(fields, dict) and fields.pop("logit_bias", None) not in (None, {}):
        raise InvalidValueError("logit_bias is not supported", "logit_bias")
    request = await work(context.size, lambda: build(CompletionRequest, fields))
    model = choose_route(context.service.models, GenerateRequest(prompt="", model=request.model))[
        0
    ].model
    prompts = await work(context.size, lambda: _prompts(request, model, context))
    completer = _Completer(context, request, model, prompts)
    job = await context.plan(_generation(request, prompts)) if request.max_tokens else None
    if request.echo and (request.logprobs is not None or job is None):
        await completer.score_prompts(job)
    progress = context.start(job, deltas=request.stream) if job else None
    return (
        completer.events(job, progress) if request.stream else await completer.whole(job, progress)
    )


def _prompts(request: CompletionRequest, model: ServedModel, context: RequestContext) -> list[str]:
    """A prompt of token ids becomes text that remembers them."""
    given: Any = request.prompt
    if isinstance(given, str) or not given or isinstance(given[0], str):
        return as_list(given)
    lists = [given] if isinstance(given[0], int) else given
    count, size = sum(map(len, lists)), model.spec.decoder.vocab_size
    context.service.limits.require("max_characters", count, f"prompt has {count} tokens", "prompt")
    if (bad := next((i for ids in lists for i in ids if not 0 <= i < size), None)) is not None:
        raise InvalidValueError(
            f"prompt has the token id {str(bad)[:20]}; ids are from 0 to {size - 1}", "prompt"
        )
    return [model.tokenizer.decode(ids) for ids in lists]


def _generation(request: CompletionRequest, prompts: list[str]) -> Request:
    fields = {name: getattr(request, name) for name in _PASSED_ON} | request.budget()
    fields["top_k"] = request.top_k and max(request.top_k, 0)
    if request.top_p == 0:  # the likeliest token alone
        fields |= {"top_p": 1, "top_k": 1}
    fields |= {"details": request.logprobs is not None, "top_logprobs": request.logprobs}
    checked = build(GenerateRequest, fields | {"max_tokens": request.max_tokens, "prompt": ""})
    # Validation would make plain text of a prompt of token ids.
    return checked.model_copy(
        update={"prompt": prompts[0] if isinstance(request.prompt, str) else prompts}
    )


class _Completer:
    def __init__(
        self,
        context: RequestContext,
        request: CompletionRequest,
        model: ServedModel,
        prompts: list[str],
    ) -> None:
        self._context, self._request, self._created = context, request, int(time.time())
        context.service.limits.check_texts(prompts, "prompt", request.n)
        self._end_token = model.spec.special_tokens.end
        self._distinct, self._prompts = prompts, [p for p in prompts for _ in range(request.n)]
        self._scored: list[list[Token]] = [[] for _ in self._prompts]

    async def score_prompts(self, job: Job | None) -> None:
        context, request = self._context, self._request
        prompts = {at: prompt for at, prompt in enumerate(self._distinct) if _has_tokens(prompt)}
        fields = request.budget() | {"model": request.model, "top_logprobs": request.logprobs}
        if job is not None:  # at the threshold that the completions run at
            fields |= dict.fromkeys(("preset", "target_macs_per_token"))
            fields |= dict.fromkeys(("halting_threshold", "min_halting_threshold"), job.threshold)
        checked = build(
            ScoreRequest, fields | dict.fromkeys(("prompt", "output"), [""] * len(prompts))
        )
        try:
            scoring = await context.plan(
                checked.model_copy(update={"output": list(prompts.values())})
            )
            copies = request.n if request.logprobs is not None else 1  # each choice repeats them
            context.expect_reply(
                copies * scoring.reply_bytes + (job.reply_bytes if job else 0), "prompt"
            )
            results = (await context.complete(scoring))["results"]
        except InvalidValueError as error:
            error.param = "prompt" if error.param == "output" else error.param
            raise
        for at, result in zip(prompts, results, strict=True):
            self._scored[at * request.n : (at + 1) * request.n] = [
                result["output_tokens"]
            ] * request.n

    async def whole(
        self, job: Job | None, progress: AsyncGenerator[list[Delta], None] | None
    ) -> Completion:
        if progress is not None:
            async for _ in progress:
                pass
        reply = await self._context.finish(job) if job else None
        choices = await work(self._context.size, lambda: self._choices(reply))
        return {**self._completion(choices), "usage": self._usage(reply)}

    async def events(
        self, job: Job | None, progress: AsyncGenerator[list[Delta], None] | None
    ) -> Events:
        """Text as it comes. A choice's last chunk has its finish reason and its logprobs."""

        def chunk(index: int, text: str) -> Completion:
            return self._completion(
                [Choice(index=index, text=text, finish_reason=None, logprobs=None)]
            )

        if self._request.echo:
            yield [chunk(*pair) for pair in enumerate(self._prompts)]
        if progress is not None:
            async for deltas in progress:
                yield [chunk(delta["index"], delta["delta"]) for delta in deltas]
        reply = await self._context.finish(job) if job else None
        choices = await work(self._context.size, lambda: self._choices(reply))
        yield Closing(self._completion([{**choice, "text": ""}]) for choice in choices)
        if self._request.stream_options.include_usage:
            yield [{**self._completion([]), "usage": self._usage(reply)}]

    def _completion(self, choices: list[Choice]) -> Completion:
        return {
            "id": f"cmpl-{self._context.id}",
            "object": "text_completion",
            "created": self._created,
            "model": self._context.model,
            "choices": choices,
        }

    def _choices(self, reply: Reply | None) -> list[Choice]:
        nothing = Result(text="", finish_reason="length", logprob=0, warnings=[], output_tokens=[])
        results = reply["results"] if reply else [nothing] * len(self._prompts)
        return [
            {
                "index": index,
                "text": (prompt if self._request.echo else "") + result["text"],
                "finish_reason": "stop" if result["finish_reason"] == "stop" else "length",
                "logprobs": self._logprobs(index, result),
            }
            for index, (prompt, result) in enumerate(zip(self._prompts, results, strict=True))
        ]

    def _logprobs(self, index: int, result: Result) -> Logprobs | None:
        """Offsets count from the start of the prompt, as OpenAI's do.

        The end token has an entry with no text, since evaluation tools count one for every token.
        """
        if self._request.logprobs is None:
            return None
        self._context.bounds.check()
        start, end = len(self._prompts[index]), len(result["text"])
        placed = [(0, token) for token in self._scored[index]]
        for token in result["output_tokens"]:
            ends = token["id"] == self._end_token
            placed.append((start, {**token, "text": "", "start": end} if ends else token))
        return {
            "tokens": [token["text"] for _, token in placed],
            "token_logprobs": [token["logprob"] for _, token in placed],
            "top_logprobs": [_top(token) for _, token in placed],
            "text_offset": [offset + (token["start"] or 0) for offset, token in placed],
        }

    def _usage(self, reply: Reply | None) -> CompletionUsage:
        usages: list[Any] = [each["usage"] for each in self._context.replies]
        macs = sum(usage["macs"] for usage in usages)
        tokens = sum(usage["input_tokens"] + usage["output_tokens"] for usage in usages)
        read = sum(map(len, self._scored))
        prompt_tokens = (reply["usage"]["input_tokens"] if reply else read) // self._request.n
        completion_tokens = reply["usage"]["output_tokens"] if reply else 0
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "macs": macs,
            "macs_per_token": macs / max(tokens, 1),
            "full_depth_macs": sum(usage["full_depth_macs"] for usage in usages),
            "halting_threshold": self._context.replies[-1]["halting_threshold"],
        }


def _has_tokens(prompt: str) -> bool:
    return bool(prompt.encoding.ids if isinstance(prompt, EncodedText) else prompt.strip())


def _top(token: Token) -> dict[str, float]:
    """The likeliest tokens, and the chosen one."""
    others = (c for c in token.get("top_logprobs", []) if c["id"] != token["id"])
    return {c["text"]: c["logprob"] for c in others} | {token["text"]: token["logprob"]}
