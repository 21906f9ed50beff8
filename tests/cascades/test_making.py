"""sut cascade, and the fits and presets behind it."""

import itertools
import math
import random

import numpy as np
import pytest

import sut_runtime
from sut_runtime import SutError
from sut_runtime.calibration.cascade_fitting import make_cascade
from sut_runtime.calibration.gates import fit_gates
from sut_runtime.calibration.meter import Measurement
from sut_runtime.calibration.presets import derive_cascade_presets
from sut_runtime.calibration.samples import Sample
from sut_runtime.calibration.scores import LineScores
from sut_runtime.calibration.sweep import Corpus
from sut_runtime.checkpoints.calibration import Point, Presets, load_calibration
from sut_runtime.checkpoints.cascade_folder import open_model
from sut_runtime.checkpoints.estimates import FEATURES
from sut_runtime.engine.options import EngineOptions
from sut_runtime.text.corpus import Line
from tests.cascades.made import EVERYDAY_PAIRS, NUMBERS, TOY, TOY_PAIRS, shifted, write_pairs
from tests.server.command import fails, sut

PAIRS = EVERYDAY_PAIRS + TOY_PAIRS


def test_the_command_makes_a_model_that_sends_each_kind_of_text_to_its_expert(tmp_path):
    files = [write_pairs(tmp_path / n, p) for n, p in (("a", TOY_PAIRS), ("b", EVERYDAY_PAIRS))]
    out = tmp_path / "experts"
    done = sut("cascade", TOY, "en-de", "--data", files[0], "--data", files[1], "--out", out)
    assert done.returncode == 0, done.stderr.decode()
    assert "translated 124 of 124 pairs" in done.stderr.decode()
    assert all(word in done.stdout.decode() for word in ("balanced", "calibration error"))
    assert "the last stage alone" in (out / "calibration.svg").read_text()

    calibration, model = load_calibration(open_model(out)), sut_runtime.load(out)
    points = {point.halting_threshold: point for point in calibration.points}
    assert 40 < calibration.data.lines < 84  # the gates were fitted on the others
    assert (points[0].stage_shares["format-1"], points[1].stage_shares["en-de"]) == (1, 1)
    costs = [point.cost for point in calibration.points]  # one line in 62 may come back a stage
    assert all(higher > lower - 0.01 for lower, higher in itertools.pairwise(costs))
    best = points[calibration.presets.best]
    assert best.chrf > points[1].chrf + 5
    assert best.cost < 0.7

    texts = ["red big dog", "My sister has a new book."]
    results = model.translate(texts, preset="best", segments=True)["results"]
    assert [r["segments"][0]["model"] for r in results] == ["format-1", "en-de"]
    assert all(r["segments"][0]["confidence"] > 0.5 for r in results)
    assert model.translate("Go.")["halting_threshold"] == 1
    target = points[0].output_macs_per_token
    assert model.translate("Go.", target_macs_per_token=target)["halting_threshold"] == 0

    copy = tmp_path / "deeper" / "copy"
    again = sut("calibrate", out, "--data", files[0], "--out", copy)
    assert again.returncode == 0, again.stderr.decode()
    assert open_model(copy).digest == open_model(out).digest
    assert load_calibration(open_model(copy)).data.lines == len(TOY_PAIRS)
    assert "--data" in fails("bench", out)
    wrong = write_pairs(tmp_path / "wrong", shifted(PAIRS, 0))
    assert "wrong looks misaligned" in fails("calibrate", out, "--data", wrong)
    assert load_calibration(open_model(out)) == calibration


@pytest.mark.parametrize(
    ("models", "pairs", "languages", "cause"),
    [
        (["en-de"], PAIRS, {}, "from 2 to 8 stages, not 1"),
        (["stories", "en-de"], PAIRS, {}, "'stories' is a language model"),
        ([TOY, "en-de"], PAIRS[:50] * 3, {}, "too little data: 50 distinct pairs"),
        ([TOY, "en-de"], PAIRS, {"target": "fr"}, "--source en --target de"),
        (["fr-en", "en-de"], PAIRS, {}, "no direction in common .*'fr-en' has fr to en"),
        ([TOY, "en-de"], shifted(PAIRS, 60), {}, "dev.tsv looks misaligned: in pairs 51 to 100"),
        (
            [TOY, "en-de"],
            [(s, s) for s, _ in EVERYDAY_PAIRS + TOY_PAIRS],
            {},
            "mostly repeats the first",
        ),
    ],
)
def test_bad_input_names_its_cause_and_the_command(tmp_path, models, pairs, languages, cause):
    if "fr-en" in models:
        from tests.families import tiny

        models = [tiny.marian(tmp_path / "fr-en", "fr", "en"), *models[1:]]
    corpora = [Corpus("dev.tsv", [Line(*pair) for pair in pairs])]
    with pytest.raises(SutError, match=cause) as refused:
        make_cascade(
            list(map(str, models)), corpora, tmp_path / "out", EngineOptions(), **languages
        )
    assert "sut cascade" in str(refused.value)


def test_an_existing_folder_is_refused_before_any_work(tmp_path):
    (tmp_path / "kept").touch()
    assert "already exists" in fails("cascade", "a", "b", "--data", "none", "--out", tmp_path)


def test_a_gate_learns_the_loss_and_wastes_little_and_its_tolerances_split_the_lines_evenly():
    rng, small, last = random.Random(0), [], []
    for _ in range(2000):
        features = {name: rng.gauss(0, 1) for name in FEATURES}
        loss = 3 * features["length"] + 4 * features["mean_surprise"] + rng.gauss(0, 1)
        small.append(Sample(Line("", ""), "", features, 50 - loss, 50))
        last.append(Sample(Line("", ""), "", features, 50, 100))
    (gate,), tolerances = fit_gates({"small": [small]}, last)
    assert gate.from_source.terms["length"].weight == pytest.approx(3, abs=0.3)
    assert gate.from_output.terms["mean_surprise"].weight == pytest.approx(4, abs=0.1)
    judged = [gate.from_source(s.features) <= gate.judged_up_to for s in small]
    assert 50 * sum(judged) == pytest.approx(0.15 * 100 * len(last), rel=0.01)
    losses = [
        (gate.from_output if own else gate.from_source)(s.features)
        for s, own in zip(small, judged, strict=True)
    ]
    moved = [np.mean(np.array(losses) > tolerance) for tolerance in tolerances]
    assert moved == pytest.approx(np.linspace(0, 1, len(tolerances)), abs=0.002)


def presets_of(curve):
    """From each threshold's (score, MACs) on two corpora of one line."""
    measured = []
    for threshold, corpora in curve.items():
        scores = LineScores(np.array([[score, 1] for score, _ in corpora]), lambda s: s[0] / s[1])
        point = Point(**NUMBERS | {"halting_threshold": threshold, "bleu": 1.0})
        measured.append(Measurement(point, scores, [macs for _, macs in corpora]))
    return derive_cascade_presets(measured, [1, 1])


def test_a_preset_must_hold_and_be_cheaper_on_each_kind_of_text():
    curve = {
        0: [(30, 1), (90, 1)],
        0.1: [(48.1, 2.5), (70, 1)],  # good enough, but dearer than the next
        0.2: [(48.5, 2), (70, 1)],
        0.3: [(49.6, 3), (70, 1)],
        0.4: [(50, 4), (70, 1)],
        0.6: [(50.5, 9), (69.5, 2)],
        0.7: [(50.5, 11), (69.5, 2)],  # dearer than the last stage on one
        0.8: [(50, 9), (61, 9)],  # far below the top
        1: [(50, 10), (60, 10)],
    }
    assert presets_of(curve) == Presets(fastest=0.2, fast=0.3, balanced=0.4, best=0.6)


def test_where_no_earlier_stage_is_good_enough_every_preset_is_the_last_stage():
    curve = {0: [(10, 1)] * 2, 0.5: [(50, 12)] * 2, 1: [(50, 10)] * 2}
    assert math.prod(vars(presets_of(curve)).values()) == 1
