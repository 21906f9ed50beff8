"""The parts of a sublayer: routers, dense and expert projections, and norms."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from sut_kernels.spec import ROUTER_EPSILON, Attention, FeedForward, Stack, TopK
from sut_runtime.model.rows import by_rows


class Scorer(nn.Module):
    """The body of a router or a halting gate: an optional hidden layer, then float32 scores."""

    def __init__(
        self, width: int, hidden: int, outputs: int, activation: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, hidden) if hidden else None
        self.scores = nn.Linear(hidden or width, outputs, bias=False)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        if self.hidden is not None:
            x = by_rows(self.activation, by_rows(self.hidden, x))
        with torch.autocast(x.device.type, enabled=False):
            return functional.linear(x.to(self.scores.weight.dtype), self.scores.weight)


@dataclass(frozen=True)
class Routing:
    """The router's choices. A *pair* is a token and one of its experts; pairs sort by expert."""

    log_probs: Tensor  # [tokens, experts]
    pairs: Tensor  # [tokens * top_k] token * top_k + choice
    tokens: Tensor  # [tokens * top_k]
    weights: Tensor  # [tokens * top_k, 1]
    pairs_per_expert: list[int]

    def gather(self, x: Tensor) -> Tensor:
        """Repeats each token for each of its experts: [tokens, width] to [pairs, width]."""
        return x.index_select(0, self.tokens)

    def combine(self, outputs: Tensor) -> Tensor:
        """Sums each token's pairs by their router weights: [pairs, width] to [tokens, width]."""
        weighted = outputs * self.weights
        total = weighted.new_zeros(len(self.log_probs), outputs.shape[1])
        return total.index_add_(0, self.tokens, weighted)


class Router(Scorer):
    def __init__(self, width: int, spec: TopK) -> None:
        super().__init__(width, spec.router_width, spec.experts, torch.tanh)
        self.top_k, self.normalised = spec.top_k, spec.normalised

    def route(self, x: Tensor) -> Routing:
        log_probs = self(x).log_softmax(dim=1)
        weights, experts = log_probs.exp().topk(self.top_k, dim=1)
        if self.normalised:
            weights = weights / (weights.sum(dim=1, keepdim=True) + ROUTER_EPSILON)
        pairs = experts.flatten().argsort(stable=True)
        counts = experts.flatten().bincount(minlength=log_probs.shape[1])
        sorted_weights = weights.view(-1, 1).index_select(0, pairs)
        return Routing(log_probs, pairs, pairs // self.top_k, sorted_weights, counts.tolist())


class Experts(nn.Module):
    """One linear map per expert."""

    def __init__(self, experts: int, inputs: int, outputs: int, *, bias: bool) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(experts, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(experts, outputs)) if bias else None

    def forward(self, x: Tensor, routing: Routing) -> Tensor:
        """Maps each pair with its expert: [pairs, inputs] to [pairs, outputs]."""
        groups = torch.split(x, routing.pairs_per_expert)
        biases = [None] * len(groups) if self.bias is None else self.bias.unbind()
        experts = zip(groups, self.weight.unbind(), biases, strict=True)
        return torch.cat([by_rows(functional.linear, group, w.T, b) for group, w, b in experts])


class Dense(nn.Linear):
    """One linear map for all tokens. It takes the same arguments as `Experts`."""

    def forward(self, x: Tensor, routing: Routing | None = None) -> Tensor:
        return by_rows(functional.linear, x, self.weight, self.bias)


def make_norm(stack: Stack) -> nn.Module:
    kind = {"layer": nn.LayerNorm, "rms": nn.RMSNorm}[stack.block.norm.kind]
    norm: nn.Module = kind(stack.width, eps=stack.block.norm.epsilon)
    return norm


def make_output_norm(stack: Stack) -> nn.Module:
    return make_norm(stack) if stack.block.norm.placement == "sandwich" else nn.Identity()


def make_router(stack: Stack, part: Attention | FeedForward) -> Router | None:
    return None if part.routing is None else Router(stack.width, part.routing)


def make_projection(part: Attention | FeedForward, inputs: int, outputs: int) -> Experts | Dense:
    if part.routing is None:
        return Dense(inputs, outputs, bias=part.bias)
    return Experts(part.routing.experts, inputs, outputs, bias=part.bias)


def route(router: Router | None, x: Tensor) -> Routing:
    """Routes the tokens. A dense sublayer has no router, and acts as one expert of weight 1."""
    if router is not None:
        return router.route(x)
    tokens, ones = torch.arange(len(x), device=x.device), x.new_ones(len(x), 1)
    return Routing(ones.log(), tokens, tokens, ones, [len(x)])
