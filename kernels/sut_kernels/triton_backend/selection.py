"""Lists of rows, made on the device. A row that is not on a list is never loaded."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from sut_kernels.state import Rows

MIN_DOT = 16  # the smallest side that tl.dot takes
_ROW_BLOCK_ELEMENTS = 4096


@dataclass
class Selection:
    rows: Tensor  # [capacity] int32; the first `count` are valid
    count: Tensor  # [1] int32
    bound: int = 0  # the host's upper bound on `count`

    @classmethod
    def empty(cls, capacity: int, device: torch.device) -> "Selection":
        rows, count = (torch.zeros(n, dtype=torch.int32, device=device) for n in (capacity, 1))
        return cls(rows, count)

    @classmethod
    def of(cls, rows: Tensor) -> "Selection":
        return cls(rows, rows.new_full((1,), len(rows)), len(rows))

    def select(self, rows: Rows, status: int, bound: int, *, continuing: bool = False) -> None:
        """With `continuing`, leave out rows whose coming loop is their last."""
        self.bound = bound
        _select_kernel[(1,)](
            *(rows.status, rows.loop, rows.max_loops, self.rows, self.count, bound),
            STATUS=status,
            CONTINUING=continuing,
            BLOCK=512,
        )


def padded(size: int) -> int:
    return max(MIN_DOT, 1 << (size - 1).bit_length())


def row_block(width: int) -> int:
    """Rows per program, for kernels that hold whole rows."""
    return max(1, min(16, _ROW_BLOCK_ELEMENTS // padded(width)))


@triton.jit
def selected_rows(
    selected: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """This program's block of a selection: int64 rows, and which of them are real."""
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    real = index < count
    return tl.load(selected + index, mask=real, other=0).to(tl.int64), real


@triton.jit(do_not_specialize=["bound"])
def _select_kernel(
    status: tl.tensor,  # [rows]
    loop: tl.tensor,  # [rows]
    max_loops: tl.tensor,  # [rows]
    selected: tl.tensor,  # [rows] out
    count: tl.tensor,  # [1] out
    bound: tl.tensor,
    STATUS: tl.constexpr,
    CONTINUING: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    total = tl.zeros([], tl.int32)
    start = tl.zeros([], tl.int32)
    while start < bound:
        rows = start + tl.arange(0, BLOCK)
        wanted = tl.load(status + rows, mask=rows < bound, other=-1) == STATUS
        if CONTINUING:
            next_loop = tl.load(loop + rows, mask=wanted, other=0) + 1
            wanted = wanted & (next_loop < tl.load(max_loops + rows, mask=wanted, other=0))
        ones = wanted.to(tl.int32)
        tl.store(selected + total + tl.cumsum(ones, 0) - 1, rows, mask=wanted)
        total += tl.sum(ones, 0)
        start += BLOCK
    tl.store(count, total)
