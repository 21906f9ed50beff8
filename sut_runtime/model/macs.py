"""The multiply-accumulates that a token costs, from the steps that it ran. See docs/model.md."""

from collections.abc import Iterable

from sut_kernels.shapes import ModelShape, SideShape


class MacCounter:
    """Counts for one sequence, which fixes the source's length and the cap on steps."""

    def __init__(self, shape: ModelShape, source_length: int, max_steps: int | None) -> None:
        self._shape, self._source_length, self._max_steps = shape, source_length, max_steps

    def source(self, steps: Iterable[int]) -> int:
        """Source tokens, with their cross-attention keys and values."""
        side = self._shape.encoder
        assert side is not None
        cross_keys = 2 * side.width * self._shape.decoder.attention_width
        tokens = ((self._source_length, n) for n in steps)
        return self._side(side, tokens, per_step=0, per_token=cross_keys)

    def decoder(self, positions: Iterable[tuple[int, int]], *, logits: bool) -> int:
        """Decoder positions, as (index from 0, steps)."""
        side = self._shape.decoder
        cross = 0
        if self._shape.encoder is not None:
            scores = 2 * self._source_length * side.attention_width * side.attention_top_k
            cross = _attention_projections(side) + scores
        vocabulary = side.width * side.vocab_size if logits else 0
        tokens = ((position + 1, n) for position, n in positions)
        return self._side(side, tokens, per_step=cross, per_token=vocabulary)

    def _side(
        self, side: SideShape, tokens: Iterable[tuple[int, int]], per_step: int, per_token: int
    ) -> int:
        """`tokens` are (keys seen, steps)."""
        limit = side.step_limit(self._max_steps)
        feed_forward = (
            _router(side, side.ff_experts) + side.ff_top_k * 2 * side.width * side.ff_width
        )
        per_step += _attention_projections(side) + feed_forward
        per_key = 3 * side.attention_width * side.attention_top_k
        own_keys = 2 * side.width * side.attention_width
        gate = (side.width + 2) * side.gate_width
        return sum(
            n * (per_step + keys * per_key)
            + min(n + 1, limit) * own_keys
            + min(n, limit - 1) * gate
            + per_token
            for keys, n in tokens
        )


def _router(side: SideShape, experts: int) -> int:
    if side.router_width == 0:
        return side.width * experts
    return (side.width + experts) * side.router_width


def _attention_projections(side: SideShape) -> int:
    experts = side.attention_top_k * 2 * side.width * side.attention_width
    return _router(side, side.attention_experts) + experts
