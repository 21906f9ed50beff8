"""Chooses the format of each matrix on the native backend. kernels/native/formats.h has them."""

from sut_kernels.spec import ModelSpec

# for each weight
BITS = {"FLOAT32": 32, "INT8": 8, "SPARSE_INT8": 8, "W8A16": 8, "INT4": 4.25, "INT4_TWICE": 8.5}


def matrix_format(spec: ModelSpec, dtype: str, name: str) -> str:
    """`name` is that of the matrix's weight, without its last part."""
    if dtype == "float32" or name.endswith(".scores"):  # Routers and gates make close choices.
        return "FLOAT32"
    if name.startswith("preview."):
        return "W8A16" if name == "preview.basis" else "INT8"
    if dtype == "int8" or not name.startswith("decoder."):
        return "W8A16" if spec.w8a16 else "SPARSE_INT8" if _follows_relu(spec, name) else "INT8"
    return "INT4_TWICE" if _suffers_in_four_bits(spec, name) else "INT4"


def _follows_relu(spec: ModelSpec, name: str) -> bool:
    """Then the matrix's inputs are mostly zeros, and none is negative."""
    for role, stack in spec.stacks.items():
        if name.startswith(f"{role}.") and name.endswith(".feed_forward.down"):
            part = stack.block.feed_forward
            return part.activation == "relu" and not part.gated
    return False


def _suffers_in_four_bits(spec: ModelSpec, name: str) -> bool:
    """Keys and values lose the most for their size, and those of the early layers most of all."""
    decoder = spec.decoder
    match name.split("."):
        case [*_, "hidden"]:  # of a router or a gate
            return True
        case [_, "layers", layer, _, "key_value"]:
            are_small = decoder.block.self_attention.group > 1  # Several heads share them.
            return are_small or 2 * int(layer) < decoder.layers
        case [_, "layers", layer, "feed_forward", _]:  # See `sink` for a mixture's last experts.
            is_last = int(layer) == decoder.layers - 1
            return is_last and decoder.layers > 1 and bool(decoder.block.feed_forward.routing)
    return False
