"""Chooses how the cache holds its keys and values. This module needs no torch."""

from sut_kernels.spec import Attention, ModelSpec, Rotary, Stack

_VALUE_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "int8": 1}
_BLOCK_VALUES, _BLOCK_BYTES = 32, 36  # those of `Block`, in kernels/native/formats.h


def cache_dtype(spec: ModelSpec, dtype: str) -> str:
    """`dtype` is that of the weights. A cache in "int8" is in blocks, each with its own scale."""
    if dtype not in ("int8", "int4"):
        return dtype
    suits = all(_suits_blocks(stack.block.self_attention) for stack in spec.stacks.values())
    return "int8" if suits and spec.encoder is not None and not spec.w8a16 else "float16"


def entry_length(stack: Stack, cache: str) -> int:
    """Count the elements of one token's keys and values, in a cache of this dtype."""
    values = 2 * stack.block.self_attention.kv_width
    return values // _BLOCK_VALUES * _BLOCK_BYTES if cache == "int8" else values


def entry_bytes(spec: ModelSpec, dtype: str) -> int:
    """Give the size of one entry of the decoder's cache."""
    cache = cache_dtype(spec, dtype)
    return entry_length(spec.decoder, cache) * _VALUE_BYTES[cache]


def _suits_blocks(attention: Attention) -> bool:
    """Dense attention waits for memory. A mixture's queries share each read, and would not gain."""
    is_dense = attention.routing is None and not isinstance(attention.positions, Rotary)
    return is_dense and attention.head_width % _BLOCK_VALUES == 0
