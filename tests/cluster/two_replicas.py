"""Run by test_ray.py, inside the namespaces."""

import fcntl
import json
import os
import signal
import socket
import struct
import sys
from pathlib import Path

import httpx
import psutil
import ray
import yaml
from ray import serve
from ray.serve._private.api import serve_start
from ray.serve.schema import ServeDeploySchema

from tests.server.running import LONG, Client, wait_until

SIOCSIFFLAGS, UP_AND_RUNNING = 0x8914, 0x49
CONFIG = "dtype = 'float32'\nclients.team.key = 'old'"


def deploy(toml):
    """deploy/ray-serve.yaml, as `serve run` applies it, with two small replicas at the least.

    Gives a client, and a function that deploys the file again with another `revision`.
    """
    config = yaml.safe_load(Path("deploy/ray-serve.yaml").read_text())
    assert config["http_options"]["host"] == "127.0.0.1"
    (application,) = config["applications"]
    application["args"] |= {
        "models": ["en-de", "stories"],
        "backend": "native",
        "config": str(toml),
    }
    (deployment,) = application["deployments"]
    deployment["ray_actor_options"]["num_cpus"] = 1
    deployment["autoscaling_config"]["min_replicas"] = 2
    ray.init(
        num_cpus=2,
        include_dashboard=False,
        object_store_memory=80 << 20,
        _node_ip_address="127.0.0.1",
    )
    client = serve_start(
        http_options=config["http_options"], global_logging_config=config["logging_config"]
    )

    def apply(revision):
        deployment["user_config"]["revision"] = revision
        client.deploy_apps(ServeDeploySchema.model_validate(config))

    apply(1)
    wait_until(lambda: replica_states() == {"RUNNING": 2}, 240)
    return Client(f"http://127.0.0.1:{config['http_options']['port']}"), apply


def replica_states():
    application = serve.status().applications.get("sut-serve")
    assert not application or application.status != "DEPLOY_FAILED", application.message
    deployment = application and application.deployments.get("sut")
    return deployment and deployment.replica_states


def engines():
    found = psutil.process_iter(["cmdline"])
    return [p for p in found if "sut_server.engine_process.worker" in (p.info["cmdline"] or [])]


def assert_same_replies(server, expected):
    for route, fields, reply in expected:
        own = server.post(route, **fields)
        assert (own["results"], own["usage"]) == (reply["results"], reply["usage"])


def main(expected, folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", UP_AND_RUNNING))
    (toml := folder / "sut.toml").write_text(CONFIG)
    server, apply = deploy(toml)
    server.http.headers["authorization"] = "Bearer old"
    wait_until(lambda: server.http.get("/ready").status_code == 200)

    def both_have_answered():
        assert_same_replies(server, expected)
        answered = (s for s in server.samples() if s.name == "sut_macs_total" and s.value)
        return len({sample.labels["replica"] for sample in answered}) == 2

    wait_until(both_have_answered)
    route, fields, reply = expected[1]
    with server.stream(route, **fields) as events:
        assert "".join(e["delta"] for e in events if "delta" in e) == reply["results"][0]["text"]
    with server.stream("generate", **LONG) as events:
        next(events)
    wait_until(lambda: server.metric("sut_requests_total", outcome="cancelled") == 1)
    server.wait_until_idle()

    first, second = engines()
    assert server.metric("sut_client_macs_total", client="team") > 0
    toml.write_text(CONFIG.replace("old", "new"))
    apply(2)
    wait_until(lambda: server.metric("sut_config_reloads_total", outcome="ok") == 2)
    assert server.http.post(f"/v1/{route}", json=fields).status_code == 401
    server.http.headers["authorization"] = "Bearer new"
    assert_same_replies(server, expected)
    assert engines() == [first, second]

    os.kill(first.ppid(), signal.SIGKILL)
    wait_until(lambda: first not in engines())
    failures = 0
    for _ in range(20):
        try:
            assert_same_replies(server, expected)
        except (AssertionError, httpx.HTTPError):  # Ray may send one more to the dead replica
            failures += 1
    assert failures <= 2, failures
    print("all held", flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), Path(sys.argv[2]))
    os._exit(0)  # the namespace's end takes Ray with it
