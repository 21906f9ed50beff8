"""What documents need on a model with a large vocabulary and no placeholder tokens."""

import random

import pytest

from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.jobs.job import Job
from sut_runtime.jobs.requests import TranslateRequest
from sut_runtime.jobs.routing import Leg
from sut_runtime.jobs.served import ServedModel
from tests.documents.fake import answer
from tests.tools import hub_model


@pytest.fixture(scope="module")
def t5():
    return ServedModel(open_folder(hub_model("google-t5/t5-small")), EngineOptions())


def translate(model, text, output, source="en", target="de", **fields):
    """What the model was given, and the result if it writes `output` for each segment."""
    seen = []

    def write(ids):
        seen.append(model.tokenizer.decode(ids).rpartition(": ")[2])
        return model.tokenizer.encode(output, "target").ids

    job = Job(Leg(model, source, target), TranslateRequest(text=text, **fields))
    reply, streamed = answer(job, write, random.Random(0))
    (result,) = reply["results"]
    assert streamed == result["text"]
    return seen, result["text"], [warning["code"] for warning in result["warnings"]]


@pytest.mark.parametrize(
    ("text", "read", "output", "expected"),
    [
        ("He died in 1945.", "He died in 1945.", "Er starb 1945.", "Er starb 1945."),
        ("It has 2.4 of 30,000.", "It has 2.4 of 30,000.", "Von 30 000 2,4.", "Von 30,000 2.4."),
        ("Pay $25.50 now.", "Pay $25.50 now.", "Zahle 25,50 Dollar jetzt.", "Zahle $25.50 jetzt."),
        ("Up 20% at 22:45.", "Up 20 at 22:45.", "Um 22 h 45 plus 20.", "Um 22:45 plus 20%."),
        ("In 2017, and 2017.", "In 2017, and 2017.", "2017 und 2017.", "2017 und 2017."),
        ("So 2.4 or 24 men.", "So 2.4 or 24 men.", "Also 24 oder 2,4.", "Also 24 oder 2.4."),
        # Numbers that could be taken for each other, or for a code, get codes.
        (
            "So $50 or 50% of 101.",
            "So 101 or 102 of 103.",
            "102 von 103, 101.",
            "50% von 101, $50.",
        ),
        ("So 50% of 50 men.", "So 101 of 50 men.", "Von 50 also 101.", "Von 50 also 50%."),
        ("Open at 9:00 p.m. now", "Open at 101 p.m. now", "Um 101 p.m. auf", "Um 9:00 p.m. auf"),
        # A code touches no word or number.
        ("Wait ~5 min in 3×4 m.", "Wait X1 5 min in 3 X2 4 m.", "X1 5 in 3 X2 4.", "~5 in 3×4."),
        ("Ask SCIS or {name}.", "Ask X1 or X2.", "Frag X2 oder X1.", "Frag {name} oder SCIS."),
    ],
)
def test_a_number_is_read_as_it_is_and_comes_back_as_it_was(t5, text, read, output, expected):
    assert translate(t5, text, output) == ([read], expected, [])


def test_a_number_that_the_model_changes_is_put_back_with_a_warning(t5):
    _, text, warnings = translate(t5, "He paid 375,000 for it.", "Er zahlte 370 000 dafür.")
    assert ("375,000" in text, warnings) == (True, ["span_placed"])


@pytest.mark.parametrize(
    ("target", "output"),
    [
        ("de", "Die Änderungen in Österreich, das Öl und Ältere"),
        ("ro", "Ştiu că Ţările"),
        ("fr", "Œuvres et œufs"),
        ("fr", "À Noël le cœur de la Thaïlande"),
    ],
)
def test_a_letter_that_t5_cannot_write_is_guessed_with_a_warning(t5, target, output):
    assert translate(t5, "Save it", output, target=target)[1:] == (output, ["unknown_token"])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({}, "a <unk> b"), ({"raw": True}, "a <unk> b"), ({"format": "html"}, "a &lt;unk&gt; b")],
)
def test_an_unknown_token_with_no_guess_is_shown_with_a_warning(t5, fields, expected):
    assert translate(t5, "Save it", "a ~ b", **fields)[1:] == (expected, ["unknown_token"])


def test_a_row_of_the_model_that_stands_for_no_text_counts_as_unknown(t5):
    job = Job(Leg(t5, "en", "de"), TranslateRequest(text=["Go", "Go"]))
    ids = iter([32099, 32127])  # <extra_id_0>, and a row past the tokenizer's last
    for result in answer(job, lambda _: [next(ids)])[0]["results"]:
        assert (result["text"], result["warnings"][0]["code"]) == ("<unk>", "unknown_token")


def test_sentences_that_touch_are_spaced_for_a_language_with_spaces(tiny_model):
    model = ServedModel(open_folder(tiny_model("nllb")), EngineOptions())
    text = "我很累。你在哪里。"
    model.tokenizer.spells = lambda _: True
    assert translate(model, text, "dog.", "zh-Hans", "en")[1] == "dog. dog."
    assert translate(model, text, "dog.", "zh-Hans", "zh-Hant")[1] == "dog.dog."
