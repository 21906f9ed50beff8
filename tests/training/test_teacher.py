"""The guards of `sut distill`, on tiny teachers whose output the tests set."""

import json

import pytest
import safetensors.torch
import torch

from sut_runtime.errors import SutError
from sut_runtime.training.teacher import Teacher, TeacherOptions
from tests.families import tiny


def teacher(folder, source="en", target="de", **options):
    chosen = TeacherOptions(name=str(folder), source=source, target=target, **options)
    return Teacher(chosen, torch.device("cpu"))


@pytest.fixture
def marian(tiny_model, tmp_path):
    """Makes a Marian model that likes the given tokens, and searches as `generation` says."""

    def make(likes, **generation):
        folder = tiny.copy(tiny_model("marian"), tmp_path)
        ids = json.loads((folder / "vocab.json").read_text())
        tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
        for token, bias in ({"<unk>": -100, "<pad>": -100} | likes).items():
            tensors["final_logits_bias"][0, ids[token]] = bias
        safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        tiny.edit_json(folder / "generation_config.json", forced_eos_token_id=0, **generation)
        return folder

    return make


@pytest.mark.parametrize("beam_size", [1, 2])
def test_output_that_ends_only_because_it_is_forced_to_is_left_out(marian, beam_size):
    endless = marian({"</s>": -100}, no_repeat_ngram_size=1)  # so it is not left out as a loop
    assert teacher(endless, beam_size=beam_size).translate(["red dog"], 1) == [None]


@pytest.mark.parametrize(
    ("length", "sentence", "kept"),
    [(3, "red dog", "xxx"), (9, "red dog", None), (9, "red xxxxxxxx", "x" * 9)],
    ids=["no loop", "a loop", "the source's loop"],
)
def test_output_that_loops_is_left_out_unless_its_source_does(marian, length, sentence, kept):
    folder = marian({"</s>": 100, "x": 50}, min_new_tokens=length)
    assert teacher(folder).translate([sentence], 1) == [kept]


def test_a_teacher_is_not_run_past_its_last_position(marian):
    sentences = ["x" * 100, "x" * 150]  # it has 128 positions
    assert teacher(marian({"</s>": -100})).translate(sentences, 2) == [None, None]


@pytest.mark.parametrize(
    ("variant", "options", "complaint"),
    [
        ("marian", {"target": "fr"}, "translates into de, .* cannot do en to fr"),
        ("marian", {"target": "fr", "prefix": ""}, "translates into de"),
        ("marian", {"source": "de", "target": "en"}, "translates from en"),
        ("marian", {"target_token": "x"}, "takes no --target-token"),
        ("marian", {"source_code": "en"}, "takes no --source-code"),
        ("marian_many", {}, "into cmn_Hant, fra, por, not de"),
        ("marian_many", {"source": "it", "target": "fr"}, "translates from en"),
        ("madlad", {"target": "it"}, "not it"),
        ("t5", {"target": "it"}, "not en_to_it"),
        ("m2m100", {}, "give --source-code and --target-token"),
        ("m2m100", {"source_code": "en", "target_token": "de"}, "for de, give __de__"),
        ("m2m100", {"source_code": "en", "target_token": "x"}, "for de, give __de__"),
        ("m2m100", {"source_code": "eng_Latn", "target_token": "__de__"}, "for en, give en"),
        ("nllb", {"source_code": "eng_Latn", "target_token": "x"}, "for de, give deu_Latn"),
        ("nllb", {"source_code": "en", "target_token": "deu_Latn"}, "for en, give eng_Latn"),
        ("nllb", {"source_code": "eng_Latn", "target_token": "x", "target": "it"}, "it has .*deu_"),
    ],
)
def test_languages_that_a_teacher_lacks_are_refused(tiny_model, variant, options, complaint):
    with pytest.raises(SutError, match=complaint):
        teacher(tiny_model(variant), **options)


def first_tokens(chosen, monkeypatch):
    """The first token of the source and of the output, when `chosen` translates."""
    generate, seen = chosen._model.generate, []

    def recording(**arguments):
        outputs = generate(**arguments)
        seen.extend([arguments["input_ids"][0, 0].item(), outputs[0, 1].item()])
        return outputs

    monkeypatch.setattr(chosen._model, "generate", recording)
    chosen.translate(["red dog"], 1)
    return chosen._tokenizer.convert_ids_to_tokens(seen)


@pytest.mark.parametrize(
    ("variant", "code", "tokens"),
    [("m2m100", "de", ["__de__", "__en__"]), ("nllb", "deu_Latn", ["deu_Latn", "eng_Latn"])],
)
def test_a_multilingual_teacher_is_told_both_languages(
    tiny_model, monkeypatch, caplog, variant, code, tokens
):
    options = {"source_code": code, "target_token": tokens[1]}
    chosen = teacher(tiny_model(variant), "de", "en", **options)
    assert first_tokens(chosen, monkeypatch) == tokens
    assert "does not look like" not in caplog.text
    teacher(tiny_model(variant), "de", "fr", **options)
    assert f"--target-token {tokens[1]} does not look like fr" in caplog.text


def test_the_language_token_is_no_part_of_a_translation(tiny_model, monkeypatch):
    chosen = teacher(tiny_model("m2m100"), source_code="en", target_token="__de__")
    ids = chosen._tokenizer.convert_tokens_to_ids(["</s>", "__de__", "x", "</s>"])
    monkeypatch.setattr(chosen._model, "generate", lambda **_: torch.tensor([ids]))
    assert chosen.translate(["red dog"], 1) == ["x"]


def test_a_marian_teacher_with_several_targets_is_told_which(tiny_model, monkeypatch):
    chosen = teacher(tiny_model("marian_many"), "en-GB", "pt")
    assert first_tokens(chosen, monkeypatch)[0] == ">>por<<"


def test_a_source_that_may_be_in_the_teachers_group_gets_a_warning(tmp_path, caplog):
    teacher(tiny.marian(tmp_path, "roa", "eng"), "fr", "en")
    assert "cannot check that fr is among the teacher's roa" in caplog.text
