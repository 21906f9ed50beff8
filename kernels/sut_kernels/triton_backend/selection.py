"""Lists of rows, made on the device. A row that is not on a list is never loaded."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from sut_kernels import state as status
from sut_kernels.state import Rows

MIN_DOT = 16  # the smallest side that tl.dot takes
_ROW_BLOCK_ELEMENTS = 1024
_BLOCK = 512

_FREE = tl.constexpr(status.FREE)
_ENTERING = tl.constexpr(status.ENTERING)
_LIVE = tl.constexpr(status.LIVE)
_STOPPED = tl.constexpr(status.STOPPED)


@dataclass
class Selection:
    rows: Tensor  # [capacity] int32; the first `count` are valid
    count: Tensor  # [1] int32
    bound: int = 0  # the host's upper bound on `count`

    @classmethod
    def empty(cls, capacity: int, device: torch.device) -> "Selection":
        rows, count = (torch.zeros(n, dtype=torch.int32, device=device) for n in (capacity, 1))
        return cls(rows, count)

    def select_emitting(self, rows: Rows, first: int, end: int) -> None:
        self.bound = end - first
        _status_kernel[(1,)](
            rows.status, self.rows, self.count, first, end, STATUS=status.EMITTING, BLOCK=_BLOCK
        )

    def select_live(self, rows: Rows, bound: int) -> None:
        self.bound = bound
        _status_kernel[(1,)](
            rows.status, self.rows, self.count, 0, bound, STATUS=status.LIVE, BLOCK=_BLOCK
        )

    def take_sources(self, rows: Rows, bound: int, table: Tensor, entries: Tensor) -> None:
        """Select and free the STOPPED rows. `entries[row]` gets the row's place in `table`."""
        self.bound = bound
        _sources_kernel[(1,)](
            *(rows.status, rows.seq_slot, rows.position, table, entries),
            *(self.rows, self.count, bound),
            POSITIONS=table.shape[1],
            BLOCK=_BLOCK,
        )


class TickRows:
    """`live` has all of a tick's rows, and `continuing` those for which it is not the last loop."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.entering, self.live, self.continuing = self._lists = [
            Selection.empty(len(rows.status), rows.status.device) for _ in range(3)
        ]

    def select(self, bound: int, counters: Tensor) -> None:
        """Makes the tick's lists. It zeroes `counters` too, which saves a launch."""
        for selection in self._lists:
            selection.bound = bound
        _tick_rows_kernel[(3,)](
            *(self._rows.status, self._rows.loop, self._rows.max_loops),
            *(tensor for selection in self._lists for tensor in (selection.rows, selection.count)),
            *(counters, bound),
            COUNTERS=counters.numel(),
            BLOCK=_BLOCK,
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
    """Returns this program's block of a selection: int64 rows, and which of them are real."""
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    real = index < count
    return tl.load(selected + index, mask=real, other=0).to(tl.int64), real


@triton.jit
def append(selected: tl.tensor, total: tl.tensor, rows: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    ones = wanted.to(tl.int32)
    tl.store(selected + total + tl.cumsum(ones, 0) - 1, rows, mask=wanted)
    return total + tl.sum(ones, 0)


@triton.jit(do_not_specialize=["bound"])
def _tick_rows_kernel(
    status: tl.tensor,  # [rows], as are the next two
    loop: tl.tensor,
    max_loops: tl.tensor,
    entering: tl.tensor,  # each of the three programs makes one of these lists
    entering_count: tl.tensor,
    live: tl.tensor,
    live_count: tl.tensor,
    continuing: tl.tensor,
    continuing_count: tl.tensor,
    counters: tl.tensor,  # [COUNTERS]
    bound: tl.tensor,
    COUNTERS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    selected, count = entering, entering_count
    if tl.program_id(0) == 1:
        selected, count = live, live_count
    elif tl.program_id(0) == 2:
        selected, count = continuing, continuing_count
    else:
        for first in range(0, COUNTERS, BLOCK):
            cleared = first + tl.arange(0, BLOCK)
            tl.store(counters + cleared, 0, mask=cleared < COUNTERS)
    also = tl.where(tl.program_id(0) == 0, _ENTERING, _LIVE)
    spare_loops = tl.where(tl.program_id(0) == 2, 0, 1)  # with one to spare, no loop is the last
    total = tl.zeros([], tl.int32)
    start = tl.zeros([], tl.int32)
    while start < bound:
        rows = start + tl.arange(0, BLOCK)
        now = tl.load(status + rows, mask=rows < bound, other=_FREE)
        loops = tl.where(now == _ENTERING, 0, tl.load(loop + rows, mask=rows < bound, other=0))
        limit = tl.load(max_loops + rows, mask=rows < bound, other=0) + spare_loops
        wanted = ((now == _ENTERING) | (now == also)) & (loops + 1 < limit)
        total = append(selected, total, rows, wanted)
        start += BLOCK
    tl.store(count, total)


@triton.jit(do_not_specialize=["first", "end"])
def _status_kernel(
    status: tl.tensor,  # [rows]
    selected: tl.tensor,
    count: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    STATUS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    total = tl.zeros([], tl.int32)
    while first < end:
        rows = first + tl.arange(0, BLOCK)
        wanted = tl.load(status + rows, mask=rows < end, other=_FREE) == STATUS
        total = append(selected, total, rows, wanted)
        first += BLOCK
    tl.store(count, total)


@triton.jit(do_not_specialize=["bound"])
def _sources_kernel(
    status: tl.tensor,  # [rows], as are the next two
    seq_slot: tl.tensor,
    position: tl.tensor,
    table: tl.tensor,  # [seq_slots, POSITIONS]
    entries: tl.tensor,  # [rows] out
    selected: tl.tensor,
    count: tl.tensor,
    bound: tl.tensor,
    POSITIONS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    total = tl.zeros([], tl.int32)
    start = tl.zeros([], tl.int32)
    while start < bound:
        rows = start + tl.arange(0, BLOCK)
        wanted = tl.load(status + rows, mask=rows < bound, other=_FREE) == _STOPPED
        place = tl.load(seq_slot + rows, mask=wanted, other=0) * POSITIONS
        place += tl.load(position + rows, mask=wanted, other=0)
        tl.store(entries + rows, tl.load(table + place, mask=wanted, other=0), mask=wanted)
        total = append(selected, total, rows, wanted)
        tl.debug_barrier()  # every thread must have read `status` before any writes it
        tl.store(status + rows, _FREE, mask=wanted)
        start += BLOCK
    tl.store(count, total)
