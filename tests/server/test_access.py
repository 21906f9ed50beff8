import json
import logging

import httpx
import pytest

from sut_server.http.error_replies import Failure
from sut_server.logs import configure_logging
from tests.server.running import FILE_KEY, KEY

BODIES = {
    "/v1/translate": {"text": "Go."},
    "/v1/generate": {"prompt": "a", "max_tokens": 1},
    "/v1/score": {"text": "Go.", "output": "Geh."},
    "/v1/completions": {"prompt": "a"},
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "a"}]},
    "/tokenize": {"prompt": "a"},
    "/detokenize": {"tokens": [5]},
    "/translate": {"q": "Go.", "source": "en", "target": "de"},
    "/detect": {"q": "Go."},
    "/v1/translate/file": {},
    "/translate_file": {"source": "en", "target": "de"},
}
LIBRETRANSLATE = {"/translate", "/detect", "/translate_file"}


@pytest.fixture
def stranger(strict_server):
    with httpx.Client(base_url=strict_server.url, timeout=60, trust_env=False) as client:
        yield client


def test_every_route_that_takes_text_needs_a_key(stranger):
    paths = stranger.get("/openapi.json").json()["paths"]
    assert {path for path, methods in paths.items() if "post" in methods} == set(BODIES)
    for route, body in BODIES.items():
        sent = [{}, {"authorization": f"Bearer {KEY}x"}, {"x-api-key": b"\xff"}]
        sent += [{"authorization": f"bearer {KEY}"}, {"x-api-key": FILE_KEY}]
        form = {"data": body, "files": {"file": ("a.txt", b"Go.")}}
        content = form if route.endswith("file") else {"json": body}
        statuses = [stranger.post(route, headers=each, **content).status_code for each in sent]
        refused = [400, 403, 403] if route in LIBRETRANSLATE else [401] * 3
        allowed = 400 if route == "/v1/chat/completions" else 200  # this server has no chat model
        assert statuses == [*refused, allowed, allowed]
    for route in set(paths) - set(BODIES):
        assert stranger.get(route.format(name="stories")).status_code == 200


def test_it_listens_on_loopback_and_allows_only_the_origins_named(server, stranger):
    def allowed(client, origin):
        headers = {"origin": origin, "access-control-request-method": "POST"}
        return client.options("/v1/translate", headers=headers).headers.get(
            "access-control-allow-origin"
        )

    assert server.url.startswith("http://127.0.0.1:")
    assert allowed(stranger, "https://app.example") == "https://app.example"
    assert allowed(stranger, "https://other.example") is None
    assert allowed(server.http, "https://app.example") is None


def test_logs_have_the_request_id_and_never_the_text_or_a_key(server, strict_server):
    for each in (server, strict_server):
        query = {"q": "My secret plan.", "source": "en", "target": "de", "api_key": FILE_KEY}
        responses = [
            each.http.post("/translate", params=query),
            each.http.post("/v1/translate", json={"text": "a", "format": "secret"}),
            each.http.post("/v1/translate", json={"text": "a", "model": "secret"}),
        ]
        assert all(response.headers["x-request-id"] in each.log for response in responses)
        assert not any(word in each.log for word in ("secret", KEY, FILE_KEY))
    records = {r.get("request_id"): r for r in map(json.loads, strict_server.log.splitlines())}
    found = [records[response.headers["x-request-id"]] for response in responses]
    assert [record.get("code") for record in found] == [None, "invalid_value", "model_not_found"]
    assert found[0]["macs"] > 0


def test_an_unexpected_error_is_logged_without_its_message(capfd, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    configure_logging("info", "plain")
    assert Failure.of(KeyError("secret"), "id1").status == 500
    logged = capfd.readouterr().err
    assert ("KeyError" in logged, "id1" in logged, "secret" in logged) == (True, True, False)
