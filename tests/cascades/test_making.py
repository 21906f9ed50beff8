"""sut cascade, and the fits and presets behind it."""

import itertools

import pytest

import sut_runtime
from sut_runtime import SutError
from sut_runtime.calibration import sweep
from sut_runtime.calibration.cascade_fitting import make_cascade
from sut_runtime.calibration.sweep import Corpus
from sut_runtime.checkpoints.calibration import load_calibration
from sut_runtime.checkpoints.cascade_folder import open_model
from sut_runtime.engine.options import EngineOptions
from sut_runtime.text.corpus import Line
from tests.cascades.made import EVERYDAY_PAIRS, TOY, TOY_PAIRS, shifted, write_pairs

PAIRS = EVERYDAY_PAIRS + TOY_PAIRS


def test_the_command_makes_a_model_that_sends_each_kind_of_text_to_its_expert(
    tmp_path, run, monkeypatch
):
    monkeypatch.setattr(sweep, "CASCADE_THRESHOLDS", (1.0, 0.75, 0.5, 0.25, 0.0))
    files = [write_pairs(tmp_path / n, p) for n, p in (("a", TOY_PAIRS), ("b", EVERYDAY_PAIRS))]
    out = tmp_path / "experts"
    data = ["--data", files[0], "--data", files[1]]
    status, printed, log = run("cascade", TOY, "en-de", *data, "--out", out)
    assert status == 0, log
    assert "translated 64 of 64 pairs of b" in log
    assert all(word in printed for word in ("without it", "calibration error"))
    assert "the last stage alone" in (out / "calibration.svg").read_text()

    calibration, model = load_calibration(open_model(out)), sut_runtime.load(out)
    points = {point.halting_threshold: point for point in calibration.points}
    assert 40 < calibration.data.lines < 84  # the gates were fitted on the others
    assert (points[0].stage_shares["format-1"], points[1].stage_shares["en-de"]) == (1, 1)
    costs = [point.cost for point in calibration.points]  # one line in 62 may come back a stage
    assert all(higher > lower - 0.01 for lower, higher in itertools.pairwise(costs))
    balanced = points[calibration.presets.balanced]
    assert balanced.chrf > points[1].chrf + 5
    assert balanced.cost < 0.7
    assert {(loss.data, loss.left_out) for loss in calibration.losses} == {
        *itertools.product("ab", [False, True])
    }

    texts = ["red big dog", "My sister has a new book."]
    results = model.translate(texts, preset="balanced", segments=True)["results"]
    assert [r["segments"][0]["model"] for r in results] == ["format-1", "en-de"]
    assert all(r["segments"][0]["confidence"] > 0.5 for r in results)
    assert model.translate("Go.")["halting_threshold"] == 1
    target = points[0].output_macs_per_token
    assert model.translate("Go.", target_macs_per_token=target)["halting_threshold"] == 0

    copy = tmp_path / "deeper" / "copy"
    assert run("calibrate", out, "--data", files[0], "--out", copy)[0] == 0
    assert open_model(copy).digest == open_model(out).digest
    assert load_calibration(open_model(copy)).data.lines == len(TOY_PAIRS)
    assert "--data" in run("bench", out)[2]
    wrong = write_pairs(tmp_path / "wrong", shifted(PAIRS, 0))
    assert "wrong looks misaligned" in run("calibrate", out, "--data", wrong)[2]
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


def test_an_existing_folder_is_refused_before_any_work(tmp_path, run):
    (tmp_path / "kept").touch()
    assert "already exists" in run("cascade", "a", "b", "--data", "none", "--out", tmp_path)[2]


def test_one_file_has_no_kind_to_leave_out_and_gets_a_warning(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(sweep, "CASCADE_THRESHOLDS", (1.0, 0.5, 0.0))
    corpus = Corpus("dev.tsv", [Line(*pair) for pair in PAIRS])
    _, calibration = make_cascade([str(TOY), "en-de"], [corpus], tmp_path, EngineOptions())
    assert "with one --data file" in caplog.text
    assert {(loss.data, loss.left_out) for loss in calibration.losses} == {("dev.tsv", False)}
    assert calibration.presets.balanced < calibration.presets.best == 1


def test_a_file_that_cannot_be_halved_is_refused_by_name(tmp_path):
    lines = [Line(*pair) for pair in PAIRS]
    corpora = [Corpus("dev.tsv", lines), Corpus("one.tsv", lines[:1])]
    with pytest.raises(SutError, match=r"one\.tsv has too few pairs"):
        make_cascade([str(TOY), "en-de"], corpora, tmp_path, EngineOptions())
