"""OpenAI's completions API."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from sut_runtime.errors import InvalidValueError
from sut_runtime.jobs.job import Job
from sut_runtime.pipeline.resolve import Submission
from sut_runtime.records import Texts, build, option
from sut_runtime.registry.routing import Leg, choose_language_model
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.replies import Notice, Result, Token
from sut_runtime.schema.requests import ScoreRequest, as_list
from sut_runtime.text.chat_tokenizer import ChatTokenizer
from sut_runtime.text.tokenizer import EncodedText, Encoding, text_of
from sut_server.http.context import RequestContext
from sut_server.http.dialects import sampling
from sut_server.http.dialects.sampling import Completer, Fields, SamplingFields, Usage
from sut_server.http.responder import Answer
from sut_server.http.routes import Routes
from sut_server.service.execution import prepare
from sut_server.service.workers import work

Ids = Annotated[list[int], Field(fail_fast=True)]
Prompts = Sequence[str | EncodedText]
IdLists = Annotated[list[Ids], Field(fail_fast=True)]


class CompletionRequest(SamplingFields):
    prompt: Texts | Ids | IdLists = option("", "Text or token ids, or a list of either.")
    max_tokens: int = option(16, "0, with echo, only scores the prompt.", ge=0)
    logprobs: int | None = option(None, ge=0, le=20)
    echo: bool = False
    best_of: int | None = option(None, "Only 1, or n.")
    suffix: str = option("", "Only an empty one.")

    def model_post_init(self, _: Any) -> None:
        if self.suffix:
            raise InvalidValueError("suffix is not supported", "suffix")
        if self.best_of not in (None, 1, self.n):
            raise InvalidValueError("best_of is not supported, unless it equals n", "best_of")
        if self.max_tokens == 0 and (not self.echo or self.min_tokens):
            raise InvalidValueError("max_tokens may be 0 only with echo", "max_tokens")


class Logprobs(TypedDict):
    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class Choice(TypedDict):
    index: int
    text: str
    finish_reason: Literal["stop", "length"] | None
    logprobs: Logprobs | None


class Completion(TypedDict):
    id: str
    object: Literal["text_completion"]
    created: int
    model: str
    choices: list[Choice]
    usage: NotRequired[Usage]
    warnings: NotRequired[list[Notice]]


def add_routes(routes: Routes) -> None:
    example = {"model": "stories", "prompt": "Once upon a time", "halting_threshold": 0.7}
    routes.post("/v1/completions", completions, CompletionRequest, Completion, example)


async def completions(context: RequestContext) -> Answer:
    """Continue a prompt, as OpenAI's API does."""
    sampling.drop_unused(fields := await context.read_json(), {})
    request = await work(context.size, lambda: build(CompletionRequest, fields))
    model, limits = choose_language_model(context.models, request.model), context.service.limits
    prompts = await work(context.size, lambda: _prompts(request, model, context))
    execution = None
    with sampling.context_length_errors():
        limits.check_prompt(max((len(text_of(p)) for p in prompts), default=0), "prompt")
        completer = _Completer(context, request, model, prompts)
        if request.max_tokens:
            submission = request.submission(
                model, prompts, request.max_tokens, request.logprobs, limits
            )
            execution = await prepare(context, submission)
        if request.echo and (request.logprobs is not None or execution is None):
            await completer.score_prompts(execution.job if execution else None)
    return await completer.answer(execution)


def _prompts(request: CompletionRequest, model: ServedModel, context: RequestContext) -> Prompts:
    given: Any = request.prompt
    if isinstance(given, str) or not given or isinstance(given[0], str):
        return as_list(given)
    lists = [given] if isinstance(given[0], int) else given
    count = sum(map(len, lists))
    context.service.limits.require("max_characters", count, f"prompt has {count} tokens", "prompt")
    model.check_ids((token_id for ids in lists for token_id in ids), "prompt")
    return [model.tokenizer.decode_with_spans(ids) for ids in lists]


class _Completer(Completer):
    id_prefix, whole_kind, chunk_kind = "cmpl", "text_completion", "text_completion"

    def __init__(
        self,
        context: RequestContext,
        request: CompletionRequest,
        model: ServedModel,
        prompts: Prompts,
    ) -> None:
        super().__init__(context, request, len(prompts) * request.n)
        self._request, self._model, self._given_prompts = request, model, prompts
        texts = [text_of(prompt) for prompt in prompts]
        context.service.limits.check_texts(texts, "prompt", request.n)
        self._prompts = [text for text in texts for _ in range(request.n)]  # one for each choice
        self._scored: list[list[Token]] = [[] for _ in self._prompts]

    async def score_prompts(self, job: Job | None) -> None:
        """Score the prompts' tokens for `echo`. `job` is the one that continues them, if any."""
        context, request = self.context, self._request
        split = await work(context.size, lambda: list(map(self._split, self._given_prompts)))
        prompts = {at: prompt for at, (_, prompt, _) in enumerate(split) if _has_tokens(prompt)}
        fields = request.budget() | {"top_logprobs": request.logprobs}
        if job is not None:  # score at the same threshold as the completions
            fields |= dict.fromkeys(("preset", "target_macs_per_token"))
            fields |= dict.fromkeys(("halting_threshold", "min_halting_threshold"), job.threshold)
        checked = build(
            ScoreRequest, fields | dict.fromkeys(("prompt", "output"), [""] * len(prompts))
        )
        try:
            firsts, rests = [split[at][0] for at in prompts], list(prompts.values())
            texts = {"prompt": list(map(text_of, firsts)), "output": list(map(text_of, rests))}
            scored_request, leg = checked.model_copy(update=texts), Leg(self._model)
            scoring = await prepare(context, Submission(scored_request, leg, None, firsts, rests))
            copies = request.n if request.logprobs is not None else 1  # each choice repeats them
            context.expect_reply(
                copies * scoring.job.reply_bytes + (job.reply_bytes if job else 0), "prompt"
            )
            results = (await scoring.complete())["results"]
        except InvalidValueError as error:
            error.param = "prompt" if error.param == "output" else error.param
            raise
        scored = {at: result["output_tokens"] for at, result in zip(prompts, results, strict=True)}
        whole = [unscored + scored.get(at, []) for at, (*_, unscored) in enumerate(split)]
        self._scored = [tokens for tokens in whole for _ in range(request.n)]
        self.scored_tokens = sum(map(len, self._scored))

    def opening(self) -> list[Fields]:
        return [self.delta(prompt) for prompt in self._prompts] if self._request.echo else []

    def delta(self, text: str) -> Fields:
        return {"text": text}

    def whole(self, index: int, text: str) -> Fields:
        return {"text": (self._prompts[index] if self._request.echo else "") + text}

    def logprobs(self, index: int, result: Result) -> Logprobs | None:
        """Offsets count from the start of the prompt, as OpenAI's do.

        The end token has an entry with no text, since evaluation tools count one for every token.
        """
        if self._request.logprobs is None:
            return None
        self.context.bounds.check()
        start, end = len(self._prompts[index]), len(result["text"])
        placed = [(0, token) for token in self._scored[index]]
        for token in result["output_tokens"]:
            ends = token["id"] in self._model.spec.special_tokens.ends
            placed.append((start, {**token, "text": "", "start": end} if ends else token))
        return {
            "tokens": [token["text"] for _, token in placed],
            "token_logprobs": [token["logprob"] for _, token in placed],
            "top_logprobs": [_top_logprobs(token) for _, token in placed],
            "text_offset": [offset + (token["start"] or 0) for offset, token in placed],
        }

    def _split(
        self, prompt: str | EncodedText
    ) -> tuple[str | EncodedText, str | EncodedText, list[Any]]:
        """Split a prompt for scoring: its unscored start, the rest, and the start's token records.

        A pretrained model's first token follows nothing, and so has no log-probability.
        """
        if not isinstance(tokenizer := self._model.tokenizer, ChatTokenizer):
            return "", prompt, []
        if isinstance(prompt, EncodedText):
            encoding = prompt.encoding
        else:
            encoding = tokenizer.with_start(tokenizer.encode(prompt, "target"))
        if not encoding.ids:
            return "", "", []
        first = EncodedText("", Encoding(encoding.ids[:1], [None]))
        rest = EncodedText(text_of(prompt), Encoding(encoding.ids[1:], encoding.spans[1:]))
        start, end = encoding.spans[0] or (0, 0)
        text = rest.text[start:end] or tokenizer.token_text(encoding.ids[0], "target")
        return first, rest, [{"id": encoding.ids[0], "text": text, "start": start, "logprob": None}]


def _has_tokens(prompt: str | EncodedText) -> bool:
    return bool(prompt.encoding.ids if isinstance(prompt, EncodedText) else prompt.strip())


def _top_logprobs(token: Token) -> dict[str, float] | None:
    """Return the log-probabilities of the likeliest tokens and the chosen one, by their text."""
    if token.get("logprob") is None:
        return None
    others = (c for c in token.get("top_logprobs", []) if c["id"] != token["id"])
    return {c["text"]: c["logprob"] for c in others} | {token["text"]: token["logprob"]}
