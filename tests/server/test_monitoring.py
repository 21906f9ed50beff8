"""The files in deploy/, with a real Prometheus."""

import contextlib
import json
import math
import re
import shutil
import socket
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from tests.cascades.made import TOY, by_length, write_cascade
from tests.server.running import serving, wait_until
from tests.tools import tool

DEPLOY = Path(__file__).parents[2] / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/sut-serve.json").read_text())


def test_promtool_passes_the_config_and_the_rules():
    command = [*tool("promtool"), "check", "config", DEPLOY / "prometheus.yml"]
    assert "13 rules found" in subprocess.check_output(command, text=True)


def test_the_alerts_name_metrics_that_exist(server):
    server.post("translate", text="Go.")
    named = set(re.findall(r"sut_\w+", (DEPLOY / "alerts.yml").read_text()))
    assert len(named) > 4
    assert named <= {sample.name for sample in server.samples()}


@contextlib.contextmanager
def prometheus(target, scratch):
    """Our config, with the server's address in place of its name in the compose network."""
    config = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "250ms"
    del config["scrape_configs"][0]["dns_sd_configs"]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [target]}]
    (scratch / "config.yml").write_text(yaml.safe_dump(config))
    shutil.copy(DEPLOY / "alerts.yml", scratch)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = [
        "--config.file=config.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    with (
        subprocess.Popen(
            [*tool("prometheus"), *flags], cwd=scratch, stderr=subprocess.DEVNULL
        ) as process,
        httpx.Client(base_url=f"http://{address}", trust_env=False) as http,
    ):
        try:
            yield http
        finally:
            process.kill()


@pytest.fixture
def cascade_server(tmp_path, tiny_model):
    large, small = tiny_model("t5_with_draft")
    cascade = write_cascade(tmp_path / "both", [TOY, "en-de"], [by_length(3)])
    (config := tmp_path / "sut.toml").write_text("clients.a = {key = 'k', macs_per_minute = 1e15}")
    flags = ("--draft", f"t5-large={small}", "--config", config, "--latency-goal-ms", 60_000)
    with serving(cascade, large, *flags) as running:
        running.http.headers["authorization"] = "Bearer k"
        yield running


def test_every_dashboard_query_returns_data(cascade_server, tmp_path):
    server = cascade_server
    (source,) = yaml.safe_load((DEPLOY / "grafana/datasources/prometheus.yml").read_text())[
        "datasources"
    ]
    assert {panel["datasource"]["uid"] for panel in DASHBOARD["panels"]} == {source["uid"]}
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    assert len(queries) >= 15
    with prometheus(server.url.removeprefix("http://"), tmp_path) as http:

        def has_data(query):
            server.post("translate", text="Where is the station?")
            server.post(
                "translate",
                text="dog",
                model="t5-large",
                halting_threshold=0.5,
                raw=True,
                max_tokens=4,
            )
            query = query.replace("$__rate_interval", "1m").replace("$model", ".*")
            try:
                response = http.get("/api/v1/query", params={"query": query})
            except httpx.TransportError:
                return False
            assert response.status_code in (200, 503), response.text
            series = response.json()["data"]["result"] if response.is_success else []
            return any(math.isfinite(float(each["value"][1])) for each in series)

        for query in queries:
            wait_until(lambda query=query: has_data(query))
