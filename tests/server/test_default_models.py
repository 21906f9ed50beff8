"""`sut serve` with no model named: with the real default, and with a hub that is down."""

import re
import socket

import pytest

from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.checkpoints.hub import FetchError
from sut_runtime.checkpoints.recommended import CASCADE_DOWNLOADS
from sut_server.service import models
from sut_server.settings import Settings
from tests.server.running import serving
from tests.tools import hub_model

UNNAMED = {"SUT_MODELS": ""}  # or `serving` would name the bundled SUTs


@pytest.fixture(scope="module")
def default():
    for name in CASCADE_DOWNLOADS:
        hub_model(name)
    with serving(**UNNAMED) as running:
        yield running


@pytest.fixture(scope="module")
def stranded(tmp_path_factory):
    """Its cache is empty, and its hub is a port that refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HUB_CACHE": str(tmp_path_factory.mktemp("cache")),
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "*",
        }
        with serving(**UNNAMED, **hub) as running:
            yield running


def translated(server, text, **fields):
    return server.post("translate", text=text, **fields)["results"][0]["text"]


def listed(server):
    return {m["id"]: m["demonstration"] for m in server.http.get("/v1/models").json()["data"]}


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("Hello world", "Hallo"),
        ("Save changes", "Änderungen speichern"),
        ("We will ship it tomorrow.", "morgen versenden"),
    ],
)
def test_the_default_writes_what_t5_base_writes(default, text, word):
    reply = default.post("translate", text=text)
    assert (reply["model"], reply["halting_threshold"]) == ("en-de-cascade", 1)
    assert reply["results"][0]["text"] == translated(default, text, model="t5-base")
    assert word in reply["results"][0]["text"]
    assert "Schiff" not in reply["results"][0]["text"]


def test_the_default_gives_a_glossarys_term_its_own_article(default):
    assert translated(default, "The car is red.", glossary={"car": "Wagen"}) == "Der Wagen ist rot."


def test_the_default_has_french_and_romanian_and_still_writes_stories(default):
    assert "gare" in translated(default, "Where is the train station?", target="fr")
    assert "Unde" in translated(default, "Where is the train station?", target="ro")
    assert default.post("generate", prompt="Once", max_tokens=1)["model"] == "stories"
    assert listed(default) == {
        "en-de-cascade": False,
        "t5-base": False,
        "en-de": True,
        "stories": True,
    }


def test_each_of_the_defaults_models_is_loaded_once(default):
    loaded = re.findall(r"(\S+): \w+ backend", default.log)
    assert sorted(loaded) == ["en-de", "en-de-cascade/t5-small", "stories", "t5-base"]


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"target": "fr"}, "serve google-t5/t5-base;"),
        ({"source": "de", "target": "en"}, "serve Helsinki-NLP/opus-mt-de-en if"),
        ({"target": "pt-BR"}, "opus-mt-en-pt if Hugging Face has it, or else facebook/m2m100_418M"),
    ],
)
def test_a_refused_direction_names_a_model_that_would_serve_it(server, fields, advice):
    refusal = server.http.post("/v1/translate", json={"text": "Go.", **fields})
    assert (refusal.status_code, advice in refusal.json()["error"]["message"]) == (400, True)


def test_a_refusal_names_a_model_that_is_already_served(default):
    fields = {"text": "Go.", "model": "en-de-cascade", "target": "fr"}
    assert "'t5-base' has this" in default.http.post("/v1/translate", json=fields).text


def test_with_no_hub_the_demonstrations_answer_by_name(stranded):
    assert listed(stranded) == {"en-de": True, "stories": True}
    assert translated(stranded, "I am tired.", model="en-de") == "Ich bin müde."
    assert stranded.post("generate", prompt="Once", max_tokens=1)["model"] == "stories"
    assert "could not be downloaded" in stranded.log


@pytest.mark.parametrize(
    ("route", "request_"),
    [
        ("/v1/translate", {"json": {"text": "Go."}}),
        ("/v1/translate", {"json": {"text": "Go.", "source": "en", "target": "de"}}),
        ("/v1/translate/file", {"files": {"file": ("a.md", b"Go.")}}),
        ("/v1/score", {"json": {"text": "Go.", "output": "Geh."}}),
    ],
)
def test_with_no_hub_a_translation_is_told_the_cause_and_both_ways_on(stranded, route, request_):
    refusal = stranded.http.post(route, **request_)
    assert refusal.status_code == 404
    for part in ("t5-base", "Connection refused", "network", "sut pull", '"model": "en-de"'):
        assert part in refusal.json()["error"]["message"]


def test_with_no_hub_libretranslates_routes_never_use_a_demonstration(stranded):
    assert stranded.http.get("/languages").json() == []
    refusal = stranded.http.post("/translate", json={"q": "Go.", "source": "en", "target": "de"})
    assert all(part in refusal.json()["error"] for part in ("Connection refused", "sut pull"))


@pytest.mark.parametrize(("source", "target"), [("de", "en"), ("en", "it")])
def test_libretranslates_refusal_names_a_model_too(server, source, target):
    refusal = server.http.post("/translate", json={"q": "Go.", "source": source, "target": target})
    assert f"opus-mt-{source}-{target}" in refusal.json()["error"]


def test_only_a_default_translator_may_fail_and_only_until_it_has_worked(monkeypatch, tiny_model):
    hub_is_up = False

    def open_model(model, name):
        if model in ("en-de", "stories"):
            return open_folder(model)
        if not hub_is_up:
            raise FetchError("no hub", "403 for url 'https://ann:secret@mirror.example/a'")
        return open_folder(tiny_model("t5"), model.rpartition("/")[2])

    monkeypatch.setattr(models, "open_model", open_model)
    without = models.Models(Settings())
    assert "403 for url …" in without.models[0].default_failure
    with pytest.raises(FetchError):
        models.Models(Settings(models=Settings().models))
    hub_is_up = True
    whole = models.Models(Settings(), without)
    assert (without.languages, whole.languages["en"]) == ({}, ["de", "fr"])
    hub_is_up = False
    with pytest.raises(FetchError):
        models.Models(Settings(), whole)
