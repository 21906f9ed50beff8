"""Engines take turns on one thread. Here they are schedulers with a clock of their own."""

from collections import Counter
from types import SimpleNamespace

import pytest

from sut_runtime.engine import group as group_module
from sut_runtime.engine.group import EngineGroup
from sut_runtime.engine.messages import Sequence
from sut_runtime.engine.scheduler import Load
from tests.runtime.counting import make

STEP_S = {"small": 0.001, "large": 0.02}


def sequences(ids):
    return [Sequence(id=number, max_tokens=2) for number in ids]


@pytest.fixture
def spent(monkeypatch):
    spent = Counter()
    monkeypatch.setattr(group_module, "time", SimpleNamespace(perf_counter=spent.total))
    return spent


@pytest.fixture
def group(spent):
    def engine(name):
        def step(turn=None):
            spent[name] += STEP_S[name]
            return []

        counting = make()[1]
        counting.step = step
        return counting

    return EngineGroup({name: engine(name) for name in STEP_S})


def large_share(group, spent, seconds):
    before = spent.copy()
    while spent.total() < before.total() + seconds:
        group.step()
    return (spent - before)["large"] / (spent - before).total()


def test_two_requests_have_half_the_time_each_however_long_their_steps(group, spent):
    group.add("small", 1, sequences(range(100)))
    group.add("large", 2, sequences([100]))
    assert large_share(group, spent, 2) == pytest.approx(0.5, abs=0.02)


def test_a_requests_time_goes_where_its_sequences_are_and_a_newcomer_gets_its_half(group, spent):
    group.add("small", 1, sequences(range(95)))
    group.add("large", 1, sequences(range(95, 100)))
    assert large_share(group, spent, 4) == pytest.approx(0.05, abs=0.01)
    group.add("large", 2, sequences([100]))
    assert large_share(group, spent, 0.4) == pytest.approx(0.525, abs=0.06)


def test_sequences_that_a_request_adds_later_join_its_turn():
    engine = make(seq_slots=8, pages=64, input_budget=99)[1]
    scheduler = engine.scheduler
    for number in range(20):
        engine.add(sequences([number]), 1)
    engine.add(sequences([20]), 2)
    assert (scheduler.load(), scheduler.group_sizes()) == (Load(0, 2, 0.0), {1: 20, 2: 1})
    engine.step()
    assert scheduler.load().running == 2
