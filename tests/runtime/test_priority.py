"""Low-priority work gives way to interactive work, changes no output by it, and never starves."""

import dataclasses
import gc
import random
import weakref
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sut_runtime
from sut_runtime.engine import group as group_module
from sut_runtime.engine.group import EngineGroup
from sut_runtime.engine.messages import Sequence
from sut_runtime.engine.policy import Policy
from sut_runtime.engine.priority import LOW_PRIORITY_SHARE, Turn
from sut_runtime.engine.scheduler import Load
from tests.models import drain, make_engine
from tests.runtime.counting import SEQUENCE_SIZES, make, sequence
from tests.runtime.engines import LANGUAGE_MODEL, LAYERED, LOOPED, PLAIN, TRANSLATOR, every_kind


def flood(engine, first, count=200, **sizes):
    for number in range(first, first + count):
        engine.add([sequence(number, **sizes)])


def test_an_interactive_request_passes_all_the_low_priority_work_that_waits():
    runner, engine = make(seq_slots=16, pages=10_000, input_budget=100, admit_interval=3)
    flood(engine, 0, tokens=50, low_priority=True)
    engine.step()
    assert len(runner.started) == 14
    engine.add([sequence(999), sequence(998)])
    updates = engine.step(Turn.NONE) + engine.step(Turn.NONE)
    assert [update.sequence_id for update in updates] == [999, 998]
    assert set(runner.left.values()) == {49}


def test_low_priority_work_that_holds_the_room_runs_on_until_it_is_free():
    runner, engine = make(seq_slots=2)
    flood(engine, 0, tokens=3, low_priority=True)
    engine.step()
    engine.add([sequence(999)])
    for _ in range(3):
        engine.step(Turn.NONE)
    assert runner.started == [0, 1, 999]


def test_beside_interactive_traffic_low_priority_sources_enter_a_few_at_a_time():
    runner, engine = make(seq_slots=64, pages=10_000, input_budget=80)
    flood(engine, 0, tokens=50, source=5, low_priority=True)
    engine.step(Turn.SMALL)
    assert len(runner.started) == 2
    engine.step(Turn.FULL)
    assert len(runner.started) == 2 + 16


@pytest.mark.parametrize("admit_interval", [0, 3])
@pytest.mark.parametrize("sizes", [{}, {"beam": 16}, {"tokens": 100}], ids=str)
def test_no_flood_of_interactive_requests_starves_low_priority_work(admit_interval, sizes):
    runner, engine = make(16, 100, 100, admit_interval)
    flood(engine, 100, count=3000, tokens=4)
    engine.step()
    engine.add([sequence(number, low_priority=True, **sizes) for number in range(3)])
    ended = set()
    for step in range(400):
        ended |= {u.sequence_id for u in engine.step(Turn.NONE if step % 5 else Turn.SMALL)}
    assert ended >= {0, 1, 2}
    assert 100 < len(runner.started) < 3000


ADDITIONS = st.tuples(st.lists(SEQUENCE_SIZES, max_size=4), st.booleans())


@given(st.lists(st.one_of(ADDITIONS, st.integers(0, 20), st.sampled_from(Turn))))
def test_with_any_turns_every_sequence_ends_once_and_everything_is_returned(actions):
    runner, engine = make(admit_interval=3)
    count, finished, aborted = 0, [], set()
    for action in actions:
        if isinstance(action, tuple):
            sizes, low_priority = action
            engine.add([sequence(count + i, *one, low_priority) for i, one in enumerate(sizes)])
            count += len(sizes)
        elif isinstance(action, Turn):
            finished += [update.sequence_id for update in engine.step(action)]
        elif action < count:
            engine.abort([action])
            aborted |= {action} - set(finished)
    for _ in range(25 * count):  # interactive work needs no turn of low-priority work to end
        if engine.scheduler.has_interactive:
            finished += [update.sequence_id for update in engine.step(Turn.NONE)]
    assert not engine.scheduler.has_interactive
    while engine.scheduler.busy:
        finished += [update.sequence_id for update in engine.step(Turn.SMALL)]
    assert sorted([*finished, *aborted]) == list(range(count))
    assert (engine.scheduler.load(), engine.scheduler.has_low_priority, runner.held) == (
        Load(0, 0, 0.0),
        False,
        {},
    )


@pytest.mark.parametrize(
    ("reference", "shares_cache"),
    [(TRANSLATOR, False), (LANGUAGE_MODEL, False), (LAYERED, False), (PLAIN, True), (LOOPED, True)],
    ids=["translator", "lm", "layered", "chat", "looped"],
)
@pytest.mark.parametrize(
    ("backend", "separate"), [("native", False), ("native", True), ("torch", False)]
)
def test_sitting_out_changes_no_output(monkeypatch, reference, shares_cache, backend, separate):
    monkeypatch.setattr("sut_runtime.engine.cache.GROWTH_PAGES", 1)
    rng = random.Random(0)
    sequences = [
        dataclasses.replace(one, low_priority=rng.random() < 0.6, shares_cache=shares_cache)
        for one in every_kind(reference.spec, rng, 42 if backend == "native" else 8)
    ]
    options = {"max_batch": 8, "cache_tokens": 320, "threads": 1}
    engine, updates = make_engine(reference, backend, separate=separate, **options), []
    for one in sequences:
        engine.add([one])
        for _ in range(rng.randrange(30)):
            updates += engine.step(rng.choice([Turn.NONE, Turn.NONE, Turn.SMALL, Turn.FULL]))
    found = {update.sequence_id: update.output for update in drain(engine, updates)}
    plain = [dataclasses.replace(s, low_priority=False, stream=False) for s in sequences]
    for update in make_engine(reference, backend, **options).run(plain):
        output = found[update.sequence_id]
        assert (output.ids, output.steps) == (update.output.ids, update.output.steps)
        assert output.logprobs == pytest.approx(update.output.logprobs, abs=1e-3)
    assert engine.scheduler.load() == Load(0, 0, 0.0)


def test_on_a_cpu_low_priority_rows_and_prompts_do_not_run_outside_their_turn():
    engine = make_engine(PLAIN, "native", input_budget=16)
    long = {"max_tokens": 40, "min_tokens": 99, "stream": True}
    engine.add([Sequence(id=0, low_priority=True, **long)])
    engine.add([Sequence(id=n, prompt_ids=[7] * 50, low_priority=True, **long) for n in (1, 2)])
    assert [update.sequence_id for update in engine.step()] == [0]
    engine.add([Sequence(id=3, prompt_ids=[8] * 20, **long)])
    made = Counter(update.sequence_id for _ in range(30) for update in engine.step(Turn.NONE))
    assert made.keys() == {3}
    assert made[3] > 25


def test_rows_can_rest_on_a_device_with_memory_of_its_own():
    policy = Policy(input_budget=32, budget_ticks=1, runs_ahead=True, rows_are_costly=True)
    engine, fields = (
        make_engine(PLAIN, "native", policy=policy),
        {"max_tokens": 9, "min_tokens": 99},
    )
    engine.add([Sequence(id=0, low_priority=True, **fields)])
    engine.step()
    engine.add([Sequence(id=1, **fields)])
    updates = []
    while engine.scheduler.has_interactive:
        updates += engine.step(Turn.NONE)
    assert [update.sequence_id for update in updates] == [1]
    assert drain(engine)[0].output == updates[0].output


@pytest.mark.parametrize("same_engine", [True, False])
def test_low_priority_work_has_its_share_of_the_time_and_all_of_it_alone(monkeypatch, same_engine):
    spent = Counter()
    monkeypatch.setattr(group_module, "time", SimpleNamespace(perf_counter=spent.total))

    def engine():
        def step(turn=Turn.FULL):
            spent[turn] += 0.001 if turn is Turn.NONE else 0.02
            return []

        counting = make()[1]
        counting.step = step
        return counting

    def run(seconds):
        before = spent.copy()
        while spent.total() < before.total() + seconds:
            group.step()
        return spent - before

    group = EngineGroup({"one": engine(), "other": engine()})
    group.add("one", 1, [sequence(1, low_priority=True)])
    assert run(1).keys() == {Turn.FULL}
    group.add("one" if same_engine else "other", 2, [sequence(2)])
    assert run(0.2).keys() == {Turn.NONE}
    assert run(10)[Turn.SMALL] == pytest.approx(10 * LOW_PRIORITY_SHARE, rel=0.05)
    group.abort([2])
    assert run(2).keys() == {Turn.SMALL}
    run(1.1)
    assert run(1).keys() == {Turn.FULL}


def test_a_model_in_this_process_obeys_the_priority():
    model = sut_runtime.load("stories", threads=1, max_batch=8)
    fields = {"max_tokens": 30, "ignore_eos": True, "seed": 0}
    stream = model.generate(["Once"] * 40, stream=True, priority="batch", **fields)
    next(stream)
    (engine,) = model._engines.engines.values()
    assert (engine.scheduler.has_low_priority, engine.scheduler.has_interactive) == (True, False)
    reply = model.generate("Once", **fields)
    assert engine.scheduler.has_low_priority
    *_, last = stream
    assert last["results"][0]["text"] == reply["results"][0]["text"]


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_an_engine_that_is_dropped_needs_no_collection_to_be_freed(backend):
    engine = make_engine(TRANSLATOR, backend)
    engine.run([Sequence(id=0, source_ids=[5, 2], max_tokens=2)])
    parts = [weakref.ref(part) for part in (engine.backend, engine.buffers, engine.buffers.state)]
    gc.disable()  # the engine's process freezes its first engines, so that none would find them
    try:
        del engine
        assert [part() for part in parts] == [None] * 3
    finally:
        gc.enable()
