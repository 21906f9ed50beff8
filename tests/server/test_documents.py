"""Documents through the bundled translator."""

import re

import pytest

from tests.conformance import SENTENCES
from tests.server.text_cases import CASES, assert_case_holds


@pytest.mark.parametrize("preset", ["fastest", "best"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_text_that_servers_commonly_damage(server, case, preset):
    assert_case_holds(server, case, preset)


def test_a_paragraph_is_its_sentences_and_streams_in_order(server):
    sentences = [
        "I am tired.",
        "Where is the station?",
        "Call @ann at 7:30!",
        "We have a house.",
    ] * 9
    singly = [result["text"] for result in server.post("translate", text=sentences)["results"]]
    with server.stream("translate", text=" ".join(sentences)) as events:
        *deltas, reply, _ = events
    assert "".join(d["delta"] for d in deltas) == reply["results"][0]["text"] == " ".join(singly)


def test_a_cut_translation_says_so_and_a_looping_one_is_not_used(server):
    (cut,) = server.post("translate", text="I am tired. Go.", max_tokens=2)["results"]
    assert (cut["finish_reason"], cut["warnings"][0]["code"]) == ("length", "length")
    # The authors' tiny checkpoint is lost at one step.
    texts = [sentence["source"] for sentence in SENTENCES]
    results = server.post("translate", model="fox", text=texts, halting_threshold=0)["results"]
    looped = [result for result in results if result["finish_reason"] == "repetition"]
    assert looped
    assert all("untranslated" in [w["code"] for w in r["warnings"]] for r in looped)


def test_alternatives_are_whole_documents(server):
    text = "- I am tired.\n- Ask @ann."
    (result,) = server.post("translate", text=text, beam_size=3, n_best=3)["results"]
    texts = [result["text"], *(alternative["text"] for alternative in result["alternatives"])]
    assert len(set(texts)) == 3
    assert all(re.fullmatch(r"- .+\n- .*@ann.*", each) for each in texts)


def test_a_model_without_placeholders_or_bytes_keeps_what_it_cannot_spell(server):
    (result,) = server.post("translate", model="fox", text="A fox sees Quizzes at 7:30.")["results"]
    assert (result["text"].count("Quizzes"), result["text"].count("7:30")) == (1, 1)
