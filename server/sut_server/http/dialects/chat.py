"""OpenAI's chat completions API."""

import dataclasses
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from sut_runtime.errors import InvalidValueError
from sut_runtime.generation.chat import chat_prompt, choose_chat_model
from sut_runtime.generation.tool_use import ToolUse
from sut_runtime.records import build, option
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.conversation import Conversation
from sut_runtime.schema.replies import Delta, Notice, Result, ToolCall
from sut_runtime.text.chat_template import texts_in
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
    "functions": ([],),
    "function_call": ("none", "auto"),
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
    content: str | None
    tool_calls: NotRequired[list[ToolCall]]


class ChatChoice(TypedDict):
    index: int
    message: ReplyMessage
    finish_reason: Literal["stop", "length", "tool_calls"]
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
        texts = texts_in([conversation.plain_messages(), conversation.template_variables()])
        context.service.limits.check_prompt(sum(map(len, texts)), "messages")
        return chat_prompt(model, conversation)

    return await context.parse(max(context.size, _TEMPLATE_SIZE), make)


async def chat_completions(context: RequestContext) -> Answer:
    """Answer a conversation, as OpenAI's API does."""
    fields = await context.read_json()
    if isinstance(fields, dict) and fields.get("function_call") == "none":
        fields.pop("functions", None)  # the older form of tools, none of which may be called
    sampling.drop_unused(fields, _UNSUPPORTED)
    request = await work(context.size, lambda: build(ChatRequest, fields))
    model = choose_chat_model(context.models, request.model)
    context.model = model.name
    with sampling.context_length_errors():
        prompt = await checked_prompt(context, request, model)
        size = max(context.size, _TEMPLATE_SIZE) if request.tools else 0
        tools = await context.parse(size, lambda: ToolUse(model, request, request))
        execution = await _prepare(context, request, model, prompt, tools)
    return await _Chat(context, request, model, tools).answer(execution)


async def _prepare(
    context: RequestContext,
    request: ChatRequest,
    model: ServedModel,
    prompt: EncodedText,
    tools: ToolUse,
) -> Execution:
    limit = request.max_completion_tokens or request.max_tokens
    top_logprobs = (request.top_logprobs or 0) if request.logprobs else None
    submission = request.submission(model, [prompt], limit, top_logprobs, context.service.limits)
    submission = dataclasses.replace(submission, is_chat=True, grammar=tools.grammar)
    try:
        execution = await prepare(context, submission)
    except InvalidValueError as error:
        error.param = "messages" if error.param == "prompt" else error.param
        raise
    if request.logprobs:
        context.expect_reply(execution.job.reply_bytes * _LOGPROBS_GROWTH, None)
    return execution


class _Chat(Completer):
    id_prefix, whole_kind, chunk_kind = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(
        self, context: RequestContext, request: ChatRequest, model: ServedModel, tools: ToolUse
    ) -> None:
        super().__init__(context, request, request.n)
        assert isinstance(model.tokenizer, ChatTokenizer)
        self._request, self._tokenizer, self._tools = request, model.tokenizer, tools

    def opening(self) -> list[Fields]:
        return [{"delta": {"role": "assistant", "content": ""}}] * self._request.n

    def delta(self, text: str) -> Fields:
        return {"delta": {"content": text} if text else {}}

    def whole(self, index: int, text: str) -> Fields:
        return {"message": ReplyMessage(role="assistant", content=text)}

    def increments(self, delta: Delta) -> list[Fields]:
        return [
            {"delta": {"tool_calls": calls}}
            if (calls := piece.get("tool_calls"))
            else self.delta(piece["delta"])
            for piece in self._tools.read(delta)
        ]

    def ending(self, index: int, result: Result) -> Fields:
        held = self._tools.finish(index, result)
        choice = super().ending(index, result)
        if self._request.stream:
            choice |= self.delta(held)
        elif calls := result.get("tool_calls"):
            choice["message"] |= {"content": result["text"] or None, "tool_calls": calls}
        if result["finish_reason"] == "tool_calls":
            choice["finish_reason"] = "tool_calls"
        return choice

    def logprobs(self, index: int, result: Result) -> ChatLogprobs | None:
        """List the tokens of the reply's text, which leaves out its calls and how it ended."""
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
