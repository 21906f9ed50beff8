"""Holding a chat's replies to the tools that it offers, and finding the calls in them."""

from collections.abc import Iterator

from sut_runtime.budget import check_caller
from sut_runtime.errors import InvalidValueError
from sut_runtime.generation.call_reader import CallReader
from sut_runtime.generation.chat import chat_tokenizer
from sut_runtime.generation.grammars import Grammar, json_rule, literal, output_rule, refusing
from sut_runtime.generation.json_schemas import check_is_schema
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.conversation import Conversation
from sut_runtime.schema.replies import Delta, Notice, Result
from sut_runtime.schema.requests import StructuredOptions
from sut_runtime.schema.tools import Function, callable_tools
from sut_runtime.text.call_format import BARE_CALL, CALL_START, CallFormat

MAX_CALLS = 32  # in one reply, so that a model that repeats itself still comes to an end
# A schema with no other keywords than these, and with no properties, says nothing of arguments.
_PLAIN_KEYWORDS = {"type", "properties", "required", "title", "description", "$schema"}


class ToolUse:
    """What a request's tools mean for its replies. With none, it leaves the replies as they are.

    Making one reads the tools' schemas, so a server does that in a thread.
    """

    def __init__(
        self, model: ServedModel, conversation: Conversation, options: StructuredOptions
    ) -> None:
        self.grammar: Grammar | None = None
        self._triggers: list[str] = []
        self._at_start_only = True
        self._warnings: list[Notice] = []
        self._readers: dict[int, CallReader] = {}
        if not (functions := callable_tools(conversation.tools, conversation.tool_choice)):
            return
        tokenizer, is_forced = chat_tokenizer(model), conversation.forces_a_call
        if tokenizer.call_format is None and not is_forced:
            self._warnings.append(_tools_ignored(model))
            return

        form = tokenizer.call_format or BARE_CALL
        special_ids = tokenizer.special_ids(form.openers)
        self._triggers = [""] if is_forced else [opener or CALL_START for opener in form.openers]
        opener = _opener(form, special_ids)
        if is_forced:
            start = f"start: {opener} calls"
        elif (answer := output_rule(options)) is not None:
            if "" in form.openers:
                raise InvalidValueError(
                    f"model '{model.name}' writes a call as plain JSON, so it cannot choose "
                    "between tools and a structured answer; send one of them, or force a call",
                    "tools",
                )
            start = f"start: answer | {opener} calls\nanswer: {answer}"
        elif "" in form.openers:
            start = _text_or_calls(self._triggers, opener)
        else:
            start, self._at_start_only = _text_then_calls(self._triggers, special_ids), False
        is_parallel = conversation.parallel_tool_calls and isinstance(conversation.tool_choice, str)
        arguments = dict(_arguments_rule(at, function) for at, function in functions.items())
        rules = [start, *_call_rules(form, [*functions.values()], is_parallel=is_parallel)]
        rules += (f"arguments_{n}: {rule}" for n, rule in enumerate(arguments.values()))
        self.grammar = Grammar("\n".join(rules), "tools", frozenset(special_ids), arguments)

    def read(self, delta: Delta) -> list[Delta]:
        """Turn a piece of a stream into its text and its pieces of calls."""
        return self._reader(delta["index"]).read(delta["delta"]) if self.grammar else [delta]

    def finish(self, index: int, result: Result) -> str:
        """Complete a result in place. Return any text that a stream has yet to send."""
        result["warnings"] += self._warnings
        return self._reader(index).finish(result) if self.grammar else ""

    def _reader(self, index: int) -> CallReader:
        if index not in self._readers:
            reader = CallReader(index, self._triggers, at_start_only=self._at_start_only)
            self._readers[index] = reader
        return self._readers[index]


def _tools_ignored(model: ServedModel) -> Notice:
    message = (
        f"the chat template of '{model.name}' has no tools in a known format, so it answered in "
        "text; to get a call, set tool_choice to 'required' or to a function"
    )
    return Notice(code="tools_ignored", message=message)


def _opener(form: CallFormat, special_ids: list[int]) -> str:
    """Return the expression for any opener. A special token's text may also be spelt out."""
    ways = [*map(literal, filter(None, form.openers)), *(f"<[{i}]>" for i in special_ids)]
    return f"({' | '.join(ways)}){'?' if '' in form.openers else ''}" if ways else ""


def _text_or_calls(triggers: list[str], opener: str) -> str:
    """The reply is a call if it begins as one does, and otherwise it is any text."""
    return (
        f"start: TEXT | {opener} calls\n"
        f"TEXT: ANY & ~(({' | '.join(map(literal, triggers))}) ANY)\n"
        "ANY: /(?s:.*)/"
    )


def _text_then_calls(triggers: list[str], special_ids: list[int]) -> str:
    """The reply is any text, until an opener appears in it."""
    by_token = "".join(f" | TEXT? <[{token_id}]> calls" for token_id in special_ids)
    return (
        f"start: TEXT | opened calls{by_token}\n"
        f"opened[lazy]: TEXT ({' | '.join(map(literal, triggers))})\n"
        "TEXT: /(?s:.*)/"
    )


def _call_rules(form: CallFormat, functions: list[Function], *, is_parallel: bool) -> Iterator[str]:
    """Yield the rule `calls`, which is all that follows an opener, and the rule for one call.

    The arguments of the nth function are left to a rule named `arguments_n`.
    """
    before, after = (literal(text) if text else "" for text in (form.before, form.after))
    more = ""
    if is_parallel and form.between is not None:
        more = f"({literal(form.between)} call){{0,{MAX_CALLS - 1}}}"
    yield f"calls: {before} call {more} {after}"
    ways = (f"{literal(form.head(each.name))} arguments_{n}" for n, each in enumerate(functions))
    yield f'call: ({" | ".join(ways)}) "}}"'


def _arguments_rule(at: int, function: Function) -> tuple[str, str]:
    """Return the field's name and its rule. A schema that names no arguments allows only `{}`."""
    check_caller()
    name = f"tools[{at}].function.parameters"
    schema = dict(function.parameters or {})
    with refusing(name, "tools"):
        check_is_schema(schema)
    if schema.setdefault("type", "object") != "object":
        raise InvalidValueError(f"{name}.type must be 'object'", "tools")
    if schema.keys() <= _PLAIN_KEYWORDS and not (
        schema.get("properties") or schema.get("required")
    ):
        schema["additionalProperties"] = False
    return name, json_rule(schema, name, "tools", for_tool=True)
