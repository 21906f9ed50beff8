"""Decoder inputs that are known in advance: prompts, and outputs that are being scored."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sut_kernels.spec import ModelSpec
from sut_kernels.state import NEVER_EMITS, STOPPED
from sut_runtime.engine.admission import Active
from sut_runtime.engine.device.buffers import Buffers
from sut_runtime.engine.device.mirror import Ints, Views
from sut_runtime.engine.messages import Forced
from sut_runtime.engine.outputs import leading
from sut_runtime.engine.priority import Turn
from sut_runtime.model.macs import MacCounter

_UNUSED = np.iinfo(np.int64).max  # as the step in which a row entered
# On a CPU, reading a model's weights takes about as long as multiplying this many rows by them.
_ROWS_PER_READ = 5
_PREFILL_SHARE = 2  # beside a stream, prompts may add this many times a tick's usual time to it
_ATTENTION_COST = 1.5  # the time of one of its MACs, over a matrix's


def rows_beside_streams(spec: ModelSpec, running: int, position: int) -> int:
    """How many of a prompt's rows, from `position`, a CPU's tick may take beside those running."""
    counter, depth = MacCounter(spec, 0, None), spec.decoder.steps
    first, own = (counter.decoder([(at, depth)], logits=False) for at in (0, position))
    row_cost = 1 + _ATTENTION_COST * (own - first) / first
    return math.ceil(_PREFILL_SHARE * (_ROWS_PER_READ + running) / row_cost)


@dataclass(eq=False)
class _Prefix:
    active: Active
    inputs: list[int]
    loops: Ints  # that each input ran; 0 until it has stopped
    entered: int
    stopped: int


class Prefill:
    """Takes known inputs through the spare decoder rows, side by side, a chunk at a time.

    A later token need not wait for an earlier one to halt: the earlier is always at least as many
    loops ahead, so the entries that the later one reads are already written.
    """

    def __init__(self, spec: ModelSpec, buffers: Buffers) -> None:
        self._spec, self._decoder, self._first_row = spec, buffers.decoder, buffers.seq_slots
        spare = self._decoder.capacity - self._first_row
        self._entered_in = np.full(spare, _UNUSED)
        self._seq_slot, self._position = np.zeros((2, spare), int)
        self.by_seq_slot: dict[int, _Prefix] = {}
        self.queue: list[_Prefix] = []  # those with inputs that have not entered
        self._shortest_first = False
        self.bound = 0  # no row from here on is in use

    @property
    def only_low_priority(self) -> bool:
        return all(prefix.active.sequence.low_priority for prefix in self.queue)

    def unread(self) -> dict[int, int]:
        """Count the inputs that have not yet run and stopped, by sequence id."""
        return {p.active.sequence.id: len(p.inputs) - p.stopped for p in self.by_seq_slot.values()}

    def add(self, active: Active) -> bool:
        """Whether it has any inputs to run."""
        sequence, reused = active.sequence, active.reused_tokens
        forced = sequence.search.ids if isinstance(sequence.search, Forced) else []
        # The last known token is no input here: it starts the search, or is only scored.
        inputs = [*sequence.known_ids(self._spec.special_tokens.start), *forced][:-1]
        loops = np.zeros(len(inputs), int)
        loops[:reused] = self._spec.decoder.loop_limit(sequence.max_steps)
        prefix = _Prefix(active, inputs, loops, reused, reused)
        if reused == len(inputs):
            self._note_steps(prefix)
            return False
        self.by_seq_slot[active.seq_slots[0]] = prefix
        self.queue.append(prefix)
        return True

    def remove(self, active: Active) -> None:
        prefix = self.by_seq_slot.pop(active.seq_slots[0])
        if prefix.entered < len(prefix.inputs):
            self.queue.remove(prefix)
        if prefix.stopped < prefix.entered:
            own = (self._seq_slot == active.seq_slots[0]) & (self._entered_in != _UNUSED)
            self._decoder.free(np.flatnonzero(own) + self._first_row)
            self._entered_in[own] = _UNUSED
        self.bound = self.bound if self.by_seq_slot else 0

    def fill_rows(
        self, iteration: int, turn: Turn, most: Callable[[Turn, int], int]
    ) -> tuple[int, list[Active]]:
        """Gives the number of rows that enter, and the sequences whose last input is among them.

        `most` gives the limit on rows in use, from a position. The oldest and the shortest take
        turns at going first, so that neither a long prompt nor many short ones hold up the other.
        """
        queue = [p for p in self.queue if turn != Turn.NONE or not p.active.sequence.low_priority]
        if not queue:
            return 0, []
        free = np.flatnonzero(self._entered_in == _UNUSED)
        self._shortest_first = not self._shortest_first
        if self._shortest_first:
            queue.sort(key=lambda prefix: len(prefix.inputs) - prefix.entered)
        in_use = len(self._entered_in) - len(free)
        free = free[: max(most(turn, queue[0].entered) - in_use, 0)]
        counts, complete = [], []
        firsts: list[int] = []
        tokens: list[int] = []
        while queue and len(tokens) < len(free):
            prefix = queue[0]
            sequence, start = prefix.active.sequence, prefix.entered
            in_prompt = start < len(sequence.prompt_ids)
            end = len(sequence.prompt_ids) if in_prompt else len(prefix.inputs)
            prefix.entered = min(end, start + len(free) - len(tokens))
            # A row that is scored emits once. One of a paused output has emitted before.
            last = NEVER_EMITS if in_prompt or sequence.made_ids else 0
            firsts += self._decoder.row(sequence, prefix.active.seq_slots[0], 0, start, last)
            counts.append(prefix.entered - start)
            tokens += prefix.inputs[start : prefix.entered]
            if prefix.entered == len(prefix.inputs):
                self.queue.remove(queue.pop(0))
                complete.append(prefix.active)
        if tokens:
            taken = free[: len(tokens)]
            written = self._decoder.enter(taken + self._first_row, firsts, counts, tokens)
            self._seq_slot[taken], self._position[taken] = written
            self._entered_in[taken] = iteration
            self.bound = max(self.bound, self._first_row + int(taken[-1]) + 1)
        return len(tokens), complete

    def collect(
        self, results: Views, iteration: int, written: dict[int, list[int]]
    ) -> list[Active]:
        """The sequences whose known inputs had all stopped by the end of this step.

        Adds to `written` each sequence's id, with its first inputs that others may now reuse.
        """
        status = results["decoder.status"][self._first_row :]
        stopped = np.flatnonzero((status == STOPPED) & (self._entered_in <= iteration))
        self._entered_in[stopped] = _UNUSED
        if len(stopped):  # left as they are, they would get into the trace of the slot's next user
            self._decoder.free(stopped + self._first_row)
        seq_slots, done = self._seq_slot[stopped], []
        for seq_slot in dict.fromkeys(seq_slots.tolist()):
            prefix, own = self.by_seq_slot[seq_slot], stopped[seq_slots == seq_slot]
            prefix.loops[self._position[own]] = results["decoder.loop"][own + self._first_row]
            prefix.stopped += len(own)
            if (sequence := prefix.active.sequence).shares_cache:
                in_prompt = prefix.loops[: len(sequence.prompt_ids)]
                count = leading(in_prompt == self._spec.decoder.loops)
                written[sequence.id] = prefix.inputs[:count]
            if prefix.stopped == len(prefix.inputs):
                self._note_steps(prefix)
                prefix.active.in_prefill = False
                self.remove(prefix.active)
                done.append(prefix.active)
        return done

    def _note_steps(self, prefix: _Prefix) -> None:
        prefix.active.known_loops = prefix.loops.tolist()
        loops = prefix.loops[: len(prefix.active.sequence.prompt_ids)]
        prefix.active.input_steps += (loops * self._spec.decoder.steps_per_loop).tolist()
