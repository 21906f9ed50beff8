"""A scheduler over a runner that has no model and only counts tokens."""

from hypothesis import strategies as st

from sut_runtime.engine.messages import Beam, Output, Sampling, Sequence, Update
from sut_runtime.engine.priority import Turn
from sut_runtime.engine.scheduler import Scheduler


class CountingRunner:
    """A sequence holds its input for one tick, and needs a tick and a page for each token."""

    def __init__(self):
        self.left, self.held, self.started = {}, {}, []
        self.input_tokens, self.written, self.stalled = 0, [], []
        self.batch_prompt_tokens, self.batch = 0, set()

    def pages_needed(self, sequence):
        return sequence.max_tokens

    def start(self, sequence, reservation):
        for other in self.held.values():
            assert not set(other.seq_slots) & set(reservation.seq_slots)
            assert not set(other.pages) & set(reservation.pages)
        assert (len(reservation.seq_slots), len(reservation.pages)) == (
            sequence.seq_slots,
            sequence.max_tokens,
        )
        self.left[sequence.id], self.held[sequence.id] = sequence.max_tokens, reservation
        self.input_tokens += sequence.known_tokens
        self.started.append(sequence.id)
        self.batch |= {sequence.id} if sequence.low_priority else set()

    def stop(self, sequence_id):
        del self.left[sequence_id], self.held[sequence_id]

    def run(self, turn=Turn.FULL):
        self.input_tokens = 0
        paused = self.batch if turn is Turn.NONE else ()
        self.left = {i: left - (i not in paused) for i, left in self.left.items()}
        done = [i for i, left in self.left.items() if left == 0]
        for i in done:
            self.stop(i)
        return [Update(i, Output(), True, [], 0, 0) for i in done]


def make(seq_slots=4, pages=20, input_budget=10, admit_interval=0):
    runner = CountingRunner()
    return runner, Scheduler(
        runner,
        seq_slots=seq_slots,
        pages=pages,
        input_budget=input_budget,
        admit_interval=admit_interval,
    )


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
