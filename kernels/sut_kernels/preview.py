"""The *preview*: a cheap estimate of every logit, which picks the few tokens worth scoring.

It is made from the output embedding alone, with no data:

1. The embedding is whitened, and a row is given the inverse change, so that logits stay as they
   were. An estimate's error is then a fixed share of the spread of the logits, for any model.
2. The principal directions, which carry much of that spread, are multiplied out in 8 bits.
3. Of the rest, a token keeps only the signs of its weights, and their mean size. A row's sum over
   four signs has 16 possible values, so it is looked up in a table instead of being multiplied.

The tokens with the best estimates are the *shortlist*. They are scored exactly, and only they can
be chosen. The other estimates give the small share of the probability that lies outside it.

This module has the sizes, which need no torch. `token_table` makes the weights.
"""

from sut_kernels.spec import ModelSpec

PRINCIPAL_DIRECTIONS = 32
_LEAST_VOCABULARY = 16384  # With fewer tokens, or narrower ones, the whole product is cheap enough.
_WIDTHS = range(256, 8192 + 1)  # A wider row's table entries could overflow their 16-bit sum.


def has_preview(spec: ModelSpec) -> bool:
    """Whether the native backend previews this model's vocabulary, unless it runs in float32."""
    return spec.decoder.vocab_size >= _LEAST_VOCABULARY and spec.decoder.width in _WIDTHS


def shortlist_length(spec: ModelSpec) -> int:
    """A language model's is longer, since it spreads its probability wider than a translator."""
    return spec.decoder.vocab_size // (64 if spec.encoder is None else 128)


def vocabulary_macs(spec: ModelSpec, shortlists: int) -> int:
    """Count the MACs of one token's logits. With no shortlist, that is the whole product.

    Adding an entry of a table counts as one MAC.
    """
    size, width = spec.decoder.vocab_size, spec.decoder.width
    if not (shortlists and has_preview(spec)):
        return size * width
    basis = width * (width + PRINCIPAL_DIRECTIONS)
    estimates = size * (PRINCIPAL_DIRECTIONS + width // 4)
    return basis + 16 * width + estimates + shortlists * shortlist_length(spec) * width
