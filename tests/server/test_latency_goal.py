"""The controller against simulated engines, and the flag on a real server."""

import statistics
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sut_runtime.checkpoints.calibration import load_calibration
from sut_runtime.checkpoints.cascade_folder import open_model
from sut_runtime.engine.options import EngineOptions
from sut_runtime.registry.catalogue import serve
from sut_runtime.schema.requests import Request
from sut_server.service.latency_goal import LatencyGoal
from tests.cascades.made import TOY, by_length, write_cascade
from tests.server.clock import Clock
from tests.server.running import serving, wait_until
from tests.server.simulated_engine import ENGINES, p95
from tests.stored import OURO

LEVELS = np.linspace(0, 1, 21).tolist()


@pytest.mark.parametrize("headroom", [1.6, 3])
@pytest.mark.parametrize("name", ENGINES)
def test_a_step_in_load_is_met_steadily_and_quality_comes_back(name, headroom):
    engine = ENGINES[name]
    calm, peak = (times * engine.sustained_rate() for times in (0.4, 1.5))
    trials = engine.run([(peak, 20)], level=1), engine.run([(calm, 20)])
    goal_s = headroom * max(p95(trial, 2, 20) for trial in trials)
    phases = [(calm, 5), (peak, 40), (calm, 20)]
    assert p95(engine.run(phases), 15, 45) > 2 * goal_s
    answers = engine.run(phases, goal_s)
    assert max(p95(answers, start, start + 5) for start in range(15, 45, 5)) < 1.2 * goal_s
    levels = [
        statistics.fmean(a.level for a in answers if start <= a.arrived_at < start + 5)
        for start in range(25, 45, 5)
    ]
    assert max(levels) < 0.95
    assert max(levels) - min(levels) < 0.25
    assert not any(answer.level for answer in answers if not 5 < answer.arrived_at < 55)


def test_a_chance_lull_at_a_low_rate_does_not_undo_the_level():
    engine = ENGINES["slow"]
    peak = 1.5 * engine.sustained_rate()
    goal_s = 1.6 * p95(engine.run([(0.4 * engine.sustained_rate(), 20)]), 2, 20)
    answers = engine.run([(peak, 200)], goal_s)
    assert max(p95(answers, start, start + 5) for start in range(20, 200, 5)) < 1.2 * goal_s


def serve_for(goal, clock, seconds, latencies):
    """Twenty requests a second, which take these times in turn."""
    for number in range(20 * seconds):
        clock.now += 0.05
        goal.begin(number, clock.now - latencies[number % len(latencies)])
        goal.end(number)


def test_a_few_slow_requests_and_an_endless_stream_move_nothing():
    goal = LatencyGoal(0.1, clock := Clock())
    goal.begin("stream", 0)
    for _ in range(30):
        serve_for(goal, clock, 2, [0.02] * 39 + [9.0])
        assert goal.level == 0


def test_one_stall_moves_nothing_and_a_steady_miss_does():
    goal = LatencyGoal(0.1, clock := Clock())
    serve_for(goal, clock, 5, [0.05])
    serve_for(goal, clock, 1, [0.05] * 13 + [0.2] * 7)
    assert goal.level == 0
    serve_for(goal, clock, 5, [0.05] * 3 + [0.2])
    assert goal.level > 0.3


@pytest.mark.parametrize("afterwards", ["silence", "quick requests"])
def test_a_goal_that_could_not_be_met_leaves_no_lasting_mark(afterwards):
    goal = LatencyGoal(0.1, clock := Clock())
    serve_for(goal, clock, 300, [0.5])
    assert (goal.level, goal.p95_s) == (1, pytest.approx(0.5))
    if afterwards == "silence":
        clock.now += 8
    else:
        serve_for(goal, clock, 9, [0.01])
    assert goal.level == 0


@pytest.mark.parametrize(
    ("kind", "calibrated"),
    [("sut", True), ("sut", False), ("ouro", True), ("ouro", False), ("cascade", True)],
)
def test_levels_lead_from_the_threshold_asked_for_down_to_the_floor(tmp_path, kind, calibrated):
    paths = {"sut": "en-de", "ouro": OURO}
    path = paths.get(kind) or write_cascade(tmp_path / "both", [TOY, "en-de"], [by_length(3)])
    model = serve(open_model(path), EngineOptions())
    model.calibration = load_calibration(open_model("en-de")) if calibrated else None
    for wanted, least in ((1, 0), (0.9, 0.3333), (0.5, 0.5)):
        thresholds = [model.lowered(Request(), wanted, least, level) for level in LEVELS]
        assert (thresholds[0], thresholds[-1]) == (wanted, least)
        assert thresholds == sorted(thresholds, reverse=True)
        assert len(set(thresholds)) > 10 or wanted == least


def test_a_cascade_is_never_moved_to_a_threshold_that_costs_more(tmp_path):
    path = write_cascade(tmp_path / "both", [TOY, "en-de"], [by_length(3)])
    model, real = serve(open_model(path), EngineOptions()), load_calibration(open_model("en-de"))
    costs = {0: 0.1, 0.1: 0.3, 0.7: 1.0, 0.9: 1.15, 1: 1.0}
    updates = ({"halting_threshold": threshold, "cost": cost} for threshold, cost in costs.items())
    points = [real.points[0].model_copy(update=update) for update in updates]
    model.calibration = real.model_copy(update={"points": points})
    assert max(model.lowered(Request(), 1, 0.2, level) for level in LEVELS[1:]) < 0.7
    assert {model.lowered(Request(), 1, 0.8, level) for level in LEVELS} == {1}
    model.calibration = None  # then only the first stage alone is known to cost less
    assert {model.lowered(Request(), 1, 0.2, level) for level in LEVELS} == {1}
    assert {model.lowered(Request(), 1, 0, level) for level in LEVELS} == {0, 1}


def test_a_server_lowers_only_what_allows_it_and_shows_what_it_does():
    """No request can meet a goal of a millisecond, however fast the machine is."""
    fields = {"text": ["Where is the nearest station?"] * 4, "halting_threshold": 0.9}
    with serving("en-de", "--latency-goal-ms", 1, "--max-queue", 4) as server:
        assert "can move only requests that set min_halting_threshold" in server.log
        assert server.metric("sut_latency_goal_seconds") == 0.001
        with ThreadPoolExecutor(3) as pool, server.engine_paused():  # a queue alone moves nothing
            batch = fields | {"priority": "batch", "min_halting_threshold": 0.2}
            sent = [pool.submit(server.post, "translate", **batch) for _ in range(3)]
            wait_until(lambda: server.metric("sut_requests_held") == 3)
        assert {future.result()["halting_threshold"] for future in sent} == {0.9}
        assert server.metric("sut_latency_goal_p95_seconds") == 0

        def reply_at_the_floor():
            reply = server.post("translate", **fields, min_halting_threshold=0.2)
            return reply["halting_threshold"] == 0.2 and reply

        assert wait_until(reply_at_the_floor)["degraded_from"] == 0.9
        assert server.post("translate", **fields)["halting_threshold"] == 0.9
        assert server.metric("sut_overload_ratio") > 0
        assert server.metric("sut_latency_seconds_count", priority="batch") == 3
