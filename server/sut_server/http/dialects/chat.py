"""OpenAI's chat completions API."""

import dataclasses
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from sut_runtime.errors import InvalidValueError
from sut_runtime.generation.chat import chat_prompt, choose_chat_model
from sut_runtime.records import build, option
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.conversation import Conversation
from sut_runtime.schema.replies import Notice, Result
from sut_runtime.text.chat_tokenizer import ChatTokenizer
from sut_runtime.text.tokenizer import EncodedText
from sut_server.http.context import RequestContext
from sut_server.http.dialects import sampling
from sut_server.http.dialects.sampling import Completer, Fields, SamplingFields, Usage
from sut_server.http.responder import Answer
from sut_server.http.routes import Routes
from sut_server.service.execution import Execution, prepare
from sut_server.service.workers import work

# OpenAI's fields that are refused, each with the values that are accepted as they ask for nothing.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "parallel_tool_calls": (False, True),
    "modalities": (["text"],),
    "verbosity": ("medium",),
    "audio": (),
    "moderation": (),
    "web_search_options": (),
}
# A template may be slow on the shortest conversation, so its work is sized to run in a thread.
_TEMPLATE_SIZE = 8192
_LOGPROBS_GROWTH = 3  # a reply with logprobs is this many times as large as a native one


class ChatRequest(SamplingFields, Conversation):
    max_completion_tokens: int | None = option(None, "Default: all that there is room for.", ge=1)
    max_tokens: int | None = option(None, "Its older name.", ge=1)
    logprobs: bool = False
    top_logprobs: int | None = option(None, ge=0, le=20)
    reasoning_effort: Literal["none"] | None = option(None, "Turns off a template's thinking.")

    def model_post_init(self, _: Any) -> None:
        super().model_post_init(_)
        if self.top_logprobs and not self.logprobs:
            raise InvalidValueError("top_logprobs needs logprobs to be true", "top_logprobs")
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise InvalidValueError("max_tokens and max_completion_tokens differ", "max_tokens")

    def template_variables(self) -> dict[str, Any]:
        """A model that thinks by default, as Qwen3 does, is told not to if the request says so."""
        thinking = {"enable_thinking": False} if self.reasoning_effort == "none" else {}
        return thinking | super().template_variables()


class TopLogprob(TypedDict):
    token: str
    logprob: float
    bytes: list[int]


class TokenLogprob(TopLogprob):
    top_logprobs: list[TopLogprob]
    draft: NotRequired[bool]


class ChatLogprobs(TypedDict):
    content: list[TokenLogprob]


class ReplyMessage(TypedDict):
    role: Literal["assistant"]
    content: str


class ChatChoice(TypedDict):
    index: int
    message: ReplyMessage
    finish_reason: Literal["stop", "length"]
    logprobs: ChatLogprobs | None


class ChatCompletion(TypedDict):
    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[ChatChoice]
    usage: Usage
    warnings: NotRequired[list[Notice]]


def add_routes(routes: Routes) -> None:
    example = {"messages": [{"role": "user", "content": "Name three rivers."}], "max_tokens": 64}
    routes.post("/v1/chat/completions", chat_completions, ChatRequest, ChatCompletion, example)


async def checked_prompt(
    context: RequestContext, conversation: Conversation, model: ServedModel
) -> EncodedText:
    def make() -> EncodedText:
        texts = [text for fields in conversation.plain_messages() for text in fields.values()]
        context.service.limits.check_prompt(sum(map(len, texts)), "messages")
        return chat_prompt(model, conversation)

    return await context.parse(max(context.size, _TEMPLATE_SIZE), make)


async def chat_completions(context: RequestContext) -> Answer:
    """Answer a conversation, as OpenAI's API does."""
    _drop_forbidden_tools(fields := await context.read_json())
    sampling.drop_unused(fields, _UNSUPPORTED)
    request = await work(context.size, lambda: build(ChatRequest, fields))
    model = choose_chat_model(context.models, request.model)
    context.model = model.name
    with sampling.context_length_errors():
        execution = await _prepare(context, request, model)
    return await _Chat(context, request, model).answer(execution)


async def _prepare(context: RequestContext, request: ChatRequest, model: ServedModel) -> Execution:
    prompt = await checked_prompt(context, request, model)
    limit = request.max_completion_tokens or request.max_tokens
    top_logprobs = (request.top_logprobs or 0) if request.logprobs else None
    submission = request.submission(model, [prompt], limit, top_logprobs, context.service.limits)
    try:
        execution = await prepare(context, dataclasses.replace(submission, is_chat=True))
    except InvalidValueError as error:
        error.param = "messages" if error.param == "prompt" else error.param
        raise
    if request.logprobs:
        context.expect_reply(execution.job.reply_bytes * _LOGPROBS_GROWTH, None)
    return execution


def _drop_forbidden_tools(fields: object) -> None:
    """Take tools out of a body that also says that none of them may be called."""
    for tools, choice in (("tools", "tool_choice"), ("functions", "function_call")):
        if isinstance(fields, dict) and fields.get(choice) == "none":
            fields.pop(tools, None)


class _Chat(Completer):
    id_prefix, whole_kind, chunk_kind = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, context: RequestContext, request: ChatRequest, model: ServedModel) -> None:
        super().__init__(context, request, request.n)
        assert isinstance(model.tokenizer, ChatTokenizer)
        self._request, self._tokenizer = request, model.tokenizer

    def opening(self) -> list[Fields]:
        return [{"delta": {"role": "assistant", "content": ""}}] * self._request.n

    def delta(self, text: str) -> Fields:
        return {"delta": {"content": text} if text else {}}

    def whole(self, index: int, text: str) -> Fields:
        return {"message": ReplyMessage(role="assistant", content=text)}

    def logprobs(self, index: int, result: Result) -> ChatLogprobs | None:
        """List the tokens of the reply's text, which leaves out an end token or a stop string."""
        if not self._request.logprobs:
            return None
        self.context.bounds.check()
        controls = self._tokenizer.vocabularies["target"].control_ids
        content: list[TokenLogprob] = []
        for token in result["output_tokens"]:
            if token["id"] not in controls and (token["start"] or 0) < len(result["text"]):
                top = [self._entry(c["id"], c["logprob"]) for c in token.get("top_logprobs", [])]
                entry: Any = {**self._entry(token["id"], token["logprob"]), "top_logprobs": top}
                content.append(entry | ({"draft": True} if token.get("draft") else {}))
        return {"content": content}

    def _entry(self, token_id: int, logprob: float) -> TopLogprob:
        text = self._tokenizer.token_text(token_id, "target")
        encoded = list(self._tokenizer.token_bytes(token_id))
        return {"token": text, "logprob": logprob, "bytes": encoded}
