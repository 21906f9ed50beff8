"""SRT, WebVTT and ASS, against the reader of pysubs2."""

import re

import pysubs2
import pytest

from sut_runtime.errors import InvalidValueError
from tests.documents.fake import phrasebook, seen, translate
from tests.formats.models import changing, hostile, translated
from tests.formats.samples import FILES


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("form", FILES)
def test_times_ids_and_codes_stay_and_a_sentence_runs_on(form, newline):
    text = FILES[form].replace("\n", newline)
    assert set(seen(text, format=form)) == {"I see the dog now.", "The dog is", "dog", "here"}
    assert translated(text, form) == text.replace("dog", "Hund")


@pytest.mark.parametrize(
    ("written", "expected"),
    [("Ich habe da ein rotes Auto.", "Ich habe da\nein rotes Auto."), ("So.", "So.")],
)
def test_a_sentence_on_two_lines_is_wrapped_again(written, expected):
    cue = "1\n00:00:01,000 --> 00:00:03,000\n{}\n".format
    model = phrasebook({"I have a red car.": written})
    assert translated(cue("I have a\nred car."), "srt", model) == cue(expected)


def subtitles(form, *texts, pause_s=0.1):
    events = pysubs2.SSAFile()
    for index, text in enumerate(texts):
        start = round(index * (2 + pause_s) * 1000)
        events.append(pysubs2.SSAEvent(start, start + 2000, text))
    return events.to_string(form)


@pytest.mark.parametrize("form", FILES)
@pytest.mark.parametrize(
    ("cues", "written", "expected"),
    [
        (
            ["I have never", "seen a dog."],
            "Ich habe nie einen Hund gesehen.",
            ["Ich habe nie", "einen Hund gesehen."],
        ),
        (
            [r"{\i1}I have{\i0}", r"{\i1}never seen\Na dog.{\i0}"],
            "a b c d e f.",
            [r"{\i1}a b{\i0}", r"{\i1}c d\Ne f.{\i0}"],
        ),
        (["I have never...", "...seen a dog."], "a b c d e f.", ["a b c...", "...d e f."]),
        (["I have", "never seen", "a dog."], "Nie.", ["Nie."] * 3),
    ],
)
def test_a_sentence_over_several_cues_is_translated_whole_and_spread_over_them(
    form, cues, written, expected
):
    model = phrasebook({"I have never seen a dog.": written})
    assert translated(subtitles(form, *cues), form, model) == subtitles(form, *expected)


@pytest.mark.parametrize("form", FILES)
@pytest.mark.parametrize(
    ("cues", "pause_s"),
    [
        (["I have never", "seen a dog."], 5),
        (["I have never", "- seen a dog."], 0),
        (["I have never", "Tom is here."], 0),
        (["so we went home", "and then we slept"], 0),
        (["we go"] * 7 + ["we stop."], 0),
    ],
)
def test_cues_that_may_not_share_a_sentence_stay_apart(form, cues, pause_s):
    assert len(seen(subtitles(form, *cues, pause_s=pause_s), format=form)) == len(cues)


def test_the_words_after_a_drawing_are_translated():
    text = subtitles("ass", r"{\p1}m 0 0 l 9 9{\p0}I see the dog.")
    assert seen(text, format="ass") == ["I see the dog."]
    assert translated(text, "ass") == text.replace("dog", "Hund")


def test_a_block_of_several_codes_follows_its_words():
    model = phrasebook({"The dog I see.": "Ich sehe den Hund.", "dog": "Hund"})
    output = translated(subtitles("ass", r"The {\i1\b1}dog{\r} I see."), "ass", model)
    assert output == subtitles("ass", r"Ich sehe den {\i1\b1}Hund{\r}.")


@pytest.mark.parametrize("form", FILES)
def test_whatever_a_model_writes_it_adds_no_cue_or_code(form):
    def outline(text):
        events = pysubs2.SSAFile.from_string(text, form)
        codes = re.findall(r"<[/\w][^<>\n]*>|\{\\[^{}\n]*\}|^\d.*-->", text, re.MULTILINE)
        codes = [code for code in codes if form != "ass" or code[0] == "{"]
        return [(event.start, event.end) for event in events], sorted(codes)

    joined = subtitles(form, "I have", r"never\Nseen a", "dog. Go.")
    for seed in range(400):
        text = FILES[form] if seed % 3 else joined
        output = translated(text, form, hostile(seed))
        assert (outline(output), output.count("\n\n")) == (outline(text), text.count("\n\n"))


def test_a_cue_that_webvtt_skips_is_copied_with_a_warning():
    text = "WEBVTT\n\n00:01 --> 00:02\nThe dog\n"
    result = translate(text, changing, format="vtt")
    assert result["text"] == text
    assert [(w["code"], "line 3" in w["message"]) for w in result["warnings"]] == [
        ("untranslated", True)
    ]


@pytest.mark.parametrize(
    ("after", "warned"),
    [("\r\r\nHello.", True), ("\n\nNOTE a", False), ("\n\nid\n00:03.000 --> 00:04.000\n", False)],
)
def test_text_that_an_empty_line_parts_from_its_cue_is_warned_of(after, warned):
    text = f"WEBVTT\n\n00:01.000 --> 00:02.000{after}"
    result = translate(text, changing, format="vtt")
    assert result["text"] == text
    assert ["empty line" in w["message"] for w in result["warnings"]] == [True] * warned


@pytest.mark.parametrize(
    ("form", "text", "complaint"),
    [
        ("srt", "Hello.\n", "line 1: not SRT"),
        ("srt", FILES["srt"].replace("04,000 -->", "04,000 ->"), "line 6: .*no times"),
        ("srt", FILES["srt"].replace("00:00:04,000", "4 s"), "line 7: the times must look like"),
        ("vtt", FILES["srt"], "line 1: not WebVTT"),
        ("ass", FILES["srt"], "line 1: not ASS"),
        ("ass", FILES["ass"] + "Dialogue: Hello, you.", "line 11: a Dialogue line needs 10"),
        ("ass", FILES["ass"].replace("Effect, Text", "Text, Effect"), "line 6: the last field"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_malformed_file_is_refused_with_its_line(form, text, complaint):
    with pytest.raises(InvalidValueError, match=complaint):
        translated(text, form)
