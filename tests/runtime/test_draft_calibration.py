"""The calibration of a model with a draft, and the thresholds that a busy server gives it."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

import sut_runtime
from sut_runtime.calibration import drafted, report, scores, sweep
from sut_runtime.calibration.presets import derive_draft_presets
from sut_runtime.calibration.runner import CalibrationRunner
from sut_runtime.checkpoints.calibration import load_calibration
from sut_runtime.checkpoints.cascade_folder import open_model, with_draft
from sut_runtime.engine.options import EngineOptions
from sut_runtime.registry.catalogue import serve
from sut_runtime.schema.requests import GenerateRequest, TranslateRequest
from sut_runtime.text.corpus import Line
from sut_server.limits import Limits
from tests.chat import tiny as chat
from tests.families import tiny
from tests.server.command import succeeds
from tests.stored import FORMAT_1

OPTIONS = {"dtype": "float32", "device": "cpu", "threads": 1}
PROMPTS = ["Where is the dog?", "Name a colour.", "Count to three."]
LEVELS = np.linspace(0, 1, 11).tolist()


def with_one_layer(large, small, setting):
    """The draft is the model with only its first layer, so that the two sometimes agree."""
    shutil.copytree(large, small)
    config = json.loads((large / "config.json").read_text())
    kind = getattr(transformers, config["architectures"][0])
    fewer = {setting: 1}
    if "layer_types" in config:
        fewer["layer_types"] = config["layer_types"][:-1]
    kind.from_pretrained(large, **fewer).save_pretrained(small)
    return large, small


def served(large, small=None):
    return serve(with_draft(open_model(large), small), EngineOptions(**OPTIONS))


@pytest.fixture(scope="module")
def talkers(tmp_path_factory):
    """A language model that the command has calibrated, its draft, and the table printed."""
    root = tmp_path_factory.mktemp("talkers")
    large, small = with_one_layer(chat.llama_3(root / "a"), root / "b", "num_hidden_layers")
    (root / "prompts.txt").write_text("\n".join(PROMPTS))
    flags = ["--data", root / "prompts.txt", "--max-tokens", 12, "--out", root / "copy"]
    flags += [word for name, value in OPTIONS.items() for word in (f"--{name}", value)]
    return root / "copy", small, succeeds("calibrate", large, "--draft", small, *flags)


@pytest.fixture(scope="module")
def translators(tmp_path_factory):
    """A translator with both calibrations, on references that are its own output, and its draft."""
    root = tmp_path_factory.mktemp("translators")
    (root / "a").mkdir()
    large, small = with_one_layer(tiny.t5(root / "a"), root / "b", "num_decoder_layers")
    results = sut_runtime.load(large, **OPTIONS).translate(PROMPTS, target="de")["results"]
    lines = [Line(text, result["text"]) for text, result in zip(PROMPTS, results, strict=True)]
    alone, pair = served(large), served(large, small)
    sweep.calibrate(alone, lines, "own", target="de").save(alone.folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drafted, "THRESHOLDS", (0, 0.05, 1))
        drafted.calibrate(pair, lines, "pair", target="de").save(pair.folder)
    return large, small


def test_agreement_is_the_share_of_tokens_that_transformers_finds_likeliest(talkers):
    large, small, _ = talkers
    model, points = (
        sut_runtime.load(large, draft=small, **OPTIONS),
        served(large, small).calibration.points,
    )
    oracle = transformers.AutoModelForCausalLM.from_pretrained(large)
    for point in points[0], points[3], points[-1]:
        agreed = []
        for prompt in PROMPTS:
            fields = {"max_tokens": 12, "temperature": 0, "details": True}
            messages = [{"role": "user", "content": prompt}]
            reply = model.chat(messages, halting_threshold=point.halting_threshold, **fields)
            given, written = (
                [token["id"] for token in reply["results"][0][side]]
                for side in ("input_tokens", "output_tokens")
            )
            likeliest = oracle(torch.tensor([given + written])).logits[0].argmax(-1)
            agreed += (likeliest[len(given) - 1 : -1] == torch.tensor(written)).tolist()
        assert point.agreement == pytest.approx(100 * np.mean(agreed), abs=0.01)
    assert points[0].agreement < points[3].agreement < points[-1].agreement == 100


def test_the_command_records_the_drafts_cost_and_both_times(talkers):
    large, small, table = talkers
    calibration = served(large, small).calibration
    first, *between, last = calibration.points
    assert (calibration.format_version, calibration.presets.best) == (3, 1)
    assert first.cost < last.cost == 1 < min(point.cost for point in between)
    assert first.draft_kept is None
    assert between[0].draft_kept > between[-1].draft_kept > 0
    assert "% agreement" in table
    plot = (large / "draft-calibration.svg").read_text()
    assert "ms for one request alone" in plot
    assert f"in a batch of {calibration.batch_size}" in plot


def test_the_calibration_is_used_only_with_its_draft(talkers, caplog):
    large, small, _ = talkers
    model, fast = (
        sut_runtime.load(large, draft=small, **OPTIONS),
        served(large, small).calibration.presets.fast,
    )
    assert model.generate("a", max_tokens=1, preset="fast")["halting_threshold"] == fast
    with pytest.raises(sut_runtime.SutError, match="target_macs_per_token cannot be used"):
        model.generate("a", target_macs_per_token=1e12)
    assert served(large).calibration is None
    with pytest.raises(sut_runtime.SutError, match=r"another draft.*--draft DRAFT"):
        served(large, large).threshold(GenerateRequest(prompt="a", preset="fast"))
    assert served(large, large).threshold(GenerateRequest(prompt="a", preset="best")) == 1


def test_neither_calibration_is_taken_for_the_other(translators, tmp_path):
    large, small = translators
    assert (served(large).calibration.data.name, served(large, small).calibration.data.name) == (
        "own",
        "pair",
    )
    copy = shutil.copytree(large, tmp_path / "swapped")
    shutil.copy(large / "calibration.json", copy / "draft-calibration.json")
    shutil.copy(large / "draft-calibration.json", copy / "calibration.json")
    assert served(copy).calibration is served(copy, small).calibration is None


def test_a_translators_curve_is_its_own_at_1_and_dearer_under_it(translators):
    large, small = translators
    (own,), (_, lenient, last) = (
        served(large).calibration.points,
        served(large, small).calibration.points,
    )
    assert (last.bleu, last.macs_per_token) == (own.bleu, own.macs_per_token)
    assert lenient.macs_per_token > last.macs_per_token
    assert "the draft alone" in report.draw_curve(served(large, small).calibration, "t5").decode()


def test_an_output_is_not_remembered_from_another_threshold(translators):
    model = served(*translators)
    runner, leg = (
        CalibrationRunner([model], model.options, 1),
        sweep.choose_leg(model, None, "de", 1),
    )
    texts = [
        run.reply["results"][0]["text"]
        for threshold in (1, 0.01, 1)
        for run in runner.translate(leg, PROMPTS[:1], halting_threshold=threshold, raw=True)
    ]
    assert texts[0] == texts[2] != texts[1]


@pytest.mark.parametrize("pair_is_calibrated", [True, False])
def test_a_translator_keeps_its_confidence_with_a_draft(translators, tmp_path, pair_is_calibrated):
    large, small = shutil.copytree(translators[0], tmp_path / "a"), translators[1]
    if not pair_is_calibrated:
        (large / "draft-calibration.json").unlink()
    fields = {"target": "de", "segments": True, "min_confidence": 0.5}
    alone, pair = (sut_runtime.load(large, draft=draft, **OPTIONS) for draft in (None, small))
    ours, theirs = (m.translate(PROMPTS[0], **fields)["results"][0] for m in (alone, pair))
    assert ours["segments"][0]["confidence"] == theirs["segments"][0]["confidence"] is not None
    with pytest.raises(sut_runtime.SutError, match="'a/draft' has none"):
        pair.translate(PROMPTS[0], halting_threshold=0, **fields)


def timed(model, batch_ms):
    point = model.calibration.points[0]
    updates = ({"halting_threshold": t, "batch_ms": ms} for t, ms in batch_ms.items())
    points = [point.model_copy(update=update) for update in updates]
    model.calibration = model.calibration.model_copy(update={"points": points})
    return model


def lowered(model, wanted, least, **fields):
    request = TranslateRequest(text="a", **fields)
    return {model.lowered(request, wanted, least, level) for level in LEVELS}


def test_load_lowers_a_drafted_model_only_to_what_was_quicker_in_a_batch(translators):
    model = timed(served(*translators), {0: 10, 0.2: 115, 0.7: 120, 1: 100})
    assert lowered(model, 1, 0) == {1, 0}
    assert lowered(model, 1, 0.01) == {1}
    assert lowered(model, 0.7, 0.1) == {0.7}  # a saving so small may be noise
    model = timed(model, {0: 10, 0.2: 50, 0.7: 120, 1: 100})
    assert min(lowered(model, 1, 0.2)) == 0.2
    assert max(lowered(model, 1, 0.2) - {1}) < 0.5
    model.calibration = None
    assert (lowered(model, 0.7, 0), lowered(model, 1, 0.2)) == ({0.7, 0}, {1})


def test_a_request_is_not_lowered_to_a_threshold_that_it_cannot_have(translators):
    model = timed(served(*translators), {0: 10, 0.2: 50, 0.7: 60, 1: 100})
    assert lowered(model, 1, 0, draft=False) == lowered(model, 1, 0.1, beam_size=2) == {1}
    assert lowered(model, 1, 0, beam_size=2) == {1, 0}
    assert min(lowered(model, 1, 0, min_confidence=0.5)) == 0.2
    for name, value in ("draft", False), ("beam_size", 2):
        request = TranslateRequest(text="a", **{name: value})
        with pytest.raises(sut_runtime.SutError, match=f"{name} needs a threshold of 1"):
            Limits(max_halting_threshold=0.5).threshold(model, request)


def test_a_preset_keeps_its_share_and_is_quicker_than_1(talkers):
    point = served(*talkers[:2]).calibration.points[0]
    times = {0: 1, 0.1: 6, 0.4: 8, 0.7: 11, 1: 10}
    points = [
        point.model_copy(update={"halting_threshold": t, "latency_ms": times[t]}) for t in times
    ]
    agreed = [
        scores.agreement([[n < share for n in range(100)]]) for share in (70, 80, 90, 97, 100)
    ]
    presets = vars(derive_draft_presets(points, agreed))
    assert presets == {"fastest": 0.1, "fast": 0.4, "balanced": 1, "best": 1}


def test_a_flag_that_would_change_nothing_is_refused(translators, run):
    command = ["calibrate", translators[0], "--data", "unread.tsv", "--target", "de"]
    assert "with no --draft" in run(*command, "--draft", translators[1], "--beam-size", 2)[2]
    assert "for a language model with a --draft" in run(*command, "--max-tokens", 8)[2]


def test_a_copy_keeps_the_other_calibration(translators, run, tmp_path, monkeypatch):
    large, small = translators
    kept = served(large, small).calibration
    monkeypatch.setattr(drafted, "calibrate", lambda *_, **__: kept)
    flags = ["--data", FORMAT_1 / "pairs.tsv", "--target", "de", "--out", tmp_path / "copy"]
    assert run("calibrate", large, "--draft", small, *flags)[0] == 0
    assert served(tmp_path / "copy").calibration == served(large).calibration


def test_a_stored_calibration_of_format_3_serves(talkers, tmp_path):
    """Never regenerate it. Its digests are replaced, because the tiny models are not stored."""
    large, small = shutil.copytree(talkers[0], tmp_path / "a"), talkers[1]
    file = shutil.copy(
        FORMAT_1.with_name("draft-calibration-3.json"), large / "draft-calibration.json"
    )
    tiny.edit_json(file, digest=open_model(large).digest, draft_digest=open_model(small).digest)
    model = served(large, small)
    assert model.calibration.points[-1].agreement == 100
    assert model.threshold(GenerateRequest(prompt="a", preset="best")) == 1


def test_a_calibration_of_format_2_has_no_batch_times_and_still_plots():
    calibration = load_calibration(open_model(FORMAT_1.with_name("format-2")))
    assert (calibration.format_version, calibration.points[0].batch_ms) == (2, None)
    assert b"in a batch" not in report.draw_curve(calibration, "old")
