"""The scheduler, against a runner that only counts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sut_runtime.engine.messages import Sequence
from sut_runtime.engine.options import available_cpus
from sut_runtime.engine.scheduler import Load
from tests.runtime.counting import SEQUENCE_SIZES, make, sequence


def test_a_large_request_does_not_starve_a_later_small_one():
    runner, engine = make(seq_slots=2)
    engine.add([sequence(i) for i in range(50)])
    engine.step()
    engine.add([sequence(99)])
    assert engine.scheduler.load() == Load(running=1, waiting=1, cache_usage=pytest.approx(0.2))
    engine.step()
    engine.step()
    assert 99 in runner.started


def test_small_requests_do_not_starve_one_that_needs_the_whole_cache():
    runner, engine = make()
    engine.add([sequence(0, tokens=3)])
    engine.add([sequence(1, tokens=20)])
    for number in range(2, 6):
        engine.add([sequence(number)])
        engine.step()
    assert runner.started == [0, 1]


def test_inputs_are_admitted_under_the_budget_but_a_long_one_still_runs():
    runner, engine = make()
    engine.add([sequence(0, source=6), sequence(1, source=4), sequence(2, source=30)])
    engine.step()
    assert runner.started == [0, 1]
    engine.step()
    assert runner.started == [0, 1, 2]


def admissions(lengths, seq_slots=16):
    """For each step at which some of these requests started, how many did."""
    runner, engine = make(seq_slots=seq_slots, pages=10_000, input_budget=100, admit_interval=3)
    for number, tokens in enumerate(lengths):
        engine.add([sequence(number, tokens)])
    counts, step = {}, 0
    while len(runner.started) < len(lengths):
        before = len(runner.started)
        engine.step()
        counts[step], step = len(runner.started) - before, step + 1
    return {step: count for step, count in counts.items() if count}


def test_behind_a_full_batch_requests_enter_together_on_the_admit_interval():
    assert admissions([1, 4, 8, 8] + [50] * 16) == {0: 16, 6: 2, 9: 2}


def test_free_slots_short_of_min_admit_are_not_held_for_long():
    assert admissions([1] + [50] * 16) == {0: 16, 12: 1}


def test_an_idle_engine_does_not_wait_for_the_admit_interval():
    assert admissions([1, 1, 1], seq_slots=1) == {0: 1, 1: 1, 2: 1}


def test_with_room_in_the_batch_nobody_waits_for_the_admit_interval():
    runner, engine = make(seq_slots=16, pages=10_000, input_budget=100, admit_interval=3)
    engine.add([sequence(i, tokens=50) for i in range(40)])
    engine.step()
    engine.add([sequence(99)])
    engine.step()
    assert 99 in runner.started


def test_a_sequence_that_can_never_fit_is_refused():
    with pytest.raises(ValueError, match="never"):
        make()[1].add([sequence(0, tokens=21)])


@pytest.mark.parametrize("admit_interval", [0, 3])
@given(st.lists(st.one_of(st.lists(SEQUENCE_SIZES, max_size=4), st.integers(0, 20), st.none())))
def test_every_sequence_ends_once_and_everything_is_returned(admit_interval, actions):
    runner, engine = make(admit_interval=admit_interval)
    count, finished, aborted = 0, [], set()
    for action in actions:
        if isinstance(action, list):
            engine.add([sequence(count + i, *sizes) for i, sizes in enumerate(action)])
            count += len(action)
        elif action is None:
            finished += [update.sequence_id for update in engine.step()]
        elif action < count:
            engine.abort([action])
            aborted |= {action} - set(finished)
    while engine.scheduler.busy:
        finished += [update.sequence_id for update in engine.step()]
    assert sorted([*finished, *aborted]) == list(range(count))
    assert engine.scheduler.load() == Load(0, 0, 0.0)
    assert not runner.held


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": "100000 100000\n"}, True),
        ({"cpu.max": "50000 100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_threads_follow_the_cpu_quota(tmp_path, monkeypatch, files, limited):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert available_cpus(tmp_path) == (1 if limited else 8)


def test_large_requests_leave_seq_slots_for_a_newcomer_however_long_they_run():
    runner, engine = make(seq_slots=16, pages=2000, input_budget=100)
    engine.add([sequence(i, tokens=50) for i in range(50)])
    engine.add([sequence(i, tokens=50) for i in range(50, 99)])
    engine.step()
    engine.add([sequence(99)])
    engine.step()
    assert (len(runner.started), runner.started[-1]) == (15, 99)


def test_a_retry_does_not_wait_behind_the_rest_of_its_request():
    runner, engine = make(seq_slots=1)
    engine.add([Sequence(id=i, source_ids=[1], max_tokens=1) for i in (1, 2, 3)], 7)
    engine.step()
    engine.add([Sequence(id=i, source_ids=[1], max_tokens=1) for i in (4, 5)], 7)
    for _ in range(4):
        engine.step()
    assert runner.started == [1, 4, 5, 2, 3]
