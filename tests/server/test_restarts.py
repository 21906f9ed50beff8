"""A restarted engine runs the weights that the server began with, or none."""

import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
import safetensors.torch

from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.errors import ModelError
from tests.server.running import serving, wait_until


def replace_weights(folder):
    path = folder / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    path.write_bytes(safetensors.torch.save({name: t.flip(0) for name, t in tensors.items()}))


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(open_folder("en-de").path, tmp_path / "model")


def test_new_weights_are_not_served_under_the_old_digest(folder):
    original = (folder / "model.safetensors").read_bytes()
    with serving(folder) as server:
        expected = server.post("translate", text="I am tired.")["results"]
        replace_weights(folder)
        assert server.post("translate", text="I am tired.")["results"] == expected
        os.kill(server.engine_pid, signal.SIGKILL)
        wait_until(lambda: "have changed since 'model' was opened" in server.log)
        fields = {"q": "Go.", "source": "en", "target": "de"}
        for response in (server.http.post("/translate", json=fields), server.http.get("/health")):
            assert (response.status_code, "files have changed" in response.text) == (503, True)

        (folder / "model.safetensors").write_bytes(original)
        wait_until(lambda: server.http.get("/ready").status_code == 200)
        assert server.post("translate", text="I am tired.")["results"] == expected


def test_weights_that_change_while_they_are_read_are_refused(folder):
    opened = open_folder(folder)
    with pytest.raises(ModelError, match="have changed"), opened.same_weights():
        replace_weights(folder)
    with pytest.raises(ModelError, match="have changed"):
        _ = opened.digest


def test_a_restart_that_finds_no_file_descriptors_is_tried_again():
    with serving("en-de") as server:
        pid, engine = server.process.pid, server.engine_pid
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        in_use = len(list(Path(f"/proc/{pid}/fd").iterdir()))
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (in_use, limits[1]))
        os.kill(engine, signal.SIGKILL)
        wait_until(lambda: "Too many open files" in server.log)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        wait_until(lambda: server.http.get("/ready").status_code == 200)
        assert server.post("translate", text="Go.")["results"]
