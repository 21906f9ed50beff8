"""The multiply-accumulates that a token costs, from the steps that it ran. See docs/model.md."""

from collections.abc import Iterable

from sut_kernels.shapes import ModelShape, StackShape


class MacCounter:
    """Counts for one sequence, which fixes the source's length and the cap on steps."""

    def __init__(self, shape: ModelShape, source_length: int, max_steps: int | None) -> None:
        self._shape, self._source_length, self._max_steps = shape, source_length, max_steps

    def source(self, steps: Iterable[int]) -> int:
        """Source tokens, with their cross-attention keys and values."""
        stack = self._shape.encoder
        assert stack is not None
        cross_keys = 2 * stack.width * self._shape.decoder.attention_width
        tokens = ((self._source_length, n) for n in steps)
        return self._stack(stack, tokens, per_step=0, per_token=cross_keys)

    def decoder(self, positions: Iterable[tuple[int, int]], *, logits: bool) -> int:
        """Decoder positions, as (index from 0, steps)."""
        stack = self._shape.decoder
        cross = 0
        if self._shape.encoder is not None:
            scores = 2 * self._source_length * stack.attention_width * stack.attention_top_k
            cross = _attention_projections(stack) + scores
        vocabulary = stack.width * stack.vocab_size if logits else 0
        tokens = ((position + 1, n) for position, n in positions)
        return self._stack(stack, tokens, per_step=cross, per_token=vocabulary)

    def _stack(
        self, stack: StackShape, tokens: Iterable[tuple[int, int]], per_step: int, per_token: int
    ) -> int:
        """`tokens` are (keys seen, steps)."""
        limit = stack.step_limit(self._max_steps)
        feed_forward = (
            _router(stack, stack.ff_experts) + stack.ff_top_k * 2 * stack.width * stack.ff_width
        )
        per_step += _attention_projections(stack) + feed_forward
        per_key = 3 * stack.attention_width * stack.attention_top_k
        own_keys = 2 * stack.width * stack.attention_width
        gate = (stack.width + 2) * stack.gate_width
        return sum(
            n * (per_step + keys * per_key)
            + min(n + 1, limit) * own_keys
            + min(n, limit - 1) * gate
            + per_token
            for keys, n in tokens
        )


def _router(stack: StackShape, experts: int) -> int:
    if stack.router_width == 0:
        return stack.width * experts
    return (stack.width + experts) * stack.router_width


def _attention_projections(stack: StackShape) -> int:
    experts = stack.attention_top_k * 2 * stack.width * stack.attention_width
    return _router(stack, stack.attention_experts) + experts
