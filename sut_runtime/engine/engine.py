"""The engine of one model. Each *iteration* schedules, executes and updates."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from sut_kernels.interface import Backend, ReadTensor
from sut_kernels.placement import Placement, UnavailableError, choose_placement
from sut_kernels.spec import ModelSpec
from sut_runtime.engine.cache import CacheManager
from sut_runtime.engine.device.buffers import Buffers
from sut_runtime.engine.drafts.draft_model import DraftModel
from sut_runtime.engine.grammars.guide import Compile
from sut_runtime.engine.messages import Sequence, Update
from sut_runtime.engine.options import PAGE_TOKENS, EngineOptions, available_cpus
from sut_runtime.engine.policy import Policy, policy_for
from sut_runtime.engine.priority import Turn
from sut_runtime.engine.runner import Runner
from sut_runtime.engine.scheduler import Scheduler
from sut_runtime.errors import SutError, first_line

Value = TypeVar("Value")


def place(options: EngineOptions, spec: ModelSpec | None = None) -> Placement:
    """Choose the backend, device and dtype. With no `spec`, this just checks the options."""
    overflows = spec is not None and spec.overflows_float16
    try:
        return choose_placement(
            options.backend, options.device, options.dtype, overflows_float16=overflows
        )
    except UnavailableError as error:
        raise SutError(str(error)) from None


class Engine:
    """It is not thread-safe. Unless a `policy` is given, it has the one that suits its device."""

    def __init__(
        self,
        spec: ModelSpec,
        read: ReadTensor,
        options: EngineOptions,
        placement: Placement | None = None,
        policy: Policy | None = None,
        draft: tuple[ModelSpec, ReadTensor] | None = None,  # a smaller model that proposes tokens
        compile_grammar: Compile | None = None,  # It is called in other threads.
    ) -> None:
        self.spec, self.threads = spec, options.threads or available_cpus()
        self.placement = placement = placement or place(options, spec)
        self.policy = policy = policy or policy_for(spec, options, placement)
        self.pages = options.pages(spec, placement.dtype, draft and draft[0])
        options = dataclasses.replace(
            options, cache_tokens=self.pages * PAGE_TOKENS, cache_bytes=None
        )
        self.has_draft = draft is not None
        # Once the weights are read, torch's threads would only spin and slow the other backends.
        self._torch_threads = self.threads if placement.backend == "torch" else 1
        self.buffers, self.backend = self._load(spec, read, options, placement)
        small = draft and DraftModel(
            draft[0], *self._load(*draft, options, place(options, draft[0]))
        )
        self.runner = Runner(spec, policy, self.buffers, self.backend, small, compile_grammar)
        self.scheduler = Scheduler(policy, CacheManager(spec, self.pages), policy.max_batch)
        self._assignments_taken: dict[str, NDArray[np.int64]] = {}

    def add(self, sequences: list[Sequence], group: int | None = None) -> None:
        self.scheduler.add(sequences, group)

    def abort(self, sequence_ids: list[int]) -> None:
        """Free the sequences' slots and pages at once. Unknown and finished ids are ignored."""
        self.scheduler.abort(sequence_ids, self.runner.abort(sequence_ids))

    def step(self, turn: Turn = Turn.FULL) -> list[Update]:
        """Run one iteration. `turn` says how much low-priority work it may do."""
        if not self.scheduler.busy:
            return []
        plan = self.scheduler.schedule(turn)
        result = _with_torch_threads(self._torch_threads, self.runner.execute, plan)
        return self.scheduler.update(plan, result)

    def run(self, sequences: list[Sequence]) -> list[Update]:
        """Run sequences to their ends on an idle engine, and return the last update of each."""
        self.add(sequences)
        updates: dict[int, Update] = {}
        while self.scheduler.busy:
            updates |= {update.sequence_id: update for update in self.step()}
        return [updates[sequence.id] for sequence in sequences]

    def take_assignments(self) -> dict[str, list[int]]:
        """Count the rows that each router has sent to each of its experts since the last call."""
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

    def _load(
        self, spec: ModelSpec, read: ReadTensor, options: EngineOptions, placement: Placement
    ) -> tuple[Buffers, Backend]:
        try:
            buffers = Buffers(spec, options, self.policy, placement.device, placement.dtype)
        except (RuntimeError, MemoryError) as error:
            raise SutError(
                f"no memory for the cache and the batch ({first_line(error).partition('. ')[0]}); "
                "lower --cache-tokens, --cache-bytes, --max-batch or --input-budget"
            ) from None
        return buffers, _with_torch_threads(
            1 if placement.backend == "native" else self.threads,  # It has threads of its own.
            lambda: placement.create(
                spec, read, buffers.state, self.threads, cuda_graphs=options.cuda_graphs
            ),
        )


def _with_torch_threads(threads: int, work: Callable[..., Value], *arguments: object) -> Value:
    before = torch.get_num_threads()
    if before == threads:
        return work(*arguments)
    torch.set_num_threads(threads)
    try:
        return work(*arguments)
    finally:
        torch.set_num_threads(before)
