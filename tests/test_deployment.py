"""The files in deploy/, as far as they can be checked without a cluster."""

from pathlib import Path

import yaml

from sut_server.settings import Settings

ROOT = Path(__file__).parent.parent


def test_kubernetes_probes_real_routes_and_waits_out_the_grace_period(server):
    deployment, _ = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert server.http.get(container[probe]["httpGet"]["path"]).json() == {"status": "ok"}
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause + Settings().grace_period
