"""Each token's halting probabilities and experts, for the sequences that ask for them.

While there is such a sequence the backend records them by row, and the host reads the halted rows
after every tick, before they can enter again. On a GPU that makes the host wait for the device.
"""

import torch

from sut_kernels.spec import ModelSpec, Stack, StackName
from sut_kernels.state import EMITTING, State
from sut_runtime.engine.admission import Active
from sut_runtime.engine.messages import TokenTrace


class Tracer:
    def __init__(self, spec: ModelSpec, state: State) -> None:
        self._spec, self._state = spec, state
        self.by_seq_slot: dict[int, Active] = {}

    def add(self, active: Active) -> None:
        self.by_seq_slot |= dict.fromkeys(active.seq_slots, active)
        self._switch()

    def remove(self, active: Active) -> None:
        for seq_slot in active.seq_slots:
            del self.by_seq_slot[seq_slot]
        self._switch()

    def read(self, name: StackName, bound: int) -> None:
        """Add the traces of the rows that have halted to their sequences' `traces`."""
        stack, state = self._spec.stacks[name], self._state.stacks[name]
        rows, wanted = state.rows, state.rows.seq_slot.new_tensor(list(self.by_seq_slot))
        halted = (rows.status[:bound] >= EMITTING) & torch.isin(rows.seq_slot[:bound], wanted)
        index = halted.nonzero()[:, 0]
        fields = (rows.seq_slot, rows.position, rows.loop, rows.max_loops)
        columns = [x[index].tolist() for x in (*fields, state.trace.halts, state.trace.experts)]
        for seq_slot, position, loops, most, halts, experts in zip(*columns, strict=True):
            active, readings = self.by_seq_slot[seq_slot], min(loops, most - 1)
            trace = TokenTrace(
                halts[:readings] if stack.halting else [], _by_step(stack, experts, loops)
            )
            active.traces[name, active.seq_slots.index(seq_slot), position] = trace

    def _switch(self) -> None:
        for stack in self._state.stacks.values():
            stack.trace.on.fill_(int(bool(self.by_seq_slot)))


def _by_step(stack: Stack, experts: list[list[list[int]]], loops: int) -> list[list[list[int]]]:
    """Rearrange one row of `Trace.experts` as [step][router][choice]."""
    steps = loops * stack.steps_per_loop
    if not stack.block.routers:
        return [[] for _ in range(steps)]
    parts = [*stack.block.sublayers.values()] * stack.layers
    chosen = [
        choices[: part.routing.top_k]
        for loop in experts[:loops]
        for part, choices in zip(parts, loop, strict=True)
        if part.routing
    ]
    size = len(chosen) // steps
    return [chosen[first : first + size] for first in range(0, len(chosen), size)]
