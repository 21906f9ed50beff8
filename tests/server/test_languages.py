"""Several translators in one server: choosing by language, pivoting, and what is listed."""

import json

import pytest

from tests.families import tiny
from tests.server.running import serving

TEXT = "The red dog sees the cat."
ITALIAN = "Il cane rosso vede il gatto che dorme sotto il tavolo della cucina."
POLISH = "Czerwony pies widzi kota, który śpi pod stołem w naszej kuchni."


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


@pytest.mark.parametrize("source", [None, "auto"])
def test_each_text_of_a_list_goes_to_a_model_that_reads_its_language(polyglot, source):
    texts, fields = [ITALIAN, f"{TEXT} {TEXT} {TEXT}", "Γεια"], {"target": "de", "max_tokens": 8}
    alone = [
        polyglot.post("translate", text=text, source=own, **fields)
        for text, own in zip(texts, ("it", "en"), strict=False)
    ]
    with polyglot.stream("translate", text=texts, source=source, **fields) as events:
        *deltas, reply, _ = events
    expected = [*(own["results"][0]["text"] for own in alone), "Γεια"]
    assert [result["text"] for result in reply["results"]] == expected
    assert ["".join(d["delta"] for d in deltas if d["index"] == at) for at in range(3)] == expected
    assert [result["source"] for result in reply["results"]] == ["it", "en", "el"]
    assert (reply["model"], reply["results"][0]["pivot"]) == ("en-de", "en")
    assert reply["usage"]["macs"] == sum(own["usage"]["macs"] for own in alone)


def test_one_long_foreign_text_does_not_outweigh_two_short_ones(polyglot):
    results = polyglot.post(
        "translate", text=["Good morning.", POLISH, "See you soon."], target="de"
    )
    assert [result["source"] for result in results["results"]] == ["en", "pl", "en"]


def test_a_copied_text_passes_both_legs_of_a_pivot(polyglot):
    reply = polyglot.post("translate", text=["Привет", ITALIAN], target="de", max_tokens=4)
    copied, translated = reply["results"]
    assert (copied["text"], translated["source"], translated["pivot"]) == ("Привет", "it", "en")
    assert [warning["code"] for warning in copied["warnings"]] == ["foreign_language"]


@pytest.mark.parametrize("source", [None, "auto"])
def test_every_route_refuses_a_language_that_no_model_reads_by_name(polyglot, source):
    fields = {"target": "de"} | ({"source": source} if source else {})
    upload = {"file": ("a.json", f'{{"the name of this key": "{POLISH}"}}')}
    responses = [
        polyglot.http.post("/v1/translate", json={"text": POLISH, **fields}),
        polyglot.http.post("/v1/translate", json={"text": [POLISH], "stream": True, **fields}),
        polyglot.http.post("/v1/score", json={"text": POLISH, "output": "Nein.", **fields}),
        polyglot.http.post("/v1/translate/file", data=fields, files=upload),
    ]
    if source:
        responses.append(polyglot.http.post("/translate", json={"q": POLISH, **fields}))
        responses.append(polyglot.http.post("/translate_file", data=fields, files=upload))
    for response in responses:
        assert (response.status_code, "Polish (pl)" in response.text) == (400, True), response.url


def test_a_score_and_a_file_take_the_model_of_their_detected_language(polyglot):
    reply = polyglot.post("score", text=ITALIAN, output="dog", source="auto", target="en")
    assert (reply["model"], reply["results"][0]["source"]) == ("it-en", "it")
    fields, upload = {"source": "auto", "max_tokens": "4"}, {"file": ("a.md", f"# {ITALIAN}")}
    response = polyglot.http.post("/v1/translate/file", data=fields, files=upload)
    assert json.loads(response.headers["x-sut-reply"])["source"] == "it"


def test_a_word_in_another_script_does_not_cost_libretranslates_caller_the_list(server):
    fields = {"q": ["Where is the station, my friend?", "Привет"], "source": "auto", "target": "de"}
    reply = server.http.post("/translate", json=fields).json()
    assert reply["translatedText"] == ["Wo ist der Bahnhof, mein Freund?", "Привет"]
    assert [[w["code"] for w in own] for own in reply["warnings"]] == [[], ["foreign_language"]]


def test_libretranslates_own_code_for_traditional_chinese_is_taken(polyglot):
    def translated(source, target):
        fields = {"q": "dog", "source": source, "target": target}
        return polyglot.http.post("/translate", json=fields).json()["translatedText"]

    assert translated("en", "zt") == translated("en", "zh-Hant")
    assert translated("zt", "en") == translated("zh-Hant", "en")
