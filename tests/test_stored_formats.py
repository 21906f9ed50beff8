"""Data saved by a released version must open in every later one. Never regenerate the fixture.

data/format-1 is a calibrated training run of tests/training/toy.py, stopped after 200 updates.
"""

import shutil

import sut_runtime
from sut_runtime.records import build
from sut_runtime.training.recipe import Recipe
from sut_runtime.training.state import TrainingState
from sut_runtime.training.trainer import train
from tests.stored import FORMAT_1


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
