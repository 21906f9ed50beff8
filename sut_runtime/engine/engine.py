"""One model's backend, buffers, runner and scheduler, put together."""

import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from sut_kernels.interface import ReadTensor
from sut_kernels.placement import Placement, UnavailableError, choose_placement
from sut_kernels.spec import ModelSpec
from sut_runtime.engine.device.buffers import Buffers
from sut_runtime.engine.messages import Sequence, Update
from sut_runtime.engine.options import EngineOptions, available_cpus
from sut_runtime.engine.priority import Turn
from sut_runtime.engine.runner import Runner
from sut_runtime.engine.scheduler import Scheduler
from sut_runtime.errors import SutError, first_line

Result = TypeVar("Result")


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
        self.threads = options.threads or available_cpus()
        try:
            self.buffers = Buffers(spec, options, self.placement.device, self.placement.cache_dtype)
        except (RuntimeError, MemoryError) as error:
            raise SutError(
                f"no memory for the cache and the batch ({first_line(error).partition('. ')[0]}); "
                "lower --cache-tokens, --cache-bytes, --max-batch or --input-budget"
            ) from None
        self.pages = self.buffers.pages
        self._torch_threads = self.threads if self.placement.backend == "torch" else 1
        self.backend = self._with_torch_threads(
            lambda: self.placement.create(
                spec, read, self.buffers.state, self.threads, cuda_graphs=options.cuda_graphs
            )
        )
        self.runner = Runner(spec, self.buffers, self.backend)
        in_groups = self.buffers.mirror.shared and spec.decoder.loops > 1
        self._assignments_taken: dict[str, NDArray[np.int64]] = {}
        self.scheduler = Scheduler(
            self.runner,
            seq_slots=options.max_batch,
            pages=self.pages,
            input_budget=options.input_budget,
            admit_interval=spec.decoder.loops if in_groups else 0,
        )

    def step(self, turn: Turn = Turn.FULL) -> list[Update]:
        """`turn` is that of batch work."""
        if not self.scheduler.busy:
            return []
        return self._with_torch_threads(functools.partial(self.scheduler.step, turn))

    def run(self, sequences: list[Sequence]) -> list[Update]:
        """Run unstreamed sequences to their ends on an idle engine. Results are in their order."""
        self.scheduler.add(sequences)
        updates: dict[int, Update] = {}
        while self.scheduler.busy:
            updates |= {update.sequence_id: update for update in self.step()}
        return [updates[sequence.id] for sequence in sequences]

    def take_assignments(self) -> dict[str, list[int]]:
        """For each router, the rows sent to each expert in the steps read since the last call."""
        counts, results = {}, self.runner.results
        for name, stack in self.spec.stacks.items():
            for number, (kind, part) in enumerate(stack.block.sublayers.items()):
                if part.routing is not None:
                    router, total = f"{name}.{kind}", np.zeros(part.routing.experts, np.int64)
                    if results is not None:
                        total += results[f"{name}.assignments"][number, : len(total)]
                    counts[router] = (total - self._assignments_taken.get(router, 0)).tolist()
                    self._assignments_taken[router] = total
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
