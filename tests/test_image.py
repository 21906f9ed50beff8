"""The Docker files, as far as they can be checked without an engine."""

import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sut_server.cli.serve import serve
from tests.server.running import serving
from tests.tools import tool

ROOT = Path(__file__).parent.parent


def run(*command, **options):
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False, **options)


def test_the_dockerfile_passes_hadolint():
    done = run(*tool("hadolint"), "Dockerfile")
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize(
    ("profile", "services"),
    [
        ((), {"sut", "prometheus", "grafana"}),
        (("--profile", "gpu"), {"sut", "sut-gpu", "prometheus", "grafana"}),
    ],
)
def test_the_compose_file_is_valid_and_publishes_on_loopback_only(profile, services):
    done = run(*tool("docker-compose", "docker compose"), *profile, "config", "--format", "json")
    assert done.returncode == 0, done.stderr
    config = json.loads(done.stdout)["services"]
    assert set(config) == services
    assert {port["host_ip"] for service in config.values() for port in service["ports"]} == {
        "127.0.0.1"
    }


def test_compose_passes_on_every_option_that_the_image_does_not_set():
    names = inspect.signature(serve).parameters.keys() - {"context", "host", "port", "device"}
    given = {f"SUT_{name.upper()}": name for name in names | {"api_keys", "instruction_set"}}
    given |= dict.fromkeys(("HF_TOKEN", "HF_ENDPOINT", "HF_HUB_OFFLINE"), "set")
    compose = tool("docker-compose", "docker compose")
    done = run(*compose, "config", "--format", "json", env=os.environ | given)
    assert json.loads(done.stdout)["services"]["sut"]["environment"] == given


def compose_service(name, **variables):
    command = [*tool("docker-compose", "docker compose"), "--profile", "gpu", "config"]
    unset = {"BAKE_MODELS", "HF_HUB_OFFLINE"}
    environment = {key: os.environ[key] for key in os.environ.keys() - unset} | variables
    return json.loads(run(*command, "--format", "json", env=environment).stdout)["services"][name]


@pytest.mark.parametrize("name", ["sut", "sut-gpu"])
def test_compose_bakes_models_in_and_then_keeps_the_server_offline(name):
    assert compose_service(name)["environment"]["HF_HUB_OFFLINE"] == ""
    service = compose_service(name, BAKE_MODELS="org/a org/b")
    assert service["build"]["args"]["BAKE_MODELS"] == "org/a org/b"
    assert service["environment"]["HF_HUB_OFFLINE"] == "1"


def test_composes_volume_holds_the_hubs_cache_and_hides_no_baked_model():
    dockerfile = (ROOT / "Dockerfile").read_text()
    (volume,) = re.findall(r"^VOLUME (.+)", dockerfile, re.MULTILINE)
    mounts = {mount["target"]: mount["type"] for mount in compose_service("sut")["volumes"]}
    assert mounts[volume] == "volume"
    assert Path(re.search(r"HF_HOME=\$\{BAKED_HOME:-(.+)\}", dockerfile)[1]).is_relative_to(volume)
    baked = Path(re.search(r"BAKED_HOME=\$\{BAKE_MODELS:\+(.+)\}", dockerfile)[1])
    assert not any(map(baked.is_relative_to, mounts))


def test_the_health_check_follows_the_server():
    with serving("stories") as server:
        environment = os.environ | {"SUT_PORT": server.url.rpartition(":")[2]}
        assert run(sys.executable, "-m", "sut_server.probe", env=environment).returncode == 0
    assert run(sys.executable, "-m", "sut_server.probe", env=environment).returncode == 1


def test_a_docker_without_its_compose_plug_in_is_not_taken_for_compose(tmp_path, monkeypatch):
    (docker := tmp_path / "docker").write_text('#!/bin/sh\n[ "$2" = --help ]\n')
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CI", raising=False)
    with pytest.raises(pytest.skip.Exception):
        tool("docker compose")
