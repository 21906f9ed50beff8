import json
import shutil

import pytest

import sut_runtime
from sut_runtime import SutError
from sut_runtime.checkpoints.cascade_folder import open_model
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.registry.catalogue import Catalogue, serve
from tests.cascades.made import TOY, by_length, write_cascade
from tests.families.tiny import edit_json


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree").mkdir()
    toy = shutil.copytree(TOY, tmp_path / "tree" / "toy")
    write_cascade(tmp_path / "tree" / "both", [toy, "en-de"], [by_length(3)])
    return tmp_path / "tree"


@pytest.mark.parametrize("with_its_stage", [False, True])
def test_it_may_be_moved_with_its_stages_or_without(tree, tmp_path, with_its_stage):
    digest = open_model(tree / "both").digest
    if with_its_stage:
        moved = tree.rename(tmp_path / "elsewhere") / "both"
    else:
        moved = (tree / "both").rename(tmp_path / "both")
    assert (
        sut_runtime.load(moved).translate("red dog", halting_threshold=0.5)["results"][0]["text"]
        == "rot Hund"
    )
    assert open_model(moved).digest == digest


def test_a_stage_with_other_weights_is_refused_with_the_command_that_mends_it(tree):
    with (tree / "toy" / "model.safetensors").open("r+b") as weights:
        weights.seek(-1, 2)
        weights.write(b"\x01")
    with pytest.raises(SutError) as refused:
        open_model(tree / "both")
    assert "stage 'toy' of the cascade 'both' has other weights" in str(refused.value)
    assert f"sut cascade {tree / 'toy'} en-de --data" in str(refused.value)


def test_a_missing_stage_is_named(tree):
    shutil.rmtree(tree / "toy")
    with pytest.raises(SutError, match=r"stage 'toy' .* cannot be opened: no model"):
        open_model(tree / "both")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: {"format_version": 3, "new": 1}, "newer than this release"),
        (lambda c: {"stages": c["stages"][1:]}, "from 2 to 8"),
        (lambda c: {"stages": c["stages"][::-1]}, "each have a gate"),
        (lambda c: {"stages": [c["stages"][0], *c["stages"]]}, "different names"),
        (lambda c: {"tolerances": [0, 1]}, "never rise"),
        (lambda c: {"target": "fr"}, "does not translate en to fr"),
        (lambda c: json.loads(json.dumps(c).replace('"length"', '"colour"')), "must be 'length'"),
        (lambda c: json.loads(json.dumps(c).replace('"length"', '"broken"')), "may use only"),
    ],
)
def test_a_damaged_config_names_the_cause(tree, change, cause):
    path = tree / "both" / "config.json"
    edit_json(path, **change(json.loads(path.read_text())))
    with pytest.raises(SutError, match=cause):
        serve(open_model(tree / "both"), EngineOptions())


def test_what_needs_one_model_refuses_a_cascade(tree):
    with pytest.raises(SutError, match="is a cascade"):
        open_folder(tree / "both", to_train=True)


def test_the_same_weights_have_one_engine_whatever_their_name_or_place(tree, chain):
    opened = [open_model(tree / "both"), open_model("en-de", "small"), open_model(chain)]
    catalogue = Catalogue([serve(folder, EngineOptions()) for folder in opened])
    assert [f.name for f in catalogue.folders.values()] == ["small", "both/toy", "chain/t5"]
    assert [m.engine for m in catalogue.models[2].members] == ["both/toy", "small", "chain/t5"]
