"""CUDA graphs of the tick, for a ladder of batch sizes.

A tick is up to twenty small launches for each layer, which cost more in Python than on the GPU.
They depend on nothing but the row bound, so they are recorded once for each rung of the ladder and
then replayed.
"""

import bisect
import functools
import gc
from collections.abc import Callable

import torch

from sut_kernels.interface import Backend
from sut_kernels.ladder import ladder
from sut_kernels.spec import StackName
from sut_kernels.state import State

Launch = Callable[[], None]
Recorder = Callable[[Launch], Launch]


def record_cuda_graph(launch: Launch, device: torch.device) -> Launch:
    with torch.cuda.device(device):
        launch()  # compile first, since that is not allowed while recording
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # freeing some other graph would end the recording
        try:
            # Another thread may be serving another model.
            with torch.cuda.graph(
                graph, stream=torch.cuda.Stream(device), capture_error_mode="thread_local"
            ):
                launch()
        finally:
            if collecting:
                gc.enable()
    return graph.replay


def warm_up(launch: Launch) -> Launch:
    """Runs `launch` once without recording, so kernels compile now and not during a request."""
    launch()
    return launch


class GraphedBackend:
    """Rounds `rows` up to a rung, so the caller must have no work in any row past its bound.

    Build it while all rows are free: recording runs each call, which then changes nothing.
    """

    def __init__(self, inner: Backend, state: State, record: Recorder) -> None:
        def record_rungs(stack: StackName, call: Callable[[int], None]) -> Callable[[int], None]:
            rungs = ladder(len(state.stacks[stack].rows.status))
            replays = [record(functools.partial(call, rung)) for rung in rungs]
            return lambda rows: replays[bisect.bisect_left(rungs, rows)]()

        self.inner = inner
        self._ticks = {s: record_rungs(s, functools.partial(inner.tick, s)) for s in state.stacks}
        self._emit = record_rungs("decoder", inner.emit)
        if "encoder" in state.stacks:
            self._project_source = record_rungs("encoder", inner.project_source)

    def tick(self, stack: StackName, rows: int) -> None:
        self._ticks[stack](rows)

    def emit(self, rows: int) -> None:
        self._emit(rows)

    def project_source(self, rows: int) -> None:
        self._project_source(rows)
