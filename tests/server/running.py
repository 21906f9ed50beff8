"""A real `sut serve` on a free loopback port."""

import contextlib
import json
import os
import posixpath
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

SUT = [sys.executable, "-m", "sut_server"]
TRANSLATE = [*SUT, "translate", "--model", "en-de"]  # the default model is large, and a download
KEY, FILE_KEY = "key-from-the-environment", "key-from-a-file"
STRICT_OPTIONS = {
    "max_body_bytes": 50_000,
    "max_upload_bytes": 100_000,
    "max_json_depth": 4,
    "max_texts": 64,
    "max_characters": 5000,
    "max_segments": 100,
    "max_beam_size": 4,
    "max_output_tokens": 500,
    "max_halting_threshold": 0.9,
    "max_queue": 4,
    "request_timeout": 100,
    "client_timeout": 1,
    "cors_origins": "https://app.example",
    "log_format": "json",
}
# Some seconds' work for the bundled `stories`.
LONG = {"prompt": ["Once"] * 64, "min_tokens": 500, "max_tokens": 500}


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


class Client:
    def __init__(self, url):
        self.url, self.http = url, httpx.Client(base_url=url, timeout=120, trust_env=False)

    def post(self, route, **fields):
        response = self.http.post(f"/v1/{route}", json=fields)
        assert response.status_code == 200, response.text
        return response.json()

    @contextlib.contextmanager
    def stream(self, route, **fields):
        with self.http.stream("POST", f"/v1/{route}", json=fields | {"stream": True}) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            data = (line.removeprefix("data: ") for line in response.iter_lines() if line)
            yield (item if item == "[DONE]" else json.loads(item) for item in data)

    def connect(self):
        """A bare socket, which reads little unless it is told to."""
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        connection.settimeout(30)
        connection.connect(("127.0.0.1", int(self.url.rpartition(":")[2])))
        return connection

    def send(self, route, **fields):
        """Sends a request, and leaves its socket unread. A route with no slash first is in /v1/."""
        path = posixpath.join("/v1", route)
        body, connection = json.dumps(fields).encode(), self.connect()
        head = f"POST {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {KEY}\r\n"
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        return connection

    def wait_until_idle(self):
        gauges = ("requests_held", "requests_running", "requests_waiting", "kv_cache_usage_ratio")
        names = {f"sut_{name}" for name in gauges}
        wait_until(lambda: not any(s.value for s in self.samples() if s.name in names))

    def samples(self):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        return sum(
            s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items()
        )


class Server(Client):
    def __init__(self, process, log_path):
        self.process, self._log_path = process, log_path
        wait_until(lambda: "ready on" in self.log or process.poll() is not None)
        assert process.poll() is None, self.log
        super().__init__(re.search(r"ready on (http://[\d.:]+)", self.log)[1])

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def engine_pid(self):
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

    @contextlib.contextmanager
    def engine_paused(self):
        """So that requests pile up, however fast the machine is."""
        os.kill(engine := self.engine_pid, signal.SIGSTOP)
        try:
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(engine, signal.SIGCONT)


@contextlib.contextmanager
def serving(*arguments, **environment):
    """Name the models first. With none, and no config file, it serves the bundled SUTs."""
    named = arguments and not str(arguments[0]).startswith("--")
    if not (named or "--config" in arguments):
        environment = {"SUT_MODELS": "en-de stories"} | environment
    environment = {"HF_HUB_OFFLINE": "1"} | environment  # only `hub_model` downloads
    with tempfile.NamedTemporaryFile() as log:
        command = [*SUT, "serve", "--port", "0", *map(str, arguments)]
        process = subprocess.Popen(command, stderr=log, env=os.environ | environment)
        try:
            server = Server(process, Path(log.name))
            with server.http:
                yield server
        finally:
            process.kill()
            process.wait()


def reload(server, content=None):
    """Gives the outcome."""

    def counts():
        samples = (s for s in server.samples() if s.name == "sut_config_reloads_total")
        return {sample.labels["outcome"]: sample.value for sample in samples}

    before = counts()
    if content is not None:
        server.config.write_text(content)
    server.process.send_signal(signal.SIGHUP)
    (outcome,) = wait_until(lambda: [name for name, n in counts().items() if n > before[name]])
    return outcome


@contextlib.contextmanager
def configured(folder, content, *arguments):
    (folder / "sut.toml").write_text(content)
    with serving("--config", folder / "sut.toml", *arguments) as server:
        server.config = folder / "sut.toml"
        yield server
