"""Several translators in one server: choosing by language, pivoting, and what is listed."""

import pytest

from tests.families import tiny
from tests.server.running import serving

TEXT = "The red dog sees the cat."


@pytest.fixture(scope="module")
def polyglot(tiny_model, tmp_path_factory):
    italian = tiny.marian(tmp_path_factory.mktemp("models") / "it-en", "it", "en")
    with serving("en-de", italian, tiny_model("t5"), tiny_model("nllb")) as running:
        yield running


def test_the_models_list_their_families_and_languages(polyglot):
    models = {model["id"]: model for model in polyglot.http.get("/v1/models").json()["data"]}
    assert [model["family"] for model in models.values()] == ["sut", "marian", "t5", "m2m100"]
    assert [d["target"] for d in models["t5"]["directions"]] == ["de", "fr"]
    assert (models["t5"]["languages"], models["t5"]["halting_threshold"]) == (None, None)
    assert (models["nllb"]["directions"], len(models["nllb"]["languages"])) == ([], 6)


def test_exactly_the_listed_directions_translate(polyglot):
    listed = {entry["code"]: entry["targets"] for entry in polyglot.http.get("/languages").json()}
    assert (listed["fr"], "fr" in listed["it"], "fr" in listed["zh-Hant"]) == ([], True, True)
    for source, targets in listed.items():
        for target in listed:
            fields = {"text": "dog", "source": source, "target": target, "max_tokens": 2}
            status = polyglot.http.post("/v1/translate", json=fields).status_code
            assert status == (200 if target in targets else 400), (source, target)


@pytest.mark.parametrize(
    ("fields", "model", "source", "target"),
    [
        ({}, "en-de", "en", "de"),
        ({"target": "FR-ca"}, "t5", "en", "fr"),
        ({"model": "t5"}, "t5", "en", "de"),
        ({"source": "it"}, "it-en", "it", "en"),
        ({"source": "de-CH", "target": "zh-TW"}, "nllb", "de", "zh-Hant"),
    ],
)
def test_the_languages_choose_the_model(polyglot, fields, model, source, target):
    reply = polyglot.post("translate", text="dog", preset="fast", **fields)
    (result,) = reply["results"]
    assert (reply["model"], result["source"], result["target"]) == (model, source, target)
    assert (reply["halting_threshold"] is None) == (model != "en-de")
    assert "pivot" not in result


def test_a_pivot_is_two_translations_and_costs_both(polyglot):
    texts, budget = [f"<p>{TEXT}</p>", "dog"], {"max_tokens": 8, "format": "html", "details": True}
    first = polyglot.post("translate", text=texts, source="it", target="en", **budget)
    between = [result["text"] for result in first["results"]]
    second = polyglot.post("translate", text=between, source="en", target="de", **budget)
    before = [polyglot.metric("sut_macs_total", model=name) for name in ("it-en", "en-de")]
    with polyglot.stream("translate", text=texts, source="it", target="de", **budget) as events:
        *deltas, reply, _ = events
    after = [polyglot.metric("sut_macs_total", model=name) for name in ("it-en", "en-de")]

    assert (reply["pivot_model"], reply["model"]) == ("it-en", "en-de")
    for index, result in enumerate(reply["results"]):
        assert (result["source"], result["pivot"], result["target"]) == ("it", "en", "de")
        assert result["text"] == second["results"][index]["text"]
        assert result["text"] == "".join(d["delta"] for d in deltas if d["index"] == index)
        assert result["input_tokens"] == first["results"][index]["input_tokens"]
        assert first["results"][index]["warnings"][0] in result["warnings"]  # it was cut
    costs = [first["usage"]["macs"], second["usage"]["macs"]]
    assert [new - old for old, new in zip(before, after, strict=True)] == costs
    assert reply["usage"]["macs"] == sum(costs)
    polyglot.wait_until_idle()


def test_a_pivot_is_not_taken_for_a_named_model_or_for_scoring(polyglot):
    fields = {"text": "dog", "source": "it", "target": "de"}
    named = polyglot.http.post("/v1/translate", json=fields | {"model": "it-en"}).json()["error"]
    assert (named["param"], "there is it to en. " in named["message"]) == ("target", True)
    assert polyglot.http.post("/v1/score", json=fields | {"output": "Hund"}).status_code == 400


def test_libretranslate_pivots_and_refuses_another_script(polyglot):
    def post(**fields):
        return polyglot.http.post("/translate", json={"q": "dog", **fields}).json()

    assert post(source="it", target="de")["pivot"] == "en"
    assert post(source="zh", target="zh-CN") == {"translatedText": "dog"}
    assert "not supported" in post(source="en", target="sr-Latn")["error"]
    assert "cannot translate French (fr) into" in post(source="fr", target="de")["error"]
