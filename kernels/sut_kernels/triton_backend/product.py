"""The grouped product. It gathers its rows, and applies bias, activation and router weight."""

from collections.abc import Iterator
from dataclasses import dataclass

import triton
import triton.language as tl
from torch import Tensor

from sut_kernels.triton_backend import tiles
from sut_kernels.triton_backend.routing import Plan
from sut_kernels.triton_backend.selection import Selection, padded


@dataclass(frozen=True)
class Matrices:
    """A dense matrix, or one per expert. Inputs have its dtype. If dense, a pair is just a row."""

    weight: Tensor  # [experts, outputs, inputs]; dense layers have 1 expert
    bias: Tensor | None = None  # [experts, outputs] float32
    activation: str = "none"
    gated: bool = False  # The first half of the outputs, activated, multiplies the second.

    def dense(self, x: Tensor, rows: Selection, out: Tensor, targets: Tensor | None = None) -> None:
        """out[row] = f(x[row]), or with `targets` out[targets[row]]."""
        self._launch(x, rows, out, targets=targets)

    def expand(self, x: Tensor, work: Plan | Selection, out: Tensor) -> None:
        """out[pair] = f(x[row]), with the pair's expert."""
        self._launch(x, work, out, divisor=work.top_k if isinstance(work, Plan) else 1)

    def contract(self, x: Tensor, work: Plan | Selection, scratch: Tensor) -> Tensor:
        """Returns a view [rows, parts, outputs] of `scratch`, whose parts the caller must add up.

        With experts, a part is a pair's router weight * f(x[pair]). Otherwise it is the product
        over one share of the inputs, so f must have no activation.
        """
        _, outputs, inputs = self.weight.shape
        if isinstance(work, Plan):
            parts = work.top_k
            self._launch(x, work, scratch, item_weights=work.weights)
        else:
            tile, parts = tiles.choose_split(work.bound, inputs * x.element_size(), outputs)
            self._launch(x, work, scratch, tile=tile, parts=parts)
        return scratch[: len(scratch) // parts * parts].view(-1, parts, outputs)

    def _launch(
        self,
        x: Tensor,
        work: Plan | Selection,
        out: Tensor,
        *,
        targets: Tensor | None = None,
        item_weights: Tensor | None = None,
        divisor: int = 1,
        tile: tiles.Tile | None = None,
        parts: int = 1,
    ) -> None:
        experts, outputs, inputs = self.weight.shape
        tile = tile or tiles.choose_tile(work.bound, experts, outputs)
        block_outputs = min(tile.outputs, padded(outputs))
        spans = triton.cdiv(outputs, block_outputs)
        # Programs that start together should share the larger operand, and empty ones come last.
        if isinstance(work, Plan):
            items, counts = work.buckets, work.sizes
            grid = spans, min(work.bound, work.bound // tile.items + experts), 1
        else:
            items, counts = work.rows, work.count
            grid = triton.cdiv(work.bound, tile.items), spans, parts
        _product_kernel[grid](
            *(x, self.weight, self.bias, out, items, counts),
            *(targets, item_weights),
            INPUTS=inputs,
            OUTPUTS=outputs,
            OUT_STRIDE=out.stride(-2),
            DIVISOR=divisor,
            EXPERTS=experts,
            CAPACITY=items.shape[1] if isinstance(work, Plan) else 0,
            ACTIVATION=self.activation,
            GATED=self.gated,
            BLOCK_EXPERTS=padded(experts),
            BLOCK_ITEMS=tile.items,
            BLOCK_INPUTS=min(tile.input_bytes // self.weight.element_size(), padded(inputs)),
            BLOCK_OUTPUTS=block_outputs,
            num_warps=tile.warps,
            num_stages=tile.stages,
            maxnreg=_register_limit(),
        )


def _register_limit() -> int | None:
    """With no limit, ptxas saves registers so that more programs fit on a multiprocessor.

    That is what the large tiles need on sm_90. For older GPUs it goes so far as to spill.
    """
    if triton.knobs.runtime.interpret:
        return None
    return 255 if triton.runtime.driver.active.get_current_target().arch < 90 else None


def _count_up(start: tl.tensor, end: tl.tensor, step: int) -> Iterator[tl.tensor]:
    while start < end:
        yield start
        start += step


# Only a `for` loop gets its loads pipelined, and Triton 3.6's interpreter cannot count to a tensor.
pipelined_range = _count_up if triton.knobs.runtime.interpret else tl.range


@triton.jit
def _find_tile(
    sizes: tl.tensor,  # [EXPERTS]
    tile: tl.tensor,
    EXPERTS: tl.constexpr,
    BLOCK_EXPERTS: tl.constexpr,
    BLOCK_ITEMS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Returns a tile's expert, its start in that expert's bucket, and the pairs from there on.

    Buckets of sizes [1, 0, 3], in tiles of 2, give (0, 0, 1), (2, 0, 3), (2, 2, 1), then no pairs.
    """
    experts = tl.arange(0, BLOCK_EXPERTS)
    size = tl.load(sizes + experts, mask=experts < EXPERTS, other=0)
    counts = (size + BLOCK_ITEMS - 1) // BLOCK_ITEMS
    first = (tile - tl.cumsum(counts, 0) + counts) * BLOCK_ITEMS
    owns = (first >= 0) & (first < size)
    return (
        tl.sum(tl.where(owns, experts, 0), 0),
        tl.sum(tl.where(owns, first, 0), 0),
        tl.sum(tl.where(owns, size - first, 0), 0),
    )


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    decay = tl.exp(-tl.abs(x))  # which cannot overflow
    return tl.where(x < 0.0, decay, 1.0) / (1.0 + decay)


@triton.jit
def multiply(
    left_rows: tl.tensor,  # [items, 1] pointers, and then which of them are real
    real_rows: tl.tensor,
    right_columns: tl.tensor,  # [1, outputs] pointers, and then which of them are real
    real_columns: tl.tensor,
    INPUTS: tl.constexpr,
    BLOCK_INPUTS: tl.constexpr,
) -> tl.tensor:
    """Returns one tile of a product, in float32. The grid's third axis splits the inputs."""
    passes: tl.constexpr = (INPUTS + BLOCK_INPUTS - 1) // BLOCK_INPUTS
    part, parts = tl.program_id(2), tl.num_programs(2)
    total = tl.zeros([left_rows.shape[0], right_columns.shape[1]], tl.float32)
    for number in pipelined_range(part * passes // parts, (part + 1) * passes // parts, 1):
        inner = number * BLOCK_INPUTS + tl.arange(0, BLOCK_INPUTS)
        left_mask, right_mask = real_rows, real_columns
        if INPUTS % BLOCK_INPUTS:
            left_mask &= inner[None, :] < INPUTS
            right_mask &= inner[:, None] < INPUTS
        left = tl.load(left_rows + inner[None, :], mask=left_mask, other=0.0)
        right = tl.load(right_columns + inner[:, None], mask=right_mask, other=0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    return total


@triton.jit
def unzip(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Returns the even and the odd columns. After `tl.dot`, a thread has both of a pair."""
    even, odd = tl.split(tl.reshape(x, [x.shape[0], x.shape[1] // 2, 2]))
    return even, odd


@triton.jit
def _product_kernel(
    x: tl.tensor,  # [*, INPUTS]; an item reads row item // DIVISOR
    weight: tl.tensor,  # [EXPERTS, OUTPUTS, INPUTS]
    bias: tl.tensor,  # [EXPERTS, OUTPUTS] or None
    out: tl.tensor,  # [*, parts, OUT_STRIDE]
    items: tl.tensor,  # [EXPERTS, CAPACITY] pairs; or if CAPACITY is 0, a list of rows
    counts: tl.tensor,  # [EXPERTS]: of each one's items
    targets: tl.tensor,  # [rows] or None: where an item is stored, if not at its own index
    item_weights: tl.tensor,  # [pairs] or None
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    OUT_STRIDE: tl.constexpr,
    DIVISOR: tl.constexpr,
    EXPERTS: tl.constexpr,
    CAPACITY: tl.constexpr,
    ACTIVATION: tl.constexpr,
    GATED: tl.constexpr,
    BLOCK_EXPERTS: tl.constexpr,
    BLOCK_ITEMS: tl.constexpr,
    BLOCK_INPUTS: tl.constexpr,
    BLOCK_OUTPUTS: tl.constexpr,
) -> None:
    if CAPACITY == 0:
        expert, span = tl.zeros([], tl.int32), tl.program_id(1)
        first = tl.program_id(0) * BLOCK_ITEMS
        size = tl.load(counts) - first
    else:
        expert, first, size = _find_tile(
            counts, tl.program_id(1), EXPERTS, BLOCK_EXPERTS, BLOCK_ITEMS
        )
        span = tl.program_id(0)
    if size <= 0:
        return
    in_tile = tl.arange(0, BLOCK_ITEMS)
    real = in_tile < size
    item = tl.load(items + expert * CAPACITY + first + in_tile, mask=real, other=0)
    columns = span * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)[None, :]
    inside = columns < OUTPUTS
    if GATED:  # Each of the gate's columns is followed by the one that it multiplies.
        columns = columns // 2 + columns % 2 * (OUTPUTS // 2)
    left = x + (item // DIVISOR).to(tl.int64)[:, None] * INPUTS
    right = weight + (expert * OUTPUTS + columns).to(tl.int64) * INPUTS
    total = multiply(left, real[:, None], right, inside, INPUTS, BLOCK_INPUTS)

    if bias is not None:
        shift = tl.load(bias + expert * OUTPUTS + columns, mask=inside, other=0.0)
        total += tl.where(tl.program_id(2) == 0, shift, 0.0)
    if GATED:
        total, up = unzip(total)
        columns = span * (BLOCK_OUTPUTS // 2) + tl.arange(0, BLOCK_OUTPUTS // 2)[None, :]
    if ACTIVATION == "gelu":
        total = 0.5 * total * (1.0 + tl.erf(total * 0.7071067811865476))
    elif ACTIVATION == "gelu_tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u)
        total *= sigmoid(1.5957691216057308 * total * (1.0 + 0.044715 * total * total))
    elif ACTIVATION == "swish":
        total *= sigmoid(total)
    elif ACTIVATION == "relu":
        total = tl.where(total < 0.0, 0.0, total)
    elif ACTIVATION == "tanh":
        decay = tl.exp(-2.0 * tl.abs(total))
        total = tl.where(total < 0.0, decay - 1.0, 1.0 - decay) / (1.0 + decay)
    if GATED:
        total *= up
    if item_weights is not None:
        total *= tl.load(item_weights + item, mask=real, other=0.0)[:, None]
    if targets is not None:
        item = tl.load(targets + item, mask=real, other=0)
    # Store up to the stride, so that a row padded for alignment is stored in whole vectors.
    stored = real[:, None] & (columns < OUT_STRIDE)
    place = item.to(tl.int64)[:, None] * tl.num_programs(2) + tl.program_id(2)
    tl.store(out + place * OUT_STRIDE + columns, total.to(out.dtype.element_ty), mask=stored)
