"""Norms, and the residual sum over a row's *parts*: its experts, or the parts of a split product.

Rows are float32, and every product reads them from a copy in the weights' dtype, which the kernel
that last changed them also writes. A product must not convert them itself: on sm_90, ptxas before
13.3 overwrites the converted registers while a pipelined `wgmma` still reads them.
"""

from dataclasses import dataclass

import triton
import triton.language as tl
from torch import Tensor

from sut_kernels.triton_backend.selection import Selection, padded, row_block, selected_rows


@dataclass(frozen=True)
class Norm:
    """A layer norm; with no bias, an RMS norm; with no weight either, the identity."""

    weight: Tensor | None = None
    bias: Tensor | None = None
    epsilon: float = 0.0

    def apply(self, x: Tensor, rows: Selection, out: Tensor) -> None:
        add_and_normalise(x, None, rows, Norm(), self, out)


_IDENTITY = Norm()


def add_and_normalise(
    x: Tensor,  # [rows, width] float32
    parts: Tensor | None,  # [rows, parts, width] float32
    rows: Selection,
    after: Norm,
    following: Norm,
    normed: Tensor | None,  # [rows, width]
    on_output: Norm = _IDENTITY,
    skip: bool = True,
) -> None:
    """x = after(skip * x + on_output(parts.sum(1))), and normed = following(x)."""
    width = x.shape[1]
    _norm_kernel[(triton.cdiv(rows.bound, row_block(width)),)](
        *(x, parts, on_output.weight, on_output.bias),
        *(after.weight, after.bias, following.weight, following.bias, normed),
        *(rows.rows, rows.count),
        WIDTH=width,
        PARTS=0 if parts is None else parts.shape[1],
        EPSILON=max(after.epsilon, following.epsilon, on_output.epsilon),  # a stack has only one
        SKIP=skip,
        BLOCK_ROWS=row_block(width),
        BLOCK_WIDTH=padded(width),
        num_warps=max(4, min(padded(width) // 256, 16)),  # A lone row's parts load side by side.
        maxnreg=128,  # or ptxas spills a few values, to fit more programs on a multiprocessor
    )


@triton.jit
def normalise(
    x: tl.tensor,  # [rows, BLOCK_WIDTH], 0 past WIDTH
    weight: tl.tensor,  # [WIDTH] or None
    bias: tl.tensor,  # [WIDTH] or None
    columns: tl.tensor,
    WIDTH: tl.constexpr,
    EPSILON: tl.constexpr,
) -> tl.tensor:
    if weight is not None:
        scale = tl.load(weight + columns, mask=columns < WIDTH, other=0.0)
        if bias is not None:
            shift = tl.load(bias + columns, mask=columns < WIDTH, other=0.0)
            x = tl.where(columns < WIDTH, x - (tl.sum(x, 1) / WIDTH)[:, None], 0.0)
        x = x * tl.rsqrt(tl.sum(x * x, 1) / WIDTH + EPSILON)[:, None] * scale
        if bias is not None:
            x += shift
    return x


@triton.jit
def _norm_kernel(
    x: tl.tensor,  # [rows, WIDTH] float32
    parts: tl.tensor,  # [rows, PARTS, WIDTH] float32 or None; always added in this order
    output_weight: tl.tensor,  # [WIDTH] or None, as are the next five
    output_bias: tl.tensor,
    after_weight: tl.tensor,
    after_bias: tl.tensor,
    following_weight: tl.tensor,
    following_bias: tl.tensor,
    normed: tl.tensor,  # [rows, WIDTH] out, or None
    selected: tl.tensor,
    selected_count: tl.tensor,
    WIDTH: tl.constexpr,
    PARTS: tl.constexpr,
    EPSILON: tl.constexpr,
    SKIP: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
) -> None:
    count = tl.load(selected_count)
    if tl.program_id(0) * BLOCK_ROWS >= count:
        return
    rows, real = selected_rows(selected, count, BLOCK_ROWS)
    columns = tl.arange(0, BLOCK_WIDTH)[None, :]
    offsets, mask = rows[:, None] * WIDTH + columns, real[:, None] & (columns < WIDTH)
    value = tl.zeros([BLOCK_ROWS, BLOCK_WIDTH], tl.float32)
    if SKIP:
        value = tl.load(x + offsets, mask=mask, other=0.0)
    if parts is not None:
        first = parts + rows[:, None] * (PARTS * WIDTH) + columns
        output = tl.load(first, mask=mask, other=0.0)
        for part in tl.static_range(1, PARTS):
            output += tl.load(first + part * WIDTH, mask=mask, other=0.0)
        value += normalise(output, output_weight, output_bias, columns, WIDTH, EPSILON)
        value = normalise(value, after_weight, after_bias, columns, WIDTH, EPSILON)
        tl.debug_barrier()  # in place: every thread must have read before any writes
        tl.store(x + offsets, value, mask=mask)
    if normed is not None:
        value = normalise(value, following_weight, following_bias, columns, WIDTH, EPSILON)
        tl.store(normed + offsets, value.to(normed.dtype.element_ty), mask=mask)
