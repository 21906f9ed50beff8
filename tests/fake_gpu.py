"""A GPU that is really the native backend, with faults that the test chooses.

Its *modes* are "graphs", "plain" and "torch", which stand for the steps of the fallback.
"""

import dataclasses
import os
import sys
from pathlib import Path

import torch

from sut_kernels.native import instruction_sets
from sut_kernels.placement import Placement
from sut_kernels.triton_backend.graphs import GraphedBackend

SMALL = {"max_batch": 4, "input_budget": 8, "cache_tokens": 512, "threads": 1}


def choosing(fault):
    """Give a stand-in for `choose_placement`. `fault(mode, spec, read)` may give another `read`."""

    class FakeGpu(Placement):
        on_gpu = True

        def create(self, spec, read, state, threads, *, cuda_graphs):
            mode = "torch" if self.backend == "torch" else "graphs" if cuda_graphs else "plain"
            real = Placement(**dataclasses.asdict(self) | {"backend": "native"})
            read = fault(mode, spec, read) or read
            backend = real.create(spec, read, state, threads, cuda_graphs=False)
            return backend if mode == "torch" else GraphedBackend(backend, state, lambda call: call)

    def choose(backend, device, dtype, **_):
        backend = "triton" if backend == "auto" else backend
        return FakeGpu(backend, torch.device("cpu"), "float32", instruction_sets()[0])

    return choose


def wrong(read):
    """Weights that give wrong answers."""
    return lambda name: read(name).roll(1, 0) * 3 if ".down.weight" in name else read(name)


def in_engine_processes(folder):
    """The variables with which a server's engine is wrong with graphs, and crashes without them."""
    (folder / "sitecustomize.py").write_text(
        "import sys\n"
        "if 'sut_server.engine_process.worker' in sys.orig_argv:\n"
        "    from tests.fake_gpu import install\n"
        "    install()\n"
    )
    return {"PYTHONPATH": f"{folder}:{Path(__file__).parents[1]}"}


def install():
    from sut_runtime.engine import engine

    def fault(mode, spec, read):
        print(f"process {os.getpid()} tries {mode}", file=sys.stderr, flush=True)
        if mode == "plain":
            os._exit(70)
        return wrong(read) if mode == "graphs" else read

    engine.choose_placement = choosing(fault)
