import asyncio
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

import sut_client
from sut_client import AsyncClient, Client, _types
from sut_runtime.schema import replies, requests
from tests.server.running import KEY, LONG


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def test_it_needs_nothing_of_the_server():
    code = "import sut_client, sys; print({'torch', 'sut_runtime', 'pydantic'} & set(sys.modules))"
    folder = Path(sut_client.__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True) == "set()\n"


def test_both_clients_types_name_every_field_of_the_servers():
    typescript = (Path(__file__).parents[2] / "clients/javascript/index.d.ts").read_text()
    for kind, given in (("Translate", "text"), ("Generate", "prompt"), ("Score", "output")):
        names = getattr(requests, f"{kind}Request").model_fields.keys()
        options = set(getattr(_types, f"{kind}Options").__annotations__)
        assert options == names - {given, "stream"}
        assert all(f"  {name}?:" in typescript for name in options)
    for kind in ("Reply", "Result", "Token", "Usage", "Timing", "Delta"):
        # Only a chat has calls, and over HTTP its reply has OpenAI's shape instead of these.
        sent = getattr(replies, kind).__annotations__.keys() - {"tool_calls"}
        assert getattr(_types, kind).__annotations__.keys() == sent
        for name in getattr(replies, kind).__annotations__:
            assert f" {name}:" in typescript or f" {name}?:" in typescript
    assert _types.Segment.__annotations__ == replies.SegmentRecord.__annotations__


def test_every_call(strict_server):
    with Client(strict_server.url, api_key=KEY) as client:
        assert (
            client.translate("I am tired.", preset="balanced")["results"][0]["text"]
            == "Ich bin müde."
        )
        file = client.translate_file(b'["I am tired."]', "ä.json", glossary={"a": "b"}, beam_size=2)
        assert (file["name"], file["content"].decode()) == ("ä.de.json", '["Ich bin müde."]')
        assert file.keys() == _types.FileReply.__annotations__.keys()
        assert client.score("Danke.", text="Thanks.")["results"][0]["logprob"] < 0
        assert [model["id"] for model in client.models()] == ["en-de", "stories"]
        assert client.models()[0].keys() >= _types.Model.__annotations__.keys()
        *deltas, reply = client.generate_stream("Once", seed=1, max_tokens=9)
        assert reply["results"] == client.generate("Once", seed=1, max_tokens=9)["results"]
        assert "".join(delta["delta"] for delta in deltas) == reply["results"][0]["text"]


def test_every_async_call_and_closing_a_stream_cancels_it(strict_server):
    cancelled = strict_server.metric("sut_requests_total", outcome="cancelled")

    async def main():
        async with AsyncClient(strict_server.url, api_key=KEY) as client:
            file = await client.translate_file(b"I am tired.", "a.md")
            assert file["content"].decode() == "Ich bin müde."
            translated, scored, generated, models = await asyncio.gather(
                client.translate("I am tired."),
                client.score("Danke.", text="Thanks."),
                client.generate("Once", min_tokens=3, max_tokens=3),
                client.models(),
            )
            *_, streamed = [event async for event in client.translate_stream("I am tired.")]
            assert streamed["results"] == translated["results"]
            assert scored["usage"]["macs"] > 0
            assert (generated["usage"]["output_tokens"], len(models)) == (3, 2)
            with pytest.raises(sut_client.NotFoundError):
                await client.generate("Once", model="absent")
            stream = client.generate_stream(**LONG)
            await anext(stream)
            await stream.aclose()
            await asyncio.to_thread(strict_server.wait_until_idle)

    asyncio.run(main())
    assert strict_server.metric("sut_requests_total", outcome="cancelled") == cancelled + 1


def test_errors_are_typed(strict_server):
    with Client(strict_server.url) as stranger, pytest.raises(sut_client.AuthenticationError):
        stranger.translate("Go.")
    with Client(strict_server.url, api_key=KEY) as client:
        with pytest.raises(sut_client.InvalidRequestError) as caught:
            client.translate("Go.", beam_size=0)
        assert (caught.value.status, caught.value.param) == (400, "beam_size")
        assert caught.value.request_id in strict_server.log
        with strict_server.engine_paused(), pytest.raises(sut_client.DeadlineError):
            list(client.translate_stream("Go.", deadline_ms=20))
    hasty = Client(strict_server.url, api_key=KEY, timeout=0.1)
    with hasty, strict_server.engine_paused(), pytest.raises(sut_client.TimedOutError):
        hasty.translate("Go.")
    strict_server.wait_until_idle()


@pytest.fixture
def scripted(monkeypatch):
    """A client whose server gives these answers, and the waits between them."""
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)

    def make(*answers):
        left = list(answers)

        def answer(*_):
            if isinstance(left[0], Exception):
                raise left.pop(0)
            return left.pop(0)

        monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer)
        return Client(), waits

    return make


def test_retries_honour_retry_after(scripted):
    busy = httpx.Response(429, headers={"retry-after": "7"})
    client, waits = scripted(
        busy, httpx.ConnectError("refused"), httpx.Response(200, json={"id": "a"})
    )
    assert client.translate("Go.") == {"id": "a"}
    assert 7 <= waits[0] < 9
    assert 0.5 <= waits[1] < 1


@pytest.mark.parametrize(
    ("status", "wait", "error", "retries"),
    [
        (503, "1", sut_client.UnavailableError, 2),
        (429, "3600", sut_client.OverloadedError, 0),
        (500, "1", sut_client.ApiError, 0),
    ],
)
def test_retries_end(scripted, status, wait, error, retries):
    client, waits = scripted(
        *(httpx.Response(status, headers={"retry-after": wait}) for _ in range(3))
    )
    with pytest.raises(error):
        client.translate("Go.")
    assert len(waits) == retries


def test_a_spent_quota_says_when_to_ask_again(scripted):
    error = {"message": "spent", "code": "quota_exceeded", "param": None}
    client, waits = scripted(
        httpx.Response(429, headers={"retry-after": "90"}, json={"error": error})
    )
    with pytest.raises(sut_client.QuotaError) as caught:
        client.translate("Go.", priority="batch")
    assert (caught.value.retry_after, waits) == (90, [])


def test_a_stream_that_merely_ends_is_an_error(scripted):
    client, _ = scripted(httpx.Response(200, text='data: {"index": 0, "delta": "a"}\n\n'))
    with pytest.raises(sut_client.TransportError):
        list(client.generate_stream("a"))
