"""The files in deploy/, as far as they can be checked without a cluster."""

from pathlib import Path

import pytest
import yaml

from sut_runtime.checkpoints.recommended import CASCADE_CHOICE
from sut_runtime.errors import SutError
from sut_server.service.api_keys import Keys
from sut_server.settings import Settings

ROOT = Path(__file__).parent.parent
DEPLOYMENT, SERVICE, CLAIM = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
POD = DEPLOYMENT["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]


def volume_at(path):
    (name,) = (mount["name"] for mount in CONTAINER["volumeMounts"] if mount["mountPath"] == path)
    return next(volume for volume in POD["volumes"] if volume["name"] == name)


def test_kubernetes_probes_real_routes_and_waits_out_the_grace_period(server):
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert server.http.get(CONTAINER[probe]["httpGet"]["path"]).json() == {"status": "ok"}
    pause = int(CONTAINER["lifecycle"]["preStop"]["exec"]["command"][1])
    assert POD["terminationGracePeriodSeconds"] > pause + Settings().grace_period


def test_kubernetes_starts_no_server_if_its_secret_is_missing_or_empty(tmp_path):
    variables = {variable["name"]: variable["value"] for variable in CONTAINER["env"]}
    keys = Path(variables["SUT_API_KEYS_FILE"])
    assert not volume_at(str(keys.parent))["secret"].get("optional")
    (tmp_path / "empty").touch()
    for name, cause in (("empty", "holds no key"), ("missing", "No such file")):
        with pytest.raises((SutError, OSError), match=cause):
            Keys(str(tmp_path / name))


def test_kubernetes_sends_a_download_to_the_replica_that_made_the_file():
    assert (DEPLOYMENT["spec"]["replicas"], SERVICE["spec"]["sessionAffinity"]) == (1, "ClientIP")


def test_kubernetes_keeps_the_default_models_and_waits_for_a_slow_first_download():
    assert volume_at("/home/sut")["persistentVolumeClaim"]["claimName"] == CLAIM["metadata"]["name"]
    room_mb = 1000 * int(CLAIM["spec"]["resources"]["requests"]["storage"].removesuffix("Gi"))
    assert room_mb > 2 * CASCADE_CHOICE.size_mb
    probe = CONTAINER["startupProbe"]
    wait_s = probe["periodSeconds"] * probe["failureThreshold"]
    assert CASCADE_CHOICE.size_mb / wait_s < 1  # a megabyte a second is enough
    assert DEPLOYMENT["spec"]["progressDeadlineSeconds"] > wait_s
