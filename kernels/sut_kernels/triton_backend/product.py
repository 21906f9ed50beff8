"""The one matrix product. It gathers its rows, and applies bias, activation and router weight."""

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

    def dense(self, x: Tensor, rows: Selection, out: Tensor, targets: Tensor | None = None) -> None:
        """out[row] = f(x[row]), or with `targets` out[targets[row]]."""
        self._launch(x, rows, out, targets=targets)

    def expand(
        self, x: Tensor, work: Plan | Selection, out: Tensor, up_outputs: Tensor | None = None
    ) -> None:
        """out[pair] = f(x[row]) * up_outputs[pair], with the pair's expert."""
        divisor = work.top_k if isinstance(work, Plan) else 1
        self._launch(x, work, out, up_outputs=up_outputs, divisor=divisor)

    def contract(self, x: Tensor, work: Plan | Selection, out: Tensor) -> None:
        """out[pair] = router weight * f(x[pair]), with the pair's expert."""
        self._launch(x, work, out, item_weights=work.weights if isinstance(work, Plan) else None)

    def _launch(
        self,
        x: Tensor,
        work: Plan | Selection,
        out: Tensor,
        *,
        targets: Tensor | None = None,
        item_weights: Tensor | None = None,
        up_outputs: Tensor | None = None,
        divisor: int = 1,
    ) -> None:
        experts, outputs, inputs = self.weight.shape
        tile = tiles.choose_tile(work.bound, experts, outputs)
        block_outputs = min(tile.outputs, padded(outputs))
        spans = triton.cdiv(outputs, block_outputs)
        # Programs that start together should share the larger operand, and empty ones come last.
        if isinstance(work, Plan):
            items, counts = work.buckets, work.sizes
            grid = spans, min(work.bound, work.bound // tile.items + experts)
        else:
            items, counts = work.rows, work.count
            grid = triton.cdiv(work.bound, tile.items), spans
        _product_kernel[grid](
            *(x, self.weight, self.bias, out, items, counts),
            *(targets, item_weights, up_outputs),
            INPUTS=inputs,
            OUTPUTS=outputs,
            OUT_STRIDE=out.stride(-2),
            DIVISOR=divisor,
            EXPERTS=experts,
            CAPACITY=items.shape[1] if isinstance(work, Plan) else 0,
            ACTIVATION=self.activation,
            BLOCK_EXPERTS=padded(experts),
            BLOCK_ITEMS=tile.items,
            BLOCK_INPUTS=min(tile.input_bytes // self.weight.element_size(), padded(inputs)),
            BLOCK_OUTPUTS=block_outputs,
            num_warps=tile.warps,
            num_stages=tile.stages,
        )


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
def _product_kernel(
    x: tl.tensor,  # [*, INPUTS]; an item reads row item // DIVISOR
    weight: tl.tensor,  # [EXPERTS, OUTPUTS, INPUTS]
    bias: tl.tensor,  # [EXPERTS, OUTPUTS] or None
    out: tl.tensor,  # [*, OUT_STRIDE]
    items: tl.tensor,  # [EXPERTS, CAPACITY] pairs; or if CAPACITY is 0, a list of rows
    counts: tl.tensor,  # [EXPERTS]: of each one's items
    targets: tl.tensor,  # [rows] or None: where an item is stored, if not at its own index
    item_weights: tl.tensor,  # [pairs] or None
    up_outputs: tl.tensor,  # [pairs, OUTPUTS] or None
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    OUT_STRIDE: tl.constexpr,
    DIVISOR: tl.constexpr,
    EXPERTS: tl.constexpr,
    CAPACITY: tl.constexpr,
    ACTIVATION: tl.constexpr,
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
    left_rows = x + (item // DIVISOR).to(tl.int64)[:, None] * INPUTS
    right_columns = weight + (expert * OUTPUTS + columns).to(tl.int64) * INPUTS

    total = tl.zeros([BLOCK_ITEMS, BLOCK_OUTPUTS], tl.float32)
    for start in range(0, INPUTS, BLOCK_INPUTS):
        inner = start + tl.arange(0, BLOCK_INPUTS)
        left_mask, right_mask = real[:, None], columns < OUTPUTS
        if INPUTS % BLOCK_INPUTS:
            left_mask &= inner[None, :] < INPUTS
            right_mask &= inner[:, None] < INPUTS
        left = tl.load(left_rows + inner[None, :], mask=left_mask, other=0.0)
        right = tl.load(right_columns + inner[:, None], mask=right_mask, other=0.0)
        total = tl.dot(left, right, total, input_precision="ieee")

    if bias is not None:
        total += tl.load(bias + expert * OUTPUTS + columns, mask=columns < OUTPUTS, other=0.0)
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
    if up_outputs is not None:
        factors = up_outputs + item.to(tl.int64)[:, None] * OUTPUTS + columns
        total *= tl.load(factors, mask=real[:, None] & (columns < OUTPUTS), other=0.0)
    if item_weights is not None:
        total *= tl.load(item_weights + item, mask=real, other=0.0)[:, None]
    if targets is not None:
        item = tl.load(targets + item, mask=real, other=0)
    # Store up to the stride, so that a row padded for alignment is stored in whole vectors.
    stored = real[:, None] & (columns < OUT_STRIDE)
    places = out + item.to(tl.int64)[:, None] * OUT_STRIDE + columns
    tl.store(places, total.to(out.dtype.element_ty), mask=stored)
