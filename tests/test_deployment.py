"""The Docker files, as far as they can be checked without an engine."""

import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from sut_server.cli.serve import serve
from sut_server.settings import Settings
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
    given = {f"SUT_{name.upper()}": name for name in names | {"api_keys"}}
    given |= dict.fromkeys(("HF_TOKEN", "HF_ENDPOINT", "HF_HUB_OFFLINE"), "set")
    compose = tool("docker-compose", "docker compose")
    done = run(*compose, "config", "--format", "json", env=os.environ | given)
    assert json.loads(done.stdout)["services"]["sut"]["environment"] == given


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


def test_kubernetes_probes_real_routes_and_waits_out_the_grace_period(server):
    deployment, _ = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert server.http.get(container[probe]["httpGet"]["path"]).json() == {"status": "ok"}
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause + Settings().grace_period
