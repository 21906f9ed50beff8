"""What a benchmark sends its requests to: a model in this process, or a server that it starts."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

import sut_runtime
from sut_runtime.errors import SutError
from sut_runtime.schema.replies import Reply
from sut_runtime.schema.requests import as_list
from sut_server.service.api_keys import KEYS_VARIABLE

_HOST = "127.0.0.1"
_TIMEOUT_S = 600


@dataclass(frozen=True)
class Answer:
    reply: Reply
    delta_times: list[float] = field(default_factory=list)  # time.perf_counter(), if streamed
    first_delta_times: dict[int, float] = field(default_factory=dict)  # by the result's index


class InProcess:
    def __init__(self, model: str, options: dict[str, Any]) -> None:
        self._model = sut_runtime.load(model, **options)
        self.pid = os.getpid()

    def send(self, route: str, fields: dict[str, Any]) -> Answer:
        return Answer(getattr(self._model, route)(**fields))


class OverHttp:
    """A client of a server on this machine. Each thread keeps one connection."""

    def __init__(self, port: int, pid: int) -> None:
        self.port, self.pid = port, pid
        self._local = threading.local()
        self.start_up_s = 0.0

    def send(self, route: str, fields: dict[str, Any]) -> Answer:
        response = self._request("POST", f"/v1/{route}", json.dumps(fields).encode())
        if response.status != 200:
            raise SutError(f"the server answered {response.status}: {response.read().decode()}")
        if not fields.get("stream"):
            return Answer(json.load(response))
        events = [(time.perf_counter(), line) for line in response if line.startswith(b"data: {")]
        response.read()
        *deltas, (_, reply) = ((moment, json.loads(line[6:])) for moment, line in events)
        if "error" in reply:
            raise SutError(f"the stream failed: {reply['error']['message']}")
        firsts = {delta["index"]: moment for moment, delta in reversed(deltas)}
        return Answer(reply, [moment for moment, _ in deltas], firsts)

    def metrics(self) -> list[Sample]:
        page = self._request("GET", "/metrics", None).read().decode()
        return [s for family in text_string_to_metric_families(page) for s in family.samples]

    def total(self, metric: str) -> float:
        return sum(sample.value for sample in self.metrics() if sample.name == metric)

    def is_ready(self) -> bool:
        with contextlib.suppress(OSError, http.client.HTTPException):
            response = self._request("GET", "/ready", None)
            response.read()
            return response.status == 200
        return False

    def _request(self, method: str, path: str, body: bytes | None) -> http.client.HTTPResponse:
        if not hasattr(self._local, "connection"):
            self._local.connection = http.client.HTTPConnection(
                _HOST, self.port, timeout=_TIMEOUT_S
            )
        connection: http.client.HTTPConnection = self._local.connection
        try:
            connection.request(method, path, body)
            return connection.getresponse()
        except (ConnectionError, http.client.HTTPException):  # the server closes idle connections
            connection.close()
            connection.request(method, path, body)
            return connection.getresponse()


@contextlib.contextmanager
def started_server(models: str | list[str] | None, options: dict[str, Any]) -> Iterator[OverHttp]:
    with socket.create_server((_HOST, 0)) as probe:
        port = probe.getsockname()[1]
    options = {"host": _HOST, "port": port} | options
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = [sys.executable, "-P", "-m", "sut_server", "serve", *as_list(models), *flags]
    environment = {name: value for name, value in os.environ.items() if name != KEYS_VARIABLE}
    began = time.perf_counter()
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stderr=log, env=environment) as process,
    ):
        try:
            server = OverHttp(port, process.pid)
            while not server.is_ready():
                if process.poll() is not None or time.perf_counter() - began > _TIMEOUT_S:
                    log.seek(0)
                    raise SutError(
                        f"the server did not start: {log.read().rpartition('error: ')[2]}"
                    )
                time.sleep(0.02)
            server.start_up_s = time.perf_counter() - began
            yield server
        finally:
            process.terminate()
