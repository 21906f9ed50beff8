"""What the default translator writes, on its real weights."""

import pytest

import sut_runtime
from tests.documents.cases import assert_holds, read_cases
from tests.tools import hub_model


@pytest.fixture(scope="module")
def model():
    return sut_runtime.load(hub_model("google-t5/t5-base"), threads=1)


@pytest.mark.parametrize("case", read_cases("meaning.jsonl"), ids=lambda case: case["kind"])
def test_a_translation_keeps_the_meaning_of_its_source(model, case):
    assert_holds(case, model)


def test_a_sentence_on_which_the_model_wanders_is_translated_all_the_same(model):
    text = "Gerrard's side are now two points behind Hibernian after Sunday's defeat at Livingston."
    raw, checked = (model.translate(text, raw=raw)["results"][0] for raw in (True, False))
    assert "Hibernian" not in raw["text"]
    assert ("Hibernian" in checked["text"], checked["warnings"]) == (True, [])


def test_a_letter_that_is_sure_brings_no_warning(model):
    results = model.translate(["Austria is a small country.", "Overview", "Changes"])["results"]
    assert [(r["text"][0], r["warnings"]) for r in results] == [(c, []) for c in "ÖÜÄ"]
