"""One model's backend, buffers, runner and scheduler, put together."""

import contextlib
from collections.abc import Iterator

import torch

from sut_kernels.interface import ReadTensor
from sut_kernels.placement import UnavailableError, choose_placement
from sut_kernels.shapes import ModelShape
from sut_runtime.engine.buffers import Buffers
from sut_runtime.engine.messages import Sequence, Update
from sut_runtime.engine.options import EngineOptions, available_cpus
from sut_runtime.engine.runner import Runner
from sut_runtime.engine.scheduler import Scheduler
from sut_runtime.errors import SutError, first_line

# A GPU is read back this often while only the fast path runs. A row that ends waits for the rest.
_GPU_TICKS_PER_STEP = 6


class Engine:
    """Not thread-safe: one thread adds to and aborts from `scheduler`, and calls `step`."""

    def __init__(self, shape: ModelShape, read: ReadTensor, options: EngineOptions) -> None:
        try:
            self.placement = choose_placement(options.backend, options.device, options.dtype)
        except UnavailableError as error:
            raise SutError(str(error)) from None
        self.shape = shape
        on_gpu = (self.placement.backend, self.placement.device.type) == ("triton", "cuda")
        self._ticks_per_step = _GPU_TICKS_PER_STEP if on_gpu else 1
        self.threads = options.threads or available_cpus()
        try:
            self.buffers = Buffers(
                shape, options, self.placement.device, self.placement.cache_dtype
            )
        except (RuntimeError, MemoryError) as error:
            raise SutError(
                f"no memory for the cache; lower --cache-tokens ({first_line(error)})"
            ) from None
        with self._torch_threads():
            self.backend = self.placement.create(
                shape, read, self.buffers.state, self.threads, cuda_graphs=options.cuda_graphs
            )
        self.scheduler = Scheduler(
            Runner(shape, self.buffers, self.backend, options.max_batch),
            seq_slots=options.max_batch,
            pages=options.pages,
            input_budget=options.input_budget,
            admit_interval=0 if on_gpu else shape.decoder.steps,
        )

    def step(self) -> list[Update]:
        if not self.scheduler.busy:
            return []
        with self._torch_threads():
            return self.scheduler.step(self._ticks_per_step)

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
            routers = self.shape.routers(stack).items()
            for (name, experts), row in zip(routers, state.assignments.tolist(), strict=True):
                counts[f"{stack}.{name}"] = row[:experts]
            state.assignments.zero_()
        return counts

    @contextlib.contextmanager
    def _torch_threads(self) -> Iterator[None]:
        """Only the torch backend has use for torch's threads, which spin and slow the others."""
        wanted, before = (
            self.threads if self.placement.backend == "torch" else 1,
            torch.get_num_threads(),
        )
        if wanted != before:
            torch.set_num_threads(wanted)
        try:
            yield
        finally:
            if wanted != before:
                torch.set_num_threads(before)
