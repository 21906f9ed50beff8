"""The authors' outputs, over HTTP, sent all at once at mixed thresholds."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conformance import BEAM_RUNS, RUNS
from tests.interpreter import interpreting
from tests.server.running import serving


def check_greedy(server, sentence, threshold, expected):
    reply = server.post(
        "translate", text=sentence["source"], halting_threshold=threshold, raw=True, details=True
    )
    result = reply["results"][0]
    inputs, outputs = result["input_tokens"], result["output_tokens"]
    assert [token["id"] for token in inputs] == sentence["source_ids"]
    assert [token["id"] for token in outputs] == expected["greedy_ids"]
    assert result["text"] == expected["greedy_text"]
    assert [token["steps"] for token in inputs] == expected["encoder_steps"]
    assert [token["steps"] for token in outputs] == expected["decoder_steps"]
    assert [t["logprob"] for t in outputs] == pytest.approx(expected["greedy_logprobs"], abs=1e-4)
    assert reply["usage"]["macs"] == expected["macs"]
    return reply["usage"]["macs"]


def check_beam(server, sentence, threshold, expected):
    fields = {"beam_size": 4, "length_penalty": 0.6, "raw": True, "details": True}
    reply = server.post("translate", text=sentence["source"], halting_threshold=threshold, **fields)
    result = reply["results"][0]
    assert [token["id"] for token in result["output_tokens"]] == expected["ids"]
    assert result["text"] == expected["text"]
    assert result["score"] == pytest.approx(expected["score"], abs=1e-4)
    return reply["usage"]["macs"]


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_all_runs_match_and_the_counter_grows_by_exactly_their_macs(conformance_model, backend):
    checks = [(check_greedy, *run) for run in RUNS] + [(check_beam, *run) for run in BEAM_RUNS]
    assert len(checks) == 120 + 48
    random.Random(0).shuffle(checks)
    options = ("--backend", backend, "--dtype", "float32", "--device", "cpu", "--threads", 1)
    with serving(conformance_model, *options) as server, ThreadPoolExecutor(48) as pool:
        assert server.http.get("/v1/models").json()["data"][0]["backend"] == backend
        macs = list(pool.map(lambda check: check[0](server, *check[1:]), checks))
        assert server.metric("sut_macs_total") == sum(macs)


def test_triton_serves_under_the_interpreter(conformance_model, tmp_path):
    with serving(conformance_model, "--backend", "triton", **interpreting(tmp_path)) as server:
        check_greedy(server, *RUNS[0])
