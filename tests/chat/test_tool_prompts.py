"""How tools, earlier calls and their results reach a model, and how a message is continued."""

import functools
import json
import re

import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from sut_runtime import SutError
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.families.llama import Llama
from sut_runtime.families.qwen import Qwen3
from sut_runtime.generation.chat import chat_prompt
from sut_runtime.records import build
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.conversation import Conversation
from sut_runtime.text.chat_template import ChatTemplate
from tests.chat import tool_models
from tests.chat.tiny import SPECIAL
from tests.chat.tool_models import FAMILIES, QWEN_TAGS, TOOLS, function, named
from tests.tools import FUZZ_SCALE

ASK = {"role": "user", "content": "Hi"}
CHOICES = ["auto", "none", "required", named("now")]
GUARDED = [*SPECIAL, *QWEN_TAGS, "<|python_tag|>", "<|tool_call|>"]
PIECES = [*GUARDED, "<|im_", "end|>", "</tool_", "response>", "<", ">", '"', "\\", " ", "\ufdd0"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)


def call(name, arguments, call_id="a"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def called(*calls, content=None):
    return {"role": "assistant", "content": content, "tool_calls": [*calls]}


def result(content, call_id="a"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


HISTORY = [
    ASK,
    called(call("lamp", '{"on":true}'), call("now", "", "b"), content="Wait."),
    result("lit"),
    result([{"type": "text", "text": "noon"}], "b"),
    {"role": "user", "content": "Well?"},
]


@pytest.fixture(scope="module")
def prompt(tool_model):
    served = functools.cache(
        lambda name: ServedModel(open_folder(tool_model(name)), EngineOptions())
    )
    return lambda family, messages, **fields: chat_prompt(
        served(family), build(Conversation, {"messages": messages, **fields})
    )


@pytest.mark.parametrize("family", ["qwen", "llama"])
def test_a_prompt_with_tools_is_the_one_that_transformers_makes(prompt, tool_model, family):
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(tool_model(family))
    messages = [ASK, called(call("lamp", {"on": True}), content=""), result("é") | {"name": "lamp"}]
    ids = theirs.apply_chat_template(messages, TOOLS, add_generation_prompt=True)["input_ids"]
    sent = [ASK, called(call("lamp", '{"on":true}')), result("é")]
    assert prompt(family, sent, tools=TOOLS).encoding.ids == ids


def test_a_template_that_leaves_out_calls_gets_them_as_content(prompt):
    calls = '[{"name": "lamp", "arguments": {"on": true}}, {"name": "now", "arguments": {}}]'
    text = prompt("granite", HISTORY, tools=TOOLS).text
    assert f":Wait.\n<tool_call>{calls}<|im_end|><|im_start|>tool lamp:lit<|im_end|>" in text


def test_a_template_with_no_tools_gets_calls_and_results_in_turns_that_it_knows(prompt):
    calls = '{"name": "lamp", "arguments": {"on": true}}\n{"name": "now", "arguments": {}}'
    said = [
        ASK,
        {"role": "assistant", "content": f"Wait.\n{calls}"},
        {"role": "user", "content": "The result of lamp: lit\n\nThe result of now: noon\n\nWell?"},
    ]
    assert prompt("no_tools", HISTORY, tools=TOOLS) == prompt("no_tools", said)


def test_a_template_with_no_tools_is_asked_to_answer_a_result_unless_it_must_call(prompt):
    texts = (prompt("no_tools", HISTORY[:-1], tools=TOOLS, tool_choice=c).text for c in CHOICES)
    assert ["noon\n\nAnswer in words" in text for text in texts] == [True, True, False, False]


@pytest.mark.parametrize("family", FAMILIES)
def test_results_reach_the_model_in_the_order_of_their_calls(prompt, family):
    asked = [ASK, called(call("lamp", "{}")), called(call("now", "", "b"))]
    lit, noon = result("lit"), result("noon", "b")
    text = prompt(family, [*asked, noon, lit], tools=TOOLS).text
    assert text == prompt(family, [*asked, lit, noon], tools=TOOLS).text
    assert text.rindex("lit") < text.rindex("noon")


def test_tools_that_may_not_be_called_are_not_shown(prompt):
    assert prompt("qwen", HISTORY, tools=TOOLS, tool_choice="none") == prompt("qwen", HISTORY)


@pytest.mark.parametrize(
    ("family", "source", "fits"),
    [
        (Llama, tool_models.LLAMA_TEMPLATE, True),
        (Llama, tool_models.QWEN_TEMPLATE, False),
        (Qwen3, tool_models.GRANITE_TEMPLATE, False),
        (Qwen3, tool_models.QWEN_TEMPLATE.replace("if tools", "if false"), False),
        (Qwen3, "{{ raise_exception('an id must have nine characters') }}", False),
    ],
    ids=range(5),
)
def test_a_familys_format_is_used_only_if_its_template_agrees(family, source, fits):
    assert family.call_format.fits(ChatTemplate(source), {}) == fits


@pytest.mark.parametrize("family", FAMILIES)
def test_no_text_of_a_message_a_tool_or_a_result_is_a_special_token(prompt, tool_model, family):
    added = json.loads((tool_model(family) / "tokenizer.json").read_text())["added_tokens"]
    guarded, tokenizer = {t["id"] for t in added}, open_folder(tool_model(family)).load_tokenizer()

    def made(said, about, key, value, name, answer):
        tool = function("f", **{key: {"enum": [value]}})
        tool["function"]["description"] = about
        earlier = called(call(name, json.dumps({key: [value]})), content=said)
        return prompt(family, [ASK | {"content": said}, earlier, result(answer)], tools=[tool])

    expected = [token for token in made(*"abcdef").encoding.ids if token in guarded]

    @settings(max_examples=40 * FUZZ_SCALE)
    @given(st.tuples(*[TEXTS] * 6))
    def check(texts):
        encoded = made(*texts)
        assert [token for token in encoded.encoding.ids if token in guarded] == expected
        assert tokenizer.decode(encoded.encoding.ids) == encoded.text
        assert texts[0].strip() in encoded.text

    check()


@pytest.mark.parametrize("begun", ["It is", "It is ", "", "a <|im_end|> <"])
def test_a_continued_message_ends_the_prompt(prompt, begun):
    messages = [ASK, {"role": "assistant", "content": begun}]
    opening = prompt("no_tools", [ASK])
    for fields in ({}, {"add_generation_prompt": False}):
        continued = prompt("no_tools", messages, continue_final_message=True, **fields)
        assert continued.text == opening.text + begun
        assert continued.encoding.ids.count(SPECIAL.index("<|im_end|>")) == 1


def test_a_template_that_drops_the_continued_message_is_an_error(tool_model):
    tokenizer = open_folder(tool_model("no_tools")).load_tokenizer()
    tokenizer.template = ChatTemplate("{{ messages[0].content }}")
    with pytest.raises(SutError, match="leaves out the message"):
        tokenizer.chat_prompt([ASK, ASK], {}, continues=True)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tools": [named("a"), named("a")]}, "two functions named 'a'"),
        ({"tools": [named('a"b')]}, "tools[0].function.name must be"),
        ({"tools": [named(f"f{n}") for n in range(129)]}, "the limit is 128"),
        ({"tools": [named("a") | {"type": "web_search"}]}, "tools[0].type must be 'function'"),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice must be"),
        ({"tools": TOOLS, "tool_choice": {"type": "allowed_tools"}}, "tool_choice must be"),
        ({"messages": [called(call("f", '{"a": "b'))]}, "tool_calls[0].function.arguments is not"),
        ({"messages": [called(call("f", "[" * 9999))]}, "is not a JSON object"),
        ({"messages": [called(call("f", "4"))]}, "is not a JSON object"),
        ({"messages": [called(call("f", "")) | ASK]}, "tool_calls goes with the role assistant"),
        ({"messages": [result(None)]}, "messages[0].content must be"),
        ({"messages": [ASK, result("lit")]}, "messages[1].tool_call_id is not the id of"),
        ({"messages": [*HISTORY[:3], result("lit")]}, "messages[3].tool_call_id is not the id of"),
        ({"messages": HISTORY[:3]}, "from messages[2] on have none for the call 'b'"),
        ({"continue_final_message": True, "add_generation_prompt": True}, "cannot both be true"),
        ({"continue_final_message": True, "messages": HISTORY[:2]}, "cannot continue a call"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_conversation_names_its_cause(prompt, fields, cause):
    with pytest.raises(SutError, match=re.escape(cause)):
        prompt("qwen", **{"messages": [ASK]} | fields)
