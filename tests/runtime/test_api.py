"""`sut_runtime.load`, and the request handling that it shares with the server."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

import sut_runtime
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.messages import Output, Sequence, Update
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.text.tokenizer import Encoding
from sut_runtime.text.vocabulary import END_ID
from tests.conformance import SENTENCES
from tests.documents.fake import served

TOKENIZER = open_folder("stories").load_tokenizer()


@pytest.fixture(scope="module")
def translator(conformance_model):
    return sut_runtime.load(conformance_model, dtype="float32", device="cpu")


@pytest.fixture(scope="module")
def stories():
    return sut_runtime.load("stories", device="cpu")


def test_usage_adds_up(translator):
    sentence = SENTENCES[0]
    reply = translator.translate(sentence["source"], halting_threshold=0.1, details=True)
    usage, run = reply["usage"], sentence["runs"]["0.1"]
    assert usage["macs"] == usage["input_macs"] + usage["output_macs"] == run["macs"]
    assert usage["full_depth_macs"] == sentence["runs"]["1.0"]["macs"]
    assert usage["macs_per_token"] == run["macs"] / 8
    assert usage["mean_steps"] == sum(run["encoder_steps"] + run["decoder_steps"]) / 8
    spans = [(t["text"], t["start"], t["end"]) for t in reply["results"][0]["input_tokens"]]
    assert spans == [("A", 0, 1), (" fox", 1, 5), (".", 5, 6), ("</s>", None, None)]


def test_macs_equal_the_products_that_the_plain_backend_really_does(conformance_model):
    """Independent of the formula, with beams and max_steps. That backend folds the relative term
    into the keys, so it does two of self-attention's three products."""
    model = sut_runtime.load(conformance_model, backend="torch", device="cpu", threads=1)
    fields = {"halting_threshold": 1, "max_steps": 3, "beam_size": 2, "max_tokens": 2, "raw": True}
    with FlopCounterMode(display=False) as counter:
        usage = model.translate("A fox.", **fields)["usage"]
    keys_seen = 4 * 4 + 1 + 2 * 2  # four source tokens, then one hypothesis, then two
    uncounted = keys_seen + 1  # and torch mixes a single value without a matrix product
    assert usage["macs"] == counter.get_total_flops() // 2 + uncounted * 3 * 2 * 32


def test_a_prompts_positions_are_input_and_its_last_token_emits(stories):
    reply = stories.generate(
        "Once upon a time", max_tokens=3, min_tokens=3, max_steps=1, details=True
    )
    stack = open_folder("stories").config.shape.decoder
    a, d, k = stack.heads * stack.head_width, stack.width, stack.attention_top_k
    step = 2 * d * stack.ff_experts + k * 2 * d * (a + stack.ff_width) + 2 * d * a
    assert reply["usage"]["input_tokens"] == len(reply["results"][0]["input_tokens"]) == 4
    assert reply["usage"]["input_macs"] == 4 * step + k * 3 * a * (1 + 2 + 3 + 4)
    assert reply["usage"]["output_macs"] == 3 * (step + d * stack.vocab_size) + k * 3 * a * (
        5 + 6 + 7
    )


def test_scoring_an_output_gives_what_searching_for_it_gave(translator, stories):
    for model, search, given_input in (
        (translator, translator.translate, {"text": SENTENCES[7]["source"]}),
        (
            stories,
            lambda **f: stories.generate(temperature=0, max_tokens=6, **f),
            {"prompt": "Once upon a time"},
        ),
    ):
        found = search(**given_input, halting_threshold=0.5, details=True)
        scored = model.score(
            **given_input, output=found["results"][0]["text"], halting_threshold=0.5
        )
        assert scored["results"][0]["output_tokens"] == found["results"][0]["output_tokens"]
        assert scored["usage"] == found["usage"]


def test_n_best_is_ranked_and_costs_more_than_greedy(translator):
    text = SENTENCES[6]["source"]
    reply = translator.translate(text, beam_size=4, n_best=3)
    result = reply["results"][0]
    scores = [result["score"]] + [other["score"] for other in result["alternatives"]]
    assert scores == sorted(scores, reverse=True)
    assert len({result["text"], *(other["text"] for other in result["alternatives"])}) == 3
    assert reply["usage"]["output_macs"] > 3 * translator.translate(text)["usage"]["output_macs"]


@pytest.mark.parametrize("beam_size", [1, 3])
def test_length_bounds_count_the_end_token(translator, beam_size):
    def run(**fields):
        result = translator.translate(
            "A fox.", details=True, raw=True, beam_size=beam_size, **fields
        )["results"][0]
        return len(result["output_tokens"]), result["finish_reason"]

    assert run(max_tokens=2) == (2, "length")
    assert run(max_tokens=4, min_tokens=4) == (4, "stop")
    assert run(min_tokens=6)[0] >= 6


def test_a_seed_repeats_a_sample_in_any_company(stories):
    alone = stories.generate("One day", seed=7, max_tokens=30)["results"][0]
    assert stories.generate(["Tim", "One day"], seed=7, max_tokens=30)["results"][1] == alone
    assert stories.generate("One day", seed=8, max_tokens=30)["results"][0] != alone
    assert len({r["text"] for r in stories.generate(["One day"] * 4, max_tokens=30)["results"]}) > 1


def test_a_stop_string_ends_the_text_and_its_cost(stories):
    fields = {"seed": 1, "min_tokens": 0, "details": True}
    whole = stories.generate("Once upon a time", max_tokens=40, **fields)["results"][0]["text"]
    stop = whole[22:29]
    reply = stories.generate("Once upon a time", stop=[stop, "never"], **fields)
    assert reply["results"][0]["text"] == whole[: whole.index(stop)]
    assert reply["results"][0]["finish_reason"] == "stop"
    cut = stories.generate("Once upon a time", max_tokens=reply["usage"]["output_tokens"], **fields)
    assert cut["usage"] == reply["usage"]


@given(
    st.text("ab é😀", max_size=25),
    st.lists(st.text("ab é😀", min_size=1, max_size=3), max_size=2),
    st.integers(1, 4),
)
def test_streamed_text_only_grows_by_whole_characters_and_never_shows_a_stop(text, stops, chunk):
    ids = [*TOKENIZER.encode(text, "target").ids, END_ID]
    whole = " ".join(text.split())
    seq = SequenceOutput(
        served("stories"),
        Sequence(id=0, max_tokens=len(ids)),
        Encoding([], []),
        TOKENIZER.detokenizer(),
        stops,
    )
    seen = ""
    for start in range(0, len(ids), chunk):
        part = ids[start : start + chunk]
        seq.feed(
            Update(0, Output(part, [0.0] * len(part), [1] * len(part)), END_ID in part, [], 0, 0)
        )
        assert seq.text.startswith(seen)
        seen = seq.text
        if seq.done:
            break
    assert whole.startswith(seen)
    assert not any(stop in seen for stop in stops)
    assert seen == whole or any(whole.startswith(stop, len(seen)) for stop in stops)


def test_a_character_cut_by_the_length_limit_is_marked():
    assert TOKENIZER.decode(TOKENIZER.encode("a 😀", "target").ids[:-1]) == "a \ufffd"


def test_text_that_looks_like_a_special_token_stays_text(conformance_model):
    for tokenizer in (
        open_folder("en-de").load_tokenizer(),
        open_folder(conformance_model).load_tokenizer(),
    ):
        symbols = tokenizer.vocabularies["source"].symbols
        ids = tokenizer.encode("</s><pad> <s> <placeholder0>", "source").ids
        assert not {"</s>", "<pad>", "<s>", "<placeholder0>"} & {symbols[i] for i in ids}


def test_closing_a_stream_aborts_it(stories):
    stream = stories.generate("Once", stream=True, min_tokens=200, max_tokens=200)
    next(stream)
    assert stories._engines.engines["stories"].scheduler.load().cache_usage > 0
    stream.close()
    assert stories._engines.engines["stories"].scheduler.load().cache_usage == 0


def test_threads_share_a_model(translator):
    texts = [sentence["source"] for sentence in SENTENCES[:12]]
    with ThreadPoolExecutor(4) as pool:
        results = [reply["results"][0] for reply in pool.map(translator.translate, texts)]
    assert results == translator.translate(texts)["results"]


def test_nothing_to_translate_costs_nothing(translator):
    reply = translator.translate(["", " \n", "\u200b", "\ufeff"])
    assert [result["text"] for result in reply["results"]] == ["", " \n", "\u200b", "\ufeff"]
    assert reply["usage"]["macs"] == reply["usage"]["macs_per_token"] == 0
    assert translator.translate([])["results"] == []


def test_input_that_the_vocabulary_cannot_spell_gets_a_warning(translator):
    warnings = translator.translate("A 狐.", raw=True)["results"][0]["warnings"]
    assert [warning["code"] for warning in warnings] == ["unknown_token"]


def test_null_is_the_default_and_numpy_numbers_are_numbers(translator):
    nulls = dict.fromkeys(["beam_size", "details", "min_tokens", "raw", "format", "preset"])
    reply = translator.translate(
        "A fox.", halting_threshold=np.float32(0.5), max_steps=np.int64(6), **nulls
    )
    assert reply["usage"]["macs"] == SENTENCES[0]["runs"]["0.5"]["macs"]


def test_mistakes_raise_the_public_error(translator, conformance_model):
    with pytest.raises(sut_runtime.SutError, match="did you mean 'halting_threshold'"):
        translator.translate("A fox.", threshold=0.5)
    with pytest.raises(sut_runtime.SutError, match=r"text\[10\] must be a string, not null"):
        translator.translate(["A fox."] * 10 + [None])
    with pytest.raises(sut_runtime.SutError, match="output is required"):
        translator.score(text="A fox.")
    with pytest.raises(sut_runtime.SutError, match="generate"):
        translator.generate("A fox")
    with pytest.raises(sut_runtime.SutError, match="backend must be"):
        sut_runtime.load(conformance_model, backend="onnx")
    with pytest.raises(sut_runtime.SutError, match="--cache-tokens"):
        sut_runtime.load(conformance_model, cache_tokens=64).translate("A fox.", raw=True)


def test_the_servers_process_never_imports_torch():
    code = "import sys, sut_server.cli.main, sut_server.http.lifecycle"
    code += "; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_deadline_raises_and_leaves_the_model_usable():
    model = sut_runtime.load("stories", threads=1)
    with pytest.raises(sut_runtime.SutError, match="deadline_ms"):
        model.generate("Once", min_tokens=500, max_tokens=500, deadline_ms=0.01)
    assert model.generate("Once", min_tokens=2, max_tokens=2)["usage"]["output_tokens"] == 2
