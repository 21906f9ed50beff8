"""The training loss: cross-entropy, and the terms that shape routing and halting.

`drawn_share` of the sentences run at a threshold drawn from [0, 1), as they will be served, and
`zero_share` of those draws are exactly 0. The other sentences run every step, and the terms that
need a token's whole path are taken over them.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sut_runtime.model.reference import ReferenceModel
from sut_runtime.model.stack import StackOutput
from sut_runtime.training.batches import Batch
from sut_runtime.training.recipe import LossRecipe
from sut_runtime.training.validation import Validation

_SOFTNESS = 1.5  # in log-odds of the threshold
_MAX_STEP_PRICE = 1.0  # in nats. Without a cap, the rare thresholds near 0 would swamp the gradient


def batch_loss(model: ReferenceModel, batch: Batch, recipe: LossRecipe) -> tuple[Tensor, Tensor]:
    """The loss to minimise and its cross-entropy part, each a mean over target tokens."""
    device = batch.input_ids.device
    drawn = torch.rand(len(batch.input_ids), device=device) < recipe.drawn_share
    draws = (torch.rand(len(drawn), device=device) - recipe.zero_share) / (1 - recipe.zero_share)
    thresholds = torch.where(drawn, draws.clamp(min=0), 1.0)
    softness = _SOFTNESS if recipe.step_price else 0.0
    output = model(batch.source_ids, batch.input_ids, thresholds, softness=softness)
    logits = model.logits(output.decoder.states)
    token_losses, _ = smoothed_cross_entropy(logits, batch.target_ids, recipe.label_smoothing)
    loss = cross_entropy = token_losses.mean()
    for stack in filter(None, (output.encoder, output.decoder)):
        loss = loss + recipe.routing_weight * _routing_loss(stack)
        complete = (~drawn)[:, None].expand_as(stack.mask)[stack.mask]
        if stack.records[0].halt_logit is None:
            continue
        if recipe.step_price:
            loss = loss + _price_of_steps(stack, thresholds, recipe.step_price) / len(logits)
        decodes = stack is output.decoder
        if decodes and (recipe.exit_weight or recipe.oracle_weight) and complete.any():
            loss = loss + _exit_losses(model, stack, complete, batch.target_ids, recipe)
        if decodes and recipe.oracle_weight:
            continue
        if recipe.depth_weight and complete.any():
            remaining = _along_path(stack, complete, "log_remaining").exp()
            depth = 1 + remaining.sum(dim=0).mean()
            loss = loss + recipe.depth_weight * (depth - recipe.depth_target) ** 2
        if recipe.prior_weight:
            halt_logits = torch.cat(
                [r.halt_logit for r in stack.records if r.halt_logit is not None]
            )
            prior = torch.full_like(halt_logits, recipe.prior_halt)
            divergence = functional.binary_cross_entropy_with_logits(halt_logits, prior)
            loss = loss + recipe.prior_weight * divergence
    return loss, cross_entropy.detach()


def dev_loss(result: Validation, recipe: LossRecipe) -> float:
    """Scores weights on the dev set. Steps are priced, or saving them would only look like loss."""
    if not recipe.step_price:
        return result.loss
    price = _step_prices(torch.tensor(result.threshold), recipe.step_price).item()
    return result.loss + price * sum(steps - 1 for steps in result.steps)


def smoothed_cross_entropy(
    logits: Tensor, targets: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Each token's loss, and (without gradient) the log-likelihood of its target."""
    apply: Any = _SmoothedCrossEntropy.apply
    loss, likelihood = apply(logits.float(), targets, smoothing)
    return loss, likelihood


class _SmoothedCrossEntropy(torch.autograd.Function):
    """Equals torch's loss, but exponentiates the logits, a batch's largest tensor, only once."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, smoothing: float) -> Any:
        probs = logits.softmax(dim=1)
        log_total = logits.amax(dim=1) - probs.amax(dim=1).log()
        likelihood = logits.gather(1, targets[:, None])[:, 0] - log_total
        loss = -(1 - smoothing) * likelihood - smoothing * (logits.mean(dim=1) - log_total)
        gradient = probs.sub_(smoothing / probs.shape[1])
        gradient[torch.arange(len(targets), device=targets.device), targets] -= 1 - smoothing
        ctx.save_for_backward(gradient)
        ctx.mark_non_differentiable(likelihood)
        return loss, likelihood

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> Any:
        return ctx.saved_tensors[0] * upstream[:, None], None, None


def _routing_loss(stack: StackOutput) -> Tensor:
    """Negative mutual information of token and expert: it makes routing confident and balanced."""
    terms = []
    for steps in zip(*(record.router_log_probs for record in stack.records), strict=True):
        log_probs = torch.cat(steps)
        probs = log_probs.exp()
        mean = probs.mean(dim=0)
        terms.append((mean * (mean + 1e-9).log()).sum() - (probs * log_probs).sum(dim=1).mean())
    return torch.stack(terms).sum()


def _price_of_steps(stack: StackOutput, thresholds: Tensor, step_price: float) -> Tensor:
    """Returns the cost of the steps after the first, in nats: `step_price` each at threshold 0.5.

    The threshold is soft, so the cross-entropy tells the gate what a step gains, also through the
    tokens that attend to this one. The gate learns to go on where that is more than the price. The
    price falls with the threshold's odds, and is the same on both stacks.
    """
    prices = _step_prices(thresholds, step_price)[:, None].expand_as(stack.mask)[stack.mask]
    paid = [prices[r.tokens] * r.onward for r in stack.records if r.onward is not None]
    return torch.cat(paid).sum()


def _step_prices(thresholds: Tensor, step_price: float) -> Tensor:
    return (step_price * (1 - thresholds) / thresholds).clamp(max=_MAX_STEP_PRICE)


def _along_path(stack: StackOutput, complete: Tensor, field: str) -> Tensor:
    """Stacks a record's field over all steps but the last: [steps - 1, complete tokens, ...]."""
    return torch.stack([getattr(r, field)[complete[r.tokens]] for r in stack.records[:-1]])


def _exit_losses(
    model: ReferenceModel, stack: StackOutput, complete: Tensor, targets: Tensor, recipe: LossRecipe
) -> Tensor:
    """Cross-entropy at every early exit, and the gate's loss against an oracle.

    The oracle stops where the reference is likeliest, after paying `oracle_price` a step
    (Elbayad et al., Depth-Adaptive Transformer). It scores each step's own state. Mixtures would
    not do: once the gate is sure, all later ones are alike, and the oracle only confirms it.
    """
    last = stack.records[-1]
    exits = torch.cat(
        [_along_path(stack, complete, "state"), last.state[complete[last.tokens]][None]]
    )
    steps = len(exits)
    with torch.set_grad_enabled(recipe.exit_weight > 0):
        logits = model.logits(model.decoder.final_norm(exits.flatten(0, 1)))
        losses, likelihood = smoothed_cross_entropy(
            logits, targets[complete].repeat(steps), recipe.label_smoothing
        )
    step = torch.arange(steps, device=targets.device)[:, None]
    best = (likelihood.view(steps, -1) - recipe.oracle_price * step).argmax(dim=0)
    gate_loss = functional.binary_cross_entropy_with_logits(
        _along_path(stack, complete, "halt_logit"),
        (step[:-1] == best).float(),
        weight=(step[:-1] <= best).float(),
        reduction="sum",
    )
    return recipe.exit_weight * losses.mean() + recipe.oracle_weight * gate_loss / len(best)
