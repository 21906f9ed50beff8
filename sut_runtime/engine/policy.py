"""Everything in which the engine's scheduling differs between a CPU and a GPU."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from sut_kernels.spec import ModelSpec
from sut_runtime.engine.options import CPU_BATCH, CPU_INPUT_BUDGET, GPU_INPUT_BUDGET, EngineOptions

if TYPE_CHECKING:  # The server's process imports this module, and must not import torch.
    from sut_kernels.placement import Placement


@dataclass(frozen=True, kw_only=True)
class Policy:
    max_batch: int = CPU_BATCH  # the number of sequence slots
    input_budget: int  # the most source and prompt tokens that are read at once
    budget_ticks: int  # While a stream runs, one budget of sources must last this many ticks.
    max_ticks: int = 1  # the most ticks of the decoder in an iteration
    # The host launches an iteration before it reads the previous one. It cannot see which rows of a
    # prompt have halted, so it runs all their loops in one iteration, which `max_ticks` must allow.
    runs_ahead: bool = False
    # When the batch is full, sequences are admitted in groups, once in this many ticks.
    # With 0, a sequence enters as soon as there is room.
    admit_interval: int = 0
    # While one request is alone, an iteration runs on until a row emits, for up to this many ticks.
    silent_ticks: int = 1
    # If none of that request's tokens is due as it comes, the iteration runs this many regardless.
    unwatched_ticks: int = 1
    # Each row adds to a tick's time. So low-priority rows rest outside their turn, and prompts are
    # read in small chunks while a stream runs.
    rows_are_costly: bool = False
    free_rows: int = 4  # A tick of up to this many rows takes little longer than a tick of one.
    previews: bool = False  # A large vocabulary is previewed, where a search allows that.


def policy_for(spec: ModelSpec, options: EngineOptions, placement: "Placement") -> Policy:
    if placement.on_gpu:
        return gpu_policy(spec, options)
    policy = replace(cpu_policy(spec, options), previews=placement.is_quantised)
    if placement.is_quantised and placement.instruction_set == "avx512_vnni":
        # These products are so quick that twice as many rows hide behind a read of the weights.
        return replace(policy, free_rows=2 * policy.free_rows)
    return policy


def cpu_policy(spec: ModelSpec, options: EngineOptions) -> Policy:
    """A CPU's time goes into reading weights, so it admits in groups that share each read.

    Sequences that enter together share one read of the encoder. With the number of loops as the
    interval, rows that run every loop also halt together, and share one read of the vocabulary.
    Admitting them one by one costs up to a sixth of the throughput.

    A tick of one layer is so short that the host's work after each would add a tenth to it.
    """
    loops = spec.decoder.loops
    return Policy(
        max_batch=options.batch(on_gpu=False),
        input_budget=options.input_budget or CPU_INPUT_BUDGET,
        budget_ticks=loops,
        admit_interval=loops if loops > 1 else 0,
        silent_ticks=loops if spec.decoder.layers == 1 else 1,
        unwatched_ticks=2 * loops if spec.decoder.layers == 1 else 1,
        rows_are_costly=True,
    )


def gpu_policy(spec: ModelSpec, options: EngineOptions) -> Policy:
    """A GPU must not wait for the host, so an iteration has a millisecond's ticks or more."""
    return Policy(
        max_batch=options.batch(on_gpu=True),
        input_budget=options.input_budget or GPU_INPUT_BUDGET,
        budget_ticks=spec.decoder.loops,
        max_ticks=max(12 if spec.decoder.layers == 1 else 4, spec.decoder.loops),
        runs_ahead=True,
        free_rows=16,
    )
