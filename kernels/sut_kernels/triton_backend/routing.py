"""The router, and the plan of tiles that the expert products follow.

Only live rows are routed, so a halted token is in no tile. With 3 experts, top_k = 1 and tiles of
2, let rows 0, 2, 3 and 5 be live and choose experts 2, 0, 2 and 2:

    buckets = [[2], [], [0, 3, 5]]
    tiles   = [(expert 0, from 0, size 1), (expert 2, from 0, size 2), (expert 2, from 2, size 1)]

The order inside a bucket depends on which program came first. No result does: each pair is
multiplied on its own and stored at its own index.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from sut_kernels.spec import ROUTER_EPSILON
from sut_kernels.triton_backend.selection import MIN_DOT, Selection, padded, selected_rows
from sut_kernels.triton_backend.tiles import SMALLEST_TILE, choose_tile


class Plan:
    def __init__(self, capacity: int, experts: int, top_k: int, device: torch.device) -> None:
        def ints(*size: int) -> Tensor:
            return torch.zeros(size, dtype=torch.int32, device=device)

        self.experts, self.top_k = experts, top_k
        self.buckets = ints(experts, capacity)  # pairs; a row picks an expert at most once
        self.weights = torch.empty(capacity * top_k, device=device)  # by pair
        self.tiles = ints(
            capacity * top_k // SMALLEST_TILE.items + experts, 3
        )  # expert, from, size
        self.tile_count = ints(1)
        self.tile = SMALLEST_TILE
        self.tile_bound = 0
        self._bucket_sizes = ints(experts)  # zero between calls

    def route(self, x: Tensor, scores: Tensor, live: Selection, assignments: Tensor) -> None:
        """x is [rows, inputs] and scores [experts, inputs], both float32."""
        pairs = live.bound * self.top_k
        self.tile = choose_tile(pairs / self.experts)
        self.tile_bound = min(pairs, pairs // self.tile.items + self.experts)
        _route_kernel[(triton.cdiv(live.bound, MIN_DOT),)](
            *(x, scores, live.rows, live.count, self.buckets, self._bucket_sizes, self.weights),
            INPUTS=x.shape[1],
            EXPERTS=self.experts,
            TOP_K=self.top_k,
            CAPACITY=self.buckets.shape[1],
            EPSILON=ROUTER_EPSILON,
            BLOCK_ROWS=MIN_DOT,
            BLOCK_INPUTS=min(64, padded(x.shape[1])),
            BLOCK_EXPERTS=padded(self.experts),
        )
        _plan_kernel[(1,)](
            *(self._bucket_sizes, self.tiles, self.tile_count, assignments),
            EXPERTS=self.experts,
            TILE=self.tile.items,
            BLOCK_EXPERTS=padded(self.experts),
            BLOCK_TILES=128,
        )


@triton.jit
def _route_kernel(
    x: tl.tensor,  # [rows, INPUTS] float32
    score_weights: tl.tensor,  # [EXPERTS, INPUTS] float32
    selected: tl.tensor,
    selected_count: tl.tensor,
    buckets: tl.tensor,  # [EXPERTS, CAPACITY] out
    bucket_sizes: tl.tensor,  # [EXPERTS] in and out
    pair_weights: tl.tensor,  # [rows * TOP_K] out
    INPUTS: tl.constexpr,
    EXPERTS: tl.constexpr,
    TOP_K: tl.constexpr,
    CAPACITY: tl.constexpr,
    EPSILON: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_INPUTS: tl.constexpr,
    BLOCK_EXPERTS: tl.constexpr,
) -> None:
    count = tl.load(selected_count)
    if tl.program_id(0) * BLOCK_ROWS >= count:
        return
    rows, real = selected_rows(selected, count, BLOCK_ROWS)
    experts = tl.arange(0, BLOCK_EXPERTS)[None, :]
    scores = tl.zeros([BLOCK_ROWS, BLOCK_EXPERTS], tl.float32)
    for start in range(0, INPUTS, BLOCK_INPUTS):
        inner = start + tl.arange(0, BLOCK_INPUTS)
        left_mask = real[:, None] & (inner[None, :] < INPUTS)
        left = tl.load(x + rows[:, None] * INPUTS + inner[None, :], mask=left_mask, other=0.0)
        right_mask = (inner[:, None] < INPUTS) & (experts < EXPERTS)
        right = tl.load(score_weights + experts * INPUTS + inner[:, None], right_mask, other=0.0)
        scores = tl.dot(left, right, scores, input_precision="ieee")
    scores = tl.where(experts < EXPERTS, scores, float("-inf"))
    probs = tl.exp(scores - tl.max(scores, 1)[:, None])
    probs = probs / tl.sum(probs, 1)[:, None]

    # NaN is ranked as 0, so that even a broken row picks TOP_K different, real experts.
    ranking = tl.where(experts < EXPERTS, tl.where(probs == probs, probs, 0.0), -1.0)
    choices = tl.full([BLOCK_ROWS, BLOCK_EXPERTS], -1, tl.int32)
    for choice in range(TOP_K):
        best = experts == tl.argmax(ranking, 1)[:, None]
        choices = tl.where(best, choice, choices)
        ranking = tl.where(best, -1.0, ranking)
    chosen = (choices >= 0) & real[:, None]
    total = tl.sum(tl.where(chosen, probs, 0.0), 1)[:, None]
    pairs = rows[:, None] * TOP_K + choices
    tl.store(pair_weights + pairs, probs / (total + EPSILON), mask=chosen)

    # One integer atomic per expert claims this block's stretch of its bucket.
    ones = chosen.to(tl.int32)
    flat = tl.arange(0, BLOCK_EXPERTS)
    first = tl.atomic_add(bucket_sizes + flat, tl.sum(ones, 0), mask=flat < EXPERTS)
    slots = first[None, :] + tl.cumsum(ones, 0) - 1
    tl.store(buckets + experts * CAPACITY + slots, pairs.to(tl.int32), mask=chosen)


@triton.jit
def _plan_kernel(
    bucket_sizes: tl.tensor,  # [EXPERTS]; cleared for the next call
    tiles: tl.tensor,  # [tiles, 3] out
    tile_count: tl.tensor,  # [1] out
    assignments: tl.tensor,  # [EXPERTS] int64, added to
    EXPERTS: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK_EXPERTS: tl.constexpr,
    BLOCK_TILES: tl.constexpr,
) -> None:
    experts = tl.arange(0, BLOCK_EXPERTS)
    real = experts < EXPERTS
    sizes = tl.load(bucket_sizes + experts, mask=real, other=0)
    assigned = tl.load(assignments + experts, mask=real, other=0)
    tl.debug_barrier()  # several threads hold each value: all must read it before one writes
    tl.store(bucket_sizes + experts, tl.zeros_like(sizes), mask=real)
    tl.store(assignments + experts, assigned + sizes, mask=real)

    counts = (sizes + TILE - 1) // TILE
    ends = tl.cumsum(counts, 0)
    total = tl.sum(counts, 0)
    tl.store(tile_count, total)
    start = tl.zeros([], tl.int32)
    while start < total:
        tile = start + tl.arange(0, BLOCK_TILES)
        offsets = (tile[:, None] - (ends - counts)[None, :]) * TILE
        owns = (offsets >= 0) & (offsets < sizes[None, :])  # one expert for each real tile
        size = tl.minimum(sizes[None, :] - offsets, TILE)
        tl.store(tiles + tile * 3, tl.sum(tl.where(owns, experts[None, :], 0), 1), tile < total)
        tl.store(tiles + tile * 3 + 1, tl.sum(tl.where(owns, offsets, 0), 1), tile < total)
        tl.store(tiles + tile * 3 + 2, tl.sum(tl.where(owns, size, 0), 1), tile < total)
        start += BLOCK_TILES
