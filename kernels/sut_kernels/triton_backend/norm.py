"""The residual sum over a row's experts, and the norm."""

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

    def apply(self, x: Tensor, rows: Selection, out: Tensor) -> Tensor:
        """The normalised rows: `out`, or `x` itself if there is no norm."""
        if self.weight is None:
            return x
        self._launch(x, None, 0, rows, out)
        return out

    def add_and_apply(self, x: Tensor, pair_outputs: Tensor, top_k: int, rows: Selection) -> None:
        self._launch(x, pair_outputs, top_k, rows, x)

    def _launch(
        self, x: Tensor, pair_outputs: Tensor | None, top_k: int, rows: Selection, out: Tensor
    ) -> None:
        width = x.shape[1]
        _norm_kernel[(triton.cdiv(rows.bound, row_block(width)),)](
            *(x, pair_outputs, self.weight, self.bias, out, rows.rows, rows.count),
            WIDTH=width,
            TOP_K=top_k,
            EPSILON=self.epsilon,
            BLOCK_ROWS=row_block(width),
            BLOCK_WIDTH=padded(width),
        )


@triton.jit
def _norm_kernel(
    x: tl.tensor,  # [rows, WIDTH] float32
    pair_outputs: tl.tensor,  # [rows * TOP_K, WIDTH] float32 or None; added in the order of choice
    weight: tl.tensor,  # [WIDTH] or None
    bias: tl.tensor,  # [WIDTH] or None
    out: tl.tensor,  # like x, and may be x
    selected: tl.tensor,
    selected_count: tl.tensor,
    WIDTH: tl.constexpr,
    TOP_K: tl.constexpr,
    EPSILON: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
) -> None:
    count = tl.load(selected_count)
    if tl.program_id(0) * BLOCK_ROWS >= count:
        return
    rows, real = selected_rows(selected, count, BLOCK_ROWS)
    columns = tl.arange(0, BLOCK_WIDTH)[None, :]
    mask = real[:, None] & (columns < WIDTH)
    value = tl.load(x + rows[:, None] * WIDTH + columns, mask=mask, other=0.0)
    if pair_outputs is not None:
        for choice in range(TOP_K):
            pairs = rows[:, None] * TOP_K + choice
            value += tl.load(pair_outputs + pairs * WIDTH + columns, mask=mask, other=0.0)
    if weight is not None:
        if bias is not None:
            value = tl.where(mask, value - (tl.sum(value, 1) / WIDTH)[:, None], 0.0)
        value *= tl.rsqrt(tl.sum(value * value, 1) / WIDTH + EPSILON)[:, None]
        value *= tl.load(weight + columns, mask=columns < WIDTH, other=0.0)
        if bias is not None:
            value += tl.load(bias + columns, mask=columns < WIDTH, other=0.0)
    tl.debug_barrier()  # in place: every thread must have read before any writes
    tl.store(out + rows[:, None] * WIDTH + columns, value, mask=mask)
