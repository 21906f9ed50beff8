"""Self-attention's queries, keys and values from one product, which also applies RoPE.

The queries go to scratch, and the keys and values straight to the cache. RoPE turns *planes*, each
made of one dimension from a head's first half and one from its second. A tile takes its columns in
pairs that make up planes, so a thread has both numbers of each plane that it turns.
"""

from dataclasses import dataclass

import triton
import triton.language as tl
from torch import Tensor

from sut_kernels.triton_backend import tiles
from sut_kernels.triton_backend.product import multiply, unzip
from sut_kernels.triton_backend.selection import Selection, padded, row_block, selected_rows


@dataclass(frozen=True, kw_only=True)
class Rotation:
    table: Tensor  # [positions, head_width] float32: cosines, then sines
    position: Tensor  # [rows]
    outputs: int  # how many of the first outputs are turned: those of the queries and keys
    norm_weight: Tensor | None  # [outputs] float32, for an RMS norm on each head before RoPE
    epsilon: float


@dataclass(frozen=True)
class Projection:
    """Its outputs are queries, then keys and values. It may have only the one or the others."""

    weight: Tensor  # [outputs, inputs]
    bias: Tensor | None  # [outputs] float32
    query_width: int
    rotation: Rotation | None

    def apply(
        self,
        x: Tensor,  # [rows, inputs]
        rows: Selection,
        queries: Tensor,  # [rows, query_width]
        entries: Tensor,  # one layer of the cache
        targets: Tensor,  # [rows]: each row's entry
    ) -> None:
        (outputs, inputs), rotation = self.weight.shape, self.rotation
        tile = tiles.choose_tile(rows.bound, 1, outputs)
        tile = tile._replace(outputs=min(tile.outputs, padded(outputs)))
        head_width = head_columns = rotation.table.shape[1] if rotation else 1
        if rotation and rotation.norm_weight is not None:  # A norm needs a tile to be one head.
            head_columns = padded(head_width)
            tile = tile.with_outputs(head_columns)
        spans = triton.cdiv(outputs // head_width * head_columns, tile.outputs)
        _projection_kernel[(triton.cdiv(rows.bound, tile.items), spans)](
            *(x, self.weight, self.bias, queries, entries, targets, rows.rows, rows.count),
            *(
                (rotation.table, rotation.position, rotation.norm_weight)
                if rotation
                else [None] * 3
            ),
            INPUTS=inputs,
            OUTPUTS=outputs,
            QUERY_WIDTH=self.query_width,
            ENTRY_WIDTH=entries.shape[1],
            TURNED=rotation.outputs if rotation else 0,
            HALF=head_width // 2,
            HEAD_PLANES=head_columns // 2,
            EPSILON=rotation.epsilon if rotation else 0.0,
            BLOCK_ITEMS=tile.items,
            BLOCK_INPUTS=min(tile.input_bytes // self.weight.element_size(), padded(inputs)),
            BLOCK_OUTPUTS=tile.outputs,
            num_warps=tile.warps,
            num_stages=tile.stages,
            maxnreg=255,  # or ptxas spills a few values, to fit more programs on a multiprocessor
        )


def copy_values(x: Tensor, rows: Selection, entries: Tensor, targets: Tensor) -> None:
    """With no value projection, x[row] is the second half of entries[targets[row]]."""
    width = x.shape[1]
    _values_kernel[(triton.cdiv(rows.bound, row_block(width)),)](
        *(x, entries, targets, rows.rows, rows.count),
        WIDTH=width,
        BLOCK_ROWS=row_block(width),
        BLOCK_WIDTH=padded(width),
    )


@triton.jit
def _values_kernel(
    x: tl.tensor,  # [rows, WIDTH]
    entries: tl.tensor,  # [entries, 2 * WIDTH]
    targets: tl.tensor,  # [rows]
    selected: tl.tensor,
    selected_count: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
) -> None:
    rows, real = selected_rows(selected, tl.load(selected_count), BLOCK_ROWS)
    columns = tl.arange(0, BLOCK_WIDTH)[None, :]
    mask = real[:, None] & (columns < WIDTH)
    entry = tl.load(targets + rows, mask=real, other=0).to(tl.int64)[:, None]
    values = tl.load(x + rows[:, None] * WIDTH + columns, mask=mask, other=0.0)
    tl.store(entries + entry * (2 * WIDTH) + WIDTH + columns, values, mask=mask)


@triton.jit
def _first_outputs(
    planes: tl.tensor, OUTPUTS: tl.constexpr, HALF: tl.constexpr, HEAD_PLANES: tl.constexpr
) -> tl.tensor:
    """Gives each plane's output in its head's first half, or OUTPUTS if it only pads a head."""
    outputs = planes // HEAD_PLANES * (2 * HALF) + planes % HEAD_PLANES
    if HEAD_PLANES > HALF:
        outputs = tl.where(planes % HEAD_PLANES < HALF, outputs, OUTPUTS)
    return outputs


@triton.jit
def _store(
    values: tl.tensor,
    columns: tl.tensor,
    real: tl.tensor,
    query_rows: tl.tensor,
    entry_rows: tl.tensor,
    OUTPUTS: tl.constexpr,
    QUERY_WIDTH: tl.constexpr,
) -> None:
    values = values.to(entry_rows.dtype.element_ty)
    if QUERY_WIDTH > 0:
        tl.store(query_rows + columns, values, mask=real & (columns < QUERY_WIDTH))
    if QUERY_WIDTH < OUTPUTS:
        cached = (columns >= QUERY_WIDTH) & (columns < OUTPUTS)
        tl.store(entry_rows + (columns - QUERY_WIDTH), values, mask=real & cached)


@triton.jit
def _projection_kernel(
    x: tl.tensor,  # [rows, INPUTS]
    weight: tl.tensor,  # [OUTPUTS, INPUTS]
    bias: tl.tensor,  # [OUTPUTS] or None
    queries: tl.tensor,  # [rows, QUERY_WIDTH] out
    entries: tl.tensor,  # [entries, ENTRY_WIDTH] out
    targets: tl.tensor,  # [rows]
    selected: tl.tensor,
    selected_count: tl.tensor,
    rope: tl.tensor,  # [positions, 2 * HALF] or None
    position: tl.tensor,  # [rows] or None
    norm_weight: tl.tensor,  # [TURNED] or None
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    QUERY_WIDTH: tl.constexpr,
    ENTRY_WIDTH: tl.constexpr,
    TURNED: tl.constexpr,
    HALF: tl.constexpr,  # of a head's width
    HEAD_PLANES: tl.constexpr,  # HALF, or more if a head is padded to a tile
    EPSILON: tl.constexpr,
    BLOCK_ITEMS: tl.constexpr,
    BLOCK_INPUTS: tl.constexpr,
    BLOCK_OUTPUTS: tl.constexpr,
) -> None:
    count = tl.load(selected_count)
    if tl.program_id(0) * BLOCK_ITEMS >= count:
        return
    rows, real = selected_rows(selected, count, BLOCK_ITEMS)
    rows, real = rows[:, None], real[:, None]
    columns = tl.program_id(1) * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)[None, :]
    if rope is not None:
        columns = _first_outputs(columns // 2, OUTPUTS, HALF, HEAD_PLANES) + columns % 2 * HALF
        row_rope = rope + tl.load(position + rows, mask=real, other=0) * (2 * HALF)
    entry_rows = entries + tl.load(targets + rows, mask=real, other=0).to(tl.int64) * ENTRY_WIDTH
    query_rows, inside = queries + rows * QUERY_WIDTH, columns < OUTPUTS
    right = weight + columns.to(tl.int64) * INPUTS
    total = multiply(x + rows * INPUTS, real, right, inside, INPUTS, BLOCK_INPUTS)
    if bias is not None:
        total += tl.load(bias + columns, mask=inside, other=0.0)

    if rope is None:
        _store(total, columns, real, query_rows, entry_rows, OUTPUTS, QUERY_WIDTH)
    else:
        if norm_weight is not None:
            factor = tl.rsqrt(tl.sum(total * total, 1) / (2 * HALF) + EPSILON)[:, None]
            scale = tl.load(norm_weight + columns, mask=columns < TURNED, other=0.0)
            total *= tl.where(columns < TURNED, factor * scale, 1.0)
        first, second = unzip(total)
        planes = tl.program_id(1) * (BLOCK_OUTPUTS // 2) + tl.arange(0, BLOCK_OUTPUTS // 2)[None, :]
        columns = _first_outputs(planes, OUTPUTS, HALF, HEAD_PLANES)
        angles, turns = row_rope + planes % HEAD_PLANES, real & (columns < TURNED)
        cos = tl.load(angles, mask=turns, other=1.0)  # Values are turned by an angle of 0.
        sin = tl.load(angles + HALF, mask=turns, other=0.0)
        first, second = first * cos - second * sin, second * cos + first * sin
        _store(first, columns, real, query_rows, entry_rows, OUTPUTS, QUERY_WIDTH)
        _store(second, columns + HALF, real, query_rows, entry_rows, OUTPUTS, QUERY_WIDTH)
