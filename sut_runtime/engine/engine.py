"""One model's backend, buffers, runner and scheduler, put together."""

from collections.abc import Callable
from typing import TypeVar

import torch

from sut_kernels.interface import ReadTensor
from sut_kernels.placement import Placement, UnavailableError, choose_placement
from sut_kernels.spec import ModelSpec
from sut_runtime.engine.buffers import Buffers
from sut_runtime.engine.messages import Sequence, Update
from sut_runtime.engine.options import EngineOptions, available_cpus
from sut_runtime.engine.runner import Runner
from sut_runtime.engine.scheduler import Scheduler
from sut_runtime.errors import SutError, first_line

Result = TypeVar("Result")

# A GPU is read back this often while only the fast path runs. A row that ends waits for the rest.
_GPU_TICKS_PER_STEP = 6


def place(spec: ModelSpec, options: EngineOptions) -> Placement:
    try:
        return choose_placement(
            options.backend, options.device, options.dtype, overflows_float16=spec.overflows_float16
        )
    except UnavailableError as error:
        raise SutError(str(error)) from None


class Engine:
    """Not thread-safe: one thread adds to and aborts from `scheduler`, and calls `step`."""

    def __init__(
        self,
        spec: ModelSpec,
        read: ReadTensor,
        options: EngineOptions,
        placement: Placement | None = None,
    ) -> None:
        self.placement = placement or place(spec, options)
        self.spec = spec
        on_gpu = (self.placement.backend, self.placement.device.type) == ("triton", "cuda")
        self._ticks_per_step = _GPU_TICKS_PER_STEP if on_gpu else 1
        self.threads = options.threads or available_cpus()
        try:
            self.buffers = Buffers(spec, options, self.placement.device, self.placement.cache_dtype)
        except (RuntimeError, MemoryError) as error:
            raise SutError(
                f"no memory for the cache ({first_line(error)}); lower --cache-tokens"
                " or --cache-bytes"
            ) from None
        self.pages = self.buffers.pages
        self._torch_threads = self.threads if self.placement.backend == "torch" else 1
        self.backend = self._with_torch_threads(
            lambda: self.placement.create(
                spec, read, self.buffers.state, self.threads, cuda_graphs=options.cuda_graphs
            )
        )
        self.scheduler = Scheduler(
            Runner(spec, self.buffers, self.backend, options.max_batch),
            seq_slots=options.max_batch,
            pages=self.pages,
            input_budget=options.input_budget,
            admit_interval=0 if on_gpu or spec.decoder.loops == 1 else spec.decoder.loops,
        )

    def step(self) -> list[Update]:
        if not self.scheduler.busy:
            return []
        return self._with_torch_threads(lambda: self.scheduler.step(self._ticks_per_step))

    def run(self, sequences: list[Sequence]) -> list[Update]:
        """Run unstreamed sequences to their ends on an idle engine. Results are in their order."""
        self.scheduler.add(sequences)
        updates: dict[int, Update] = {}
        while self.scheduler.busy:
            updates |= {update.sequence_id: update for update in self.step()}
        return [updates[sequence.id] for sequence in sequences]

    def take_assignments(self) -> dict[str, list[int]]:
        """For each router, the rows sent to each expert since the last call."""
        counts = {}
        for stack, state in self.buffers.state.stacks.items():
            sublayers = self.spec.stacks[stack].block.sublayers.items()
            for (name, part), row in zip(sublayers, state.assignments.tolist(), strict=True):
                if part.routing is not None:
                    counts[f"{stack}.{name}"] = row[: part.routing.experts]
            state.assignments.zero_()
        return counts

    def _with_torch_threads(self, work: Callable[[], Result]) -> Result:
        """Only the torch backend has use for torch's threads, which spin and slow the others."""
        before = torch.get_num_threads()
        if before == self._torch_threads:
            return work()
        torch.set_num_threads(self._torch_threads)
        try:
            return work()
        finally:
            torch.set_num_threads(before)
