"""A real `sut serve` on a free loopback port."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

SUT = [sys.executable, "-m", "sut_server"]


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, process, log_path):
        self.process, self._log_path = process, log_path
        wait_until(lambda: "ready on" in self.log or process.poll() is not None)
        assert process.poll() is None, self.log
        self.url = re.search(r"ready on (http://[\d.:]+)", self.log)[1]
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def engine_pid(self):
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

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

    def samples(self):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        return sum(
            s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items()
        )


@contextlib.contextmanager
def serving(*arguments, **environment):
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
