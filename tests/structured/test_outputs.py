"""Whatever a model would like to write, a reply that ends with `stop` has the form asked for."""

import datetime
import functools
import json
import re

import jsonschema
import pytest

import sut_runtime
from sut_runtime.errors import InvalidValueError, TooLargeError
from sut_runtime.generation.grammars import MAX_GRAMMAR_SIZE, Grammar, json_rule, literal
from sut_runtime.pipeline.resolve import Submission
from sut_runtime.schema.requests import GenerateRequest

SHORT = {"type": "string", "maxLength": 6}
PET = {
    "type": "object",
    "properties": {
        "name": SHORT,
        "größe <|im_end|>": {"type": "integer", "minimum": -3, "maximum": 120},
        "kind": {"enum": ["dog", 'cat "é"\n', None, 1.5]},
        "friends": {"type": "array", "items": {"$ref": "#/$defs/friend"}, "maxItems": 2},
    },
    "required": ["name", "größe <|im_end|>", "friends"],
    "$defs": {"friend": {"anyOf": [{"type": "boolean"}, SHORT | {"pattern": r"^\d[a-c]+$"}]}},
    "x-guidance": {"whitespace_flexible": True, "lenient": True},
}
CHOICES = ["yes", "yes, and no", " a|b/c\\", "", "日本語 😀", "<|im_end|>", "a\n\x7f"]


def results(model, n=12, **fields):
    return model.generate("a dog", n=n, seed=1, **{"max_tokens": 200} | fields)["results"]


def on_one_line(model):
    """Biases against line breaks, since a random model spends its tokens on long indents."""
    speller = model._served[0].grammar_compiler._speller
    return {token: -100 for token, piece in enumerate(speller.tokens) if b"\n" in piece}


def texts(model, **fields):
    found = results(model, **fields)
    assert {result["finish_reason"] for result in found} == {"stop"}
    return [result["text"] for result in found]


@pytest.mark.parametrize("name", ["llama_3", "llama_2", "stories"])
def test_every_reply_fits_its_schema_choices_or_pattern(loaded, name):
    model = loaded(name)
    for text in texts(model, structured_outputs={"json": PET}, logit_bias=on_one_line(model)):
        jsonschema.validate(value := json.loads(text), PET)
        assert value.keys() <= PET["properties"].keys()
        assert not re.search(r"\s\s|[\n\t]", re.sub(r'"(\\.|[^"\\])*"', '""', text))
    chosen = texts(model, n=128, temperature=100, structured_outputs={"choice": CHOICES})
    assert set(chosen) == set(CHOICES)
    for pattern in (r"^ \d{3}/[^\W\d]{2,5}$", "", "é|\n"):
        for text in texts(model, structured_outputs={"regex": pattern}):
            assert re.fullmatch(pattern, text, re.ASCII)


def test_the_three_ways_to_give_a_schema_agree_and_any_object_is_json(loaded):
    model, named = loaded("llama_3"), {"name": "pet", "strict": None, "schema": PET}
    write = functools.partial(texts, model, logit_bias=on_one_line(model))
    expected = write(response_format={"type": "json_schema", "json_schema": named})
    assert write(structured_outputs={"json": PET, "regex": None}) == expected
    assert write(structured_outputs={"json": json.dumps(PET)}) == expected
    closing = {model._served[0].tokenizer.encode(c, "target").ids[0]: 6 for c in '"}]'}
    closing |= on_one_line(model)
    for text in write(response_format={"type": "json_object"}, logit_bias=closing):
        assert isinstance(json.loads(text), dict)


@pytest.mark.parametrize("liked", [" ", "\t"])
def test_a_model_may_indent_its_json_but_never_without_end(loaded, liked):
    model = loaded("llama_3")
    ids = {c: model._served[0].tokenizer.encode(c, "target").ids[0] for c in (liked, "\n")}
    schema = {"type": "array", "prefixItems": [{"const": 1}], "minItems": 1, "maxItems": 1}
    fields = {"structured_outputs": {"json": schema}, "n": 1, "temperature": 0}
    biases = {ids[liked]: 50, ids["\n"]: 100}
    (text,) = texts(model, logit_bias=biases, **fields)
    assert text == f"[\n{liked * 32}1\n{liked * 32}]"


def test_properties_imply_an_object_and_keys_may_be_said_to_be_strings(loaded):
    schema = {"properties": {"a": {"type": "null"}}, "required": ["a"]}
    schema |= {"propertyNames": {"type": "string"}}  # as zod writes a record
    model = loaded("llama_3")
    found = texts(model, structured_outputs={"json": schema}, logit_bias=on_one_line(model))
    assert all(json.loads(text) == {"a": None} for text in found)


def test_a_date_is_one_that_exists(loaded):
    schema = {"allOf": [{"type": "string", "format": "date"}, {"pattern": "^[02].0.-02-2[89]"}]}
    found = texts(loaded("llama_3"), n=64, temperature=100, structured_outputs={"json": schema})
    assert {datetime.date.fromisoformat(json.loads(text)).day for text in found} == {28, 29}


def test_forced_tokens_are_counted_and_scored_as_any_others(loaded):
    model, text = loaded("llama_3"), " sees the red dog and the cat"
    reply = model.generate("a dog", structured_outputs={"choice": [text]}, top_logprobs=1)
    scored = model.score(prompt="a dog", output=text, top_logprobs=1)
    *written, _ = reply["results"][0]["output_tokens"]
    assert written == scored["results"][0]["output_tokens"]
    assert reply["usage"]["output_tokens"] == len(written) + 1
    assert reply["usage"]["draft_tokens"] == 0
    free = model.generate("a dog", max_tokens=len(written) + 1, ignore_eos=True)
    assert reply["usage"]["output_macs"] == free["usage"]["output_macs"]


@pytest.mark.parametrize(
    ("pattern", "stop", "text", "is_whole"),
    [
        ("the dog( sees)?", "dog", "the ", False),
        ("the dog sees", " se", "the dog", False),
        ("the do(g sees)?", "g", "the do", True),
        ("aé(日本)?", "日", "aé", True),
        ("aé日(本)?", "日", "aé", False),
    ],
)
def test_a_stop_string_gives_stop_only_if_what_is_left_is_whole(
    loaded, pattern, stop, text, is_whole
):
    fields = {"structured_outputs": {"regex": pattern}, "logit_bias": {0: -100, 2: -100}}
    (result,) = results(loaded("llama_3"), n=1, stop=stop, **fields)
    assert (result["text"], result["finish_reason"]) == (text, "stop" if is_whole else "length")
    assert [w["code"] for w in result["warnings"]] == ([] if is_whole else ["incomplete_output"])


@pytest.mark.parametrize("end", [0, 2])
def test_each_end_token_may_end_a_whole_text_and_min_tokens_holds_while_it_can(loaded, end):
    def ended(pattern, **fields):
        fields |= {"structured_outputs": {"regex": pattern}, "logit_bias": {end: 100}}
        (result,) = results(loaded("llama_3"), n=1, details=True, **fields)
        assert result["output_tokens"][-1]["id"] == end
        return len(result["text"])

    assert ended("[#%]{2,9}") == 2
    assert ended("[#%]{2,9}", min_tokens=6) == 5
    assert ended("[#%]{2,9}", min_tokens=50) == 9


def test_a_grammar_may_name_a_special_token_which_no_text_matches(loaded):
    grammar = Grammar(f"start: {literal('<|im_start|>')} <[1]> /[ab]/", "tools")
    request = GenerateRequest(prompt="a dog", details=True)
    reply = loaded("llama_3")._answer(Submission(request, grammar=grammar), stream=False)
    (result,) = reply["results"]
    assert result["text"] in ("<|im_start|>a", "<|im_start|>b")
    assert [token["id"] for token in result["output_tokens"]].count(1) == 1


def test_a_draft_keeps_to_the_schema_at_every_threshold(chat_model):
    large, small = chat_model("with_draft")
    model = sut_runtime.load(large, draft=small, threads=1)
    fields = {"structured_outputs": {"json": PET}, "n": 2}
    assert texts(model, **fields) == texts(model, draft=False, **fields)
    for threshold in (0, 0.2):
        for text in texts(model, halting_threshold=threshold, **fields):
            jsonschema.validate(json.loads(text), PET)


def test_a_bias_changes_the_choice_and_not_the_log_probabilities(loaded):
    model, fields = loaded("llama_3"), {"n": 1, "max_tokens": 1, "temperature": 0}
    (plain,) = results(model, top_logprobs=3, **fields)
    first, second, third = plain["output_tokens"][0]["top_logprobs"]
    for biases, expected in (({first["id"]: -100}, second), ({f"0{third['id']}": 100}, third)):
        (result,) = results(model, details=True, logit_bias=biases, **fields)
        assert result["output_tokens"][0]["id"] == expected["id"]
        assert result["logprob"] == pytest.approx(expected["logprob"])


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        (
            {"json": {"type": "array", "uniqueItems": True}},
            r"json cannot be enforced: .*uniqueItems",
        ),
        ({"json": {"type": "null", "not": {}, "x-guidance": {"lenient": True}}}, '"not"'),
        ({"json": {"type": "string", "format": "colour"}}, "format: colour$"),
        ({"json": {"oneOf": [{"type": "integer"}, {"type": "number"}]}}, "oneOf .* supported$"),
        ({"json": {"type": "string", "pattern": "(?=a)"}}, "look-ahead"),
        ({"json": {"type": "object", "minProperties": 2}}, "minProperties"),
        ({"json": {"enum": [[2**53 + 1]]}}, "enum has an integer"),
        ({"json": {"type": "integer", "minimum": 2**53 + 1}}, "minimum has an integer"),
        ({"json": {"type": "integer", "minimum": 3, "maximum": 1}}, "Unsatisfiable"),
        ({"json": {"$ref": "#/nowhere"}}, "nowhere"),
        ({"json": {"$ref": "#"}}, "no token can come next"),
        ({"json": {"maximum": float("nan")}}, "not valid JSON"),
        ({"json": {"name": "string", "age": "integer"}}, "no 'type' .* only 'name', 'age'"),
        ({"json": {"name": "pet", "schema": PET}}, "no 'type' .* only 'name', 'schema'"),
        ({"json": "{"}, "not valid JSON"),
        ({"json": [1]}, "must be a JSON schema"),
        ({"regex": "(a"}, "regex cannot be enforced: .*unclosed group"),
        ({"regex": "a\\"}, "lone backslash"),
        ({"regex": "\ud800"}, "regex"),
        ({"choice": ["\ud800"]}, "choice"),
        ({"choice": []}, "choice is empty"),
        ({"choice": ["a"], "regex": "a"}, "just one of"),
        ({"grammar": "a"}, "unknown field 'structured_outputs.grammar'"),
    ],
    ids=ascii,
)
def test_what_cannot_be_enforced_is_refused_by_name(loaded, wanted, cause):
    with pytest.raises(InvalidValueError, match=cause) as refused:
        results(loaded("llama_3"), structured_outputs=wanted)
    assert refused.value.param.startswith("structured_outputs")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"response_format": {"type": "json_object"}, "ignore_eos": True}, "ignore_eos cannot"),
        ({"response_format": {"type": "json_object"}, "structured_outputs": {}}, "only one of"),
        ({"response_format": {"type": "yaml"}}, "response_format.type must be"),
        ({"logit_bias": {"dog": 1}}, "'dog', which is not a token's id"),
        ({"logit_bias": {5000: 1}}, "token id 5000"),
        ({"logit_bias": {5: 101}}, "at most 100"),
        ({"logit_bias": dict.fromkeys(range(1025), 1)}, "limit is 1024"),
    ],
)
def test_other_mistakes_name_their_cause(loaded, fields, cause):
    with pytest.raises(InvalidValueError, match=cause):
        results(loaded("llama_3"), **fields)


def test_a_schema_that_is_too_long_deep_or_slow_is_refused_and_harms_nothing(loaded, monkeypatch):
    monkeypatch.setattr("sut_runtime.text.trials.TRIAL_SECONDS", 0.2)
    monkeypatch.setattr("sut_runtime.text.trials._idle", [])
    chain = {f"{n}": {"$ref": f"#/$defs/{n + 1}"} for n in range(5000)} | {"5000": {}}
    for schema, cause in (
        ({"title": "a" * MAX_GRAMMAR_SIZE}, f"limit is {MAX_GRAMMAR_SIZE}"),
        ({"$defs": chain, "$ref": "#/$defs/0"}, "nested too deeply"),
        (
            {"type": "object", "patternProperties": {f"^a{n}x": {} for n in range(8000)}},
            "over 0.2 s",
        ),
    ):
        with pytest.raises(TooLargeError, match=rf"structured_outputs\.json .*{cause}"):
            results(loaded("llama_3"), structured_outputs={"json": schema})
    assert texts(loaded("llama_3"), n=1, structured_outputs={"json": {"const": 1}}) == ["1"]


def test_a_grammar_that_fails_on_the_way_is_the_callers_error(loaded):
    endless = {"type": "object", "properties": {"a": {"$ref": "#/$defs/a"}}, "required": ["a"]}
    schema = {"$defs": {"a": endless}, "anyOf": [{"$ref": "#/$defs/a"}, {"const": 1}]}
    # On one line, as a tool's arguments are, the first branch forces a text that never ends.
    grammar = Grammar(f"start: {json_rule(schema, 'tools', 'tools', for_tool=True)}", "tools")
    request = GenerateRequest(prompt="a dog", n=4, seed=1, temperature=100)
    with pytest.raises(InvalidValueError, match=r"could not be followed to the end: .*Too many"):
        loaded("llama_3")._answer(Submission(request, grammar=grammar), stream=False)
