"""CUDA graphs of the tick, for a ladder of batch sizes.

A tick is up to thirty small launches for each layer, which cost more in Python than on the GPU.
They depend on nothing but the row bound, so they are recorded once for each size in the ladder
(a *rung*) and then replayed.
"""

import bisect
import functools
from collections.abc import Callable

import torch
from torch import Tensor

from sut_kernels.interface import Backend
from sut_kernels.spec import StackName
from sut_kernels.state import State

Launch = Callable[[], None]
Recorder = Callable[[Launch], Launch]

_LOWEST_RUNG = 4


def ladder(capacity: int) -> list[int]:
    """Powers of two, then the capacity."""
    powers = (1 << n for n in range(capacity.bit_length()))
    return [size for size in powers if _LOWEST_RUNG <= size < capacity] + [capacity]


def record_cuda_graph(launch: Launch, device: torch.device) -> Launch:
    with torch.cuda.device(device):
        launch()  # compiles, which a recording may not
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(device)):
            launch()
    return graph.replay


class GraphedBackend:
    """Rounds `rows` up to a rung, so the caller must keep every row past its bound free.

    Build it while all rows are free: recording runs each call, which then changes nothing.
    """

    def __init__(self, inner: Backend, state: State, record: Recorder) -> None:
        self.inner = inner
        self._calls: dict[str, tuple[list[int], list[Launch]]] = {}
        for name, stack in state.stacks.items():
            rungs = ladder(len(stack.rows.status))
            self._calls[name] = (
                rungs,
                [record(functools.partial(inner.tick, name, n)) for n in rungs],
            )
        rungs = self._calls["decoder"][0]
        self._calls["emit"] = rungs, [record(functools.partial(inner.emit, n)) for n in rungs]

    def tick(self, stack: StackName, rows: int) -> None:
        self._replay(stack, rows)

    def emit(self, rows: int) -> None:
        self._replay("emit", rows)

    def project_source(self, rows: Tensor, entries: Tensor) -> None:
        self.inner.project_source(rows, entries)

    def log_probs(self, rows: Tensor) -> Tensor:
        return self.inner.log_probs(rows)

    def likeliest(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        return self.inner.likeliest(rows, count)

    def _replay(self, call: str, rows: int) -> None:
        rungs, replays = self._calls[call]
        replays[bisect.bisect_left(rungs, rows)]()
