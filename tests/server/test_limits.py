import json
import resource

import psutil
import pytest

from tests.server.running import KEY, LONG, wait_until

HEAD = f"POST /v1/translate HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {KEY}\r\n".encode()


@pytest.mark.parametrize(
    ("route", "fields", "status", "flag"),
    [
        ("translate", {"text": "a" * 50_000}, 413, "max-body-bytes"),
        ("translate", {"text": [[[["a"]]]]}, 413, "max-json-depth"),
        ("translate", {"text": ["a"] * 65}, 413, "max-texts"),
        ("completions", {"prompt": ["a"] * 33, "n": 2}, 413, "max-texts"),
        ("translate", {"text": ["a" * 2501] * 2}, 413, "max-characters"),
        ("translate", {"text": "Go home.\n" * 101}, 413, "max-segments"),
        ("translate", {"text": "a", "beam_size": 5}, 413, "max-beam-size"),
        ("generate", {"prompt": "a", "max_tokens": 501}, 413, "max-output-tokens"),
        ("generate", {"prompt": "a", "deadline_ms": 100_001}, 400, "request-timeout"),
        ("translate", {"text": "a", "halting_threshold": 0.91}, 400, "max-halting-threshold"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_request_past_a_limit_is_told_which(strict_server, route, fields, status, flag):
    response = strict_server.http.post(f"/v1/{route}", json=fields)
    assert response.status_code == status
    assert f"(--{flag})" in response.json()["error"]["message"]


def test_a_request_at_the_limits_is_served_and_the_default_threshold_obeys_the_ceiling(
    strict_server,
):
    reply = strict_server.post("translate", text=["Go.\nGo."] * 36 + ["Go."] * 28, beam_size=4)
    assert len(reply["results"]) == 64
    assert strict_server.post("generate", prompt="a", max_tokens=1)["halting_threshold"] == 0.9


def test_a_chunked_body_is_refused_before_it_ends(strict_server):
    with strict_server.connect() as connection:
        connection.sendall(HEAD + b"Transfer-Encoding: chunked\r\n\r\n")
        connection.sendall((b"2710\r\n" + b" " * 10_000 + b"\r\n") * 6)
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_body_that_never_comes_is_given_up(strict_server):
    with strict_server.connect() as connection:
        connection.sendall(HEAD + b"Content-Length: 20\r\n\r\n{")
        assert connection.recv(12) == b"HTTP/1.1 408"


@pytest.mark.parametrize("route", ["/v1/translate", "/v1/completions", "/translate"])
def test_huge_and_deeply_nested_bodies_are_refused_cheaply_under_a_memory_cap(server, route):
    """By the server's own CPU time, which other work on the machine does not change."""
    process, size = psutil.Process(server.process.pid), 2_000_000
    before = process.rlimit(resource.RLIMIT_DATA)
    server.post("translate", text="a\n" * 3000, halting_threshold=0)  # starts its worker thread
    process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + (150 << 20), before[1]))
    bodies = [b'{"q":' + b"[" * size, b'{"a":' * (size // 5), (b" " * size for _ in range(150))]
    try:
        for body in bodies:
            began = sum(process.cpu_times()[:2])
            response = server.http.post(route, content=body)
            assert "this server's limit" in response.text
            assert sum(process.cpu_times()[:2]) - began < 1
    finally:
        process.rlimit(resource.RLIMIT_DATA, before)


def test_a_deadline_gives_504_and_frees_the_request(strict_server):
    with strict_server.engine_paused():
        response = strict_server.http.post("/v1/generate", json=LONG | {"deadline_ms": 50})
    assert (response.status_code, response.json()["error"]["code"]) == (504, "deadline_exceeded")
    strict_server.wait_until_idle()


def test_a_reader_that_stops_holds_up_nobody_and_is_dropped(strict_server):
    server = strict_server
    with server.send("generate", **LONG, stream=True, halting_threshold=0) as stalled:
        wait_until(lambda: server.metric("sut_requests_held"))
        assert server.post("generate", prompt="Tim", max_tokens=3)["usage"]["output_tokens"] == 3
        server.wait_until_idle()
        port, process = stalled.getsockname()[1], psutil.Process(server.process.pid)
        wait_until(lambda: all(port not in c.raddr for c in process.net_connections()))


def test_a_long_document_does_not_starve_a_short_request(server):
    with server.send("translate", text="We all went to the old house by the sea. " * 8000):
        wait_until(lambda: server.metric("sut_requests_running", model="en-de"))
        server.post("translate", text="Hello.")
        assert server.metric("sut_requests_held") == 1
    server.wait_until_idle()


def test_bad_paths_models_and_thresholds_add_no_metric_series(server):
    def send(numbers):
        for n in numbers:
            server.http.get(f"/bad/{n}")
            server.http.post("/v1/translate", json={"text": "Go.", "model": f"bad{n}"})
            server.http.post("/v1/translate", json={"text": "Go.", "halting_threshold": n / 200})
        return {(s.name, json.dumps(s.labels)) for s in server.samples()}

    assert send([0, 100, 200, 201]) == send(range(1, 500, 7))
