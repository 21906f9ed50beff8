import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sut_runtime.engine.loops import ends_in_loop, has_loop
from sut_runtime.engine.messages import Beam, Sequence
from tests.models import assert_matches_reference, make_engine, random_reference, small_spec


def test_a_loop_is_three_rounds_and_six_tokens():
    assert ends_in_loop([9] + [1] * 6)
    assert ends_in_loop([9] + [1, 2, 3] * 3)
    assert not ends_in_loop([9] + [1] * 5)
    assert not ends_in_loop([9] + [1, 2, 3, 4] * 2)
    assert has_loop([1, 2] * 3 + [9])
    assert not has_loop([1, 2, 3, 1, 2, 4, 1, 2, 5, 1, 2])


@given(st.lists(st.integers(0, 2), max_size=30))
def test_has_loop_is_a_loop_at_any_end(ids):
    assert has_loop(ids) == any(ends_in_loop(ids, end) for end in range(len(ids) + 1))


@pytest.mark.parametrize(
    "path", [{}, {"stream": True}, {"top_logprobs": 1}, {"search": Beam(2)}], ids=str
)
def test_the_engine_stops_a_loop_and_until_then_writes_what_it_would_have(path):
    reference = random_reference(small_spec())
    engine, stopped, went_on = make_engine(reference, "native", threads=1), 0, 0
    for token in range(4, 16):
        free = Sequence(id=0, source_ids=[token, 2], min_tokens=40, max_tokens=40)
        guarded = dataclasses.replace(free, loop_check=2, **path)
        engine.scheduler.add([guarded])
        ids = []
        while engine.scheduler.busy:
            ids += [i for update in engine.step() for i in update.output.ids]
        if "search" in path:
            stopped, went_on = stopped + (len(ids) < 40), went_on + (len(ids) > 3)
            continue
        (whole,) = engine.run([free])
        assert_matches_reference(reference, free, whole)
        looping = [n for n in range(2, 40, 4) if ends_in_loop(whole.output.ids[:n])]
        assert ids == whole.output.ids[: min(looping, default=40)]
        stopped, went_on = stopped + bool(looping), went_on + (len(ids) > 2)
    assert stopped
    assert went_on == 12
