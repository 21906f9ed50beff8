"""One product for every matrix: gather on load, bias, activation and router weight on store."""

from dataclasses import dataclass

import triton
import triton.language as tl
from torch import Tensor

from sut_kernels.triton_backend.routing import Plan
from sut_kernels.triton_backend.selection import Selection, padded
from sut_kernels.triton_backend.tiles import Tile, choose_tile


@dataclass(frozen=True)
class Matrices:
    weight: Tensor  # [experts, inputs, outputs], in the compute dtype; dense layers have 1 expert
    bias: Tensor | None = None  # [experts, outputs] float32
    activation: str = "none"

    @property
    def outputs(self) -> int:
        return self.weight.shape[2]

    def dense(self, x: Tensor, rows: Selection, out: Tensor, targets: Tensor | None = None) -> None:
        """out[row] = f(x[row]), or with `targets` out[targets[row]]."""
        self._dense(x, rows, out, targets, None)

    def expand(
        self, x: Tensor, work: Plan | Selection, out: Tensor, multipliers: Tensor | None = None
    ) -> None:
        """out[pair] = f(x[row]) * multipliers[pair], with the pair's expert.

        Where there is no router, `work` lists rows, and a row is its own only pair.
        """
        if isinstance(work, Selection):
            self._dense(x, work, out, None, multipliers)
        else:
            self._grouped(x, work, out, (None, multipliers), divisor=work.top_k)

    def contract(self, x: Tensor, work: Plan | Selection, out: Tensor) -> None:
        """out[pair] = router weight * f(x[pair]), with the pair's expert."""
        if isinstance(work, Selection):
            self.dense(x, work, out)
        else:
            self._grouped(x, work, out, (work.weights, None), divisor=1)

    def _dense(
        self,
        x: Tensor,
        rows: Selection,
        out: Tensor,
        targets: Tensor | None,
        multipliers: Tensor | None,
    ) -> None:
        tile = choose_tile(rows.bound)
        work = (rows.rows, None, rows.count, targets, None, multipliers)
        self._launch(triton.cdiv(rows.bound, tile.items), tile, x, out, work, divisor=1, capacity=0)

    def _grouped(
        self, x: Tensor, plan: Plan, out: Tensor, factors: tuple[Tensor | None, ...], divisor: int
    ) -> None:
        work = (plan.buckets, plan.tiles, plan.tile_count, None, *factors)
        self._launch(plan.tile_bound, plan.tile, x, out, work, divisor, plan.buckets.shape[1])

    def _launch(
        self,
        tiles: int,
        tile: Tile,
        x: Tensor,
        out: Tensor,
        work: tuple[Tensor | None, ...],
        divisor: int,
        capacity: int,
    ) -> None:
        _, inputs, outputs = self.weight.shape
        block_outputs = min(tile.outputs, padded(outputs))
        _product_kernel[(tiles, triton.cdiv(outputs, block_outputs))](
            *(x, self.weight, self.bias, out, *work),
            INPUTS=inputs,
            OUTPUTS=outputs,
            DIVISOR=divisor,
            CAPACITY=capacity,
            ACTIVATION=self.activation,
            BLOCK_ITEMS=tile.items,
            BLOCK_INPUTS=min(tile.input_bytes // self.weight.element_size(), padded(inputs)),
            BLOCK_OUTPUTS=block_outputs,
            num_warps=tile.warps,
            num_stages=tile.stages,
        )


@triton.jit
def _sigmoid(x: tl.tensor) -> tl.tensor:
    decay = tl.exp(-tl.abs(x))  # which cannot overflow
    return tl.where(x < 0.0, decay, 1.0) / (1.0 + decay)


@triton.jit
def _product_kernel(
    x: tl.tensor,  # [*, INPUTS]; an item reads row item // DIVISOR
    weight: tl.tensor,  # [experts, INPUTS, OUTPUTS]
    bias: tl.tensor,  # [experts, OUTPUTS] or None
    out: tl.tensor,  # [*, OUTPUTS]
    items: tl.tensor,  # grouped: [experts, CAPACITY] pairs. dense: [rows]
    tiles: tl.tensor,  # grouped: [tiles, 3]. dense: None
    count: tl.tensor,  # [1]: of tiles if grouped, of rows if dense
    targets: tl.tensor,  # [rows] or None: where an item is stored, if not at its own index
    item_weights: tl.tensor,  # [pairs] or None
    multipliers: tl.tensor,  # like out, or None
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DIVISOR: tl.constexpr,
    CAPACITY: tl.constexpr,
    ACTIVATION: tl.constexpr,
    BLOCK_ITEMS: tl.constexpr,
    BLOCK_INPUTS: tl.constexpr,
    BLOCK_OUTPUTS: tl.constexpr,
) -> None:
    tile = tl.program_id(0)
    if tiles is None:
        expert = tl.zeros([], tl.int64)
        first = tile * BLOCK_ITEMS
        size = tl.load(count) - first
    else:
        planned = tile < tl.load(count)
        expert = tl.load(tiles + tile * 3, mask=planned, other=0).to(tl.int64)
        first = tl.load(tiles + tile * 3 + 1, mask=planned, other=0)
        size = tl.load(tiles + tile * 3 + 2, mask=planned, other=0)
    if size <= 0:
        return
    slots = tl.arange(0, BLOCK_ITEMS)
    real = slots < size
    item = tl.load(items + expert * CAPACITY + first + slots, mask=real, other=0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)[None, :]
    left_rows = x + (item // DIVISOR)[:, None] * INPUTS
    right_columns = weight + expert * INPUTS * OUTPUTS + columns

    total = tl.zeros([BLOCK_ITEMS, BLOCK_OUTPUTS], tl.float32)
    for start in range(0, INPUTS, BLOCK_INPUTS):
        inner = start + tl.arange(0, BLOCK_INPUTS)
        left_mask = real[:, None] & (inner[None, :] < INPUTS)
        left = tl.load(left_rows + inner[None, :], mask=left_mask, other=0.0)
        right_mask = (inner[:, None] < INPUTS) & (columns < OUTPUTS)
        right = tl.load(right_columns + inner[:, None] * OUTPUTS, mask=right_mask, other=0.0)
        total = tl.dot(left.to(right.dtype), right, total, input_precision="ieee")

    if bias is not None:
        total += tl.load(bias + expert * OUTPUTS + columns, mask=columns < OUTPUTS, other=0.0)
    if ACTIVATION == "gelu":
        total = 0.5 * total * (1.0 + tl.erf(total * 0.7071067811865476))
    elif ACTIVATION == "gelu_tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u)
        total *= _sigmoid(1.5957691216057308 * total * (1.0 + 0.044715 * total * total))
    elif ACTIVATION == "swish":
        total *= _sigmoid(total)
    elif ACTIVATION == "relu":
        total = tl.where(total < 0.0, 0.0, total)
    elif ACTIVATION == "tanh":
        decay = tl.exp(-2.0 * tl.abs(total))
        total = tl.where(total < 0.0, decay - 1.0, 1.0 - decay) / (1.0 + decay)
    stored = real[:, None] & (columns < OUTPUTS)
    if multipliers is not None:
        total *= tl.load(multipliers + item[:, None] * OUTPUTS + columns, mask=stored, other=0.0)
    if item_weights is not None:
        total *= tl.load(item_weights + item, mask=real, other=0.0)[:, None]
    if targets is not None:
        item = tl.load(targets + item, mask=real, other=0).to(tl.int64)
    tl.store(out + item[:, None] * OUTPUTS + columns, total.to(out.dtype.element_ty), mask=stored)
