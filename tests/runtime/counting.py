"""A scheduler over a runner that has no model and only counts tokens."""

from hypothesis import strategies as st

from sut_runtime.engine.cache import CacheManager
from sut_runtime.engine.messages import Beam, Output, Sampling, Sequence, Update
from sut_runtime.engine.plan import Result
from sut_runtime.engine.policy import Policy
from sut_runtime.engine.priority import Turn
from sut_runtime.engine.scheduler import Scheduler


class CountingRunner:
    """Each iteration is one tick, which makes a token of every sequence that is not resting."""

    def __init__(self):
        self.left, self.held, self.started = {}, {}, []

    def execute(self, plan):
        for admitted in plan.admitted:
            sequence, seq_slots, pages, _ = admitted
            for other in self.held.values():
                assert not set(other.seq_slots) & set(seq_slots)
                assert not set(other.pages) & set(pages)
            assert (len(seq_slots), len(pages)) == (sequence.seq_slots, sequence.max_tokens)
            self.left[sequence.id], self.held[sequence.id] = sequence.max_tokens, admitted
            self.started.append(sequence.id)
        for number, admitted in self.held.items():
            self.left[number] -= admitted.seq_slots[0] not in plan.resting_slots
        done = [number for number, left in self.left.items() if left == 0]
        self.abort(done)
        updates = [Update(number, Output(), True, [], 0, 0) for number in done]
        return Result(updates, ticks=1, unread={}, written={}, stalled={})

    def abort(self, sequence_ids):
        for number in self.held.keys() & sequence_ids:
            del self.left[number], self.held[number]
        return {}


class CountingEngine:
    def __init__(self, runner, scheduler):
        self.runner, self.scheduler, self.add = runner, scheduler, scheduler.add

    def abort(self, sequence_ids):
        self.scheduler.abort(sequence_ids, self.runner.abort(sequence_ids))

    def step(self, turn=Turn.FULL):
        plan = self.scheduler.schedule(turn)
        return self.scheduler.update(plan, self.runner.execute(plan))


def make(seq_slots=4, pages=20, input_budget=10, admit_interval=0, **policy):
    policy = {"budget_ticks": 1, "rows_are_costly": True} | policy
    policy = Policy(input_budget=input_budget, admit_interval=admit_interval, **policy)
    runner, cache = CountingRunner(), CacheManager(spec=None, pages=pages)
    cache.pages_needed = lambda sequence: sequence.max_tokens  # a page for each token
    return runner, CountingEngine(runner, Scheduler(policy, cache, seq_slots))


def sequence(number, tokens=2, source=1, beam=1, low_priority=False):
    search = Beam(beam) if beam > 1 else Sampling()
    return Sequence(
        id=number,
        source_ids=[2] * source,
        max_tokens=tokens,
        search=search,
        low_priority=low_priority,
    )


SEQUENCE_SIZES = st.tuples(st.integers(1, 20), st.integers(1, 15), st.integers(1, 4))
