"""Compiles every launch that an engine makes, for real GPUs, without one. Prints what it built.

A program of its own, because TRITON_INTERPRET must be unset when the kernels are defined.
"""

import dataclasses
import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from sut_kernels.tensors import tensor_shapes
from sut_kernels.triton_backend import TritonBackend
from sut_runtime.engine.buffers import Buffers
from sut_runtime.engine.options import EngineOptions
from tests.models import layered_spec, small_spec

SHARED_MEMORY_BYTES = 99 * 1024  # the least of any sm_80 or newer GPU

# The paper's base decoder, behind an encoder of awkward sizes that takes the other branches.
BASE = {"width": 512, "heads": 4, "head_width": 64, "ff_width": 512, "vocab_size": 37000}
BASE |= {"attention_experts": 24, "attention_top_k": 4, "ff_experts": 24, "ff_top_k": 4}
BASE |= {"router_width": 512, "gate_width": 512}
AWKWARD = {"pre_norm": True, "final_norm": True, "router_width": 0, "gate_width": 0}
SPECS = [
    dataclasses.replace(small_spec(**BASE), encoder=small_spec(**AWKWARD).encoder),
    layered_spec(width=512, head_width=64, ff_width=1024),
]


def record_launches(dtype):
    launches = {}

    def record(kernel, *args, grid, warmup, **constants):
        options = {
            name: constants.pop(name) for name in ("num_warps", "num_stages") if name in constants
        }
        values = dict(zip(kernel.arg_names, args, strict=False)) | constants
        fixed = {name: v for name, v in values.items() if name in constants or v is None}
        types = {n: "constexpr" if n in fixed else mangle_type(values[n]) for n in kernel.arg_names}
        launches[repr((kernel.__name__, types, fixed))] = (kernel, types, fixed, options)

    JITFunction.run = record
    for spec in SPECS:
        buffers = Buffers(spec, EngineOptions(cache_tokens=8), torch.device("cpu"), dtype)
        weights = {name: torch.empty(size) for name, size in tensor_shapes(spec).items()}
        backend = TritonBackend(spec, weights.get, buffers.state)
        backend.tick("encoder", 200)  # middling tiles
        backend.tick("decoder", 8)  # small tiles
        backend.emit(300)  # large tiles
        backend.project_source(buffers.indices([0]), buffers.indices([0]))
    return launches


def main(architecture):
    built, done = {}, set()
    for dtype in ("float16", "bfloat16"):
        launches = record_launches(getattr(torch, dtype))
        for key, (kernel, types, fixed, options) in launches.items():
            if key not in done:
                source = ASTSource(kernel, types, fixed)
                binary = triton.compile(
                    source, target=GPUTarget("cuda", architecture, 32), options=options
                )
                assert binary.asm["cubin"]
                assert binary.metadata.shared <= SHARED_MEMORY_BYTES, key
                done.add(key)
        built[dtype] = sorted({kernel.__name__ for kernel, *_ in launches.values()})
    print(json.dumps(built))


if __name__ == "__main__":
    main(int(sys.argv[1]))
