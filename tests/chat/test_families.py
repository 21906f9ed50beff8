"""Each language model's tokens, text and prompts, beside those of `transformers`."""

import json
import math
import shutil

import pytest
import tokenizers
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

import sut_runtime
from sut_runtime import SutError
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.checkpoints.weights import load_reference
from tests.families.tiny import add_stale_output_matrix, edit_json
from tests.tools import SMOLLM, hub_model

VARIANTS = ["llama_2", "llama_3", "qwen2", "qwen3"]
MIXTURES = ["granite", "mixtral", "qwen3_moe"]
TEXT = "The red dog  sees\n\tthe cät 🐈."
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": TEXT},
    {"role": "assistant", "content": "Yes."},
    {"role": "user", "content": "Where is it? "},
]
SMALL = {"dtype": "float32", "max_batch": 4, "cache_tokens": 4096}
GREEDY = {"temperature": 0, "details": True, "ignore_eos": True}


def their_tokenizer(folder):
    return transformers.PreTrainedTokenizerFast.from_pretrained(folder)


def assert_matches_transformers(result, folder, prompt_ids):
    assert [token["id"] for token in result["input_tokens"]] == prompt_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = [token["id"] for token in result["output_tokens"]]
    with torch.no_grad():
        logits = model(torch.tensor([prompt_ids + ids[:-1]]), logits_to_keep=len(ids)).logits
    log_probs = logits[0].log_softmax(dim=1)
    expected = log_probs[range(len(ids)), ids].tolist()
    assert [t["logprob"] for t in result["output_tokens"]] == pytest.approx(expected, abs=0.002)
    log_probs[:, list(open_folder(folder).spec.special_tokens.ends)] = -math.inf
    assert ids == log_probs.argmax(dim=1).tolist()


@pytest.mark.parametrize("backend", ["torch", "native", "triton"])
@pytest.mark.parametrize("variant", VARIANTS + MIXTURES)
def test_random_weights(chat_model, variant, backend):
    folder, slow = chat_model(variant), backend == "triton"  # under its interpreter
    text, sizes = "dog" if slow else TEXT, {"input_budget": 4 if slow else 16}
    model = sut_runtime.load(folder, backend=backend, **SMALL | sizes)
    (result,) = model.generate(text, max_tokens=2 if slow else 20, **GREEDY)["results"]
    assert_matches_transformers(result, folder, their_tokenizer(folder)(text).input_ids)


@pytest.mark.parametrize(
    ("variant", "backend"), [*((variant, "native") for variant in VARIANTS), ("qwen3", "torch")]
)
def test_past_2000_tokens(chat_model, variant, backend):
    folder, text = chat_model(variant), " ".join(f"dog {n} sees" for n in range(380))
    ids = their_tokenizer(folder)(text).input_ids
    assert 2000 < len(ids) < 4000
    model = sut_runtime.load(folder, backend=backend, **SMALL)
    assert_matches_transformers(
        model.generate(text, max_tokens=8, **GREEDY)["results"][0], folder, ids
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_chat_prompt_is_the_one_that_transformers_makes(chat_model, variant):
    folder = chat_model(variant)
    model, tokenizer = sut_runtime.load(folder, **SMALL), their_tokenizer(folder)
    for variables in ({}, {"thinking": False}):
        reply = model.chat(MESSAGES, chat_template_kwargs=variables, max_tokens=3, **GREEDY)
        theirs = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, **variables)
        assert_matches_transformers(reply["results"][0], folder, theirs["input_ids"])


@pytest.mark.parametrize("legacy", [False, True])
def test_llama_2s_space_after_a_special_token_follows_its_settings(chat_model, tmp_path, legacy):
    folder = shutil.copytree(chat_model("llama_2"), tmp_path / "llama")
    edit_json(folder / "tokenizer_config.json", tokenizer_class="LlamaTokenizer", legacy=legacy)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    theirs = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    ours = (
        open_folder(folder).load_tokenizer().chat_prompt(MESSAGES, {"add_generation_prompt": True})
    )
    assert ours.encoding.ids == theirs


@pytest.mark.parametrize("long", [False, True])
def test_real_weights(long):
    folder = hub_model(SMOLLM)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    listed = "".join(f"Room {n} has a red door.\n" for n in range(200 * long))
    messages = [
        {"role": "user", "content": f"{listed}Write a Python function that adds up a list."}
    ]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert (len(ids) > 2000) == long
    model = sut_runtime.load(folder, **SMALL)
    (result,) = model.chat(messages, max_tokens=10 if long else 40, **GREEDY)["results"]
    assert_matches_transformers(result, folder, ids)
    made = [token["id"] for token in result["output_tokens"]]
    assert result["text"] == tokenizer.decode(made, skip_special_tokens=True)
    assert long or "\n    " in result["text"]


def test_int8_stays_close_to_float32_on_real_weights():
    text = "The council voted on Tuesday to close the old bridge, which was built in 1931."
    folder, values = hub_model(SMOLLM), []
    for dtype in ("float32", "int8"):
        model = sut_runtime.load(folder, device="cpu", dtype=dtype, cache_tokens=256)
        (result,) = model.score(prompt="News: ", output=text)["results"]
        values.append(torch.tensor([token["logprob"] for token in result["output_tokens"]]))
    assert 0 < (values[0] - values[1]).abs().mean() < 0.12


@pytest.mark.parametrize("variant", ["llama_2", "qwen2"])
def test_whitespace_and_characters_of_several_tokens_survive(chat_model, variant):
    tokenizer = open_folder(chat_model(variant)).load_tokenizer()
    for text in (TEXT, "  two\r\n\n", " 🧑🏽‍🍳é", "dog"):
        encoding = tokenizer.encode(text, "target", continues=True)
        detokenizer, grown = tokenizer.detokenizer(continues=True), []
        for token_id in encoding.ids:
            detokenizer.push(token_id)
            grown.append(detokenizer.text)
        assert grown[-1] == text == "".join(text[start:end] for start, end in encoding.spans)
        assert all(text.startswith(part) for part in grown)


def test_any_of_its_end_tokens_ends_an_output(chat_model, tmp_path):
    folder = shutil.copytree(chat_model("qwen3"), tmp_path / "qwen3")
    (result,) = sut_runtime.load(folder).generate(TEXT, max_tokens=4, **GREEDY)["results"]
    first = result["output_tokens"][0]["id"]
    edit_json(folder / "generation_config.json", eos_token_id=[1, first])
    assert open_folder(folder).spec.special_tokens.ends == (0, 1, first, 2)
    (ended,) = sut_runtime.load(folder).generate(TEXT, temperature=0)["results"]
    assert (ended["text"], ended["finish_reason"]) == ("", "stop")


@pytest.mark.parametrize("variant", ["qwen3", "qwen3_moe"])
def test_macs_are_what_torch_counts(chat_model, variant):
    folder = open_folder(chat_model(variant))
    reply = sut_runtime.load(folder.path, **SMALL).generate(TEXT, max_tokens=6, **GREEDY)
    (result,), decoder = reply["results"], folder.spec.decoder
    prompt, output = ([t["id"] for t in result[side]] for side in ("input_tokens", "output_tokens"))
    reference, inputs = load_reference(folder), prompt + output[:-1]
    with FlopCounterMode(display=False) as counter:
        reference.logits(reference(None, torch.tensor([inputs])).decoder.states[len(prompt) - 1 :])
    hidden_keys = len(inputs) * (len(inputs) - 1) // 2  # which the reference multiplies and masks
    masked = hidden_keys * decoder.layers * 2 * decoder.block.self_attention.width
    assert reply["usage"]["macs"] == counter.get_total_flops() // 2 - masked
    assert reply["usage"]["input_tokens"] == len(prompt)


def test_the_older_form_of_a_config_gives_the_same_model(chat_model, tmp_path):
    folder = shutil.copytree(chat_model("llama_3"), tmp_path / "old")
    rope = json.loads((folder / "config.json").read_text())["rope_parameters"]
    theta = rope.pop("rope_theta")
    edit_json(folder / "config.json", rope_parameters=None, rope_scaling=rope, rope_theta=theta)
    assert open_folder(folder).spec == open_folder(chat_model("llama_3")).spec


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_type must be .* not 'yarn'"),
        ({"use_sliding_window": True}, "use_sliding_window must be False"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"architectures": ["Qwen2ForSequenceClassification"]}, "not one that generates"),
        ({"eos_token_id": 9999}, "the end token, 9999"),
        ({"vocab_size": 40}, "another model's tokenizer"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(chat_model, tmp_path, changes, cause):
    folder = shutil.copytree(chat_model("qwen2"), tmp_path / "odd")
    edit_json(folder / "config.json", **changes)
    with pytest.raises(SutError, match=cause):
        sut_runtime.load(folder)


def test_a_stale_output_matrix_beside_a_tied_embedding_is_not_used(chat_model, tmp_path):
    folder = shutil.copytree(chat_model("llama_3"), tmp_path / "model")
    add_stale_output_matrix(folder)
    stale, clean = (
        sut_runtime.load(path, **SMALL).generate(TEXT, max_tokens=4, **GREEDY)["results"]
        for path in (folder, chat_model("llama_3"))
    )
    assert stale == clean


@pytest.mark.parametrize("variant", ["llama_2", "qwen2"])
def test_an_added_token_past_the_vocabulary_is_text_unless_prompts_need_it(
    chat_model, tmp_path, variant
):
    folder = shutil.copytree(chat_model(variant), tmp_path / "model")
    clean = open_folder(folder).load_tokenizer()
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["<pad>"])
    tokenizer.enable_padding(pad_id=tokenizer.token_to_id("<pad>"), pad_token="<pad>")
    tokenizer.save(str(folder / "tokenizer.json"))
    edit_json(folder / "tokenizer_config.json", pad_token="<pad>")
    reply = sut_runtime.load(folder, **SMALL).generate("a <pad>", max_tokens=1, details=True)
    read = [token["id"] for token in reply["results"][0]["input_tokens"]]
    assert read == clean.with_start(clean.encode("a <pad>", "target")).ids
    for template in ("<pad>", "{{ pad_token }}"):
        edit_json(folder / "tokenizer_config.json", chat_template=template)
        with pytest.raises(SutError, match="another model's tokenizer"):
            open_folder(folder).load_tokenizer()
