import json
import math
import shutil

import pytest
import sacrebleu

import sut_runtime
from sut_runtime.calibration import sweep
from sut_runtime.checkpoints.calibration import load_calibration
from sut_runtime.checkpoints.folder import BUNDLED_MODELS, open_folder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.registry.served import ServedModel
from sut_runtime.text.corpus import Line
from tests.conformance import SENTENCES
from tests.server.command import refusal

OPTIONS = EngineOptions(dtype="float32", device="cpu", threads=1)
SHORT = SENTENCES[:8]


@pytest.fixture(scope="module")
def calibrated(conformance_model, tmp_path_factory):
    folder = open_folder(shutil.copytree(conformance_model, tmp_path_factory.mktemp("c") / "fox"))
    lines = [Line(sentence["source"], sentence["reference"]) for sentence in SHORT]
    sweep.calibrate(ServedModel(folder, OPTIONS), lines, "short").save(folder)
    return folder


def test_the_sweep_records_what_the_authors_outputs_score_and_cost(calibrated):
    calibration = load_calibration(calibrated)
    points = {point.halting_threshold: point for point in calibration.points}
    full = sum(sentence["runs"]["1.0"]["macs"] for sentence in SHORT)
    for threshold in (0.5, 0.9, 1.0):
        runs, point = [sentence["runs"][str(threshold)] for sentence in SHORT], points[threshold]
        bleu = sacrebleu.corpus_bleu(
            [r["greedy_text"] for r in runs], [[s["reference"] for s in SHORT]]
        )
        steps = [n for run in runs for n in run["decoder_steps"]]
        assert point.bleu == pytest.approx(bleu.score, abs=0.01)
        assert point.cost == pytest.approx(sum(run["macs"] for run in runs) / full, abs=1e-4)
        assert point.output_steps == pytest.approx(sum(steps) / len(steps), abs=1e-3)
    assert [(p.max_steps, p.output_steps) for p in calibration.fixed_depth] == [
        (n, n) for n in range(1, 6)
    ]


def test_a_language_models_perplexity_covers_all_of_a_long_line(monkeypatch):
    monkeypatch.setattr(sweep, "THRESHOLDS", (1,))
    half = " ".join(["Tim ran to the park."] * 70)
    served = ServedModel(open_folder("stories"), OPTIONS)
    (point,) = sweep.calibrate(served, [Line("", f"{half}  {half}")], "long").points
    reply = sut_runtime.load("stories", **vars(OPTIONS)).score(
        prompt="", output=half, end_token=True, halting_threshold=1
    )
    expected = math.exp(-reply["results"][0]["logprob"] / reply["usage"]["output_tokens"])
    assert point.perplexity == pytest.approx(expected, rel=1e-3)


def test_references_that_match_nothing_are_refused_and_the_old_calibration_stays(
    calibrated, tmp_path, run
):
    before = load_calibration(calibrated)
    (tmp_path / "wrong.tsv").write_text("A fox.\tzzz qqq xxx yyy\n")
    error = refusal(run, "calibrate", calibrated.path, "--data", tmp_path / "wrong.tsv")
    assert error.startswith("sut: error: BLEU is 0")
    assert load_calibration(calibrated) == before


@pytest.mark.parametrize(("shift", "warnings"), [(0, ["has 8"]), (3, ["BLEU is only", "has 8"])])
def test_few_distinct_lines_and_misaligned_references_get_a_warning(
    calibrated, monkeypatch, caplog, shift, warnings
):
    monkeypatch.setattr(sweep, "THRESHOLDS", (1,))
    monkeypatch.setattr(sweep, "_FEW_PAIRS", 10)
    lines = [Line(s["source"], SHORT[at - shift]["reference"]) for at, s in enumerate(SHORT)]
    sweep.calibrate(ServedModel(calibrated, OPTIONS), lines * 2, "twice")
    logged = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert len(logged) == len(warnings)
    assert all(part in message for part, message in zip(warnings, logged, strict=True))


def test_presets_and_mac_targets_choose_calibrated_thresholds(calibrated):
    model, calibration = sut_runtime.load(calibrated.path), load_calibration(calibrated)
    for preset, threshold in vars(calibration.presets).items():
        assert model.translate("A fox.", preset=preset)["halting_threshold"] == threshold
    points = {point.halting_threshold: point for point in calibration.points}
    for limit in points.values():
        target = limit.output_macs_per_token
        chosen = points[
            model.translate("A fox.", target_macs_per_token=target)["halting_threshold"]
        ]
        assert chosen.output_macs_per_token <= target
        assert chosen.bleu == max(
            p.bleu for p in points.values() if p.output_macs_per_token <= target
        )
    with pytest.raises(sut_runtime.SutError, match="below the least"):
        model.translate("A fox.", target_macs_per_token=1)


@pytest.mark.parametrize("budget", [{"preset": "fast"}, {"target_macs_per_token": 1e9}])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (None, "has none"),
        ({"digest": "sha256:0"}, "other weights"),
        ({"format_version": 4}, "newer"),
        ({"points": []}, "points is empty"),
    ],
)
def test_without_a_valid_calibration_the_error_says_how_to_make_one(
    calibrated, tmp_path, budget, damage, cause
):
    path = shutil.copytree(calibrated.path, tmp_path / "fox") / "calibration.json"
    content = json.loads(path.read_text())
    path.unlink()
    if damage:
        path.write_text(json.dumps(content | damage))
    model = sut_runtime.load(path.parent)
    with pytest.raises(sut_runtime.SutError, match=f"{cause}.*sut calibrate"):
        model.translate("A fox.", **budget)
    assert model.translate("A fox.")["results"][0]["text"] == "Ein Fuchs."


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_a_bundled_model_is_small_and_calibrated_for_its_weights(name):
    folder = open_folder(name)
    assert sum(path.stat().st_size for path in folder.path.iterdir()) <= 15e6
    presets = load_calibration(folder).presets
    assert presets.fastest <= presets.fast <= presets.balanced <= presets.best
    assert presets.fastest < presets.best


def test_a_bundled_model_is_not_calibrated_in_place(run):
    assert "--out DIR" in refusal(run, "calibrate", "en-de", "--data", "unread.tsv")
