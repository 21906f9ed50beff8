"""What becomes of a request whose source language is stated, left out or detected."""

import io

import docx
import pytest

import sut_runtime
from sut_runtime.errors import InvalidValueError

ENGLISH, TRANSLATED = "Where is the station?", "Wo ist der Bahnhof?"
GERMAN = "Der Ausschuss hat den Haushalt am Dienstag nach einer langen Debatte angenommen."
FRENCH = "La commission a approuvé le budget mardi, après un débat qui a duré toute la nuit."
ENGLISH_MARKUP = "this is not what you would have wanted from the people who were there with them"


@pytest.fixture(scope="module")
def model():
    return sut_runtime.load("en-de", threads=1)


def codes(result):
    return [
        w["code"] for w in result["warnings"] if w["code"] in ("wrong_source", "foreign_language")
    ]


@pytest.mark.parametrize(
    "text",
    [
        GERMAN,
        [GERMAN, "OK"],
        ["Datei öffnen", "Änderungen speichern", "Bitte melde dich erneut an"],
    ],
)
def test_a_request_in_a_language_that_no_model_reads_is_refused_by_name(model, text):
    with pytest.raises(InvalidValueError, match=r"^the text is in German \(de\)") as error:
        model.translate(text)
    assert error.value.param == "source"


@pytest.mark.parametrize("source", [None, "auto"])
@pytest.mark.parametrize("text", ["Привет", "Bonjour", "Je ne sais pas.", "42", "", [], "你好"])
def test_short_text_is_never_refused(model, text, source):
    results = model.translate(text, source=source, target="de")["results"]
    assert len(results) == (0 if text == [] else 1)


@pytest.mark.parametrize("source", [None, "auto"])
def test_a_stray_foreign_text_is_copied_with_a_warning(model, source):
    texts = [ENGLISH, FRENCH, *[ENGLISH] * 5, "Привет"]
    first, french, *_, russian = model.translate(texts, source=source, n_best=2, beam_size=2)[
        "results"
    ]
    assert (first["text"], codes(first)) == (TRANSLATED, [])
    assert (french["text"], french["alternatives"], russian["text"]) == (FRENCH, [], "Привет")
    assert codes(french) == codes(russian) == ["foreign_language"]
    assert "French (fr)" in french["warnings"][0]["message"]


def test_a_stated_source_is_obeyed_with_a_warning_if_it_is_plainly_wrong(model):
    right, wrong = model.translate([ENGLISH, FRENCH], source="en")["results"]
    assert (codes(right), codes(wrong), wrong["source"]) == ([], ["wrong_source"], "en")
    assert wrong["text"] != FRENCH


def test_raw_text_and_tasks_are_not_checked(model):
    (result,) = model.translate(FRENCH, raw=True, max_tokens=4)["results"]
    assert (result["source"], codes(result)) == ("en", [])
    logic = sut_runtime.load("logic", threads=1)
    assert codes(logic.translate(FRENCH, max_tokens=2)["results"][0]) == []
    with pytest.raises(InvalidValueError, match="takes no source"):
        logic.translate("a", source="auto")


@pytest.mark.parametrize(("text", "target"), [(GERMAN, "de"), (ENGLISH, "en")])
def test_with_auto_a_text_in_the_target_language_comes_back_as_it_is(model, text, target):
    *deltas, reply = model.translate(text, source="AUTO", target=target, stream=True)
    (result,) = reply["results"]
    assert (result["text"], result["source"], result["warnings"]) == (text, target, [])
    assert deltas == [{"index": 0, "delta": text}]
    assert (result["source_confidence"] > 0.9, reply["usage"]["macs"]) == (True, 0)


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("a.txt", "```\n{markup}\n```\n{text}"),
        ("a.html", "<style>/* {markup} */</style><p class='{markup}'>{text}</p>"),
        ("a.md", "    {markup}\n\n{text}\n"),
        ("a.json", '{{"{markup}": "{text}"}}'),
        ("a.po", '# {markup}\nmsgid "{text}"\nmsgstr ""\n\nmsgid "{markup}"\nmsgstr "{markup}"\n'),
        ("a.vtt", "WEBVTT\n\nNOTE {markup}\n\n00:01.000 --> 00:02.000\n{text}\n"),
    ],
)
def test_the_language_is_that_of_the_text_for_people_and_not_of_the_markup(model, name, template):
    french = template.format(markup=ENGLISH_MARKUP * 3, text=FRENCH).encode()
    with pytest.raises(InvalidValueError, match="French"):
        model.translate_file(french, name)
    english = template.format(markup=FRENCH * 3, text=ENGLISH).encode()
    assert TRANSLATED.encode() in model.translate_file(english, name, source="auto")["content"]


def test_a_word_file_in_the_target_language_keeps_its_text(model):
    document, file = docx.Document(), io.BytesIO()
    document.add_paragraph(GERMAN)
    document.save(file)
    reply = model.translate_file(file.getvalue(), "a.docx", source="auto", target="de")
    assert [p.text for p in docx.Document(io.BytesIO(reply["content"])).paragraphs] == [GERMAN]
