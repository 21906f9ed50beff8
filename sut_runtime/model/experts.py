"""Routers and mixtures of experts, over packed tokens."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from sut_kernels.shapes import ROUTER_EPSILON, StackShape
from sut_runtime.model.rows import by_rows


class Scorer(nn.Module):
    """Float32 scores from an optional hidden layer: the body of a router or of a halting gate."""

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
    """Where each token goes. A pair is one (token, choice); pairs are held sorted by expert."""

    log_probs: Tensor  # [tokens, experts]
    pairs: Tensor  # [tokens * top_k] token * top_k + choice
    tokens: Tensor  # [tokens * top_k]
    weights: Tensor  # [tokens * top_k, 1]
    pairs_per_expert: list[int]

    def gather(self, x: Tensor) -> Tensor:
        """[tokens, width] to [pairs, width]."""
        return x.index_select(0, self.tokens)

    def combine(self, outputs: Tensor) -> Tensor:
        """[pairs, width] to each token's weighted sum, [tokens, width]."""
        weighted = outputs * self.weights
        total = weighted.new_zeros(len(self.log_probs), outputs.shape[1])
        return total.index_add_(0, self.tokens, weighted)


class Router(Scorer):
    def __init__(self, shape: StackShape, experts: int, top_k: int) -> None:
        super().__init__(shape.width, shape.router_width, experts, torch.tanh)
        self.top_k = top_k

    def route(self, x: Tensor) -> Routing:
        log_probs = self(x).log_softmax(dim=1)
        chosen, experts = log_probs.exp().topk(self.top_k, dim=1)
        weights = chosen / (chosen.sum(dim=1, keepdim=True) + ROUTER_EPSILON)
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
        """[pairs, inputs] to [pairs, outputs]."""
        groups = torch.split(x, routing.pairs_per_expert)
        biases = [None] * len(groups) if self.bias is None else self.bias.unbind()
        experts = zip(groups, self.weight.unbind(), biases, strict=True)
        return torch.cat([by_rows(functional.linear, group, w.T, b) for group, w, b in experts])


class FeedForward(nn.Module):
    def __init__(self, shape: StackShape, activation: str) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(shape.width)
        self.router = Router(shape, shape.ff_experts, shape.ff_top_k)
        self.up = Experts(shape.ff_experts, shape.width, shape.ff_width, bias=True)
        self.down = Experts(shape.ff_experts, shape.ff_width, shape.width, bias=True)
        self.activation = {"gelu": nn.GELU, "relu": nn.ReLU}[activation]()

    def forward(self, x: Tensor, routing: Routing) -> Tensor:
        hidden = by_rows(self.activation, self.up(routing.gather(x), routing))
        return routing.combine(self.down(hidden, routing))
