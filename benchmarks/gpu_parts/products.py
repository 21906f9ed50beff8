"""The product kernel alone: its time as tokens halt, and by the shape of its tile."""

import functools
from collections.abc import Iterator
from typing import NamedTuple
from unittest import mock

import torch
from torch import Tensor

from benchmarks.gpu_parts.cases import Mode, Row
from benchmarks.gpu_parts.compiling import META, compile_launches, this_architecture
from benchmarks.gpu_parts.timing import DEVICE, ON_GPU, kernel_us
from sut_kernels.state import Trace
from sut_kernels.triton_backend import tiles
from sut_kernels.triton_backend.product import Matrices
from sut_kernels.triton_backend.routing import Plan, pack_scores
from sut_kernels.triton_backend.selection import Selection
from sut_kernels.triton_backend.tiles import Tile

_TOP_K = 4
_CAPACITY = 16000 if ON_GPU else 32
_ROTATED_BYTES = 128 << 20  # of weights, so that they come from memory and not from the L2 cache


class Shape(NamedTuple):
    experts: int
    inputs: int
    outputs: int


_FULL_EXPERT = Shape(24, 512, 512)  # of the SUT's feed-forward
_EXPERT = _FULL_EXPERT if ON_GPU else Shape(5, 16, 16)
_SWEPT = [_EXPERT, Shape(1, 16, 32)]
_ROWS = [_CAPACITY]
_CANDIDATES = list(tiles.TILES[:1])
if ON_GPU:  # a router's hidden layer; then t5-base's attention, feed-forward and vocabulary
    _SWEPT[1:] = [Shape(1, 512, 512), Shape(1, 768, 768), Shape(1, 768, 3072), Shape(1, 3072, 768)]
    _SWEPT += [Shape(1, 768, 32128)]
    _ROWS = [4, 32, 128, 512, 2048, _CAPACITY]
    _CANDIDATES = [
        Tile(items, input_bytes, outputs, warps, stages)
        for items, outputs, input_bytes, warps, stages in [
            *((16, 16, 512, 2, 6), (16, 16, 1024, 2, 3), (16, 32, 256, 4, 4), (16, 32, 512, 4, 4)),
            *((16, 64, 256, 4, 4), (32, 32, 256, 4, 6), (32, 32, 512, 4, 3), (32, 64, 128, 4, 4)),
            *((32, 64, 256, 4, 4), (64, 16, 256, 4, 4), (64, 32, 256, 4, 4), (64, 64, 128, 4, 6)),
            *((64, 64, 256, 4, 3), (64, 128, 128, 4, 3), (64, 128, 128, 4, 4)),
            *((128, 64, 128, 4, 4), (128, 128, 128, 4, 3), (128, 128, 128, 8, 3)),
            (128, 256, 64, 8, 4),
        ]
    ]
    _CANDIDATES = list(dict.fromkeys([*tiles.TILES, *_CANDIDATES]))


class _Product:
    """`rows` of which `halted` are not live. As in a tick, the host knows only `rows`."""

    def __init__(self, shape: Shape, rows: int, halted: float, device: torch.device) -> None:
        experts, inputs, outputs = shape
        half = functools.partial(torch.randn, dtype=torch.float16, device=device)
        self.x, weight = half(rows, inputs), half(experts, outputs, inputs) * inputs**-0.5
        copies = min(max(_ROTATED_BYTES // weight.nbytes, 8), 64) if ON_GPU else 1
        self.matrices = [Matrices(weight.clone()) for _ in range(copies)]
        count = round(rows * (1 - halted))
        listed = torch.randperm(rows)[:count].sort().values.to(device, torch.int32)
        self.work: Plan | Selection = Selection(listed, listed.new_full((1,), count), rows)
        self.live, self.top_k = self.work, 1 if experts == 1 else _TOP_K
        if experts > 1:
            self.work = Plan(_CAPACITY, _TOP_K, listed.new_zeros(experts))
            scores = pack_scores(torch.randn(experts, inputs, device=device) * inputs**-0.5)
            off, assignments = listed.new_zeros(1), listed.new_zeros(experts).long()
            trace = Trace(off, off, off.view(1, 1, 1, 1))
            self.work.route(self.x, scores, self.live, assignments, trace, off, 0)
        self.out = self.x.new_empty(rows * self.top_k, outputs)

    def launch(self, copy: int = 0) -> None:
        self.matrices[copy].expand(self.x, self.work, self.out)

    def groups(self) -> list[Tensor]:
        if isinstance(self.work, Selection):
            return [self.work.rows.long()]
        sizes = self.work.sizes.tolist()
        return [self.work.buckets[expert, :size].long() for expert, size in enumerate(sizes)]

    def with_torch(self, groups: list[Tensor], out: Tensor) -> None:
        for items, weight in zip(groups, self.matrices[0].weight, strict=True):
            out[items] = self.x[items // self.top_k] @ weight.T

    def measure(self) -> Row:
        """Times it, and checks that it writes what torch does and nothing else."""
        expected = self.out.fill_(torch.nan).clone()
        self.with_torch(self.groups(), expected)
        us = kernel_us([functools.partial(self.launch, n) for n in range(len(self.matrices))])
        close = self.out.isclose(expected, atol=2e-2, rtol=2e-2, equal_nan=True)
        return {"us": us, "accurate": bool(close.all())}


def one_kernel(mode: Mode) -> Iterator[Row]:
    """Runs one small product, which shows whether Triton and CUDA graphs work at all."""
    product = _Product(_EXPERT if mode == "tiny" else _FULL_EXPERT, 16, 0.25, DEVICE)
    yield {"measure": "kernel"} | product.measure()


def experts(mode: Mode) -> Iterator[Row]:
    """Times it as rows halt, beside a loop over the experts in torch that is given their rows."""
    for halted in (0.0, 0.25, 0.5, 0.75):
        product = _Product(_EXPERT, _CAPACITY, halted, DEVICE)
        groups = product.groups()
        row = {"measure": "experts", "halted": halted, "pairs": sum(map(len, groups))}
        row |= product.measure()
        loop = functools.partial(product.with_torch, groups, product.out)
        yield row | {"torch_us": kernel_us([loop])}


def launch_experts() -> None:
    """This is for compiling. It avoids the meta device, whose first use takes seconds."""
    _Product(_EXPERT, _CAPACITY, 0, torch.device("cpu")).launch()


def sweep(mode: Mode) -> Iterator[Row]:
    """A tile is written items x outputs x bytes of input / warps / stages."""
    if ON_GPU:
        compile_launches(_launch_every_tile, this_architecture(), inspect=False)
    for shape in _SWEPT:
        for rows in _ROWS if shape.outputs < 10000 else _ROWS[:4]:
            product, results = _Product(shape, rows, 0, DEVICE), {}
            chosen = tiles.choose_tile(rows * product.top_k, shape.experts, shape.outputs)
            for tile in dict.fromkeys([chosen, *_CANDIDATES]):
                with mock.patch.object(tiles, "choose_tile", return_value=tile):
                    results["{0}x{2}x{1}/{3}/{4}".format(*tile)] = product.measure()
            times = {name: round(result["us"], 2) for name, result in results.items()}
            first, best = next(iter(times)), min(times, key=times.__getitem__)
            wrong = [name for name, result in results.items() if not result["accurate"]]
            yield {
                "measure": "tiles",
                "shape": "x".join(map(str, shape)),
                "rows": rows,
                "chosen": first,
                "us": times[first],
                "best": best,
                "best_us": times[best],
                "accurate": not wrong,
                "details": {"us": times, "wrong": wrong},
            }


def _launch_every_tile() -> None:
    for shape in _SWEPT:
        product = _Product(shape, 16, 0, META)
        for tile in _CANDIDATES:
            with mock.patch.object(tiles, "choose_tile", return_value=tile):
                product.launch()
