"""Compares an engine's log-probabilities with those of the reference model in float32.

How far rounding moves them depends on the weights, so no fixed tolerance would suit every model.
The reference also runs in half precision, and what that changes is the *noise*. A token *agrees*
if its error is at most a few times the noise, and it ran as many steps as in the reference.
"""

import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from sut_kernels.spec import ModelSpec
from sut_runtime.engine.messages import Output, Sequence
from sut_runtime.errors import KernelError
from sut_runtime.model.reference import ReferenceModel

_HIGH_NOISE = 0.97  # No token's noise is taken to be less than this quantile of all of theirs.
_LEAST_TOLERANCE, _NOISE_OF_OVERFLOW = 0.002, 0.1  # in nats
# Every token of a dense model must agree, so its margin over the noise is wide. In other models
# rounding can tip a near-tie in a router or gate, and a share of each case's tokens may disagree.
_DENSE_MARGIN, _ROUTED_MARGIN, _MOST_TIPPED = 4, 2, 1 / 6

_Outputs = list[tuple[Sequence, list[int]]]


def is_dense(spec: ModelSpec) -> bool:
    """Whether it has no router and no gate."""
    return not spec.halts and not any(stack.block.routers for stack in spec.stacks.values())


class _Measured(NamedTuple):
    where: str
    errors: Tensor  # [outputs, tokens] in nats; infinite where the steps differ
    noise: Tensor  # [outputs, tokens] in nats
    distinct_noise: Tensor  # [distinct outputs * tokens]


class Judge:
    def __init__(self, reference: ReferenceModel, dtype: str) -> None:
        self._reference, self._device = reference, next(reference.parameters()).device
        # In float32 the process may allow TF32 products, which round as float16 does.
        self._half = torch.bfloat16 if dtype == "bfloat16" else torch.float16
        self._cases: list[_Measured] = []
        self._last: tuple[_Outputs, tuple[Tensor, Tensor, Tensor]] | None = None

    @torch.no_grad()
    def measure(self, where: str, made: list[tuple[Sequence, Output]]) -> None:
        """Take in a case's outputs. The reference runs once for all the copies of an output."""
        keys = [(sequence.id, *output.ids) for sequence, output in made]
        places = {key: place for place, key in enumerate(keys)}  # of one copy of each
        numbers = {key: number for number, key in enumerate(places)}
        distinct = [made[place] for place in places.values()]
        exact, rounded, steps = self._expect([(s, output.ids) for s, output in distinct])

        # Each of these is [outputs, tokens, 1 + candidates]: the chosen token, and the likeliest.
        reported = [
            [[chosen, *top] for *chosen, top in zip(o.ids, o.logprobs, o.top, strict=True)]
            for _, o in made
        ]
        ids, found = torch.tensor(reported, dtype=torch.float64, device=self._device).unbind(dim=3)
        copy_of = torch.tensor([numbers[key] for key in keys], device=self._device)
        positions = torch.arange(ids.shape[1], device=self._device)
        at = copy_of[:, None, None], positions[:, None], ids.long()
        by_rank = exact.topk(ids.shape[2] - 1).values[copy_of]  # A likelier one may be missing.
        errors = torch.cat([found - exact[at], found[..., 1:] - by_rank], dim=2).abs().amax(dim=2)
        errors[steps[copy_of] != steps.new_tensor([output.steps for _, output in made])] = torch.inf
        noise = (rounded[at] - exact[at]).abs().amax(dim=2).cpu()
        noise[~noise.isfinite()] = _NOISE_OF_OVERFLOW
        self._cases.append(_Measured(where, errors.cpu(), noise, noise[[*places.values()]].ravel()))

    def require_agreement(self) -> None:
        high_noise = torch.cat([case.distinct_noise for case in self._cases]).quantile(_HIGH_NOISE)
        dense = is_dense(self._reference.spec)
        margin, allowed = (_DENSE_MARGIN, 0) if dense else (_ROUTED_MARGIN, _MOST_TIPPED)
        for where, errors, noise, _ in self._cases:
            agrees = errors <= _LEAST_TOLERANCE + margin * noise.maximum(high_noise)
            if (wrong := int((~agrees).sum())) > allowed * errors.numel():
                raise KernelError(
                    f"{where}, {wrong} of {errors.numel()} tokens differ from the reference model "
                    "by more than rounding explains"
                )

    def _expect(self, outputs: _Outputs) -> tuple[Tensor, Tensor, Tensor]:
        """Give the exact and the rounded log-probabilities, and the steps of the exact run."""
        if self._last is None or self._last[0] != outputs:  # Most rungs make the same outputs.
            exact, steps = self._run(outputs)
            with torch.autocast(self._device.type, self._half), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Mismatch dtype")  # A norm is then not fused.
                self._last = outputs, (exact, self._run(outputs)[0], steps)
        return self._last[1]

    def _run(self, outputs: _Outputs) -> tuple[Tensor, Tensor]:
        """Give the log-probabilities, [outputs, tokens, vocab_size], and the tokens' steps."""
        special, start = self._reference.spec.special_tokens, len(outputs[0][0].prompt_ids)
        inputs = [[special.start, *sequence.prompt_ids, *ids[:-1]] for sequence, ids in outputs]
        longest = max(len(sequence.source_ids) for sequence, _ in outputs)
        padding = [-1 if special.pad is None else special.pad] * longest
        sources = [[*sequence.source_ids, *padding][:longest] for sequence, _ in outputs]
        thresholds = [sequence.threshold for sequence, _ in outputs]
        decoded = self._reference(
            torch.tensor(sources, device=self._device) if longest else None,
            torch.tensor(inputs, device=self._device),
            torch.tensor(thresholds, dtype=torch.float64, device=self._device),
            prompt_length=start,
        ).decoder
        states = decoded.states.unflatten(0, (len(outputs), -1))[:, start:]
        log_probs = self._reference.logits(states.flatten(0, 1)).float().log_softmax(dim=1)
        steps = decoded.steps.view(len(outputs), -1)[:, start:]
        return log_probs.unflatten(0, steps.shape), steps
