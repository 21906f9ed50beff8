"""A full queue, thresholds that give way, and clients that leave."""

import asyncio
import contextlib
import itertools
import os
import signal
from concurrent.futures import CancelledError, ThreadPoolExecutor

import pytest

from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import SutError
from sut_runtime.jobs.bounds import Bounds
from sut_runtime.registry.routing import Leg
from sut_runtime.schema.requests import TranslateRequest
from sut_server.engine_process.process import EngineProcess
from sut_server.engine_process.supervisor import Supervisor
from sut_server.limits import Limits
from sut_server.service.admission import Admission, QueueFullError, Seat
from sut_server.service.metrics import Metrics
from tests.documents.fake import plan_job, served
from tests.server.running import LONG, wait_until


def held(server, count):
    wait_until(lambda: server.metric("sut_requests_held") == count)


def test_a_full_queue_answers_429_in_every_dialect(strict_server):
    server, fields = strict_server, {"q": "Go.", "source": "en", "target": "de"}
    with server.engine_paused(), contextlib.ExitStack() as waiting:
        for _ in range(4):
            waiting.enter_context(server.send("translate", text="Go."))
        held(server, 4)
        for route, body in (
            ("/v1/translate", {"text": "Go."}),
            ("/v1/completions", {}),
            ("/translate", fields),
        ):
            response = server.http.post(route, json=body)
            assert (response.status_code, response.headers["retry-after"]) == (429, "1")
            assert "--max-queue" in response.text
    server.wait_until_idle()
    assert server.http.post("/translate", json=fields).status_code == 200


@pytest.mark.parametrize("least", [0.2, None])
def test_thresholds_fall_as_the_queue_fills_but_only_where_allowed(strict_server, least):
    server, degraded = strict_server, strict_server.metric("sut_degraded_requests_total")
    fields = {
        "text": "Where is the station?",
        "halting_threshold": 0.8,
        "min_halting_threshold": least,
    }
    with ThreadPoolExecutor(4) as pool, server.engine_paused():
        sent = []
        for count in range(1, 5):
            sent.append(pool.submit(server.post, "translate", **fields))
            held(server, count)
    replies = [*(future.result() for future in sent), server.post("translate", **fields)]
    applied = [(reply["halting_threshold"], reply.get("degraded_from")) for reply in replies]
    halfway = pytest.approx(0.5, abs=0.05)  # in cost, by the calibration
    lowered = [(halfway, 0.8), (0.2, 0.8)] if least else [(0.8, None)] * 2
    assert applied == [(0.8, None), (0.8, None), *lowered, (0.8, None)]
    assert (replies[3]["usage"]["mean_steps"] < replies[0]["usage"]["mean_steps"]) == bool(least)
    assert server.metric("sut_degraded_requests_total") - degraded == (2 if least else 0)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("queued", [False, True])
def test_a_client_with_a_key_that_leaves_stops_costing_compute(strict_server, stream, queued):
    server = strict_server
    server.wait_until_idle()
    cancelled = server.metric("sut_requests_total", outcome="cancelled")
    work = server.metric("sut_expert_assignments_total", router="decoder.feed_forward")
    with server.engine_paused() if queued else contextlib.nullcontext():
        with server.send("generate", **LONG, stream=stream, halting_threshold=0.9):
            wait_until(
                lambda: server.metric("sut_requests_held" if queued else "sut_requests_running")
            )
        held(server, 0)
    server.post("generate", prompt="a", max_tokens=1)
    server.wait_until_idle()
    assert server.metric("sut_requests_total", outcome="cancelled") == cancelled + 1
    work = server.metric("sut_expert_assignments_total", router="decoder.feed_forward") - work
    assert work < 0.5 * (64 * 500 * 3 * 2)  # whole, it is over three steps a token, of two experts


def test_large_requests_cannot_fill_the_queue_for_small_ones():
    admission = Admission(Limits(max_segments=100), max_batch=8)
    seats = [Seat(print) for _ in range(5)]
    for seat in seats:
        admission.enter(seat)
    admission.load(seats[0], 100)
    assert admission.pressure == 0
    for seat in seats[1:4]:
        admission.load(seat, 100)
    assert admission.pressure == 1
    with pytest.raises(QueueFullError):
        admission.load(seats[4], 9)
    admission.load(seats[4], 8)
    for seat in seats:
        admission.leave(seat)
    assert (admission.held, admission.pressure) == (0, 0)


def test_planning_stops_when_its_request_is_abandoned():
    asked = itertools.count()
    bounds = Bounds(abandoned=lambda: next(asked) == 3)
    with pytest.raises(CancelledError):
        plan_job(Leg(served(), "en", "de"), TranslateRequest(text="Go home. " * 100), bounds=bounds)
    assert next(asked) == 4


def test_an_engine_that_hangs_while_it_loads_is_given_up():
    async def supervise():
        process = EngineProcess()
        os.kill(process._process.pid, signal.SIGSTOP)
        metrics = Metrics(Admission(Limits(), 1))
        await Supervisor(EngineOptions(), ("info", "plain"), metrics, 0.05, print).run(process)

    with pytest.raises(SutError, match="no progress"):
        asyncio.run(supervise())
