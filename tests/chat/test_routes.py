"""Chat and the tokenizer routes, through the real `openai` client and ours."""

import asyncio
import json
import os
import subprocess
from pathlib import Path
from typing import Literal

import openai
import pydantic
import pytest

from sut_client import AsyncClient, Client
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import PromptTooLongError
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.requests import GenerateRequest
from tests.chat.tiny import NEUTRAL_SAMPLING, OURO, OWN_SAMPLING
from tests.chat.tool_models import TOOLS, function, named
from tests.documents.fake import plan_job
from tests.server.command import refusal, succeeds
from tests.server.running import serving
from tests.tools import SMOLLM, hub_model, tool

ASK = [{"role": "user", "content": "Where does the red dog live, and what does it see?"}]
SHORT = {"messages": ASK, "max_tokens": 12, "seed": 5}
CACHED = {"type": "ephemeral"}
TOOL = {"type": "function", "function": {"name": "f", "parameters": {}}}


class Person(pydantic.BaseModel):
    name: str
    age: int
    job: Literal["nurse", "pilot"] | None


class Lamp(pydantic.BaseModel):
    on: bool


@pytest.fixture(scope="module")
def server(chat_model, tool_model):
    models = ("stories", chat_model("qwen3"), chat_model("llama_3"), OURO, "en-de")
    models += (chat_model("with_sampling"), tool_model("qwen"))
    with serving(*models, "--cache-tokens", 4096, "--max-output-tokens", 300) as running:
        yield running


def client_of(server):
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", http_client=http)


@pytest.fixture(scope="module")
def create(server):
    return lambda model="qwen3", **fields: client_of(server).chat.completions.create(
        model=model, **fields
    )


def test_a_real_model_answers_plain_streamed_and_parsed_and_a_second_turn_reuses_the_first():
    hub_model(SMOLLM)
    with serving(SMOLLM) as server:
        chat = client_of(server).chat.completions
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        first = chat.create(model=SMOLLM, messages=messages, temperature=0)
        (choice,) = first.choices
        assert ("Paris" in choice.message.content, choice.finish_reason) == (True, "stop")
        chunks = chat.create(model=SMOLLM, messages=messages, temperature=0, stream=True)
        assert "".join(c.choices[0].delta.content or "" for c in chunks) == choice.message.content
        messages += [choice.message.model_dump(), {"role": "user", "content": "And of Spain?"}]
        second = chat.create(model=SMOLLM, messages=messages, temperature=0, max_tokens=20)
        assert "Madrid" in second.choices[0].message.content
        assert first.usage.prompt_tokens_details.cached_tokens == 0
        assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.total_tokens - 8
        ask = [{"role": "user", "content": "Describe in JSON: Ann Lee is a pilot, aged 41."}]
        parsed = chat.parse(model=SMOLLM, messages=ask, temperature=0, response_format=Person)
        assert parsed.choices[0].message.parsed == Person(name="Ann Lee", age=41, job="pilot")

        weather = function("get_weather", city={"type": "string"})
        messages = [{"role": "user", "content": "What is the weather in Paris?"}]
        fields = {"model": SMOLLM, "tools": [weather], "temperature": 0, "max_tokens": 30}
        called = chat.create(messages=messages, tool_choice="required", **fields).choices[0].message
        (call,) = called.tool_calls
        assert json.loads(call.function.arguments) == {"city": "Paris"}
        messages += [called, {"role": "tool", "tool_call_id": call.id, "content": "23 degrees"}]
        answered = chat.create(messages=messages, **fields)
        assert "23" in answered.choices[0].message.content
        assert [warning["code"] for warning in answered.warnings] == ["tools_ignored"]


@pytest.mark.parametrize("route", ["chat/completions", "completions", "generate"])
def test_every_route_takes_a_structure_and_biases(server, route):
    def text(**fields):
        messages = [{"role": "system", "content": "Count."}]
        fields |= {"messages": messages} if "chat" in route else {"prompt": "a dog"}
        reply = server.post(route, model="qwen3", max_tokens=40, **fields)
        (choice,) = reply.get("choices") or reply["results"]
        return choice["message"]["content"] if "chat" in route else choice["text"]

    schema = {"schema": {"const": "a cat"}}
    assert text(response_format={"type": "json_schema", "json_schema": schema}) == '"a cat"'
    (token,) = server.http.post("/tokenize", json={"model": "qwen3", "prompt": "7"}).json()[
        "tokens"
    ]
    assert text(structured_outputs={"regex": r"\d{9}"}, logit_bias={token: 100}) == "7" * 9


def test_a_stream_gives_the_plain_replys_choices_logprobs_and_usage(create):
    fields = SHORT | {"n": 2, "logprobs": True, "top_logprobs": 2}
    plain = create(**fields)
    *chunks, last = create(**fields, stream=True, stream_options={"include_usage": True})
    assert plain.choices[0].message.content != plain.choices[1].message.content
    for choice in plain.choices:
        own = [c.choices[0] for c in chunks if c.choices[0].index == choice.index]
        assert own[0].delta.role == "assistant"
        assert "".join(c.delta.content or "" for c in own) == choice.message.content
        assert [c.finish_reason for c in own] == [None] * (len(own) - 1) + [choice.finish_reason]
        assert own[-1].logprobs.model_dump() == choice.logprobs.model_dump()
        entries = choice.logprobs.content
        assert {len(entry.top_logprobs) for entry in entries} == {2}
        spelt = bytes(byte for entry in entries for byte in entry.bytes)
        assert spelt.decode(errors="replace") == choice.message.content
    assert (last.choices, last.usage.total_tokens) == ([], plain.usage.total_tokens)
    assert last.usage.prompt_tokens_details.cached_tokens > last.usage.prompt_tokens - 9
    assert last.usage.macs < plain.usage.macs


def test_calls_stream_as_openai_sends_them_and_can_be_sent_back(server, create):
    fields = {"messages": ASK, "tools": TOOLS, "tool_choice": "required", "seed": 3, "n": 4}
    plain = create("qwen", **fields)
    chunks = [
        chunk["choices"][0] for chunk in Client(server.url).chat_stream(model="qwen", **fields)
    ]
    assert {choice.finish_reason for choice in plain.choices} == {"tool_calls"}
    assert max(len(choice.message.tool_calls) for choice in plain.choices) > 1
    for choice in plain.choices:
        _, *middle, last = (chunk for chunk in chunks if chunk["index"] == choice.index)
        assert (choice.message.content, last["finish_reason"]) == (None, "tool_calls")
        pieces = [piece for chunk in middle for piece in chunk["delta"]["tool_calls"]]
        for index, call in enumerate(choice.message.tool_calls):
            first, *rest = (piece for piece in pieces if piece["index"] == index)
            head = {"type": "function", "function": {"name": call.function.name, "arguments": ""}}
            assert first == {"index": index, "id": first["id"], **head}
            assert {key for piece in rest for key in piece} == {"index", "function"}
            assert "".join(p["function"]["arguments"] for p in rest) == call.function.arguments

    strict = [openai.pydantic_function_tool(Lamp)]
    with client_of(server).chat.completions.stream(
        model="qwen", messages=ASK, tools=strict, tool_choice=named("Lamp")
    ) as stream:
        message = stream.get_final_completion().choices[0].message
    (call,) = message.tool_calls
    assert isinstance(call.function.parsed_arguments, Lamp)
    messages = [
        *ASK,
        message.model_dump(),
        {"role": "tool", "tool_call_id": call.id, "content": "1"},
    ]
    used = create("qwen", messages=messages, tools=strict, max_tokens=1).usage.prompt_tokens
    body = {"model": "qwen", "messages": messages, "tools": strict}
    assert server.http.post("/tokenize", json=body).json()["count"] == used


def test_a_call_that_is_cut_off_ends_with_length_and_a_warning(create):
    fields = {"messages": ASK, "tools": TOOLS, "tool_choice": named("weather"), "max_tokens": 45}
    plain = create("qwen", **fields)
    *chunks, last = create("qwen", **fields, stream=True)
    assert plain.choices[0].message.tool_calls is None
    assert chunks[1].choices[0].delta.tool_calls[0].function.name == "weather"
    for reply in (plain, last):
        assert reply.choices[0].finish_reason == "length"
        assert [warning["code"] for warning in reply.warnings] == ["unfinished_call"]


def test_a_stream_ends_with_the_text_that_might_have_begun_a_call(server, create):
    (token,) = server.http.post("/tokenize", json={"model": "qwen", "prompt": "<"}).json()["tokens"]
    fields = {"messages": ASK, "tools": TOOLS, "logit_bias": {token: 100}, "max_tokens": 3}
    chunks = create("qwen", **fields, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "<<<"


def test_reused_tokens_are_reported_and_cost_nothing(server):
    before = [
        server.metric(f"sut_{name}_total", model="llama_3") for name in ("macs", "cached_tokens")
    ]
    fields = {"model": "llama_3", "prompt": "a dog sees a cat " * 9, "max_tokens": 3, "seed": 1}
    first, second = (server.post("generate", **fields) for _ in range(2))
    cached = second["usage"]["cached_tokens"]
    assert first["results"][0]["text"] == second["results"][0]["text"]
    assert cached == second["results"][0]["cached_tokens"] > first["usage"]["input_tokens"] - 9
    assert second["usage"]["input_macs"] < 0.3 * first["usage"]["input_macs"]
    after = [
        server.metric(f"sut_{name}_total", model="llama_3") for name in ("macs", "cached_tokens")
    ]
    assert after == [
        before[0] + first["usage"]["macs"] + second["usage"]["macs"],
        before[1] + cached,
    ]
    stories = {"model": "stories", "prompt": "Once upon a time " * 9, "max_tokens": 1}
    assert [server.post("generate", **stories)["usage"]["cached_tokens"] for _ in range(2)] == [
        0,
        0,
    ]


def test_parts_stops_and_limits(create):
    text = create(**SHORT).choices[0].message.content
    parts = [{"role": "user", "content": [{"type": "text", "text": ASK[0]["content"]}]}]
    same = create(
        messages=parts, max_completion_tokens=12, seed=5, tools=[], response_format={"type": "text"}
    )
    assert same.choices[0].message.content == text
    stop = next(character for character in text[3:] if character.isascii())
    (stopped,) = create(**SHORT, stop=stop, logprobs=True).choices
    spelt = bytes(byte for entry in stopped.logprobs.content[:-1] for byte in entry.bytes)
    assert len(spelt.decode(errors="ignore")) < len(stopped.message.content) or not spelt
    assert (stopped.message.content, stopped.finish_reason) == (text.partition(stop)[0], "stop")
    endless = create(messages=ASK, extra_body={"ignore_eos": True})
    assert (endless.usage.completion_tokens, endless.choices[0].finish_reason) == (300, "length")


@pytest.mark.parametrize(
    ("fields", "status", "param", "cause"),
    [
        ({"model": "stories"}, 400, "model", "no chat template"),
        ({"model": "ouro"}, 400, "model", "no chat template"),
        ({"model": "en-de"}, 400, "model", "cannot generate"),
        ({"messages": [{"role": "robot", "content": "Hi"}]}, 400, "messages", "not 'robot'"),
        ({"messages": [{"role": "function", "content": "4"}]}, 400, "messages", "not 'function'"),
        (
            {"messages": [*ASK, {"role": "system", "content": "Hi"}]},
            400,
            "messages",
            "must come first",
        ),
        ({"messages": []}, 400, "messages", "empty"),
        ({"messages": [{"role": "user"}]}, 400, "messages", r"messages\[0\].content must be"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
            *(400, "messages", "'image_url', which is not supported"),
        ),
        ({"tools": [{"type": "function"}]}, 400, "tools[0].function", "is required"),
        ({"response_format": {"type": "json_schema"}}, 400, "response_format", "must have json_s"),
        ({"functions": [TOOL["function"]]}, 400, "functions", "not supported"),
        ({"tools": [TOOL], "tool_choice": named("g")}, 400, "tool_choice", "not in tools"),
        ({"reasoning_effort": "high"}, 400, "reasoning_effort", "must be 'none'"),
        ({"verbosity": "low"}, 400, "verbosity", "not supported"),
        ({"top_logprobs": 2}, 400, "top_logprobs", "needs logprobs"),
        ({"extra_body": {"min_tokens": 301}}, 413, "min_tokens", "--max-output-tokens"),
        ({"extra_body": {"max_steps": 1}}, 400, "max_steps", "layers must all run"),
    ],
)
def test_bad_input_names_its_cause(create, fields, status, param, cause):
    with pytest.raises(openai.APIStatusError, match=cause) as refused:
        create(**{"messages": ASK} | fields)
    assert (refused.value.status_code, refused.value.param) == (status, param)


@pytest.mark.parametrize("route", ["chat/completions", "completions", "generate"])
def test_every_route_samples_with_the_models_defaults(server, route):
    def text(**fields):
        fields |= {"messages": ASK} if "chat" in route else {"prompt": "a dog"}
        reply = server.post(route, model="with_sampling", seed=1, max_tokens=12, **fields)
        (choice,) = reply.get("choices") or reply["results"]
        return choice.get("message") or choice["text"]

    assert text() == text(**dict.fromkeys(OWN_SAMPLING)) == text(**OWN_SAMPLING)
    assert text() != text(**NEUTRAL_SAMPLING)


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt_cache_key": "a", "prompt_cache_retention": "24h"},
        {"prompt_cache_options": {"mode": "implicit"}, "cache_control": CACHED},
        {"safety_identifier": "a", "metadata": {"chat_id": "1"}, "store": True},
        {"service_tier": "flex", "prediction": {"type": "content", "content": "a"}},
        {"reasoning_effort": "none", "verbosity": "medium"},
        {"tools": [TOOL], "tool_choice": "none", "parallel_tool_calls": False},
        {"functions": [TOOL["function"]], "function_call": "none"},
    ],
    ids=" ".join,
)
def test_a_field_that_changes_no_answer_is_taken_and_ignored(create, fields):
    assert create(**SHORT, extra_body=fields).choices == create(**SHORT).choices


def test_a_messages_reasoning_and_cache_marks_are_taken_and_ignored(create):
    said = {"role": "assistant", "content": "Here."}
    echoed = said | {"reasoning_content": "Hm.", "reasoning": "Hm.", "cache_control": CACHED}
    echoed |= {"provider_specific_fields": {"refusal": None}, "annotations": [{"type": "a"}]}
    part = {"type": "text", "text": ASK[0]["content"], "cache_control": CACHED}
    marked = {"role": "user", "content": [part | {"prompt_cache_breakpoint": {"mode": "explicit"}}]}
    plain, full = (
        create(**SHORT | {"messages": messages})
        for messages in ([*ASK, said, *ASK], [marked, echoed, *ASK])
    )
    assert (full.choices, full.usage.prompt_tokens) == (plain.choices, plain.usage.prompt_tokens)


def test_no_reasoning_effort_turns_off_a_templates_thinking(create):
    def prompt_tokens(**fields):
        return create("with_sampling", **SHORT, extra_body=fields).usage.prompt_tokens

    switched_off = prompt_tokens(chat_template_kwargs={"enable_thinking": False})
    assert prompt_tokens(reasoning_effort="none") == switched_off != prompt_tokens()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("chat/completions", {"messages": [{"role": "user", "content": "x1 " * 3000}]}),
        ("chat/completions", {"messages": [{"role": "user", "content": "x" * 500_001}]}),
        (
            "chat/completions",
            {"messages": ASK, "tools": [function("f", a={"title": "x" * 500_001})]},
        ),
        ("completions", {"prompt": "x1 " * 3000}),
        ("completions", {"prompt": "x" * 500_001}),
        ("completions", {"prompt": [[9], [9] * 4096]}),
        ("completions", {"prompt": "x1 " * 3000, "max_tokens": 0, "echo": True}),
    ],
)
def test_a_prompt_past_the_context_gets_openais_error(server, route, fields, stream):
    response = server.http.post(f"/v1/{route}", json=fields | {"model": "qwen3", "stream": stream})
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (400, "context_length_exceeded")
    assert error["param"] in fields
    assert "maximum context length" in error["message"]


def test_max_tokens_is_only_an_upper_bound_on_openais_routes(server, create):
    capped = create(messages=ASK, max_tokens=5000, extra_body={"ignore_eos": True})
    assert (capped.usage.completion_tokens, capped.choices[0].finish_reason) == (300, "length")
    fields = {"model": "qwen3", "max_tokens": 200, "ignore_eos": True}
    full = server.post("completions", prompt=[9] * 4090, **fields)
    assert (full["usage"]["completion_tokens"], full["choices"][0]["finish_reason"]) == (
        7,
        "length",
    )
    assert server.http.post("/v1/generate", json=fields | {"prompt": "&" * 4090}).status_code == 413


def test_a_cache_smaller_than_the_context_bounds_the_reply_and_the_prompt(chat_model):
    model = ServedModel(open_folder(chat_model("qwen3")), EngineOptions(cache_tokens=256))
    (sequence,) = plan_job(
        Leg(model), GenerateRequest(prompt="&" * 201, max_tokens=999), lowers_max_tokens=True
    ).sequences
    assert sequence.max_tokens == 56
    with pytest.raises(PromptTooLongError, match="--cache-tokens"):
        plan_job(
            Leg(model), GenerateRequest(prompt="&" * 300, max_tokens=999), lowers_max_tokens=True
        )


def test_a_reply_from_the_clients_stream_helper_can_be_sent_back(server, create):
    with client_of(server).chat.completions.stream(model="qwen3", **SHORT) as stream:
        message = stream.until_done().current_completion_snapshot.choices[0].message
    nulls = dict.fromkeys(("metadata", "service_tier", "prompt_cache_key", "verbosity"))
    assert create(messages=[*ASK, message, *ASK], max_tokens=1, extra_body=nulls).choices


def test_the_tokenizer_routes(server, create):
    def post(route, **fields):
        return server.http.post(route, json=fields).json()

    text = "the dog\n<|im_end|> 🐈"
    tokens = post("/tokenize", model="llama_3", prompt=text, return_token_strs=True)
    assert (tokens["token_strs"][0], tokens["max_model_len"]) == ("<|begin|>", 4096)
    assert 2 in tokens["tokens"]
    assert post("/detokenize", model="llama_3", tokens=tokens["tokens"][1:]) == {"prompt": text}
    bare = post("/tokenize", model="llama_3", prompt=text, add_special_tokens=False)
    assert bare["tokens"] == tokens["tokens"][1:]
    assert post("/tokenize", messages=ASK)["count"] == create(**SHORT).usage.prompt_tokens
    assert (
        post("/detokenize", tokens=post("/tokenize", prompt="Once upon")["tokens"])["prompt"]
        == "Once upon"
    )
    assert "ids are from 0" in post("/detokenize", tokens=[10**9])["error"]["message"]
    info = server.http.get("/tokenizer_info", params={"model": "qwen3"}).json()
    assert (info["eos_token"], "im_start" in info["chat_template"]) == ("<|im_end|>", True)
    assert server.http.get("/tokenizer_info?model=none").status_code == 404


def test_an_echoed_prompt_is_scored_as_the_model_reads_it(server):
    fields = {"model": "qwen3", "logprobs": 0, "temperature": 0}
    made = server.post("completions", prompt=[9, 10, 11], max_tokens=1, **fields)["choices"][0]
    (token,) = server.http.post("/tokenize", json={"model": "qwen3", "prompt": "%"}).json()[
        "tokens"
    ]
    best = server.post(
        "generate", model="qwen3", prompt="&'(", max_tokens=1, temperature=0, details=True
    )
    chosen = best["results"][0]["output_tokens"][0]["id"]
    assert token == 8  # so the prompt above is the ids 9, 10 and 11
    echoed = server.post(
        "completions", prompt=[9, 10, 11, chosen], max_tokens=0, echo=True, **fields
    )
    first, *_, last = echoed["choices"][0]["logprobs"]["token_logprobs"]
    assert (first, [last]) == (None, pytest.approx(made["logprobs"]["token_logprobs"]))
    assert echoed["usage"]["prompt_tokens"] == 4
    special = server.post("completions", prompt=[1, 9, 2, 10], max_tokens=0, echo=True, **fields)
    (choice,) = special["choices"]
    assert choice["text"] == "".join(choice["logprobs"]["tokens"]) == "<|im_start|>&<|im_end|>'"
    assert choice["logprobs"]["text_offset"] == [0, 12, 13, 23]


def test_our_clients_chat(server, create):
    text, fields = create(**SHORT).choices[0].message.content, {"max_tokens": 12, "seed": 5}

    def joined(chunks):
        return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)

    async def in_a_loop():
        async with AsyncClient(server.url) as client:
            chunks = [chunk async for chunk in client.chat_stream(ASK, **fields)]
            return await client.chat(ASK, **fields), chunks

    with Client(server.url) as client:
        answers = [
            (client.chat(ASK, **fields), client.chat_stream(ASK, **fields)),
            asyncio.run(in_a_loop()),
        ]
        for reply, chunks in answers:
            assert reply["choices"][0]["message"]["content"] == joined(chunks) == text
    script = Path(__file__).with_name("chat.mjs")
    environment = os.environ | {"SERVER_URL": server.url, "ASKED": ASK[0]["content"]}
    written = subprocess.check_output([*tool("node"), script], env=environment, timeout=60)
    assert written.decode() == 2 * text


def test_the_command_keeps_the_conversation_until_it_is_cleared(chat_model, run):
    options = ["--max-tokens", 5, "--temperature", 0]
    one = succeeds("chat", chat_model("qwen3"), *options, stdin=b"Hi\n")
    three = succeeds("chat", chat_model("qwen3"), *options, stdin=b"Hi\n\nHi\n/clear\nHi\n")
    assert three.startswith(one)
    assert three.endswith(one)
    assert len(one) < len(three) - len(one)
    assert three != 3 * one
    assert "no chat template" in refusal(run, "chat", "stories")
