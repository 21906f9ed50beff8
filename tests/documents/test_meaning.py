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


def test_a_long_sentence_is_not_cut_where_the_model_must_end(model):
    text = (
        "Although the regional authorities had repeatedly promised that the renovation of the "
        "municipal swimming pools, libraries and kindergartens would be completed before the "
        "beginning of the school year, the contractors responsible for the electrical "
        "installations announced yesterday that shortages of qualified workers, together with "
        "unexpected difficulties in obtaining environmental authorisations from the neighbouring "
        "provinces, will postpone the reopening until February."
    )
    raw, checked = (model.translate(text, target="fr", raw=raw) for raw in (True, False))
    assert (raw["usage"]["output_tokens"], raw["results"][0]["finish_reason"]) == (114, "length")
    assert checked["results"][0]["text"].endswith("février.")
    assert checked["results"][0]["warnings"] == []
    scored = model.score(text=text, target="fr", output="de " * 113)
    assert (scored["usage"]["output_tokens"], scored["results"][0]["finish_reason"]) == (
        114,
        "stop",
    )


def test_a_clause_that_was_cut_off_starts_in_lower_case():
    model = sut_runtime.load(hub_model("google-t5/t5-small"), threads=1)
    text = (
        "Notwithstanding any other provision of this Regulation, Member States shall ensure that "
        "manufacturers, importers, distributors, wholesalers, retailers, installers, repairers and "
        "recyclers of refrigerators, freezers, dishwashers, washing machines, dryers, ovens, "
        "heaters and air conditioners keep complete, accurate, legible and up-to-date records of "
        "purchases, sales, returns, repairs, complaints, recalls and disposals, and make them "
        "available to inspectors, auditors, customs officers and consumer organisations upon "
        "request."
    )
    assert ", congelatoare" in model.translate(text, target="ro")["results"][0]["text"]
