"""`sut pull`, from a stand-in for the hub."""

import json
import os
import subprocess

import pytest

from sut_runtime.checkpoints.folder import open_folder
from tests.cascades.made import by_length, write_cascade
from tests.families.hub_server import FIRST, SECOND
from tests.server.running import SUT


@pytest.fixture
def pull(hub, tmp_path):
    endpoint = f"http://127.0.0.1:{hub.server_port}"
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment |= {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path), "no_proxy": "*"}
    return lambda *models: subprocess.run(
        [*SUT, "pull", *models], env=environment, capture_output=True, text=True, check=False
    )


def test_pulled_models_open_offline(hub, pull, tiny_model):
    done = pull("org/model", "org/model@v2")
    assert done.returncode == 0, done.stderr
    (name, digest, path), _ = (line.split("\t") for line in done.stdout.splitlines())
    assert (name, digest) == ("model", open_folder(tiny_model("t5")).digest)
    assert path.endswith(FIRST)
    assert hub.open(HF_HUB_OFFLINE="1") == ["model", FIRST]
    assert hub.open("org/model@v2", HF_HUB_OFFLINE="1") == ["model", SECOND]


def test_a_cascades_stages_are_pulled(hub, pull, tiny_model, tmp_path):
    cascade = write_cascade(tmp_path / "chain", ["en-de", tiny_model("t5")], [by_length(9)])
    config = json.loads((cascade / "config.json").read_text())
    config["stages"][1] |= {"name": "large", "model": "org/model", "relative_path": None}
    (cascade / "config.json").write_text(json.dumps(config))
    lines = pull(cascade).stdout.splitlines()
    assert [line.split("\t")[0] for line in lines] == ["chain/en-de", "chain/large"]
    assert hub.open(HF_HUB_OFFLINE="1") == ["model", FIRST]


def test_a_model_that_is_missing_or_has_a_broken_tokenizer_fails_the_pull(hub, pull):
    hub.commits[FIRST]["spiece.model"] = b"broken"
    for model, cause in {"org/other": "check its spelling", "org/model": "spiece.model"}.items():
        done = pull(model)
        assert (done.returncode, done.stdout) == (1, "")
        assert cause in done.stderr.splitlines()[-1]
