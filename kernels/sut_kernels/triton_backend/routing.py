"""The router, which sorts live rows' pairs into a bucket for each expert.

Only live rows are routed, so a halted token is in no bucket, and in no tile of an expert's product.
With 3 experts and top_k = 1, let rows 0, 2, 3 and 5 be live and choose experts 2, 0, 2 and 2:

    buckets = [[2], [], [0, 3, 5]]
    sizes   = [1, 0, 3]

The order inside a bucket depends on which program came first. No result does: each pair is
multiplied on its own and stored at its own index.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from sut_kernels.spec import ROUTER_EPSILON
from sut_kernels.state import Trace
from sut_kernels.triton_backend.selection import MIN_DOT, Selection, padded, selected_rows

_BLOCK_INPUTS = 128
_MAX_BLOCK_SCORES = 4096  # weights that a program holds at once


class Plan:
    def __init__(self, capacity: int, top_k: int, sizes: Tensor, normalised: bool = True) -> None:
        """`sizes` is [experts] int32. The caller sets it to 0 before each `route`."""
        self.experts, self.top_k, self.sizes = len(sizes), top_k, sizes
        self.buckets = sizes.new_zeros(self.experts, capacity)  # a row picks an expert only once
        self.weights = torch.empty(capacity * top_k, device=sizes.device)  # by pair
        self._normalised = normalised
        self.bound = 0  # the host's upper bound on the pairs

    def route(
        self,
        x: Tensor,  # [rows, inputs]
        scores: Tensor,  # from `pack_scores`
        live: Selection,
        assignments: Tensor,
        trace: Trace,
        loop: Tensor,  # [rows]
        number: int,  # of the sublayer, among those of all layers
    ) -> None:
        traced = trace.experts
        self.bound = live.bound * self.top_k
        inputs, block_experts = scores.shape
        block_inputs = max(MIN_DOT, _MAX_BLOCK_SCORES // block_experts)
        _route_kernel[(triton.cdiv(live.bound, MIN_DOT),)](
            *(x, scores, live.rows, live.count),
            *(self.buckets, self.sizes, self.weights, assignments),
            *(trace.on, traced, loop, number * traced.stride(2)),
            TRACED_ROW=traced.stride(0),
            TRACED_LOOP=traced.stride(1),
            INPUTS=inputs,
            EXPERTS=self.experts,
            TOP_K=self.top_k,
            CAPACITY=self.buckets.shape[1],
            NORMALISED=self._normalised,
            EPSILON=ROUTER_EPSILON,
            BLOCK_ROWS=MIN_DOT,
            BLOCK_INPUTS=min(_BLOCK_INPUTS, block_inputs, padded(inputs)),
            BLOCK_EXPERTS=block_experts,
        )


def pack_scores(weight: Tensor) -> Tensor:
    """Transposes [experts, inputs] to [inputs, experts padded], so that loads coalesce."""
    experts = len(weight)
    return torch.nn.functional.pad(weight.T, (0, padded(experts) - experts)).contiguous()


@triton.jit(do_not_specialize=["traced_start"])
def _route_kernel(
    x: tl.tensor,  # [rows, INPUTS]
    score_weights: tl.tensor,  # [INPUTS, BLOCK_EXPERTS] float32
    selected: tl.tensor,
    selected_count: tl.tensor,
    buckets: tl.tensor,  # [EXPERTS, CAPACITY] out
    bucket_sizes: tl.tensor,  # [EXPERTS], added to
    pair_weights: tl.tensor,  # [rows * TOP_K] out
    assignments: tl.tensor,  # [EXPERTS] int64, added to
    tracing: tl.tensor,  # [1]
    traced: tl.tensor,  # `Trace.experts`
    loop: tl.tensor,  # [rows]
    traced_start: tl.tensor,  # this router's place in a loop's part of `traced`
    TRACED_ROW: tl.constexpr,
    TRACED_LOOP: tl.constexpr,
    INPUTS: tl.constexpr,
    EXPERTS: tl.constexpr,
    TOP_K: tl.constexpr,
    CAPACITY: tl.constexpr,
    NORMALISED: tl.constexpr,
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
        right_pointers = score_weights + inner[:, None] * BLOCK_EXPERTS + experts
        right = tl.load(right_pointers, mask=inner[:, None] < INPUTS, other=0.0)
        scores = tl.dot(left.to(tl.float32), right, scores, input_precision="ieee")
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
    if NORMALISED:
        probs = probs / (tl.sum(tl.where(chosen, probs, 0.0), 1)[:, None] + EPSILON)
    pairs = rows[:, None] * TOP_K + choices
    tl.store(pair_weights + pairs, probs, mask=chosen)
    if tl.load(tracing) != 0:
        places = rows * TRACED_ROW + tl.load(loop + rows, mask=real, other=0) * TRACED_LOOP
        tl.store(traced + traced_start + places[:, None] + choices, experts, mask=chosen)

    # One integer atomic per expert claims this block's stretch of its bucket.
    ones = chosen.to(tl.int32)
    flat, sent = tl.arange(0, BLOCK_EXPERTS), tl.sum(ones, 0)
    first = tl.atomic_add(bucket_sizes + flat, sent, mask=flat < EXPERTS, sem="relaxed")
    slots = first[None, :] + tl.cumsum(ones, 0) - 1
    tl.store(buckets + experts * CAPACITY + slots, pairs.to(tl.int32), mask=chosen)
    tl.atomic_add(assignments + flat, sent.to(tl.int64), mask=flat < EXPERTS, sem="relaxed")
