"""Hugging Face folders in each form that they are published in, and broken ones."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import sut_runtime
from benchmarks.gpu_parts.shapes import SHAPES
from sut_kernels.placement import Placement
from sut_runtime import startup
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.options import EngineOptions
from tests.families import tiny
from tests.runtime.damage import assert_refused, damaged, is_refused, with_odd_value
from tests.server.command import refusal
from tests.tools import FUZZ_SCALE

SMALL = {"cache_tokens": 512, "max_batch": 2, "threads": 1}


def outcome(folder):
    return sut_runtime.load(folder, **SMALL).translate("red dog", max_tokens=5)["results"]


def resave(folder, form):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    tensors = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    (folder / "model.safetensors").unlink()
    if form == "shards":
        model.save_pretrained(folder, max_shard_size=30_000)
    elif form == "pickled shards":
        where = {name: f"part-{i % 2}.bin" for i, name in enumerate(tensors)}
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": where}))
        for file in set(where.values()):
            torch.save({n: t for n, t in tensors.items() if where[n] == file}, folder / file)
    else:
        zipped = form == "pickle"
        torch.save(tensors, folder / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    return folder


@pytest.mark.parametrize("form", ["shards", "pickle", "old pickle", "pickled shards"])
@pytest.mark.parametrize("variant", ["t5", "marian", "m2m100"])
def test_weights_in_any_form_give_the_same_translation(tiny_model, tmp_path, variant, form):
    folder = resave(tiny.copy(tiny_model(variant), tmp_path), form)
    assert outcome(folder) == outcome(tiny_model(variant))
    assert (len(open_folder(folder).weights_paths) > 1) == ("shards" in form)


@pytest.mark.parametrize("variant", ["t5", "marian", "marian_separate", "m2m100"])
def test_a_stale_output_matrix_beside_a_tied_embedding_is_not_used(tiny_model, tmp_path, variant):
    folder = tiny.copy(tiny_model(variant), tmp_path)
    tiny.add_stale_output_matrix(folder)
    assert outcome(folder) == outcome(tiny_model(variant))


@pytest.mark.parametrize("variant", ["t5", "marian", "m2m100"])
def test_a_tied_embedding_may_be_saved_as_the_output_matrix_alone(tiny_model, tmp_path, variant):
    path = tiny.copy(tiny_model(variant), tmp_path) / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    (shared,) = (name for name in tensors if name.endswith("shared.weight"))
    tensors["lm_head.weight"] = tensors.pop(shared)
    safetensors.torch.save_file(tensors, path)
    assert outcome(path.parent) == outcome(tiny_model(variant))


def test_a_pad_past_the_vocabulary_is_never_read_and_so_does_no_harm(tiny_model, tmp_path):
    folder = tiny.copy(tiny_model("marian"), tmp_path)
    tiny.edit_json(folder / "vocab.json", **{"<pad>": 9999})
    assert outcome(folder) == outcome(tiny_model("marian"))


@pytest.mark.parametrize("form", ["shards", "pickle", "old pickle"])
def test_cut_off_or_missing_weights_are_named(tiny_model, tmp_path, form):
    folder = resave(tiny.copy(tiny_model("t5"), tmp_path), form)
    last = open_folder(folder).weights_paths[-1]
    last.write_bytes(last.read_bytes()[:-300])
    assert_refused(folder, f"{last.name}: truncated")
    last.unlink()
    assert_refused(folder, last.name)


def test_a_pickle_that_names_code_is_not_run(tiny_model, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = resave(tiny.copy(tiny_model("t5"), tmp_path), "pickle")
    torch.save({"shared.weight": MakesAFolder()}, folder / "pytorch_model.bin")
    assert_refused(folder, "names other code")
    assert not (tmp_path / "ran").exists()


def test_a_clone_without_its_large_files_is_told_to_pull_them(tiny_model, tmp_path):
    folder = tiny.copy(tiny_model("t5"), tmp_path)
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert_refused(folder, "run git lfs pull")


def test_an_index_names_only_files_beside_it(tiny_model, tmp_path):
    folder = resave(tiny.copy(tiny_model("t5"), tmp_path), "shards")
    tiny.edit_json(
        folder / "model.safetensors.index.json", weight_map={"a": "../other.safetensors"}
    )
    assert_refused(folder, "not the name of a file beside it")


@pytest.mark.parametrize(
    ("variant", "changes", "complaint"),
    [
        ("t5", {"model_type": "bart"}, "model_type 'bart' is not supported; there is t5, marian"),
        ("t5", {"feed_forward_proj": "gated-mish"}, "feed_forward_proj must be 'relu'.*gated-mish"),
        ("t5", {"architectures": ["T5EncoderModel"]}, "T5EncoderModel' is not one that generates"),
        ("t5", {"quantization_config": {"bits": 4}}, "quantization_config is not supported"),
        ("t5", {"auto_map": {"AutoModel": "own.Model"}}, "code from the repository"),
        ("t5", {"d_ff": 41}, r"wi\.weight has shape \[40, 24\], not \[41, 24\]"),
        ("t5", {"num_layers": 1}, r"encoder\.block\.1\..* is not part of a model with this config"),
        ("t5", {"num_layers": 3}, r"encoder\.block\.2\..* is missing"),
        ("t5", {"tie_word_embeddings": False}, r"lm_head\.weight is missing"),
        ("t5", {"vocab_size": 50}, "another model's tokenizer"),
        ("t5", {"d_model": 10**9}, r"needs [\d.]+ GB of memory .* are free; use .*a smaller model"),
        ("marian", {"normalize_before": True}, "normalize_before must be False"),
        ("marian", {"activation_function": "mish"}, "activation_function must be 'relu'"),
        ("marian", {"eos_token_id": 9999}, "the end token, 9999, is not among"),
        ("m2m100", {"decoder_attention_heads": 5}, "not a multiple of decoder_attention_heads"),
    ],
)
def test_a_config_that_cannot_be_served_is_explained(
    tiny_model, tmp_path, variant, changes, complaint
):
    folder = tiny.copy(tiny_model(variant), tmp_path)
    tiny.edit_json(folder / "config.json", **changes)
    assert_refused(folder, complaint)


@pytest.mark.parametrize("share", [None, 0.5])
@pytest.mark.parametrize(
    ("variant", "name"),
    [
        ("t5", "spiece.model"),
        ("t5_1_1", "tokenizer.json"),
        *(
            ("marian", n)
            for n in ("source.spm", "target.spm", "vocab.json", "tokenizer_config.json")
        ),
        ("m2m100", "vocab.json"),
        ("m2m100", "sentencepiece.bpe.model"),
        ("nllb_pieces", "special_tokens_map.json"),
    ],
)
def test_a_missing_or_cut_off_tokenizer_file_is_named(tiny_model, tmp_path, variant, name, share):
    folder = tiny.copy(tiny_model(variant), tmp_path)
    content = (folder / name).read_bytes()
    (folder / name).unlink()
    if share is not None:
        (folder / name).write_bytes(content[: int(share * len(content))])
    assert_refused(folder, name)


def test_a_tokenizer_that_makes_its_library_panic_is_named(tiny_model, tmp_path):
    folder = tiny.copy(tiny_model("t5_1_1"), tmp_path)
    broken = {"type": "Precompiled", "precompiled_charsmap": 5}
    tiny.edit_json(folder / "tokenizer.json", normalizer=broken)
    assert_refused(folder, "tokenizer.json: not a tokenizer")


def test_a_tensor_with_nan_is_named(tiny_model, tmp_path):
    folder = tiny.copy(tiny_model("marian"), tmp_path)
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    tensors["model.decoder.layers.2.fc2.bias"][0] = torch.nan
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    assert_refused(folder, r"layers\.2\.fc2\.bias holds NaN")


def test_running_out_of_memory_while_loading_is_one_line(tiny_model, monkeypatch):
    monkeypatch.setattr(startup.Weights, "_copy", lambda *_: torch.empty(1 << 60))
    assert_refused(
        tiny_model("t5"), "of memory on cpu in .*, and it ran out .*; lower --cache-bytes"
    )


def test_on_a_gpu_the_default_cache_follows_the_free_memory():
    spec, placement = SHAPES["t5-base"], Placement("triton", torch.device("cuda"), "bfloat16")
    weights, token = startup._weight_bytes(spec, "bfloat16"), 12 * 2 * 768 * 2

    def tokens(spare, models=1, **given):
        free, specs = models * weights + spare, [SimpleNamespace(spec=spec, draft=None)] * models
        return 8 * startup._with_gpu_cache(EngineOptions(**given), specs, placement, free).pages(
            spec, "bfloat16"
        )

    assert tokens(100_000 * token) == 80_000
    assert tokens(100_000 * token, models=2) == 40_000
    assert tokens(10**12) == 256 * (512 + 512)  # a full batch
    assert tokens(0) == 8
    assert tokens(10**12, cache_tokens=64) == tokens(10**12, cache_bytes=64 * token) == 64


def test_a_containers_limit_bounds_the_free_memory(tmp_path):
    (tmp_path / "memory.max").write_text("max\n")
    assert startup._free_bytes(torch.device("cpu"), tmp_path) > 1e8
    (tmp_path / "memory.max").write_text("1000\n")
    assert startup._free_bytes(torch.device("cpu"), tmp_path) == 0


def test_the_cache_is_sized_in_bytes_and_held_in_16_bits_under_int8(tiny_model):
    def cache(**options):
        model = sut_runtime.load(tiny_model("t5"), backend="native", **options)
        engine = model._engines.engines["t5"]
        return engine.buffers.state.stacks["decoder"].cache.entries

    half, whole = (cache(cache_bytes=115_200, dtype=dtype) for dtype in ("int8", "float32"))
    assert (half.shape, whole.shape) == ((3, 320, 60), (3, 160, 60))
    assert half.nbytes == whole.nbytes == 115_200
    assert cache(cache_bytes=115_200, cache_tokens=64).shape[1] == 64
    with pytest.raises(sut_runtime.SutError, match="cache_bytes must be at least"):
        cache(cache_bytes=100)


def test_a_dense_translators_cache_takes_nine_bits_for_a_number_under_int8():
    spec, options = SHAPES["t5-base"], EngineOptions(cache_bytes=800 * 12 * 2 * 768 * 9 // 8)
    assert [8 * options.pages(spec, dtype) for dtype in ("int8", "float16")] == [800, 448]


@pytest.mark.parametrize("variant", ["t5_1_1", "marian_many", "nllb"])
def test_damage_anywhere_either_does_no_harm_or_gets_one_line(tiny_model, variant):
    original, outcomes = tiny_model(variant), []

    @settings(max_examples=60 * FUZZ_SCALE)
    @given(st.sampled_from(sorted(path.name for path in original.iterdir())), st.data())
    def check(name, data):
        with tempfile.TemporaryDirectory() as scratch:
            path = shutil.copytree(original, Path(scratch) / "model") / name
            if name.endswith(".json") and data.draw(st.booleans()):
                path.write_text(json.dumps(with_odd_value(json.loads(path.read_bytes()), data)))
            else:
                path.write_bytes(damaged(path.read_bytes(), data))
            outcomes.append(is_refused(lambda: outcome(path.parent)))

    check()
    assert sum(outcomes) > len(outcomes) / 4


def test_train_refuses_a_pretrained_model_by_name(tiny_model, tmp_path, run):
    (pairs := tmp_path / "pairs.tsv").write_text("a\tb\n")
    trained = refusal(
        run, "train", "--init", tiny_model("marian"), "--train", pairs, "--out", tmp_path / "o"
    )
    assert "a marian model can be served but not trained" in trained
    assert not (tmp_path / "o").exists()
