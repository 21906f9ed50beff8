"""The shapes of the product's tiles. A fixed table: tuning at run time would stall requests."""

from typing import NamedTuple

import triton


class Tile(NamedTuple):
    items: int
    input_bytes: int  # of one row, per pass: 64 float16 values, or 32 float32
    outputs: int
    warps: int
    stages: int

    def programs(self, items: int, outputs: int) -> int:
        return int(triton.cdiv(items, self.items) * triton.cdiv(outputs, self.outputs))

    def with_outputs(self, outputs: int) -> "Tile":
        """Changes its width. A wider tile takes shorter passes, to fit in shared memory."""
        input_bytes = self.input_bytes
        while self.stages * (self.items + outputs) * input_bytes > _SHARED_BYTES:
            input_bytes //= 2
        return self._replace(outputs=outputs, input_bytes=input_bytes)


# From few rows per matrix to many. With few, the product only streams weights, so narrow tiles put
# more programs to work. With many, it is bound by arithmetic.
TILES = (
    Tile(items=16, input_bytes=256, outputs=32, warps=4, stages=4),
    Tile(items=32, input_bytes=128, outputs=64, warps=4, stages=4),
    Tile(items=64, input_bytes=128, outputs=128, warps=8, stages=3),
    Tile(items=128, input_bytes=128, outputs=128, warps=8, stages=3),
)
SPLIT_ITEMS = 1024  # A split product has at most this many rows times parts.
_SHARED_BYTES = 96 * 1024
_FULL_PROGRAMS = 128  # about one for each multiprocessor of a large GPU
_MAX_PARTS, _LEAST_PART_BYTES = 8, 512


def choose_tile(items: int, experts: int, outputs: int) -> Tile:
    """A dense product takes a larger tile whenever its rows fill it and the GPU stays busy.

    Each tile of rows reads all of the weights again, so fewer tiles read less.
    """
    least = (items / experts > 32) + (items / experts > 256)
    for tile in reversed(TILES[least + 1 :] if experts == 1 else ()):
        if 2 * items > tile.items and tile.programs(items, outputs) >= _FULL_PROGRAMS:
            return tile
    return TILES[least]


def choose_split(items: int, input_bytes: int, outputs: int) -> tuple[Tile, int]:
    """Gives a dense product's tile, and the number of parts into which to split its inputs.

    With few rows and few outputs there are too few tiles to draw the memory's whole bandwidth.
    """
    most = min(_MAX_PARTS, input_bytes // _LEAST_PART_BYTES, SPLIT_ITEMS // items)
    tile, parts = choose_tile(items, 1, outputs * max(most, 1)), 1
    while 2 * parts <= most and parts * tile.programs(items, outputs) < 2 * _FULL_PROGRAMS:
        parts *= 2
    return tile, parts
