"""A language model samples as its generation_config.json says, unless the request says else."""

import io
import shutil

import pytest

import sut_runtime
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.messages import Sampling
from sut_runtime.engine.options import EngineOptions
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.requests import GenerateRequest, TranslateRequest
from tests.chat.tiny import NEUTRAL_SAMPLING, OWN_SAMPLING
from tests.documents.fake import plan_job
from tests.families import tiny


def search_of(folder, request, *languages):
    model = ServedModel(open_folder(folder), EngineOptions())
    (sequence,) = plan_job(Leg(model, *languages), request).sequences
    return sequence.search


@pytest.mark.parametrize("given", [None, *OWN_SAMPLING])
def test_a_field_that_the_request_gives_wins_even_at_its_usual_value(chat_model, given):
    fields = dict.fromkeys(OWN_SAMPLING) | ({given: NEUTRAL_SAMPLING[given]} if given else {})
    search = search_of(chat_model("with_sampling"), GenerateRequest(prompt="a", **fields))
    for name, own in OWN_SAMPLING.items():
        assert (getattr(search, name) or 0) == (NEUTRAL_SAMPLING[name] if name == given else own)


def test_python_chats_with_the_models_defaults(chat_model):
    model = sut_runtime.load(chat_model("with_sampling"), cache_tokens=512, threads=1)

    def text(**fields):
        reply = model.chat([{"role": "user", "content": "Hi"}], seed=1, max_tokens=12, **fields)
        return reply["results"][0]["text"]

    assert text() == text(**OWN_SAMPLING) != text(**NEUTRAL_SAMPLING)


@pytest.mark.parametrize(
    ("command", "variant", "expected"),
    [
        ("generate", "with_sampling", OWN_SAMPLING),
        ("chat", "with_sampling", OWN_SAMPLING),
        ("chat", "qwen3", {"temperature": 0.7, "top_p": 0.9}),
    ],
)
def test_the_commands_sample_with_the_models_defaults(
    chat_model, run, monkeypatch, command, variant, expected
):
    folder, fields = chat_model(variant), {"seed": 1, "max_tokens": 24}
    model = sut_runtime.load(folder, threads=1)
    options = ["--seed", 1, "--max-tokens", 24, "--threads", 1]
    if command == "chat":
        reply = model.chat([{"role": "user", "content": "Hi"}], **fields, **expected)
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(b"Hi\n"))))
        written = run("chat", folder, *options)[1]
    else:
        reply = model.generate("Hi", **fields, **expected)
        written = run("generate", "Hi", "--model", folder, *options)[1].removeprefix("Hi")
    assert written == reply["results"][0]["text"] + "\n"


def test_a_default_that_cannot_be_used_is_named_and_the_others_hold(chat_model, tmp_path, caplog):
    folder = shutil.copytree(chat_model("with_sampling"), tmp_path / "model")
    tiny.edit_json(folder / "generation_config.json", top_p=7, min_p=0.05, top_k=None)
    assert set(open_folder(folder).family.sampling_defaults) == {
        "temperature",
        "repetition_penalty",
    }
    assert ("top_p must be" in caplog.text, "min_p must be" in caplog.text) == (True, True)


def test_a_translator_stays_greedy(tiny_model, tmp_path):
    folder = tiny.copy(tiny_model("marian"), tmp_path)
    tiny.edit_json(folder / "generation_config.json", do_sample=True, num_beams=4, **OWN_SAMPLING)
    assert search_of(folder, TranslateRequest(text="dog"), "en", "de") == Sampling(temperature=0)
