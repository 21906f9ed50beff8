"""Data saved by a released version must open in every later one. Never regenerate the fixtures.

data/format-1 is a calibrated training run of tests/training/toy.py, stopped after 200 updates. Its
config and calibration have format 1. data/format-2 is a calibrated run of its recipe.toml on the
same pairs, and both have format 2. data/cascade-1 is a cascade that has format-1 as both stages.
data/project-1 is a project with a lock file of format 1, and edits of which one awaits a review.
"""

import json
import shutil
from pathlib import Path

import sut_runtime
from sut_runtime.records import build
from sut_runtime.training.recipe import Recipe, read_recipe
from sut_runtime.training.state import TrainingState
from sut_runtime.training.trainer import train
from tests.stored import FORMAT_1

FORMAT_2, CASCADE_1 = FORMAT_1.with_name("format-2"), FORMAT_1.with_name("cascade-1")
PAIRS = {"data.train": [str(FORMAT_1 / "pairs.tsv")]}


def test_a_format_1_model_and_calibration_serve():
    reply = sut_runtime.load(FORMAT_1).translate("dog sees cat", preset="best")
    assert reply["results"][0]["text"] == "Hund sieht Katze"


def test_a_format_1_training_state_resumes(tmp_path):
    run = shutil.copytree(FORMAT_1, tmp_path / "run")
    recipe = TrainingState.load(run).recipe
    recipe["data"]["train"] = [str(run / "pairs.tsv")]
    recipe["schedule"]["updates"] = 202
    train(build(Recipe, recipe), run, "cpu", 1)
    assert TrainingState.load(run).update == 202
    assert sut_runtime.load(run).translate("red dog")["results"][0]["text"] == "rot Hund"


def test_a_format_1_model_is_fine_tuned_into_a_format_2_folder(tmp_path):
    recipe = read_recipe(None, PAIRS | {"init": str(FORMAT_1), "schedule.updates": 1})
    train(recipe, tmp_path / "run", "cpu", 1)
    assert json.loads((tmp_path / "run" / "config.json").read_text())["format_version"] == 2
    assert sut_runtime.load(tmp_path / "run").translate("dog")["results"][0]["text"] == "Hund"


def test_a_format_2_model_and_calibration_serve():
    reply = sut_runtime.load(FORMAT_2).translate("dog sees cat", preset="best")
    assert reply["results"][0]["text"] == "Hund sieht Katze"


def test_a_recipe_still_describes_the_run_that_it_began_and_resumes_it(tmp_path):
    run = shutil.copytree(FORMAT_2, tmp_path / "run")
    train(read_recipe(run / "recipe.toml", PAIRS | {"schedule.updates": 202}), run, "cpu", 1)
    assert TrainingState.load(run).update == 202
    assert sut_runtime.load(run).translate("red dog")["results"][0]["text"] == "rot Hund"


def test_a_cascade_serves_with_its_gates_presets_and_confidence():
    reply = sut_runtime.load(CASCADE_1).translate("dog sees cat", preset="best", segments=True)
    (segment,) = reply["results"][0]["segments"]
    assert reply["results"][0]["text"] == "Hund sieht Katze"
    assert segment["model"] in ("format-1", "format-1-2")
    assert segment["confidence"] > 0.5


def test_a_format_1_lock_still_tells_edits_from_the_machines_work(run, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1.with_name("project-1"), tmp_path / "project"))
    command = "translate", "en", "--out", "de", "--target", "de"
    review = "de/app.json: 'bye': to review: the source of this edit has changed\n"
    assert run(*command, "--check")[:2] == (1, review)
    for source in Path("en").iterdir():
        source.write_text(source.read_text().replace("tired", "hungry"))
    assert "translated 2 units, wrote 4 files" in run(*command)[2]
    texts = [output.read_text() for output in Path("de").glob("[!.]*")]
    assert all("hung" in text.lower() and "Von Hand" in text for text in texts)
