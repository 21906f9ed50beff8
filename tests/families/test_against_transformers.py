"""Each family's tokens and log-probabilities, on every backend, beside those of `transformers`."""

import pytest
import sentencepiece
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

import sut_runtime
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.checkpoints.weights import load_reference
from tests.families.oracle import assert_matches_transformers
from tests.tools import hub_model

TEXT = "The red dog sees the cat. Where is it?"
TARGETS = {"madlad": "fr-CA", "marian_many": "zh-Hant", "t5_1_1": "fr"}
VARIANTS = ["t5", "t5_1_1", "madlad", "marian", "marian_many", "marian_separate"]
VARIANTS += ["m2m100", "nllb", "nllb_pieces"]
SMALL = {"dtype": "float32", "max_batch": 4, "cache_tokens": 512, "input_budget": 16}


def their_ids(variant, folder, text):
    """The source's ids, and those that the output is made to start with."""
    if variant == "madlad":  # T5Tokenizer takes the original's special ids for granted
        processor = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))
        return processor.encode(f"<2fr_CA> {text}", add_eos=True), []
    if variant.startswith(("m2m100", "nllb")):
        source, target = ("en", "__de__") if variant == "m2m100" else ("eng_Latn", "deu_Latn")
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, src_lang=source)
        return tokenizer(text).input_ids, tokenizer.convert_tokens_to_ids([target])
    prefixes = {"t5": "translate English to German: ", "t5_1_1": "translate English to French: "}
    prefix = (prefixes | {"marian_many": ">>cmn_Hant<< "}).get(variant, "")
    return transformers.AutoTokenizer.from_pretrained(folder)(prefix + text).input_ids, []


@pytest.mark.parametrize("backend", ["torch", "native", "triton"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_random_weights(tiny_model, variant, backend):
    folder, slow = tiny_model(variant), backend == "triton"  # under its interpreter
    text, fields = "dog" if slow else TEXT, {"raw": True, "details": True}
    model = sut_runtime.load(folder, backend=backend, **SMALL)
    target = TARGETS.get(variant, "de")
    reply = model.translate(
        text, source="en", target=target, max_tokens=3 if slow else 20, **fields
    )
    # `transformers` 5 finds NLLB's languages only in a tokenizer.json.
    expected = their_ids(variant, tiny_model(variant.removesuffix("_pieces")), text)
    assert_matches_transformers(reply["results"][0], folder, *expected)


@pytest.mark.parametrize("backend", ["torch", "native"])
@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_real_weights(name, backend):
    folder = hub_model(name)
    texts = ["The committee approved the budget on Tuesday, after a long debate.", "Thank you!"]
    model = sut_runtime.load(folder, backend=backend, **SMALL)
    results = model.translate(texts, raw=True, details=True)["results"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for text, result in zip(texts, results, strict=True):
        assert_matches_transformers(result, folder, their_ids("t5", folder, text)[0])
        ids = [token["id"] for token in result["output_tokens"]]
        assert result["text"] == tokenizer.decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize("variant", ["t5_1_1", "marian_separate", "nllb"])
def test_a_scored_output_is_split_as_transformers_splits_it(tiny_model, variant):
    folder, output = tiny_model(variant), "rot Hund sieht Katze"
    fields = {"text": TEXT, "output": output, "target": TARGETS.get(variant, "de")}
    (result,) = sut_runtime.load(folder, **SMALL).score(**fields)["results"]
    source, forced = their_ids(variant, folder, TEXT)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, tgt_lang="deu_Latn")
    labels = tokenizer(text_target=output).input_ids
    assert forced + [token["id"] for token in result["output_tokens"]] == labels
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).requires_grad_(False)
    logits = model(torch.tensor([source]), labels=torch.tensor([labels])).logits[0]
    expected = logits.log_softmax(dim=1)[range(len(labels)), labels][len(forced) :]
    assert result["logprob"] == pytest.approx(expected.sum().item(), abs=0.002)


@pytest.mark.parametrize("variant", ["t5", "t5_1_1", "marian", "nllb"])
def test_macs_are_what_torch_counts(tiny_model, variant):
    folder = open_folder(tiny_model(variant))
    model = sut_runtime.load(folder.path, **SMALL)
    reply = model.translate(TEXT, target="de", raw=True, details=True, max_tokens=6, min_tokens=6)
    (result,), usage, spec = reply["results"], reply["usage"], folder.spec
    source, output = ([t["id"] for t in result[side]] for side in ("input_tokens", "output_tokens"))
    forced = their_ids(variant, folder.path, TEXT)[1]
    inputs = [spec.special_tokens.start, *forced, *output[:-1]]
    reference = load_reference(folder)
    with FlopCounterMode(display=False) as counter:
        states = reference(torch.tensor([source]), torch.tensor([inputs])).decoder.states
        reference.logits(states[len(forced) :])
    # The reference also multiplies the keys that a position cannot see, and masks them afterwards.
    hidden_keys = len(inputs) * (len(inputs) - 1) // 2
    masked = hidden_keys * spec.decoder.layers * 2 * spec.decoder.block.self_attention.width
    assert usage["macs"] == usage["full_depth_macs"] == counter.get_total_flops() // 2 - masked
    assert (usage["input_tokens"], usage["output_tokens"]) == (len(source), 6)


def test_a_beam_after_a_forced_language_token_costs_and_scores_as_its_tokens_do(tiny_model):
    model = sut_runtime.load(tiny_model("nllb"), **SMALL)
    fields = {"target": "de", "raw": True, "details": True, "max_tokens": 2, "min_tokens": 2}
    greedy, beam = (model.translate(TEXT, beam_size=size, **fields) for size in (1, 3))
    first = model.translate(TEXT, **fields | {"max_tokens": 1, "min_tokens": 1})["usage"]
    second = greedy["usage"]["output_macs"] - first["output_macs"]
    assert beam["usage"]["output_macs"] == first["output_macs"] + 3 * second
    assert beam["results"][0]["logprob"] >= greedy["results"][0]["logprob"] - 1e-5
