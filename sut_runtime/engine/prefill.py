"""Runs the decoder inputs that are known in advance: prompts, and outputs to be scored."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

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
    released: int  # how many have given their row back


class Piece(NamedTuple):
    """Inputs of one prompt that have given their rows back."""

    prompt: _Prompt
    rows: Ints
    positions: Ints
    is_last: bool


class Prefill:
    """Takes known inputs through the spare decoder rows, side by side, a chunk at a time.

    A later token need not wait for an earlier one to halt: the earlier is always at least as many
    loops ahead, so the entries that the later one reads are already written.
    """

    def __init__(self, spec: ModelSpec, buffers: Buffers) -> None:
        self._spec, self._decoder, self.first_row = spec, buffers.decoder, buffers.first_prompt_row
        spare = self._decoder.capacity - self.first_row
        self._seq_slots, self._draft_rows = buffers.seq_slots, self.first_row - buffers.seq_slots
        self._in_use = np.zeros(spare, bool)
        self._seq_slot, self._position = np.zeros((2, spare), int)
        self.by_seq_slot: dict[int, _Prompt] = {}
        self.queue: list[_Prompt] = []  # those with inputs that have not entered
        self._shortest_first = False
        self.bound = 0  # No row from this one on is in use.

    def unread(self) -> dict[int, int]:
        """Count the inputs that hold a row or wait for one, by sequence id."""
        return {p.active.sequence.id: len(p.inputs) - p.released for p in self.by_seq_slot.values()}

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
        if prompt.released < prompt.entered:
            rows = (self._seq_slot == active.seq_slots[0]) & self._in_use
            self._decoder.free(np.flatnonzero(rows) + self.first_row)
            self._in_use[rows] = False
        self.bound = self.bound if self.by_seq_slot else 0

    def move_after(self, seq_slot_bound: int) -> None:
        """Put the next chunk just after the slots in use and their drafts, so a launch is small.

        Its rows must be released before another slot is taken.
        """
        self.first_row = seq_slot_bound + self._draft_rows

    def fill_rows(self, turn: Turn, most: Callable[[Turn, int], int]) -> tuple[int, list[Active]]:
        """Return the number of rows that enter, and the sequences whose last input is among them.

        `most` limits the rows in use, given a prompt's position. The oldest and the shortest prompt
        take turns at going first, so that neither a long one nor many short ones block the rest.
        """
        queue = [p for p in self.queue if turn != Turn.NONE or not p.active.sequence.low_priority]
        if not queue:
            return 0, []
        free = np.flatnonzero(~self._in_use)
        self._shortest_first = not self._shortest_first
        if self._shortest_first:
            queue.sort(key=lambda prompt: len(prompt.inputs) - prompt.entered)
        in_use = len(self._in_use) - len(free)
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
            written = self._decoder.enter(taken + self.first_row, firsts, counts, tokens)
            self._seq_slot[taken], self._position[taken] = written
            self._in_use[taken] = True
            self.bound = max(self.bound, self.first_row + int(taken[-1]) + 1)
        return len(tokens), complete

    def release_stopped(self, results: Views) -> list[Piece]:
        """Free the rows that the latest iteration's results show to have stopped."""
        stopped = results["decoder.status"][self.first_row :] == STOPPED
        return self._release(np.flatnonzero(stopped & self._in_use))

    def release_all(self) -> list[Piece]:
        """Free every row, once all their loops have been launched.

        The next chunk can then enter before the host has seen this one stop.
        """
        pieces, self.bound = self._release(np.flatnonzero(self._in_use)), 0
        self.move_after(self._seq_slots)
        return pieces

    def collect(
        self, pieces: list[Piece], results: Views, written: dict[int, list[int]]
    ) -> list[Active]:
        """Note the loops that the pieces ran, and return the sequences whose last piece is there.

        Those with new keys that others may reuse are added to `written`, as in a `Result`.
        """
        done = []
        for prompt, rows, positions, is_last in pieces:
            if self.by_seq_slot.get(prompt.active.seq_slots[0]) is not prompt:
                continue  # The host ended its sequence while the device was running ahead.
            prompt.loops[positions] = results["decoder.loop"][rows]
            if (sequence := prompt.active.sequence).shares_cache:
                in_prompt = prompt.loops[: len(sequence.prompt_ids)]
                count = leading(in_prompt == self._spec.decoder.loops)
                written[sequence.id] = prompt.inputs[:count]
            if is_last:
                self._note_steps(prompt)
                prompt.active.in_prefill = False
                self.remove(prompt.active)
                done.append(prompt.active)
        return done

    def _release(self, spare_rows: Ints) -> list[Piece]:
        self._in_use[spare_rows] = False
        if len(spare_rows):  # Unless freed, they would get into the trace of the slot's next user.
            self._decoder.free(spare_rows + self.first_row)
        seq_slots, pieces = self._seq_slot[spare_rows], []
        for seq_slot in dict.fromkeys(seq_slots.tolist()):
            prompt, rows = self.by_seq_slot[seq_slot], spare_rows[seq_slots == seq_slot]
            prompt.released += len(rows)
            is_last = prompt.released == len(prompt.inputs)
            pieces.append(Piece(prompt, rows + self.first_row, self._position[rows], is_last))
        return pieces

    def _note_steps(self, prompt: _Prompt) -> None:
        prompt.active.known_loops = prompt.loops.tolist()
        loops = prompt.loops[: len(prompt.active.sequence.prompt_ids)]
        prompt.active.input_steps += (loops * self._spec.decoder.steps_per_loop).tolist()
