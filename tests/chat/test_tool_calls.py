"""What a model may write when it has tools, and how its reply is split into text and calls."""

import functools
import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sut_runtime
from sut_runtime import SutError
from sut_runtime.errors import GrammarError, TooLargeError
from sut_runtime.generation import grammars
from sut_runtime.generation.tool_use import MAX_CALLS, ToolUse
from sut_runtime.records import build
from sut_runtime.schema.conversation import Conversation
from sut_runtime.schema.requests import StructuredOptions
from tests.chat.tool_models import FAMILIES, TOOLS, function, named
from tests.tools import FUZZ_SCALE

ASK = [{"role": "user", "content": "Hi"}]
JSON = {"response_format": {"type": "json_object"}}
REQUIRED, SINGLE = {"tool_choice": "required"}, {"parallel_tool_calls": False}
LAMP, NOW = '{"name": "lamp", "arguments": {"on": true}}', '{"name": "now", "arguments": {}}'
LLAMA_LAMP = LAMP.replace("arguments", "parameters")
SCHEMAS = {
    tool["function"]["name"]: tool["function"].get("parameters", {})
    | {"additionalProperties": False}
    for tool in TOOLS
}


def tagged(*calls):
    return "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls)


@pytest.fixture(scope="module")
def load(tool_model):
    options = {"cache_tokens": 8192, "threads": 1}
    return functools.cache(lambda family: sut_runtime.load(tool_model(family), **options))


def tool_use(model, response_format=None, **fields):
    conversation = build(Conversation, {"messages": ASK, "tools": TOOLS, **fields})
    options = build(StructuredOptions, {"response_format": response_format})
    return ToolUse(model._served[0], conversation, options)


def may_write(model, text, **fields):
    served = model._served[0]
    matcher = served.grammar_compiler.compile(tool_use(model, **fields).grammar.lark)
    try:
        for token in [*served.tokenizer.encode(text, "target").ids, served.spec.special_tokens.end]:
            matcher.advance(token)
    except GrammarError:
        return False
    return True


def finished(tools, text, finish_reason="stop"):
    result = {"text": text, "finish_reason": finish_reason, "warnings": []}
    return result, tools.finish(0, result)


def calls_of(result):
    return [
        (c["function"]["name"], c["function"]["arguments"]) for c in result.get("tool_calls", [])
    ]


@pytest.mark.parametrize(
    ("family", "fields", "text", "content", "names"),
    [
        ("qwen", {}, "", "", ""),
        ("qwen", {}, f"a <tool> {LAMP} \n<tool_c", None, ""),
        ("qwen", {}, "<think>a</think>\n\n" + tagged(LAMP, NOW), "<think>a</think>", "lamp now"),
        ("qwen", REQUIRED, tagged(*[NOW] * MAX_CALLS), "", "now " * MAX_CALLS),
        ("qwen", JSON, '{"a": "<tool_call>"}', None, ""),
        ("qwen", JSON, tagged(LAMP), "", "lamp"),
        ("granite", {}, f"<tool_call>[{NOW}, {LAMP}]", "", "now lamp"),
        ("granite", {}, f"<|tool_call|>[{NOW}]", "", "now"),
        ("granite", {}, f"Wait. <|tool_call|>[{NOW}]", "Wait.", "now"),
        ("granite", REQUIRED | JSON, f"<|tool_call|>[{NOW}]", "", "now"),
        ("llama", {}, LLAMA_LAMP, "", "lamp"),
        ("llama", {}, f"<|python_tag|>{LLAMA_LAMP}", "", "lamp"),
        ("llama", {}, f"Send {LLAMA_LAMP}", None, ""),
        ("llama", {}, '{"names": []}', None, ""),
        ("no_tools", REQUIRED, LAMP, "", "lamp"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_a_model_may_write_is_read_as_it_was_meant(load, family, fields, text, content, names):
    """A `content` of None stands for the whole text."""
    assert may_write(load(family), text, **fields)
    result, _ = finished(tool_use(load(family), **fields), text)
    assert result["text"] == (text if content is None else content)
    assert [name for name, _ in calls_of(result)] == names.split()
    assert result["finish_reason"] == ("tool_calls" if names else "stop")


@pytest.mark.parametrize(
    ("family", "fields", "text"),
    [
        ("qwen", {}, "a <tool_call>"),
        ("qwen", {}, tagged(LAMP.replace("lamp", "lump"))),
        ("qwen", {}, tagged(LAMP.replace("true", "1"))),
        ("qwen", {}, tagged(LAMP.replace("true", 'true, "b": 1'))),
        ("qwen", {}, tagged(LAMP.replace("lamp", "now"))),
        ("qwen", {}, tagged(LAMP) + " Done."),
        ("qwen", {}, tagged(*[NOW] * (MAX_CALLS + 1))),
        ("qwen", SINGLE, tagged(LAMP, NOW)),
        ("qwen", REQUIRED, "Hello"),
        ("qwen", {"tool_choice": named("now")}, tagged(LAMP)),
        ("qwen", {"tool_choice": named("now")}, tagged(NOW, NOW)),
        ("qwen", JSON, "Hello"),
        ("granite", {}, "<tool_call>[]"),
        ("granite", {}, "<|tool_call|>Hello"),
        ("llama", {}, LLAMA_LAMP.replace("lamp", "lump")),
        ("llama", {}, "<|python_tag|>print(1)"),
        ("no_tools", REQUIRED, ""),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_call_that_has_begun_is_held_to_the_tools(load, family, fields, text):
    assert not may_write(load(family), text, **fields)


def test_an_optional_argument_may_follow_the_required_ones_wherever_it_is_listed(load):
    tool = function("lamp", dim={"type": "boolean"}, on={"type": "boolean"})
    tool["function"]["parameters"]["required"] = ["on"]
    assert may_write(load("qwen"), tagged(LAMP.replace("true", 'true, "dim": true')), tools=[tool])


def test_a_reply_reads_the_same_in_any_pieces_and_a_cut_call_is_never_whole(load):
    words = st.lists(st.sampled_from([*'{}"\\ \né<', "<tool", NOW]), max_size=4).map("".join)
    arguments = st.dictionaries(
        words, words | st.dictionaries(words, words, max_size=1), max_size=2
    )

    @settings(max_examples=100 * FUZZ_SCALE)
    @given(words, st.lists(arguments.map(json.dumps), max_size=3), st.data())
    def check(content, written, data):
        whole = content + tagged(*(f'{{"name": "f", "arguments": {each}}}' for each in written))
        text = whole[: data.draw(st.integers(0, len(whole)) | st.just(len(whole)))]
        cuts = sorted(data.draw(st.sets(st.integers(0, len(text)))))
        tools = tool_use(load("qwen"), tools=[named("f")])
        pieces = (text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
        deltas = [delta for piece in pieces for delta in tools.read({"index": 0, "delta": piece})]
        result, held = finished(tools, text, "stop" if text == whole else "length")

        has_calls = "<tool_call>" in text
        assert result["text"] == (content.rstrip() if has_calls else text)
        assert "".join(delta["delta"] for delta in deltas) + held == result["text"]
        ended = [each for n, each in enumerate(written) if text.count("<tool_call>") > n]
        if ended and f'"arguments": {ended[-1]}' not in text.rpartition("<tool_call>")[2]:
            ended.pop()
        assert calls_of(result) == [("f", each) for each in ended]
        streamed = [piece for delta in deltas for piece in delta.get("tool_calls", [])]
        for index, call in enumerate(result.get("tool_calls", [])):
            own = [piece for piece in streamed if piece["index"] == index]
            assert own[0]["id"] == call["id"]
            assert "".join(piece["function"]["arguments"] for piece in own) == ended[index]
        assert (result["finish_reason"] == "tool_calls") == (has_calls and text == whole)
        assert bool(result["warnings"]) == (has_calls and text != whole)

    check()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_random_models_forced_calls_fit_their_schemas(load, family):
    fields = {"tools": TOOLS, "n": 6, "seed": 1} | REQUIRED
    *deltas, reply = load(family).chat(ASK, stream=True, **fields)
    results = load(family).chat(ASK, **fields)["results"]
    assert [*map(calls_of, results)] == [*map(calls_of, reply["results"])]
    assert {(result["text"], result["finish_reason"]) for result in results} == {("", "tool_calls")}
    calls = [call for result in results for call in calls_of(result)]
    for name, arguments in calls:
        jsonschema.validate(json.loads(arguments), SCHEMAS[name])
    assert len({delta["tool_calls"][0].get("id") for delta in deltas} - {None}) == len(calls)


@pytest.mark.parametrize(
    ("family", "opener"),
    [("qwen", "<tool_call>"), ("granite", "<|tool_call|>"), ("llama", "<|python_tag|>")],
)
def test_a_model_that_chooses_to_call_is_understood(load, family, opener):
    (token,) = load(family)._served[0].tokenizer.encode(opener, "target").ids
    fields = {"tools": TOOLS[2:], "logit_bias": {token: 100}} | SINGLE
    (result,) = load(family).chat(ASK, **fields)["results"]
    assert (result["text"], calls_of(result), result["warnings"]) == ("", [("now", "{}")], [])


def test_a_template_with_no_tools_answers_auto_in_text_with_a_warning(load):
    chat = functools.partial(load("no_tools").chat, ASK, seed=1, max_tokens=9)
    (plain,), (offered,) = chat()["results"], chat(tools=TOOLS)["results"]
    assert offered["text"] == plain["text"]
    assert [warning["code"] for warning in offered["warnings"]] == ["tools_ignored"]


@pytest.mark.parametrize(
    ("family", "fields", "cause"),
    [
        (
            "qwen",
            {"tools": [*TOOLS, function("f", a={"not": {"type": "null"}})]},
            r"tools\[3\].*not",
        ),
        (
            "qwen",
            {"tools": [named("f") | {"function": {"name": "f", "parameters": {"type": "array"}}}]},
            "type must be 'object'",
        ),
        (
            "qwen",
            {"tools": [named("f") | {"function": {"name": "f", "parameters": {"city": {}}}}]},
            r"tools\[0\].* only 'city'",
        ),
        ("llama", JSON, "cannot choose between tools and a structured answer"),
    ],
)
def test_tools_that_cannot_be_enforced_are_refused_by_name(load, family, fields, cause):
    with pytest.raises(SutError, match=cause):
        load(family).chat(ASK, **{"tools": TOOLS} | fields)


def test_all_the_tools_share_one_trial_and_one_limit_on_size(load, monkeypatch):
    tried, try_grammar = [], grammars.try_grammar
    monkeypatch.setattr(grammars, "try_grammar", lambda lark: tried.append(try_grammar(lark)))
    tools = [function(f"f{n}", a={"const": "x" * 3000}) for n in range(100)]
    load("no_tools").chat(ASK, tools=tools[:9], max_tokens=1, **REQUIRED)
    with pytest.raises(TooLargeError, match="tools comes to"):
        load("no_tools").chat(ASK, tools=tools, **REQUIRED)
    assert len(tried) == 1
