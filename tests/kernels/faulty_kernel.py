"""Compiles a kernel for sm_90 that meets the fault of `wgmma`, and prints how many hazards it has.

It is a program of its own, so that it can be given another Triton than the tests have.
"""

from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from benchmarks.gpu_parts.machine_code import hazards


@triton.jit
def _widening_product(x, weight, out):
    """Widening `left` puts it in registers, which the next pass fills while they are being read."""
    across, total = tl.arange(0, 64), tl.zeros([64, 64], tl.float32)
    rows, columns = across[:, None], across[None, :]
    for start in range(0, 1024, 64):
        left = tl.load(x + rows * 1024 + start + columns).to(tl.float16)
        total = tl.dot(left, tl.load(weight + columns * 1024 + start + rows), total)
    tl.store(out + rows * 64 + columns, total)


if __name__ == "__main__":
    signature = {"x": "*i8", "weight": "*fp16", "out": "*fp32"}
    aligned = {(argument,): [["tt.divisibility", 16]] for argument in range(3)}
    source = triton.compiler.ASTSource(_widening_product, signature, attrs=aligned)
    binary = triton.compile(source, GPUTarget("cuda", 90, 32))
    print(hazards(Path(binary.metadata_group["_widening_product.cubin"])))
