"""What the cases run on: the versions, the device and its memory's bandwidth."""

import datetime
import platform
from collections.abc import Iterator

import torch
import triton
import triton.testing

from benchmarks.gpu_parts.cases import Mode, Row
from benchmarks.gpu_parts.results import source_hash
from benchmarks.gpu_parts.timing import DEVICE, ON_GPU, kernel_us
from sut_runtime.engine.options import available_cpus


def describe(mode: Mode) -> Iterator[Row]:
    if mode == "gpu" and not ON_GPU:
        raise SystemExit("torch finds no GPU.")
    yield {
        "source": source_hash(),
        "mode": mode,
        "device": torch.cuda.get_device_name() if ON_GPU else "CPU",
        "torch": torch.__version__,
        "triton": triton.__version__,
        "cuda": torch.version.cuda,
        "python": platform.python_version(),
        "cpus": available_cpus(),
        "date": datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M:%S"),
    }


def bandwidth(mode: Mode) -> Iterator[Row]:
    """A copy counts the bytes that it reads and those that it writes."""
    source = torch.randn(1 << 28 if ON_GPU else 1 << 10, device=DEVICE)
    target = torch.empty_like(source)

    def copy() -> None:
        # In a graph, `copy_` may go to the copy engines, which are slower than a kernel.
        torch.neg(source, out=target)

    gb_per_s = 2 * source.nbytes / kernel_us([copy]) / 1000
    yield {"measure": "bandwidth", "kind": "copy", "gb_per_s": gb_per_s}
    if ON_GPU:
        yield {"measure": "bandwidth", "kind": "rated", "gb_per_s": triton.testing.get_dram_gbps(0)}
