"""Rotary positions, and the norm on each head that may come before them."""

import triton
import triton.language as tl
from torch import Tensor

from sut_kernels.triton_backend.norm import Norm
from sut_kernels.triton_backend.selection import Selection


def apply_rope(
    x: Tensor,  # [rows or entries, at least heads * head_width]; changed in place
    heads: int,
    norm: Norm,
    rope: Tensor,  # [positions, head_width] float32
    position: Tensor,  # [rows]
    rows: Selection,
    targets: Tensor | None = None,  # [rows]: where in `x` each row is
) -> None:
    half = rope.shape[1] // 2
    _rope_kernel[(rows.bound,)](
        *(x, norm.weight, rope, position, rows.rows, rows.count, targets),
        HEADS=heads,
        HALF=half,
        STRIDE=x.stride(0),
        EPSILON=norm.epsilon,
        BLOCK_HEADS=triton.next_power_of_2(heads),
        BLOCK_HALF=triton.next_power_of_2(half),
    )


@triton.jit
def _rope_kernel(
    x: tl.tensor,
    weight: tl.tensor,  # [2 * HALF] or None
    rope: tl.tensor,
    position: tl.tensor,
    selected: tl.tensor,
    selected_count: tl.tensor,
    targets: tl.tensor,
    HEADS: tl.constexpr,
    HALF: tl.constexpr,
    STRIDE: tl.constexpr,
    EPSILON: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    BLOCK_HALF: tl.constexpr,
) -> None:
    if tl.program_id(0) >= tl.load(selected_count):
        return
    row = tl.load(selected + tl.program_id(0))
    row_rope = rope + tl.load(position + row).to(tl.int64) * (2 * HALF)
    if targets is not None:
        row = tl.load(targets + row)
    heads, planes = tl.arange(0, BLOCK_HEADS)[:, None], tl.arange(0, BLOCK_HALF)[None, :]
    places = x + row.to(tl.int64) * STRIDE + heads * (2 * HALF) + planes
    mask = (heads < HEADS) & (planes < HALF)
    first = tl.load(places, mask=mask, other=0.0).to(tl.float32)
    second = tl.load(places + HALF, mask=mask, other=0.0).to(tl.float32)
    if weight is not None:
        squares = tl.sum(first * first + second * second, 1)
        factor = tl.rsqrt(squares / (2 * HALF) + EPSILON)[:, None]
        first *= factor * tl.load(weight + planes, mask=planes < HALF, other=0.0)
        second *= factor * tl.load(weight + HALF + planes, mask=planes < HALF, other=0.0)
    cos = tl.load(row_rope + planes, mask=planes < HALF, other=0.0)
    sin = tl.load(row_rope + HALF + planes, mask=planes < HALF, other=0.0)
    tl.debug_barrier()  # in place: every thread must have read before any writes
    tl.store(places, (first * cos - second * sin).to(x.dtype.element_ty), mask=mask)
    tl.store(places + HALF, (second * cos + first * sin).to(x.dtype.element_ty), mask=mask)
