import deep_translator
import pytest
from deep_translator.exceptions import AuthorizationException
from libretranslatepy import LibreTranslateAPI

from tests.server.running import KEY

ENGLISH, GERMAN = "Where is the station?", "Wo ist der Bahnhof?"
FIELDS = {"q": ENGLISH, "source": "EN", "target": "de"}


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def test_libretranslatepy(strict_server):
    client = LibreTranslateAPI(strict_server.url, KEY)
    assert client.translate(ENGLISH, "en", "de") == GERMAN
    assert client.detect(GERMAN)[0]["language"] == "de"
    assert client.languages() == [
        {"code": "en", "name": "English", "targets": ["de"]},
        {"code": "de", "name": "German", "targets": []},
    ]


def test_deep_translator(strict_server):
    def client(key):
        return deep_translator.LibreTranslator(
            "auto", "de", key, custom_url=f"{strict_server.url}/"
        )

    assert client(KEY).translate_batch([ENGLISH, GERMAN]) == [GERMAN, GERMAN]
    with pytest.raises(AuthorizationException):
        client("wrong").translate(ENGLISH)


@pytest.mark.parametrize("way", ["json", "data", "params", "files"])
def test_fields_come_as_json_a_form_or_a_query(server, way):
    fields = FIELDS | {
        "alternatives": "0",
        "halting_threshold": "0.9",
        "api_key": "any",
        "odd": "1",
    }
    sent = {name: (None, value) for name, value in fields.items()} if way == "files" else fields
    assert server.http.post("/translate", **{way: sent}).json() == {"translatedText": GERMAN}


def test_a_list_gets_lists(server):
    fields = FIELDS | {"q": [ENGLISH, "Ich bin müde.", "42"], "source": "auto", "alternatives": 2}
    reply = server.http.post("/translate", data=fields).json()
    assert reply["translatedText"] == [GERMAN, "Ich bin müde.", "42"]
    assert [found["language"] for found in reply["detectedLanguage"][:2]] == ["en", "de"]
    assert 50 < reply["detectedLanguage"][0]["confidence"] <= 100
    assert [len(others) for others in reply["alternatives"]] == [2, 0, 0]
    assert GERMAN not in reply["alternatives"][0]


def test_html_as_mastodon_sends_it_is_detected_by_its_text(server):
    page = '<p class="der die das und ist nicht">{}</p>'
    fields = {"q": [page.format(ENGLISH)], "source": "auto", "target": "de", "api_key": None}
    reply = server.http.post("/translate", json=fields | {"format": "html"}).json()
    assert reply["translatedText"] == [page.format(GERMAN)]


def test_the_budget_reaches_the_model(server):
    before = server.metric("sut_halting_threshold_bucket", model="en-de", le="0.0")
    server.http.post("/translate", data=FIELDS | {"halting_threshold": "0"})
    assert server.metric("sut_halting_threshold_bucket", model="en-de", le="0.0") == before + 1


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"q": ""}, "q is empty"),
        ({"q": "Où est la gare, s'il vous plaît ?", "source": "auto"}, "French (fr)"),
        ({"source": None}, "source"),
        ({"source": "de", "target": "en"}, "cannot translate German (de) into English (en)"),
        ({"target": "zz"}, "'zz' is not supported"),
        ({"format": "pdf"}, "format"),
        ({"alternatives": "many"}, "alternatives"),
        ({"alternatives": 40}, "--max-beam-size"),
        ({"q": "a" * 500_001}, "--max-characters"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_are_400_in_its_own_shape(server, change, complaint):
    response = server.http.post("/translate", json=FIELDS | change)
    assert response.status_code == 400
    assert complaint in response.json()["error"]


def test_frontend_settings_follow_the_server(server, strict_server):
    own, strict = (each.http.get("/frontend/settings").json() for each in (server, strict_server))
    assert (own["keyRequired"], strict["keyRequired"], strict["charLimit"]) == (False, True, 5000)
    assert own["language"]["target"] == {"code": "de", "name": "German"}


def test_a_lone_word_is_taken_for_a_language_that_is_served(server):
    fields = FIELDS | {"q": ["lol", "Status", "Okay"], "source": "auto"}
    reply = server.http.post("/translate", json=fields).json()
    assert [found["language"] for found in reply["detectedLanguage"]] == ["en"] * 3
    assert "/suggest" in server.http.post("/suggest").json()["error"]
