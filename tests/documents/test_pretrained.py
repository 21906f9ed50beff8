"""What documents need on a model with a large vocabulary and no placeholder tokens."""

import pytest

from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.requests import TranslateRequest
from tests.documents.fake import answer, plan_job
from tests.documents.scripted import translate


@pytest.mark.parametrize(
    ("text", "read", "output", "expected"),
    [
        ("Wait ~5 min in 3×4 m.", "Wait X1 5 min in 3 X2 4 m.", "X1 5 in 3 X2 4.", "~5 in 3×4."),
        ("Ask SCIS or {name}.", "Ask X1 or X2.", "Frag X2 oder X1.", "Frag {name} oder SCIS."),
        ("Take X1 to ZX4477700.", "Take X1 to X2.", "X2 für X1.", "ZX4477700 für X1."),
        ("On 2024-01-05, 101 go.", "On 102, 101 go.", "101 am 102.", "101 am 2024-01-05."),
    ],
)
def test_a_protected_span_is_read_as_a_code_like_nothing_else(t5, text, read, output, expected):
    assert translate(t5, text, output) == ([read], expected, [])


@pytest.mark.parametrize(
    ("target", "output"),
    [
        ("de", "Die Änderungen in Österreich, das Öl und Ältere"),
        ("ro", "Ştiu că Ţările"),
        ("fr", "Œuvres et œufs"),
        ("fr", "À Noël le cœur de la Thaïlande"),
    ],
)
def test_a_letter_that_t5_cannot_write_is_put_in_where_it_is_sure(t5, target, output):
    assert translate(t5, "Save it", output, target=target)[1:] == (output, [])


def test_a_letter_that_is_only_a_guess_is_tried_again_and_has_a_warning(t5):
    read, *result = translate(t5, "Save it", "Die Äxte")
    assert (len(read) > 1, result) == (True, ["Die Äxte", ["unknown_token"]])


def test_an_unknown_token_with_no_guess_is_shown_only_in_a_raw_translation(t5):
    assert translate(t5, "Save it", "a ~ b")[1:] == ("Save it", ["untranslated"])
    assert translate(t5, "Save it", "a ~ b", raw=True) == (
        ["Save it"],
        "a <unk> b",
        ["unknown_token"],
    )


def test_a_row_of_the_model_that_stands_for_no_text_counts_as_unknown(t5):
    job = plan_job(Leg(t5, "en", "de"), TranslateRequest(text=["Go", "Go"], raw=True))
    ids = iter([32099, 32127])  # <extra_id_0>, and a row past the tokenizer's last
    for result in answer(job, lambda _: [next(ids)])[0]["results"]:
        assert (result["text"], result["warnings"][0]["code"]) == ("<unk>", "unknown_token")


def test_sentences_that_touch_are_spaced_for_a_language_with_spaces(tiny_model):
    model = ServedModel(open_folder(tiny_model("nllb")), EngineOptions())
    text = "我很累。你在哪里。"
    model.tokenizer.spells = lambda _: True
    assert translate(model, text, "dog.", source="zh-Hans", target="en")[1] == "dog. dog."
    assert translate(model, text, "dog.", source="zh-Hans", target="zh-Hant")[1] == "dog.dog."
