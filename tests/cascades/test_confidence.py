import random

import numpy as np
import pytest
import sacrebleu

import sut_runtime
from sut_runtime import SutError
from sut_runtime.calibration import scores, sweep
from sut_runtime.calibration.confidence import area_under_curve
from sut_runtime.calibration.fitting import fit_logistic, probability
from sut_runtime.checkpoints.calibration import load_calibration
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.registry.served import ServedModel
from sut_runtime.text.corpus import Line
from sut_runtime.translation.pivot import joined_result
from tests.cascades.made import EASY, EVERYDAY_PAIRS, HARD, TOY, TOY_PAIRS, shifted, write_pairs
from tests.tools import hub_model


@pytest.fixture(scope="module")
def en_de():
    return sut_runtime.load("en-de")


def codes(result):
    return [warning["code"] for warning in result["warnings"]]


@pytest.mark.parametrize("raw", [False, True])
def test_en_de_says_when_it_is_out_of_its_depth(en_de, raw):
    easy, hard = en_de.translate([EASY, HARD], raw=raw, segments=True)["results"]
    assert hard["segments"][0]["confidence"] < 0.3 < 0.7 < easy["segments"][0]["confidence"] <= 1
    assert ("low_confidence" in codes(easy), "low_confidence" in codes(hard)) == (False, True)


def test_the_warning_names_the_segments_under_min_confidence(en_de):
    text = f"🙂 {EASY}\n{HARD}"
    (result,) = en_de.translate(text, segments=True)["results"]
    easy, hard = result["segments"]
    assert text[hard["source_start"] : hard["source_end"]] == HARD
    assert result["text"][easy["start"] : easy["end"]].endswith("Wo ist der Bahnhof?")
    assert (easy["model"], hard["end"]) == ("en-de", len(result["text"]))
    assert result["warnings"][-1]["message"].endswith(f"character {hard['source_start']})")
    (strict,) = en_de.translate(text, min_confidence=1)["results"]
    assert f"{easy['source_start']}, {hard['source_start']})" in strict["warnings"][-1]["message"]
    assert "segments" not in strict
    assert "low_confidence" not in codes(en_de.translate(text, min_confidence=0)["results"][0])


def test_an_older_calibration_has_no_confidence_and_refuses_to_pretend():
    model = sut_runtime.load(TOY)
    (result,) = model.translate("red dog", segments=True, min_confidence=0)["results"]
    assert ([s["confidence"] for s in result["segments"]], result["warnings"]) == ([None], [])
    with pytest.raises(SutError, match=r"min_confidence needs .*sut calibrate"):
        model.translate("red dog", min_confidence=0.5)


def test_a_model_without_a_gate_is_calibrated_one_direction_at_a_time(tmp_path, run):
    source, out = hub_model("google-t5/t5-small"), tmp_path / "copy"
    data = write_pairs(tmp_path / "de.tsv", EVERYDAY_PAIRS[::4])
    more = write_pairs(tmp_path / "more.tsv", [(s, "zzz") for s, _ in TOY_PAIRS[:16]])
    _, printed, log = run(
        "calibrate", source, "--data", data, "--confidence-data", more, "--out", out
    )
    assert "confidence of en to de" in printed, log
    french = write_pairs(tmp_path / "fr.tsv", [("The house is nice.", "La maison est belle.")])
    assert run("calibrate", out, "--data", french, "--target", "fr")[0] == 0
    calibration, model = load_calibration(open_folder(out)), sut_runtime.load(out)
    assert [(c.target, c.lines) for c in calibration.confidence] == [("fr", 1), ("de", 32)]

    def confidence(text, target):
        reply = model.translate(text, target=target, segments=True, preset="fast")
        assert reply["halting_threshold"] is None
        return reply["results"][0]["segments"][0]["confidence"]

    assert confidence("Tom is very tired.", "de") > 0.5 > confidence("red big dog", "de")
    assert confidence(EASY, "ro") is None


def test_references_out_of_step_get_a_warning_that_names_their_file(monkeypatch, caplog):
    monkeypatch.setattr(sweep, "THRESHOLDS", (1,))
    served = ServedModel(open_folder(TOY), EngineOptions())
    lines, wrong = ([Line(*pair) for pair in pairs] for pairs in (TOY_PAIRS, shifted(TOY_PAIRS, 0)))
    sweep.calibrate(served, lines, "good", confidence_corpora=[sweep.Corpus("bad.tsv", wrong)])
    (warning,) = (record.message for record in caplog.records if "misaligned" in record.message)
    assert warning.startswith("bad.tsv")
    assert "sut calibrate again" in warning


def test_through_a_pivot_a_segment_is_placed_in_the_first_text_and_the_last():
    def result(*segments):
        keys = ("source_start", "source_end", "start", "end", "model", "confidence")
        fields = {"text": "", "source": "x", "finish_reason": "stop", "warnings": []}
        return fields | {"segments": [dict(zip(keys, one, strict=True)) for one in segments]}

    first = result((0, 5, 0, 8, "a", 0.5), (6, 9, 9, 20, "a", None))
    second = result((0, 3, 0, 4, "b", 0.9), (4, 8, 5, 7, "b", 0.8), (9, 20, 8, 30, "b", 0.9))
    expected = result((0, 5, 0, 7, "b", 0.5), (6, 9, 8, 30, "b", None))
    assert joined_result(first, second)["segments"] == expected["segments"]


def test_chrf_is_sacrebleus():
    texts = [target for _, target in EVERYDAY_PAIRS] + ["", "Ja", "a b", "Nein, danke."]
    references = random.Random(0).sample(texts, len(texts))
    assert scores.chrf(texts, references).quality() == pytest.approx(
        sacrebleu.corpus_chrf(texts, [references]).score
    )
    for text, reference in zip(texts, references, strict=True):
        expected = sacrebleu.sentence_chrf(text, [reference]).score
        assert scores.line_chrf(text, reference) == pytest.approx(expected)


def test_the_logistic_fit_finds_the_odds_and_holds_a_feature_to_the_range_it_saw():
    rng = np.random.default_rng(0)
    lengths = rng.uniform(0, 4, 5000)
    labels = (rng.random(5000) < probability(3 - 1.5 * lengths)).astype(float)
    examples = [{"length": length, "broken": 0.0} for length in lengths]
    fitted = fit_logistic(examples, ["length", "broken"], labels)
    assert (fitted.bias, fitted.terms["length"].weight) == pytest.approx((3, -1.5), abs=0.2)
    assert fitted({"length": 400, "broken": 1}) == pytest.approx(-3, abs=0.2)
    assert 0.99 < probability(fit_logistic(examples, ["length"], labels * 0 + 1)(examples[0])) < 1


def test_the_area_under_the_curve_counts_ties_as_half():
    labels = np.array([0, 0, 1, 1.0])
    assert area_under_curve(np.array([0.1, 0.5, 0.5, 0.9]), labels) == 0.875
    assert area_under_curve(labels, labels * 0) is None
