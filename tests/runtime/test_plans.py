"""The scheduler's plans, given results that are written by hand."""

import copy

import pytest

from sut_runtime.engine.cache import GROWTH_PAGES, CacheManager
from sut_runtime.engine.messages import Output, Sequence, Update
from sut_runtime.engine.options import PAGE_TOKENS, EngineOptions
from sut_runtime.engine.plan import Result
from sut_runtime.engine.policy import cpu_policy, gpu_policy
from sut_runtime.engine.priority import Turn
from sut_runtime.engine.scheduler import Load, Scheduler
from tests.models import rotary_spec, small_spec

CHAT = rotary_spec(max_positions=4096)
FIRST_PAGES = GROWTH_PAGES + 1  # that a short prompt and the start of its output get
FILLING = [5] * (FIRST_PAGES * PAGE_TOKENS - 1)  # the output that fills them, after one token


def make(spec=CHAT, pages=1000, policy=cpu_policy):
    return Scheduler(policy(spec, EngineOptions(input_budget=20)), CacheManager(spec, pages), 8)


def chat(number, prompt=(7,), **fields):
    return Sequence(id=number, prompt_ids=[*prompt], max_tokens=500, shares_cache=True, **fields)


def iterate(scheduler, turn=Turn.FULL, **outcome):
    """Return a plan, after answering it with a result that has these fields."""
    plan = scheduler.schedule(turn)
    nothing = {"updates": [], "ticks": 1, "unread": {}, "written": {}, "stalled": {}}
    scheduler.update(plan, Result(**nothing | outcome))
    return plan


def admitted(plan):
    return [one.sequence.id for one in plan.admitted]


def test_a_stalled_sequence_grows_and_no_earlier_plan_or_result_changes():
    scheduler = make()
    scheduler.add([chat(0)])
    plan, result = scheduler.schedule(), Result([], 1, {}, {0: FILLING}, {0: FILLING})
    before = copy.deepcopy((plan, result))
    scheduler.update(plan, result)
    later = iterate(scheduler, updates=[Update(0, Output(), True, [], 0, 0)])
    pages = plan.admitted[0].pages + later.grown[0]
    assert len(set(pages)) == len(pages) == -(-501 // PAGE_TOKENS)
    assert (plan, result) == before
    assert scheduler.load() == Load(0, 0, 0.0)


def test_in_a_full_cache_one_sequence_pauses_for_another_and_later_goes_on_first():
    scheduler = make(pages=2 * FIRST_PAGES)
    for number in range(3):
        scheduler.add([chat(number)])
    assert admitted(iterate(scheduler, stalled={0: FILLING, 1: FILLING})) == [0, 1]
    plan = iterate(scheduler, updates=[Update(0, Output(), True, [], 0, 0)])
    assert (plan.paused, list(plan.grown), plan.admitted) == ([1], [0], [])
    assert iterate(scheduler).admitted[0].sequence == chat(1, made_ids=FILLING)


def test_a_sequence_that_is_aborted_while_it_is_stalled_does_not_grow():
    scheduler = make()
    scheduler.add([chat(0), chat(1)])
    iterate(scheduler, stalled={0: FILLING, 1: FILLING})
    scheduler.abort([0], written={})
    assert list(iterate(scheduler).grown) == [1]


def test_a_prompt_waits_for_keys_that_another_is_computing_and_then_reuses_them():
    scheduler, prompt = make(), range(10, 30)
    scheduler.add([chat(0, prompt), chat(1, prompt)])
    (first,) = iterate(scheduler, unread={0: 20}).admitted
    written = {0: first.sequence.known_ids(CHAT.special_tokens.start)[:-1]}
    assert admitted(iterate(scheduler, written=written)) == []
    (second,) = iterate(scheduler).admitted
    assert (second.reused_tokens, second.pages[:2]) == (2 * PAGE_TOKENS, first.pages[:2])


def test_unread_prompts_hold_the_budget_until_they_are_read_or_aborted():
    scheduler = make()
    scheduler.add([chat(number, [number + 10] * 50) for number in range(4)])
    assert admitted(iterate(scheduler, unread={0: 30, 1: 50})) == [0, 1]
    assert admitted(iterate(scheduler, unread={1: 50})) == []
    assert admitted(iterate(scheduler, unread={1: 30, 2: 50})) == [2]
    scheduler.abort([2], written={})
    assert admitted(iterate(scheduler)) == [3]


@pytest.mark.parametrize("stream", [False, True])
def test_beside_a_stream_one_budget_of_sources_lasts_for_all_the_ticks_of_a_token(stream):
    spec = small_spec()
    scheduler, wait = make(spec), spec.decoder.loops if stream else 1
    scheduler.add(
        [Sequence(id=n, source_ids=[5] * 20, max_tokens=9, stream=stream) for n in (0, 1)]
    )
    plans = [iterate(scheduler) for _ in range(wait + 1)]
    assert list(map(admitted, plans)) == [[0], *[[]] * (wait - 1), [1]]


@pytest.mark.parametrize(("policy", "resting"), [(cpu_policy, [0]), (gpu_policy, [])])
def test_low_priority_rows_rest_outside_their_turn_only_on_a_cpu(policy, resting):
    scheduler = make(policy=policy)
    scheduler.add([chat(0, low_priority=True)])
    iterate(scheduler)
    scheduler.add([chat(1)])
    assert iterate(scheduler, Turn.NONE).resting_slots == resting
    assert iterate(scheduler, Turn.SMALL).resting_slots == []
