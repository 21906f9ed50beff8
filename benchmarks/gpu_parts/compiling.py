"""Compiling kernels through Triton's own JIT, as launches would, with no GPU and on every core."""

import functools
import multiprocessing
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
from triton.backends.compiler import GPUTarget

from benchmarks.gpu_parts import machine_code
from benchmarks.gpu_parts.shapes import SHAPES
from sut_kernels.tensors import tensor_shapes
from sut_kernels.triton_backend import TritonBackend
from sut_kernels.triton_backend.graphs import GraphedBackend, warm_up
from sut_runtime.engine.device.buffers import Buffers
from sut_runtime.engine.options import EngineOptions, available_cpus
from sut_runtime.engine.policy import gpu_policy

META = torch.device("meta")  # tensors with shapes and alignments, and no memory
SHARED_MEMORY_BYTES = 99 * 1024  # the least of any sm_80 or newer GPU


class Kernel(NamedTuple):
    name: str
    registers: int
    spilled_bytes: int
    shared_bytes: int
    hazards: int

    @property
    def sound(self) -> bool:
        return not (self.spilled_bytes or self.hazards or self.shared_bytes > SHARED_MEMORY_BYTES)


class _Driver(NamedTuple):
    """All that the JIT asks of a GPU before it launches."""

    architecture: int

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.architecture, 32)


def climb_ladders(models: list[tuple[str, str]]) -> None:
    """Make every call that an engine records, for each (shape, dtype)."""
    for name, dtype in models:
        spec = SHAPES[name]
        options = EngineOptions()
        state = Buffers(spec, options, gpu_policy(spec, options), META, dtype).state
        weights = {n: torch.empty(size, device=META) for n, size in tensor_shapes(spec).items()}
        GraphedBackend(TritonBackend(spec, weights.__getitem__, state), state, warm_up)


def compile_launches(
    launch: Callable[[], object], architecture: int, *, inspect: bool
) -> list[Kernel]:
    """Fill Triton's cache with all that `launch` launches. If `inspect`, say what each one uses."""
    count = available_cpus()
    share = functools.partial(_compile_share, launch, architecture, inspect, count)
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
        return [kernel for kernels in pool.map(share, range(count)) for kernel in kernels]


def _compile_share(
    launch: Callable[[], object], architecture: int, inspect: bool, shares: int, share: int
) -> list[Kernel]:
    """Every process goes through all of the launches, and skips the kernels that are another's."""
    run, binaries = triton.JITFunction.run, {}

    def compile_only(kernel: Any, *arguments: Any, **keywords: Any) -> None:
        if (binary := run(kernel, *arguments, **keywords | {"warmup": True})) is not None:
            binaries[binary.hash] = binary

    def skip(*, key: object, **_: object) -> bool:
        return zlib.crc32(str(key).encode()) % shares != share

    triton.runtime.driver.set_active(_Driver(architecture))
    triton.JITFunction.run, triton.knobs.runtime.jit_cache_hook = compile_only, skip
    try:
        launch()
    finally:
        triton.JITFunction.run = run
    return list(map(_inspect, binaries.values())) if inspect else []


def _inspect(binary: Any) -> Kernel:
    cubin = Path(binary.metadata_group[f"{binary.name}.cubin"])
    hazards = machine_code.hazards(cubin)
    return Kernel(binary.name, *machine_code.resources(cubin), binary.metadata.shared, hazards)


def this_architecture() -> int:
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor
