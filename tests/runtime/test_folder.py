import json
import shutil

import pytest
import safetensors.torch

from sut_runtime import files
from sut_runtime.checkpoints.folder import open_folder
from tests.runtime.damage import assert_refused

FILES = ["config.json", "model.safetensors", "vocabulary.json", "sentencepiece.model"]
TENSOR = "encoder.feed_forward.up.bias"


@pytest.fixture
def folder(conformance_model, tmp_path):
    return shutil.copytree(conformance_model, tmp_path / "model")


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("share", [None, 0, 0.5, 0.99])
def test_a_missing_or_truncated_file_is_named(folder, name, share):
    content = (folder / name).read_bytes()
    (folder / name).unlink()
    if share is not None:
        (folder / name).write_bytes(content[: int(share * len(content))])
    assert_refused(folder, name)


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda c: c.update(format_version=3, novelty=1), "format_version 3 is newer.*upgrade"),
        (lambda c: c.pop("format_version"), "not a sut-serve model"),
        (lambda c: c.update(architecture="t5"), "architecture must be 'sut'"),
        (lambda c: c.update(halting_threshold=2), "halting_threshold must be at most 1"),
        (lambda c: c.update(task="generate"), "only a translator"),
        (lambda c: c["shape"]["decoder"].update(widht=3), "unknown field 'shape.decoder.widht'"),
        (lambda c: c["shape"]["decoder"].update(ff_top_k=7), "ff_top_k is larger"),
        (lambda c: c["shape"]["encoder"].update(ff_width=7), r"up\.weight has shape"),
    ],
)
def test_a_wrong_config_is_explained(folder, edit, complaint):
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))
    assert_refused(folder, complaint)


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda t: t.pop(TENSOR), "is missing"),
        (lambda t: t.update({TENSOR: t[TENSOR][:1]}), "has shape"),
        (lambda t: t[TENSOR][1, 2].fill_(float("nan")), "holds NaN"),
    ],
)
def test_a_bad_tensor_is_named(folder, edit, complaint):
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    edit(tensors)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    assert_refused(folder, f"{TENSOR} {complaint}")


def test_a_vocabulary_of_another_size_is_refused(folder):
    symbols = json.loads((folder / "vocabulary.json").read_bytes())["target"]
    (folder / "vocabulary.json").write_text(json.dumps({"target": symbols[:-1]}))
    assert_refused(folder, "287 source symbols, but the model has 288")


def test_what_is_no_model_gets_advice(folder):
    assert_refused("no-such-model", "one of en-de, stories")
    assert_refused(folder / "config.json", "sut import-fairseq")


def test_a_failed_write_leaves_the_old_state_and_no_litter(tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(b"old")

    def full_disk(_):
        raise OSError("no space")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        files.create_folder(tmp_path / "new", {"a": b"1"})
    with pytest.raises(OSError, match="no space"):
        files.replace_file(tmp_path / "file", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", b"old")]


def test_a_folder_hidden_by_a_bundled_name_gets_a_warning(folder, monkeypatch, caplog):
    monkeypatch.chdir(folder.rename(folder.with_name("en-de")).parent)
    assert open_folder("./en-de").config.shape.decoder.width == 64
    assert not caplog.records
    assert open_folder("en-de").config.shape.decoder.width != 64
    assert "write ./en-de" in caplog.text
