"""Starting, failing and stopping."""

import os
import signal
import socket
from pathlib import Path

import httpx
import pytest

from tests.server.running import serving, wait_until
from tests.server.test_cli import fails

LONG = {"prompt": ["Once"] * 20, "min_tokens": 500, "max_tokens": 500}


def test_options_come_from_the_environment_and_set_the_default_threshold():
    with serving(
        SUT_MODELS="a=en-de b=stories", SUT_HALTING_THRESHOLD="0.25", SUT_DTYPE="float32"
    ) as server:
        assert [(m["id"], m["dtype"]) for m in server.http.get("/v1/models").json()["data"]] == [
            ("a", "float32"),
            ("b", "float32"),
        ]
        assert server.post("translate", text="Hello.")["halting_threshold"] == 0.25
        assert (
            server.post("translate", text="Hello.", halting_threshold=0)["halting_threshold"] == 0
        )


def test_a_port_in_use_a_bad_model_or_a_bad_backend_fails_in_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Address already in use" in fails("serve", "--port", taken.getsockname()[1])
    assert "no model 'absent'" in fails("serve", "--port", 0, "absent")
    assert "two models are called" in fails("serve", "--port", 0, "en-de", "en-de=stories")
    assert "not float16" in fails("serve", "--port", 0, "--backend", "native", "--dtype", "float16")


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_failed_engine_fails_its_requests_and_is_replaced(fault):
    with serving("stories", "--hang-timeout", 2) as server:
        with server.stream("generate", **LONG) as events:
            next(events)
            os.kill(server.engine_pid, fault)
            error = next(event for event in events if "error" in event)
            with pytest.raises(httpx.RemoteProtocolError):
                next(events)
        assert error["error"]["code"] == "engine_unavailable"
        assert (
            server.http.get("/health").status_code == server.http.get("/ready").status_code == 503
        )
        refused = server.http.post("/v1/generate", json={"prompt": "Once"})
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        wait_until(lambda: server.http.get("/ready").status_code == 200)
        assert server.post("generate", prompt="Once", max_tokens=2)["usage"]["macs"] > 0
        assert server.metric("sut_engine_restarts_total") == 1


def test_sigterm_lets_an_open_stream_finish_and_exits_0():
    with serving("stories") as server:
        engine = server.engine_pid
        with server.stream("generate", **LONG) as events:
            next(events)
            server.process.terminate()
            assert list(events)[-1] == "[DONE]"
        assert server.process.wait(30) == 0
        assert not Path(f"/proc/{engine}").exists()


def test_no_engine_outlives_a_killed_server():
    with serving("stories") as server:
        status = Path(f"/proc/{server.engine_pid}/status")
        server.process.kill()

        def gone():
            try:
                return "zombie" in status.read_text()
            except OSError:
                return True

        assert wait_until(gone, 10)
