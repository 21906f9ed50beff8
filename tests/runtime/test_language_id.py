"""Text is called foreign only when it plainly is, and English is recognised with no identifier."""

import functools

import pytest

from sut_runtime.text import language_id
from sut_runtime.text.language_id import detect_language, foreign_language

ENGLISH = "The committee approved the budget on Tuesday, after a debate that lasted all night. "
GERMAN = "Der Ausschuss hat den Haushalt am Dienstag nach einer langen Debatte angenommen. "
FRENCH = "La commission a approuvé le budget mardi, après un débat qui a duré toute la nuit. "


@pytest.mark.parametrize(
    ("words", "expected", "found"),
    [
        (GERMAN, "en", "de"),
        (GERMAN.upper(), "en-GB", "de"),
        (GERMAN * 100, "en", "de"),
        (FRENCH, "deu_Latn", "fr"),
        (ENGLISH, "de", "en"),
        (ENGLISH, "ru", "en"),
        ("Привет", "en", "ru"),
        ("委员会星期二批准了预算。", "en", "zh"),
        ("Ich habe gestern The Lord of the Rings gelesen und fand es wirklich sehr gut, "
         "obwohl es mir am Ende doch ein wenig zu lang wurde.", "en", "de"),
    ],
)  # fmt: skip
def test_plainly_foreign_words_are_named(words, expected, found):
    assert foreign_language(words, expected) == found


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", "en"),
        ("42 + 7", "en"),
        ("π", "en"),
        ("We saw $962,080.5 $326,574.5 $680,456.5 $374,500.5 $407,520.5 go. " * 4, "en"),
        ("Guten Morgen", "en"),
        ("Café au lait", "en"),
        ("Tom ate a banana.", "en"),
        ("Daniel Gabriel Fahrenheit was born in 1686 in Danzig.", "en"),
        ("José María Aznar, Jean-Claude Juncker, Ursula von Hohenzollern, Jürgen Müller", "en"),
        ("Привет means hello.", "en"),
        ("iPhone", "ru"),
        (GERMAN, "de-AT"),
        ("Jeg har bodd i Oslo i mange år, og jeg liker byen veldig godt.", "nb"),
        (GERMAN, "gsw"),  # the identifier does not know Swiss German
        (GERMAN * 10 + FRENCH * 10, "de"),
        (GERMAN * 10 + FRENCH * 10, "fr"),
        (GERMAN * 30 + ENGLISH * 100, "en"),
    ],
)
def test_short_doubtful_or_mixed_words_are_not_foreign(words, expected):
    assert foreign_language(words, expected) is None


def test_a_language_is_detected_only_if_it_is_clear():
    texts = [ENGLISH, GERMAN, "Wo ist der Bahnhof?", "Status", "42", ""]
    assert list(map(detect_language, texts)) == ["en", "de", "de", None, None, None]


def test_ordinary_english_does_not_load_the_identifier(monkeypatch):
    monkeypatch.setattr(language_id, "_load", functools.cache(pytest.fail))
    with language_id.without_loading():
        for words in (ENGLISH, "Where is the station?", "Save changes"):
            assert foreign_language(words, "en") is None
        with pytest.raises(language_id.NotLoadedError):
            foreign_language(GERMAN, "en")
