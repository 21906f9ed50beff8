"""The parts of a block as differentiable operations in C++, for training in float32 on a CPU.

Their source is in kernels/training. A *pair* is a token and one of its experts, and a tensor with
a row for each pair holds each token's pairs together.
"""

import functools
import importlib
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from sut_kernels.spec import ROUTER_EPSILON

_INSTRUCTION_SETS = {"AVX512": ("avx512", "avx2"), "AVX2": ("avx2",)}  # by torch's name for the CPU
_PARTS = 16  # a gradient that all rows add to is summed in this many parts, whatever the threads
_KEY_MULTIPLE = 16


def extensions() -> dict[str, Any]:
    """The builds that are installed and that this CPU runs, the fastest first."""
    found = {}
    for name in _INSTRUCTION_SETS.get(torch.backends.cpu.get_cpu_capability(), ()):
        try:
            found[name] = importlib.import_module(f"sut_kernels._training_{name}")
        except ImportError:
            continue
    return found


_kernels: Any = next(iter(extensions().values()), None)


def available() -> bool:
    return _kernels is not None


class Pairs(NamedTuple):
    tokens: int
    top_k: int
    experts: int
    order: Tensor  # [tokens * top_k] int32: the pairs, sorted by expert
    starts: Tensor  # [experts + 1] int32: where each expert's pairs begin in `order`


class Choice(NamedTuple):
    """What a router chose. A dense sublayer has only `pairs`."""

    pairs: Pairs
    log_probs: Tensor | None = None  # [tokens, experts]
    shares: Tensor | None = None  # [tokens, top_k]
    chosen: Tensor | None = None  # [tokens, top_k] int32


class Keys(NamedTuple):
    """Where a batch's queries and keys are."""

    length: int  # of the padded batch of queries
    starts: Tensor  # [sentences + 1] int64: each sentence's first key
    longest: int  # no sentence has more keys
    causal: bool


@functools.lru_cache(64)
def evenly(tokens: int, experts: int = 1) -> Choice:
    """Gives each expert an equal run of the tokens. With one expert, that is a dense sublayer."""
    starts = torch.arange(experts + 1, dtype=torch.int32) * (tokens // experts)
    return Choice(Pairs(tokens, 1, experts, torch.arange(tokens, dtype=torch.int32), starts))


def route(scores: Tensor, top_k: int) -> Choice:
    log_probs, shares, chosen, order, starts = _apply(_Route, scores.contiguous(), top_k)
    pairs = Pairs(len(scores), top_k, scores.shape[1], order, starts)
    return Choice(pairs, log_probs, shares, chosen)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return spread(x, weight, bias, evenly(len(x)))


def spread(x: Tensor, weight: Tensor, bias: Tensor | None, choice: Choice) -> Tensor:
    """Maps each token with each of its experts: [tokens, inputs] to [pairs, outputs].

    A weight is [experts, inputs, outputs], or if it is dense [outputs, inputs].
    """
    result: Tensor = _apply(_Spread, x.contiguous(), weight, bias, choice.pairs)
    return result


def join(
    x: Tensor, weight: Tensor, bias: Tensor | None, choice: Choice, activation: str | None = None
) -> Tensor:
    """Maps each pair, and sums a token's by their shares: [pairs, inputs] to [tokens, outputs].

    With an `activation`, "gelu" or "relu", x is first overwritten with its activated values.
    """
    result: Tensor = _apply(
        _Join, x.contiguous(), weight, bias, choice.shares, choice.chosen, choice.pairs, activation
    )
    return result


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    result: Tensor = _apply(_LayerNorm, x.contiguous(), weight, bias, epsilon)
    return result


def attend(
    queries: Tensor,  # [pairs, heads * head_width]
    keys_values: Tensor,  # [keys, 2 * heads * head_width], with no padding
    relative: Tensor | None,  # [heads, head_width, 2 * reach + 1]
    places: Tensor,  # [tokens] int64, rising: each token's flat index in [sentences, keys.length]
    keys: Keys,
    heads: int,
    scale: float,
) -> Tensor:
    table = None if relative is None else relative.contiguous()
    result: Tensor = _apply(
        _Attend, queries.contiguous(), keys_values.contiguous(), table, places, keys, heads, scale
    )
    return result


def batched_product(left: Tensor, right: Tensor) -> Tensor:
    """Equals `torch.bmm` in float32, with no gradient."""
    (batch, rows, inputs), outputs = left.shape, right.shape[2]
    transposed = right.mT.is_contiguous()
    stored = right.mT if transposed else right.contiguous()
    pairs, out = evenly(batch * rows, batch).pairs, left.new_empty(batch, rows, outputs)
    _kernels.project(
        pairs, left.contiguous(), inputs, stored, transposed, None, None, False, out, outputs
    )
    return out


def _apply(operation: Any, *arguments: object) -> Any:
    """Hides that torch's `apply` has no types."""
    return operation.apply(*arguments)


def _project(
    x: Tensor,
    weight: Tensor,
    pairs: Pairs,
    *,
    joins: bool,
    backwards: bool = False,
    bias: Tensor | None = None,
    shares: Tensor | None = None,
) -> Tensor:
    transposed = (weight.ndim == 2) != backwards
    outputs = weight.shape[-2 if transposed else -1]
    out = x.new_empty(pairs.tokens * (1 if joins else pairs.top_k), outputs)
    _kernels.project(pairs, x, x.shape[1], weight, transposed, bias, shares, joins, out, outputs)
    return out


def _weight_gradients(
    ctx: Any, x: Tensor, upstream: Tensor, weight: Tensor, shares: Tensor | None, *, joins: bool
) -> tuple[Tensor | None, Tensor | None]:
    """Returns the gradients of an operation's second and third inputs, its weight and bias."""
    if not any(ctx.needs_input_grad[1:3]):
        return None, None
    inputs, outputs, experts = x.shape[1], upstream.shape[1], weight.shape[:-2]
    of_weight = x.new_empty(*experts, inputs, outputs)
    of_bias = x.new_empty(*experts, outputs) if ctx.needs_input_grad[2] else None
    _kernels.weight_gradients(
        ctx.pairs, x, inputs, upstream, outputs, shares, joins, of_weight, of_bias
    )
    return of_weight if experts else of_weight.T, of_bias


class _Spread(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, pairs: Pairs) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.pairs = pairs
        return _project(x, weight, pairs, joins=False, bias=bias)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        (x, weight), upstream = ctx.saved_tensors, upstream.contiguous()
        of_x = _project(upstream, weight, ctx.pairs, joins=True, backwards=True)
        return of_x, *_weight_gradients(ctx, x, upstream, weight, None, joins=False), None


class _Join(Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        shares: Tensor | None,
        chosen: Tensor | None,
        pairs: Pairs,
        activation: str | None,
    ) -> Tensor:
        slopes = None
        if activation is not None:
            slopes = torch.empty_like(x)
            _kernels.activate(x, *x.shape, activation == "gelu", slopes)
        ctx.save_for_backward(x, slopes, weight, bias, shares, chosen)
        ctx.pairs = pairs
        return _project(x, weight, pairs, joins=True, bias=bias, shares=shares)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        x, slopes, weight, bias, shares, chosen = ctx.saved_tensors
        upstream = upstream.contiguous()
        of_x = _project(upstream, weight, ctx.pairs, joins=False, backwards=True)
        shared_x, of_shares = x, None
        if shares is not None:
            shared_x, of_shares = torch.empty_like(x), torch.empty_like(shares)
            _kernels.share_gradients(
                *(ctx.pairs, chosen, x, slopes, x.shape[1], upstream, bias, upstream.shape[1]),
                *(shares, of_x, shared_x, of_shares),
            )
        elif slopes is not None:
            of_x *= slopes
        of_parameters = _weight_gradients(ctx, shared_x, upstream, weight, shares, joins=True)
        return of_x, *of_parameters, of_shares, None, None, None


class _Route(Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, top_k: int) -> Any:
        tokens, experts = scores.shape
        log_probs, shares = torch.empty_like(scores), scores.new_empty(tokens, top_k)
        chosen = torch.empty(tokens, top_k, dtype=torch.int32)
        order, starts = chosen.new_empty(tokens * top_k), chosen.new_empty(experts + 1)
        outputs = log_probs, chosen, shares, order, starts
        _kernels.route(scores, tokens, experts, top_k, ROUTER_EPSILON, *outputs)
        ctx.save_for_backward(log_probs, chosen, shares)
        return log_probs, shares, chosen, order, starts

    @staticmethod
    def backward(ctx: Any, of_log_probs: Tensor, of_shares: Tensor, *_: Tensor) -> Any:
        log_probs, chosen, shares = ctx.saved_tensors
        of_scores = torch.empty_like(log_probs)
        _kernels.route_gradient(
            *(log_probs, chosen, shares, *log_probs.shape, shares.shape[1]),
            *(of_log_probs.contiguous(), of_shares.contiguous(), of_scores),
        )
        return of_scores, None


class _LayerNorm(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        out, moments = torch.empty_like(x), x.new_empty(len(x), 2)
        _kernels.normalise(x, *x.shape, weight, bias, epsilon, out, moments)
        ctx.save_for_backward(x, weight, moments)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        x, weight, moments = ctx.saved_tensors
        of_x, partial = torch.empty_like(x), x.new_zeros(_PARTS, 2, x.shape[1])
        _kernels.normalise_gradients(
            x, *x.shape, weight, moments, upstream.contiguous(), of_x, partial, _PARTS
        )
        return of_x, *partial.sum(dim=0).unbind(), None


class _Attend(Function):
    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys_values: Tensor,
        relative: Tensor | None,
        places: Tensor,
        keys: Keys,
        heads: int,
        scale: float,
    ) -> Tensor:
        longest = keys.longest + -keys.longest % _KEY_MULTIPLE
        reach = 0 if relative is None else relative.shape[2] // 2
        ctx.settings = (
            *(len(places), len(queries) // len(places), heads, queries.shape[1] // heads),
            *(len(keys.starts) - 1, keys.length, longest, reach, keys.causal, scale),
            *(places, keys.starts),
        )
        tensors = queries, keys_values, relative, queries.new_empty(len(queries), heads, longest)
        out = torch.empty_like(queries)
        _kernels.attend((*ctx.settings, *tensors), out)
        ctx.save_for_backward(*tensors)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        queries, keys_values, relative, _ = tensors = ctx.saved_tensors
        of_queries, of_keys_values = torch.empty_like(queries), torch.empty_like(keys_values)
        rows = partial = None
        if relative is not None:
            rows = relative.mT.contiguous()
            partial = rows.new_zeros(_PARTS, *rows.shape)
        _kernels.attend_gradients(
            (*ctx.settings, *tensors),
            (upstream.contiguous(), rows, of_queries, of_keys_values, partial, _PARTS),
        )
        of_relative = None if partial is None else partial.sum(dim=0).mT
        return of_queries, of_keys_values, of_relative, None, None, None, None
