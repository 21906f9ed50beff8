"""en-de-cascade, with its real stages."""

import itertools

import numpy as np
import pytest

import sut_runtime
from sut_runtime.schema.requests import Request
from tests.cascades.made import EASY, HARD
from tests.tools import hub_model


@pytest.fixture(scope="module")
def cascade():
    hub_model("google-t5/t5-small")
    hub_model("google-t5/t5-base")
    return sut_runtime.load("en-de-cascade", threads=1)


def test_everyday_text_stays_with_the_sut_and_news_moves_on_at_a_preset(cascade):
    reply = cascade.translate(f"{EASY} {HARD}", segments=True, preset="balanced")
    easy, hard = reply["results"][0]["segments"]
    assert (easy["model"], hard["model"][:2]) == ("en-de", "t5")
    assert min(easy["confidence"], hard["confidence"]) > 0.5
    assert reply["results"][0]["text"].startswith("Wo ist der Bahnhof? Die Änderung")
    assert reply["halting_threshold"] == cascade._served[0].calibration.presets.balanced
    usage = cascade.translate(EASY, preset="balanced")["usage"]
    assert usage["macs"] < 0.03 * usage["full_depth_macs"]


def test_the_sut_gets_no_short_text_from_outside_its_topics_at_balanced(cascade):
    texts = ["Please enter your password.", "The court overturned the ruling.", "Save changes"]
    results = cascade.translate(texts, segments=True, preset="balanced")["results"]
    assert [result["segments"][0]["model"][:2] for result in results] == ["t5"] * 3
    assert results[0]["text"] == "Bitte geben Sie Ihr Passwort ein."


@pytest.mark.parametrize(("preset", "limit"), [("fast", 2.5), ("balanced", 1)])
def test_a_preset_held_on_three_kinds_of_text_that_were_left_out(cascade, preset, limit):
    calibration = cascade._served[0].calibration
    threshold = getattr(calibration.presets, preset)
    losses = [one for one in calibration.losses if one.halting_threshold == threshold]
    assert len({one.data for one in losses if one.left_out}) == 3
    assert all(one.chrf <= limit and one.cost < 1 for one in losses)


def test_the_whole_range_of_the_threshold_raises_the_cost(cascade):
    # Under 0.05 the SUT is so shallow that more of its outputs fail their checks and move on.
    points = [p for p in cascade._served[0].calibration.points if p.halting_threshold >= 0.05]
    assert all(0 < b.cost - a.cost < 0.1 for a, b in itertools.pairwise(points))


@pytest.mark.parametrize("wanted", [1, 0.9, 0.4])
def test_overload_chooses_only_a_cheaper_threshold(cascade, wanted):
    served = cascade._served[0]
    curve = np.array([(p.halting_threshold, p.cost) for p in served.calibration.points]).T
    for least, level in ((0, 0.2), (0.1, 0.6), (wanted - 0.1, 1)):
        chosen = served.lowered(Request(), wanted, least, level)
        assert least <= chosen < wanted or (chosen == wanted and least > 0.1)
        assert chosen == wanted or np.interp(chosen, *curve) < np.interp(wanted, *curve)
