"""The shapes of the product's tiles. A fixed table: tuning at run time would stall requests."""

from typing import NamedTuple


class Tile(NamedTuple):
    items: int
    input_bytes: int  # of one row, per pass: 64 float16 values, or 32 float32
    outputs: int
    warps: int
    stages: int


# From few rows per matrix to many. With few, the product only streams weights, so narrow tiles put
# more programs to work. With many, it is bound by arithmetic.
TILES = (
    Tile(items=16, input_bytes=256, outputs=32, warps=4, stages=4),
    Tile(items=32, input_bytes=128, outputs=64, warps=4, stages=4),
    Tile(items=64, input_bytes=128, outputs=128, warps=8, stages=3),
)


def choose_tile(items: int, experts: int, outputs: int) -> Tile:
    return TILES[(items / experts > 32) + (items / experts > 256)]
