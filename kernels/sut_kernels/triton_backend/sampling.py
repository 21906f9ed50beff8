"""Ranks, penalises and samples one row of logits, inside the one program that owns it.

Nothing is sorted: each function passes over the row a block at a time. Those that change the row
begin and end with a barrier, since a thread reads logits that another writes.
"""

import triton
import triton.language as tl

from sut_kernels.state import MASK_BITS

_MASK_BITS = tl.constexpr(MASK_BITS)
_ID_BITS = tl.constexpr(0x7FFFFFFF)
_LOWEST_KEY = tl.constexpr(-(2**63))


@triton.jit
def _load(logits: tl.tensor, ids: tl.tensor, VOCAB: tl.constexpr) -> tl.tensor:
    # A row's padding is loaded too, so that the mask lets whole vectors through.
    return tl.where(
        ids < VOCAB, tl.load(logits + ids, mask=ids < (VOCAB + 15) // 16 * 16), float("-inf")
    )


@triton.jit
def _key(logit: tl.tensor, ids: tl.tensor, VOCAB: tl.constexpr) -> tl.tensor:
    """Packs a logit and an id into an int64 key that sorts by logit, and then by lower id."""
    bits = logit.to(tl.int32, bitcast=True)
    ordered = bits ^ ((bits >> 31) & _ID_BITS)
    return tl.where(ids < VOCAB, (ordered.to(tl.int64) << 32) | (ids ^ _ID_BITS), _LOWEST_KEY)


@triton.jit
def unpack(key: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Returns a key's logit and id."""
    ordered = (key >> 32).to(tl.int32)
    logit = (ordered ^ ((ordered >> 31) & _ID_BITS)).to(tl.float32, bitcast=True)
    return logit, (key & _ID_BITS).to(tl.int32) ^ _ID_BITS


@triton.jit
def lane_keys(logits: tl.tensor, VOCAB: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    """Returns each lane's highest key, [BLOCK]. A *lane* is the ids that are equal modulo BLOCK."""
    best, best_start = tl.full([BLOCK], float("-inf"), tl.float32), tl.zeros([BLOCK], tl.int32)
    for start in tl.range(0, VOCAB, BLOCK, loop_unroll_factor=4):
        block = _load(logits, start + tl.arange(0, BLOCK), VOCAB)
        best_start = tl.where(block > best, start, best_start)
        best = tl.maximum(best, block)
    return _key(best, best_start + tl.arange(0, BLOCK), VOCAB)


@triton.jit
def take_best(
    logits: tl.tensor,
    keys: tl.tensor,
    VOCAB: tl.constexpr,
    BLOCK: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Returns the highest key, and the keys with that one replaced by its lane's next best."""
    best = tl.max(keys, 0)
    ids = unpack(best)[1] % BLOCK + tl.arange(0, ROUNDS) * BLOCK
    lane = _key(_load(logits, ids, VOCAB), ids, VOCAB)
    return best, tl.where(keys == best, tl.max(tl.where(lane < best, lane, _LOWEST_KEY), 0), keys)


@triton.jit
def total_weight(
    logits: tl.tensor,
    peak: tl.tensor,
    coldness: tl.tensor,
    VOCAB: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """A token's *weight* is exp((logit - peak) * coldness), where coldness is 1 / temperature."""
    sums = tl.zeros([BLOCK], tl.float32)
    for start in tl.range(0, VOCAB, BLOCK, loop_unroll_factor=4):
        sums += tl.exp((_load(logits, start + tl.arange(0, BLOCK), VOCAB) - peak) * coldness)
    return tl.sum(sums, 0)


@triton.jit
def penalise(
    logits: tl.tensor,
    tokens: tl.tensor,  # [count]: the prompt, and the outputs so far
    originals: tl.tensor,  # [count] out: their logits before the penalties
    count: tl.tensor,
    prompt_length: tl.tensor,
    log_total: tl.tensor,  # a logit less this is its log-probability
    repetition: tl.tensor,
    presence: tl.tensor,
    frequency: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Applies the penalties in place. A token listed twice is no race: its writes all agree."""
    for phase in tl.static_range(4):
        tl.debug_barrier()
        start = tl.zeros([], tl.int32) if phase < 2 else prompt_length
        while start < count:
            at = start + tl.arange(0, BLOCK)
            places = logits + tl.load(tokens + at, mask=at < count, other=0)
            if phase == 0:
                tl.store(originals + at, tl.load(places, mask=at < count), mask=at < count)
            elif phase < 3:  # every earlier token, and then the outputs again
                logit = tl.load(originals + at, mask=at < count, other=0.0)
                logit += (logit - log_total) * (repetition - 1.0) - presence * (phase - 1)
                tl.store(places, logit, mask=at < count)
            else:
                tl.atomic_add(places, -frequency, mask=at < count, sem="relaxed", scope="cta")
            start += BLOCK
    tl.debug_barrier()


@triton.jit
def unpenalised(
    logit: tl.tensor,
    token: tl.tensor,
    tokens: tl.tensor,
    originals: tl.tensor,
    count: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Returns what the token's logit was before `penalise`."""
    found = tl.full([BLOCK], float("-inf"), tl.float32)
    start = tl.zeros([], tl.int32)
    while start < count:
        at = start + tl.arange(0, BLOCK)
        same = tl.load(tokens + at, mask=at < count, other=-1) == token
        found = tl.maximum(found, tl.load(originals + at, mask=same, other=float("-inf")))
        start += BLOCK
    original = tl.max(found, 0)
    return tl.where(original > float("-inf"), original, logit)


@triton.jit
def add_biases(
    logits: tl.tensor,
    tokens: tl.tensor,  # [count], with no token twice
    biases: tl.tensor,  # [count]
    count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    tl.debug_barrier()
    start = tl.zeros([], tl.int32)
    while start < count:
        at = start + tl.arange(0, BLOCK)
        places = logits + tl.load(tokens + at, mask=at < count, other=0)
        added = tl.load(biases + at, mask=at < count, other=0.0)
        tl.atomic_add(places, added, mask=at < count, sem="relaxed", scope="cta")
        start += BLOCK
    tl.debug_barrier()


@triton.jit
def bias_of(
    token: tl.tensor, tokens: tl.tensor, biases: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Returns what `add_biases` added to the token's logit."""
    found = tl.zeros([BLOCK], tl.float32)
    start = tl.zeros([], tl.int32)
    while start < count:
        at = start + tl.arange(0, BLOCK)
        same = tl.load(tokens + at, mask=at < count, other=-1) == token
        found += tl.load(biases + at, mask=same, other=0.0)
        start += BLOCK
    return tl.sum(found, 0)


@triton.jit
def apply_mask(
    logits: tl.tensor, mask: tl.tensor, VOCAB: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """Bans each token whose bit in `mask` is not set."""
    tl.debug_barrier()
    for start in range(0, VOCAB, BLOCK):
        ids = start + tl.arange(0, BLOCK)
        words = tl.load(mask + ids // _MASK_BITS, mask=ids < VOCAB, other=-1)
        tl.store(logits + ids, float("-inf"), mask=(words >> (ids % _MASK_BITS)) & 1 == 0)
    tl.debug_barrier()


@triton.jit
def truncate(
    logits: tl.tensor,
    peak: tl.tensor,
    coldness: tl.tensor,
    goal: tl.tensor,
    VOCAB: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Ban all but the fewest first tokens whose weights reach `goal`. At coldness 0 that is top-k.

    The last token kept has a logit from `low` to `high`. Each pass halves that range, and narrows
    it to logits that occur.
    """
    tl.debug_barrier()
    low, high = tl.full([], float("-inf"), tl.float32), peak
    above = tl.zeros([], tl.float32)  # the weight of all over `high`
    reach = tl.full([], 8.0, tl.float32)  # how far down to look, until `low` is known
    while low < high:
        middle = tl.where(low > float("-inf"), 0.5 * low + 0.5 * high, high - reach)
        middle = tl.where(middle > low, middle, high)
        weights = tl.zeros([BLOCK], tl.float32)
        least_over = tl.full([BLOCK], float("inf"), tl.float32)
        most_under = tl.full([BLOCK], float("-inf"), tl.float32)
        for start in tl.range(0, VOCAB, BLOCK, loop_unroll_factor=4):
            block = _load(logits, start + tl.arange(0, BLOCK), VOCAB)
            over = block >= middle
            weights += tl.where(over, tl.exp((tl.maximum(block, middle) - peak) * coldness), 0.0)
            least_over = tl.minimum(least_over, tl.where(over, block, float("inf")))
            most_under = tl.maximum(most_under, tl.where(over, float("-inf"), block))
        weight = tl.sum(weights, 0)
        if weight >= goal:
            low = tl.min(least_over, 0)
        else:
            high, above, reach = tl.max(most_under, 0), weight, 2.0 * reach

    if high > float("-inf"):  # or else all are needed
        each, ties = tl.exp((high - peak) * coldness), tl.zeros([], tl.int32)
        for start in range(0, VOCAB, BLOCK):
            ids = start + tl.arange(0, BLOCK)
            block = _load(logits, ids, VOCAB)
            tied, dropped = (block == high).to(tl.int32), block < high
            more = tl.sum(tied, 0)
            if more > 0:
                rank = ties + tl.cumsum(tied, 0) - 1
                dropped |= (tied > 0) & (rank > 0) & (above + rank * each >= goal)
                ties += more
            kept = tl.where(dropped, float("-inf"), block)
            tl.store(logits + ids, kept, mask=ids < (VOCAB + 15) // 16 * 16)
    tl.debug_barrier()


@triton.jit
def draw(
    logits: tl.tensor,
    peak: tl.tensor,
    coldness: tl.tensor,
    uniform: tl.tensor,
    VOCAB: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Samples an id. If rounding leaves the sum short of the goal, it is the last with weight."""
    goal = uniform * total_weight(logits, peak, coldness, VOCAB, BLOCK)
    start, running = tl.zeros([], tl.int32), tl.zeros([], tl.float32)
    found, before = start, running
    while (start < VOCAB) & (running <= goal):
        block = _load(logits, start + tl.arange(0, BLOCK), VOCAB)
        weight = tl.sum(tl.exp((block - peak) * coldness), 0)
        found, before = (
            tl.where(weight > 0.0, start, found),
            tl.where(weight > 0.0, running, before),
        )
        running += weight
        start += BLOCK
    ids = found + tl.arange(0, BLOCK)
    weights = tl.exp((_load(logits, ids, VOCAB) - peak) * coldness)
    past = (weights > 0.0) & (before + tl.cumsum(weights, 0) > goal)
    return tl.minimum(
        tl.min(tl.where(past, ids, VOCAB), 0), tl.max(tl.where(weights > 0.0, ids, 0), 0)
    )
