"""Documents through the bundled translator."""

import json
import re
from pathlib import Path

import pytest

from tests.conformance import SENTENCES

LINES = (Path(__file__).parents[1] / "data/text-cases.jsonl").read_text("utf-8").strip().split("\n")
CASES = [json.loads(line) for line in LINES]
CHECKS = {
    "keep",
    "keep_any_order",
    "never",
    "same",
    "sentences",
    "max_chars",
    "like",
    "like_ignoring_case",
}


@pytest.mark.parametrize("preset", ["fastest", "best"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_text_that_servers_commonly_damage(server, case, preset):
    assert_case_holds(server, case, preset)


def assert_case_holds(server, case, preset):
    def translate(text):
        reply = server.post("translate", text=text, format=case.get("format"), preset=preset)
        return reply["results"][0]["text"], reply["usage"]["macs"]

    def words(text):
        return text.removeprefix("\ufeff").split()

    output, macs = translate(case["text"])
    assert case.keys() - {"kind", "text", "format"} <= CHECKS
    assert re.search(".*".join(map(re.escape, case.get("keep", []))), output, re.DOTALL)
    assert all(output.count(kept) == 1 for kept in case.get("keep_any_order", []))
    assert not any(banned in output for banned in case.get("never", []))
    assert len(output) <= case.get("max_chars", len(output))
    assert ((output, macs) == (case["text"], 0)) == case.get("same", False)
    if "sentences" in case:
        assert len(re.findall(r"(?<!\bDr)[.?!](?:\s|$)", output)) == case["sentences"]
    if "like" in case:
        assert words(output) == words(translate(case["like"])[0])
    if "like_ignoring_case" in case:
        assert output.casefold() == translate(case["like_ignoring_case"])[0].casefold()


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
