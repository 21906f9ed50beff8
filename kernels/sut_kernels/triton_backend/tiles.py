"""The shapes of the product's tiles. A fixed table: tuning at run time would stall requests."""

from typing import NamedTuple


class Tile(NamedTuple):
    items: int
    input_bytes: int  # of one row, per pass: 64 float16 values, or 32 float32
    outputs: int
    warps: int
    stages: int


# By the most rows per matrix that each serves. With few rows the product only streams weights, so
# narrow tiles put more programs to work; with many it is bound by arithmetic.
_TILES = (
    (32, Tile(items=16, input_bytes=256, outputs=32, warps=4, stages=4)),
    (256, Tile(items=32, input_bytes=128, outputs=64, warps=4, stages=4)),
    (float("inf"), Tile(items=64, input_bytes=128, outputs=128, warps=4, stages=3)),
)
SMALLEST_TILE = _TILES[0][1]


def choose_tile(rows_per_matrix: float) -> Tile:
    return next(tile for most, tile in _TILES if rows_per_matrix <= most)
