"""Starting, failing and stopping."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import safetensors.torch

from sut_runtime.checkpoints.folder import open_folder
from tests.server.command import fails
from tests.server.running import LONG, serving, wait_until


def test_options_come_from_the_environment_and_set_the_default_thresholds():
    with serving(
        SUT_MODELS="a=en-de b=stories",
        SUT_HALTING_THRESHOLD="0.25",
        SUT_DTYPE="float32",
        SUT_MIN_HALTING_THRESHOLD="0.1",
        SUT_MAX_QUEUE="4",
        SUT_API_KEY="mistyped",
    ) as server:
        assert [(m["id"], m["dtype"]) for m in server.http.get("/v1/models").json()["data"]] == [
            ("a", "float32"),
            ("b", "float32"),
        ]
        first_error = 'sut_requests_total{model="a",outcome="error",route="/v1/translate"} 0.0'
        assert first_error in server.http.get("/metrics").text
        assert server.post("translate", text="Hello.")["halting_threshold"] == 0.25
        assert (
            server.post("translate", text="Hello.", halting_threshold=0)["halting_threshold"] == 0
        )
        with server.engine_paused(), contextlib.ExitStack() as held, ThreadPoolExecutor(1) as pool:
            for _ in range(3):
                held.enter_context(server.send("translate", text="Hello."))
            wait_until(lambda: server.metric("sut_requests_held") == 3)
            last = pool.submit(server.post, "translate", text="Hello.")
            wait_until(lambda: server.metric("sut_requests_held") == 4)
            os.kill(server.engine_pid, signal.SIGCONT)
        assert "did you mean SUT_API_KEYS?" in server.log
        assert last.result()["halting_threshold"] == 0.1


def test_a_port_in_use_a_bad_model_or_a_bad_backend_fails_in_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Address already in use" in fails("serve", "--port", taken.getsockname()[1])
    assert "no model 'absent'" in fails("serve", "--port", 0, "absent")
    assert "two models are called" in fails("serve", "--port", 0, "en-de", "en-de=stories")
    assert "not float16" in fails(
        "serve", "en-de", "--port=0", "--backend=native", "--dtype=float16"
    )


def test_a_killed_engine_and_a_frozen_one_fail_their_requests_and_are_replaced():
    with serving("stories", "--hang-timeout", 2) as server:
        for count, fault in enumerate((signal.SIGKILL, signal.SIGSTOP), start=1):
            with (
                server.stream("generate", **LONG) as events,
                server.send("generate", **LONG) as plain,
            ):
                next(events)
                wait_until(lambda: server.metric("sut_requests_held") == 2)
                os.kill(server.engine_pid, fault)
                error = next(event for event in events if "error" in event)
                with pytest.raises(httpx.RemoteProtocolError):
                    next(events)
                assert plain.recv(12) == b"HTTP/1.1 503"
            assert error["error"]["code"] == "engine_unavailable"
            assert [server.http.get(p).status_code for p in ("/health", "/ready")] == [503, 503]
            refused = server.http.post("/v1/generate", json={"prompt": "Once"})
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            wait_until(lambda: server.http.get("/ready").status_code == 200)
            assert server.post("generate", prompt="Once", max_tokens=2)["usage"]["macs"] > 0
            assert server.metric("sut_engine_restarts_total") == count
            assert server.metric("sut_requests_total") == 4 * count
        assert re.findall(r"restarting it in (\S+) s", server.log) == ["0.25", "0.50"]


def test_sigterm_turns_ready_off_lets_open_streams_finish_and_exits_0():
    with serving("stories") as server:
        engine = server.engine_pid
        with (
            server.engine_paused(),
            server.stream("generate", prompt="Once") as first,
            server.stream("generate", prompt="Tim") as second,
        ):
            server.process.terminate()
            wait_until(lambda: server.http.get("/ready").status_code == 503)
            assert server.http.get("/health").status_code == 200
            assert server.http.post("/v1/generate", json={"prompt": "a"}).status_code == 503
            os.kill(engine, signal.SIGCONT)
            assert list(first)[-1] == list(second)[-1] == "[DONE]"
        assert server.process.wait(30) == 0
        assert not Path(f"/proc/{engine}").exists()


def test_work_that_outlasts_the_grace_period_is_told_so():
    with serving("stories", "--grace-period", 0.2) as server:
        with server.connect() as upload, server.stream("generate", **LONG) as events:
            os.kill(server.engine_pid, signal.SIGSTOP)
            upload.sendall(b"POST /v1/generate HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{")
            server.http.get("/health")
            server.process.terminate()
            assert upload.recv(12) == b"HTTP/1.1 503"
            assert "shut down" in next(e for e in events if "error" in e)["error"]["message"]
        assert server.process.wait(30) == 0
        assert "ERROR" not in server.log


def test_a_request_that_overflows_leaves_its_batch_mates_unharmed(tmp_path):
    folder = shutil.copytree(open_folder("en-de").path, tmp_path / "model")
    (poisoned,) = open_folder(folder).load_tokenizer().encode("dog", "source").ids
    config = json.loads((folder / "config.json").read_text())
    config["shape"]["tie_source_embedding"] = False
    (folder / "config.json").write_text(json.dumps(config))
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    (tied,) = (tensor for name, tensor in tensors.items() if name.startswith("embeddings"))
    name = "embeddings.source"
    tensors[name] = tied.float()
    tensors[name][poisoned] = 3e38
    (folder / "model.safetensors").write_bytes(safetensors.torch.save(tensors))

    texts = ["I am tired.", "The dog is here.", "I am tired."]
    with serving(folder, "--dtype", "float32") as server, ThreadPoolExecutor(3) as pool:
        with server.engine_paused():
            sent = [pool.submit(server.http.post, "/v1/translate", json={"text": t}) for t in texts]
            wait_until(lambda: server.metric("sut_requests_held") == 3)
        before, failed, after = (future.result().json() for future in sent)
        assert failed["error"]["code"] == "engine_error"
        assert before["results"][0]["text"] == after["results"][0]["text"] == "Ich bin müde."
        assert server.metric("sut_engine_restarts_total") == 0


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
