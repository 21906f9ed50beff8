"""A real pretrained model, through the server and the commands."""

import json

import pytest

from tests.server.running import serving
from tests.server.text_cases import CASES, assert_case_holds
from tests.tools import hub_model

T5 = "google-t5/t5-small"


@pytest.fixture(scope="module")
def t5_server():
    hub_model(T5)
    with serving(T5) as running:
        yield running


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_text_that_servers_commonly_damage(t5_server, case):
    assert_case_holds(t5_server, case, "best")


def test_a_letter_that_it_cannot_write_is_put_in_in_both_dialects(t5_server):
    (result,) = t5_server.post("translate", text="Save changes", model=T5)["results"]
    assert (result["text"], result["warnings"]) == ("Änderungen speichern", [])
    fields = {"q": "Save changes", "source": "en", "target": "de"}
    assert t5_server.http.post("/translate", json=fields).json() == {
        "translatedText": result["text"]
    }


def test_beams_streams_and_scores_agree(t5_server):
    text, french = "The house is wonderful.", {"target": "fr"}
    with t5_server.stream("translate", text=text, **french) as events:
        *deltas, reply, _ = events
    (greedy,) = reply["results"]
    assert len(deltas) > 1
    assert "".join(d["delta"] for d in deltas) == greedy["text"] == "La maison est merveilleuse."
    (scored,) = t5_server.post("score", text=text, output=greedy["text"], **french)["results"]
    assert scored["logprob"] == pytest.approx(greedy["logprob"], abs=0.05)  # which is previewed
    (beam,) = t5_server.post("translate", text=text, beam_size=4, n_best=2, **french)["results"]
    assert beam["score"] >= max(greedy["score"], beam["alternatives"][0]["score"])


def test_the_commands_take_it(tmp_path, run):
    hub_model(T5)
    (text := tmp_path / "text.txt").write_text("The house is wonderful.\n")
    _, translated, _ = run("translate", text, "--model", T5, "--target", "fr")
    assert translated == "La maison est merveilleuse.\n"
    options = ["--requests", 1, "--output-tokens", 3, "--target", "ro", "--json", tmp_path / "out"]
    assert run("bench", T5, *options)[0] == 0
    (measured,) = json.loads((tmp_path / "out").read_text())["measurements"]
    assert (measured["halting_threshold"], measured["mean_steps"]) == (None, 6)
