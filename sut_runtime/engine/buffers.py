"""The backend's `State`, and the host's view of it.

On a CPU the two are the same memory. On a GPU the small control arrays have a copy on the host,
which is pushed before a run of ticks and pulled after it. Nothing crosses in between.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sut_kernels.spec import ModelSpec, Stack, StackName
from sut_kernels.state import ENTERING, NEVER_EMITS, Cache, Rows, SampledTokens, StackState, State
from sut_runtime.engine.messages import Sequence
from sut_runtime.engine.options import PAGE_TOKENS, EngineOptions

Ints = NDArray[Any]

_INT_FIELDS = (
    *("status", "token", "position", "seq_slot", "loop"),
    *("max_loops", "source_length", "min_position", "last_position"),
)
_FLOAT_FIELDS = ("log_floor", "log_remaining", "temperature")
_MIN_TEMPERATURE = 1e-6  # anything colder is greedy in effect, and would underflow float32


class Mirror:
    def __init__(self, size: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> None:
        self.device = torch.zeros(size, dtype=dtype, device=device)
        self._host = self.device if _shares_memory(device) else self.device.to("cpu", copy=True)
        self.host: NDArray[Any] = self._host.numpy()

    def push(self) -> None:
        self.device.copy_(self._host)

    def pull(self) -> None:
        self._host.copy_(self.device)


class StackBuffers:
    def __init__(
        self,
        spec: Stack,
        device: torch.device,
        cache_dtype: torch.dtype,
        *,
        rows: int,
        seq_slots: int,
        kv_slots: int,
    ) -> None:
        self._spec = spec
        self.ints = Mirror((len(_INT_FIELDS), rows), torch.int32, device)
        self.floats = Mirror((len(_FLOAT_FIELDS), rows), torch.float32, device)
        self.kv_slots = Mirror((seq_slots, spec.max_positions), torch.int32, device)
        self.loops = Mirror((kv_slots,), torch.int32, device)
        host = dict(zip(_INT_FIELDS, self.ints.host, strict=True))
        self.status, self.token = host["status"], host["token"]
        self.position, self.seq_slot = host["position"], host["seq_slot"]

        raw, settled, mixture = torch.empty(3, rows, spec.width, device=device)
        fields = zip(
            _INT_FIELDS + _FLOAT_FIELDS, (*self.ints.device, *self.floats.device), strict=True
        )
        block = spec.block
        size = (spec.layers, kv_slots * spec.loops, 2 * block.self_attention.width)
        experts = max((routing.experts for routing in block.routers.values()), default=0)
        self.state = StackState(
            rows=Rows(**dict(fields), raw=raw, settled=settled, mixture=mixture),
            cache=Cache(
                entries=torch.empty(size, dtype=cache_dtype, device=device),
                kv_slots=self.kv_slots.device,
                loops=self.loops.device,
            ),
            assignments=torch.zeros(
                len(block.sublayers), max(experts, 1), dtype=torch.int64, device=device
            ),
        )

    def enter(
        self,
        rows: Ints | list[int],
        sequence: Sequence,
        seq_slots: int | list[int],
        tokens: list[int],
        positions: Ints | int,
        temperature: float | None = None,
    ) -> None:
        """With a `temperature`, the backend's `emit` carries the row on to its next check."""
        last_position, before = NEVER_EMITS, len(sequence.prompt_ids) - 1
        if temperature is not None:
            last_position = before + sequence.next_check(int(positions) - before)
        threshold = sequence.threshold
        shared = {  # by all of the rows; the other fields start at 0
            "status": ENTERING,
            "max_loops": self._spec.loop_limit(sequence.max_steps),
            "source_length": len(sequence.source_ids),
            "min_position": before + sequence.min_tokens,
            "last_position": last_position,
            "log_floor": math.log1p(-threshold) if threshold < 1 else -math.inf,
            "temperature": usable_temperature(temperature or 0),
        }
        self.ints.host.T[rows] = [shared.get(name, 0) for name in _INT_FIELDS]
        self.floats.host.T[rows] = [shared.get(name, 0) for name in _FLOAT_FIELDS]
        self.token[rows], self.position[rows], self.seq_slot[rows] = tokens, positions, seq_slots

    def steps(self, kv_slots: Ints) -> list[int]:
        """That the tokens in these slots have run."""
        steps: list[int] = (self.loops.host[kv_slots] * self._spec.steps_per_loop).tolist()
        return steps

    def last_steps(self, seq_slots: list[int]) -> list[int]:
        """Of the tokens that these sequence slots' own rows have just run."""
        return self.steps(self.kv_slots.host[seq_slots, self.position[seq_slots]])

    def follow(self, seq_slots: list[int], parents: list[int], tokens: list[int]) -> None:
        """Each slot's own row enters one position after its parent's, of the same sequence.

        It takes the parent's table of KV slots so far. No keys or values are copied.
        """
        positions, kv_slots = self.position[parents] + 1, self.kv_slots.host
        if seq_slots != parents:
            width = positions.max()
            inherited = np.arange(width) < positions[:, None]
            kv_slots[seq_slots, :width] = np.where(
                inherited, kv_slots[parents, :width], kv_slots[seq_slots, :width]
            )
        self.status[seq_slots], self.token[seq_slots], self.position[seq_slots] = (
            ENTERING,
            tokens,
            positions,
        )


class Buffers:
    """Decoder row i belongs to sequence slot i; the `input_budget` later rows are for prefill."""

    def __init__(
        self, spec: ModelSpec, options: EngineOptions, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.device, self.pages = device, options.pages(spec, dtype.itemsize)
        seq_slots, kv_slots = options.max_batch, self.pages * PAGE_TOKENS
        rows = seq_slots + options.input_budget
        self.decoder = StackBuffers(
            spec.decoder, device, dtype, rows=rows, seq_slots=seq_slots, kv_slots=kv_slots
        )
        self.stacks: dict[StackName, StackBuffers] = {"decoder": self.decoder}
        source_positions = 1
        if spec.encoder is not None:
            # A source cannot run in pieces. Its entries end with its rows, so row i owns KV slot i.
            source_positions = spec.encoder.max_positions
            rows = max(options.input_budget, source_positions)
            self.stacks["encoder"] = StackBuffers(
                spec.encoder, device, dtype, rows=rows, seq_slots=seq_slots, kv_slots=rows
            )
        self.source_entries = Mirror((seq_slots, source_positions), torch.int32, device)
        self.uniforms = Mirror((kv_slots,), torch.float32, device)
        self.tokens = Mirror((kv_slots,), torch.int32, device)
        self.log_probs = Mirror((kv_slots,), torch.float32, device)
        self.state = State(
            {name: stack.state for name, stack in self.stacks.items()},
            SampledTokens(self.uniforms.device, self.tokens.device, self.log_probs.device),
            self.source_entries.device,
        )

        self.tables_changed = False  # set after writing `kv_slots`, `source_entries` or `uniforms`
        self._shared = _shares_memory(device)
        stacks = self.stacks.values()
        self._rows = [mirror for stack in stacks for mirror in (stack.ints, stack.floats)]
        self._tables = [self.source_entries, self.uniforms, *(stack.kv_slots for stack in stacks)]
        self._results = [self.tokens, self.log_probs, *(stack.loops for stack in stacks)]

    def push(self) -> None:
        if not self._shared:
            for mirror in self._rows + (self._tables if self.tables_changed else []):
                mirror.push()
            self.tables_changed = False

    def pull(self) -> None:
        if not self._shared:
            for mirror in self._rows + self._results:
                mirror.pull()

    def indices(self, values: Ints | list[int]) -> Tensor:
        return torch.from_numpy(np.asarray(values, dtype=np.int32)).to(self.device)


def usable_temperature(temperature: float) -> float:
    return temperature if temperature >= _MIN_TEMPERATURE else 0.0


def _shares_memory(device: torch.device) -> bool:
    return device.type == "cpu"
