"""Runs the decoder inputs that are known in advance: prompts, and outputs to be scored."""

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

_UNUSED = np.iinfo(np.int64).max  # the value of `_entered_in` for a row that is free
# On a CPU, reading a model's weights takes about as long as multiplying this many rows by them.
_ROWS_PER_READ = 5
_PREFILL_SHARE = 2  # Beside a stream, prompts may add this many times a tick's usual time.
_ATTENTION_COST = 1.5  # A MAC of attention takes this many times as long as a matrix's.


def rows_beside_streams(spec: ModelSpec, running: int, position: int) -> int:
    """Give how many prompt rows from `position` a CPU's tick may take beside `running` rows."""
    counter, depth = MacCounter(spec, 0, None), spec.decoder.steps
    first, here = (counter.decoder([(at, depth)], logits=False) for at in (0, position))
    row_cost = 1 + _ATTENTION_COST * (here - first) / first
    return math.ceil(_PREFILL_SHARE * (_ROWS_PER_READ + running) / row_cost)


@dataclass(eq=False)
class _Prompt:
    active: Active
    inputs: list[int]
    loops: Ints  # the loops that each input ran; 0 until it has stopped
    entered: int  # how many inputs have been given a row
    stopped: int


class Prefill:
    """Takes known inputs through the spare decoder rows, side by side, a chunk at a time.

    A later token need not wait for an earlier one to halt: the earlier is always at least as many
    loops ahead, so the entries that the later one reads are already written.
    """

    def __init__(self, spec: ModelSpec, buffers: Buffers) -> None:
        self._spec, self._decoder, self._first_row = spec, buffers.decoder, buffers.first_prompt_row
        spare = self._decoder.capacity - self._first_row
        self._entered_in = np.full(spare, _UNUSED)
        self._seq_slot, self._position = np.zeros((2, spare), int)
        self.by_seq_slot: dict[int, _Prompt] = {}
        self.queue: list[_Prompt] = []  # those with inputs that have not entered
        self._shortest_first = False
        self.bound = 0  # No row from this one on is in use.

    def unread(self) -> dict[int, int]:
        """Count the inputs that have not yet run and stopped, by sequence id."""
        return {p.active.sequence.id: len(p.inputs) - p.stopped for p in self.by_seq_slot.values()}

    def add(self, active: Active) -> bool:
        """Queue the sequence's known inputs, and return whether any of them have to run."""
        sequence, reused = active.sequence, active.reused_tokens
        forced = sequence.search.ids if isinstance(sequence.search, Forced) else []
        # The last known token is no input here: it starts the search, or is only scored.
        inputs = [*sequence.known_ids(self._spec.special_tokens.start), *forced][:-1]
        loops = np.zeros(len(inputs), int)
        loops[:reused] = self._spec.decoder.loop_limit(sequence.max_steps)
        prompt = _Prompt(active, inputs, loops, reused, reused)
        if reused == len(inputs):
            self._note_steps(prompt)
            return False
        self.by_seq_slot[active.seq_slots[0]] = prompt
        self.queue.append(prompt)
        return True

    def remove(self, active: Active) -> None:
        prompt = self.by_seq_slot.pop(active.seq_slots[0])
        if prompt.entered < len(prompt.inputs):
            self.queue.remove(prompt)
        if prompt.stopped < prompt.entered:
            rows = (self._seq_slot == active.seq_slots[0]) & (self._entered_in != _UNUSED)
            self._decoder.free(np.flatnonzero(rows) + self._first_row)
            self._entered_in[rows] = _UNUSED
        self.bound = self.bound if self.by_seq_slot else 0

    def fill_rows(
        self, iteration: int, turn: Turn, most: Callable[[Turn, int], int]
    ) -> tuple[int, list[Active]]:
        """Return the number of rows that enter, and the sequences whose last input is among them.

        `most` limits the rows in use, given a prompt's position. The oldest and the shortest prompt
        take turns at going first, so that neither a long one nor many short ones block the rest.
        """
        queue = [p for p in self.queue if turn != Turn.NONE or not p.active.sequence.low_priority]
        if not queue:
            return 0, []
        free = np.flatnonzero(self._entered_in == _UNUSED)
        self._shortest_first = not self._shortest_first
        if self._shortest_first:
            queue.sort(key=lambda prompt: len(prompt.inputs) - prompt.entered)
        in_use = len(self._entered_in) - len(free)
        free = free[: max(most(turn, queue[0].entered) - in_use, 0)]
        counts, complete = [], []
        firsts: list[int] = []
        tokens: list[int] = []
        while queue and len(tokens) < len(free):
            prompt = queue[0]
            sequence, start = prompt.active.sequence, prompt.entered
            in_prompt = start < len(sequence.prompt_ids)
            end = len(sequence.prompt_ids) if in_prompt else len(prompt.inputs)
            prompt.entered = min(end, start + len(free) - len(tokens))
            # A scored token emits once. The tokens of a paused output have already been emitted.
            last = NEVER_EMITS if in_prompt or sequence.made_ids else 0
            firsts += self._decoder.row(sequence, prompt.active.seq_slots[0], 0, start, last)
            counts.append(prompt.entered - start)
            tokens += prompt.inputs[start : prompt.entered]
            if prompt.entered == len(prompt.inputs):
                self.queue.remove(queue.pop(0))
                complete.append(prompt.active)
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
        """Return the sequences whose known inputs had all stopped by the end of this iteration.

        Those with new keys that others may reuse are added to `written`, as in a `Result`.
        """
        status = results["decoder.status"][self._first_row :]
        stopped = np.flatnonzero((status == STOPPED) & (self._entered_in <= iteration))
        self._entered_in[stopped] = _UNUSED
        if len(stopped):  # Unless freed, they would get into the trace of the slot's next user.
            self._decoder.free(stopped + self._first_row)
        seq_slots, done = self._seq_slot[stopped], []
        for seq_slot in dict.fromkeys(seq_slots.tolist()):
            prompt, rows = self.by_seq_slot[seq_slot], stopped[seq_slots == seq_slot]
            prompt.loops[self._position[rows]] = results["decoder.loop"][rows + self._first_row]
            prompt.stopped += len(rows)
            if (sequence := prompt.active.sequence).shares_cache:
                in_prompt = prompt.loops[: len(sequence.prompt_ids)]
                count = leading(in_prompt == self._spec.decoder.loops)
                written[sequence.id] = prompt.inputs[:count]
            if prompt.stopped == len(prompt.inputs):
                self._note_steps(prompt)
                prompt.active.in_prefill = False
                self.remove(prompt.active)
                done.append(prompt.active)
        return done

    def _note_steps(self, prompt: _Prompt) -> None:
        prompt.active.known_loops = prompt.loops.tolist()
        loops = prompt.loops[: len(prompt.active.sequence.prompt_ids)]
        prompt.active.input_steps += (loops * self._spec.decoder.steps_per_loop).tolist()
