"""vLLM's routes for a model's tokenizer."""

from typing import Annotated, Any

from fastapi.responses import JSONResponse, Response
from pydantic import Field
from typing_extensions import TypedDict

from sut_runtime.errors import InvalidValueError, UnknownModelError
from sut_runtime.generation.chat import choose_chat_model
from sut_runtime.records import Items, Record, build, option
from sut_runtime.registry.routing import named
from sut_runtime.registry.served import Served, ServedModel
from sut_runtime.schema.conversation import Conversation, Message
from sut_runtime.schema.tools import Tool
from sut_runtime.text.chat_tokenizer import ChatTokenizer
from sut_server.http.context import RequestContext
from sut_server.http.dialects.chat import checked_prompt
from sut_server.http.error_replies import ErrorReply, Failure
from sut_server.http.responder import Answer
from sut_server.http.routes import Routes
from sut_server.service.workers import work

_CONVERSATION = (
    "messages",
    "tools",
    "add_generation_prompt",
    "continue_final_message",
    "chat_template_kwargs",
)


class TokenizeRequest(Record):
    model: str | None = option(None, "Default: the first language model.")
    prompt: str | None = None
    add_special_tokens: bool | None = option(None, "Any start token. Default: for a prompt.")
    messages: Items[Message] | None = option(None, "In place of a prompt.")
    tools: Items[Tool] = ()
    add_generation_prompt: bool | None = option(None, "Default: unless a message is continued.")
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, Any] = option({})
    return_token_strs: bool = False

    def model_post_init(self, _: Any) -> None:
        if (self.prompt is None) == (self.messages is None):
            raise InvalidValueError("give either prompt or messages", "prompt")
        if self.messages is None and (given := self.model_fields_set.intersection(_CONVERSATION)):
            raise InvalidValueError(f"{min(given)} goes with messages, not with prompt", min(given))


class Tokens(TypedDict):
    count: int
    max_model_len: int
    tokens: list[int]
    token_strs: list[str] | None


class DetokenizeRequest(Record):
    model: str | None = option(None, "Default: the first language model.")
    tokens: Annotated[list[int], Field(fail_fast=True)]


class Detokenized(TypedDict):
    prompt: str


def add_routes(routes: Routes) -> None:
    routes.post("/tokenize", tokenize, TokenizeRequest, Tokens, {"prompt": "Once upon a time"})
    routes.post("/detokenize", detokenize, DetokenizeRequest, Detokenized, {"tokens": [9, 10]})

    @routes.get("/tokenizer_info", responses={404: {"model": ErrorReply}})
    async def tokenizer_info(model: str | None = None) -> Response:
        """A model's named tokens and chat template."""
        try:
            chosen = _model(routes.service.models, model)
        except UnknownModelError as error:
            return Failure(404, "model_not_found", "invalid", str(error), "model").response()
        tokenizer, spec = chosen.tokenizer, chosen.spec
        info: dict[str, object] = {
            "tokenizer_class": type(tokenizer).__name__,
            "model_max_length": spec.decoder.max_positions,
            "eos_token": tokenizer.vocabularies["target"].symbols[spec.special_tokens.end],
            "chat_template": None,
        }
        if isinstance(tokenizer, ChatTokenizer):
            info |= tokenizer.named_tokens
            info["chat_template"] = tokenizer.template and tokenizer.template.source
        return JSONResponse(info)


def _model(served: list[Served], name: str | None) -> ServedModel:
    """Choose the named model, or else the first language model. A cascade gives its last stage."""
    models = served if name is None else named(served, name)
    return min(models, key=lambda model: model.task != "generate").members[-1]


async def tokenize(context: RequestContext) -> Answer:
    """The ids that a model reads for a prompt or a conversation."""
    fields, service = await context.read_json(), context.service
    request = await work(context.size, lambda: build(TokenizeRequest, fields))
    if request.prompt is None:
        model = choose_chat_model(context.models, request.model)
        conversation = build(Conversation, {name: fields.get(name) for name in _CONVERSATION})
        encoding = (await checked_prompt(context, conversation, model)).encoding
    else:
        model, prompt = _model(context.models, request.model), request.prompt
        service.limits.check_texts([prompt], "prompt")
        encoding = await work(context.size, lambda: model.tokenizer.encode(prompt, "source"))
    context.model = model.name
    if (adds_start := request.add_special_tokens) is None:
        adds_start = request.messages is None
    if adds_start and isinstance(model.tokenizer, ChatTokenizer):
        encoding = model.tokenizer.with_start(encoding)
    symbols = model.tokenizer.vocabularies["source"].symbols
    return Tokens(
        count=len(encoding.ids),
        max_model_len=(model.spec.encoder or model.spec.decoder).max_positions,
        tokens=encoding.ids,
        token_strs=[symbols[i] for i in encoding.ids] if request.return_token_strs else None,
    )


async def detokenize(context: RequestContext) -> Answer:
    """The text of some ids."""
    fields = await context.read_json()
    request = await work(context.size, lambda: build(DetokenizeRequest, fields))
    model = _model(context.models, request.model)
    context.model, tokenizer = model.name, model.tokenizer
    model.check_ids(request.tokens, "tokens")
    return Detokenized(prompt=await work(context.size, lambda: tokenizer.decode(request.tokens)))
