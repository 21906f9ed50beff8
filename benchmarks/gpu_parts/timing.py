"""Timing work on a GPU. On a CPU the same calls run once, and their times mean nothing."""

import statistics
import time
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

import torch

from sut_kernels.triton_backend.graphs import record_cuda_graph

Value = TypeVar("Value")

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if ON_GPU else "cpu")


def timed(work: Callable[[], Value], budget_s: float = 2.0) -> tuple[float, Value]:
    """Gives the median ms by the host's clock, and the last result, which must be on the host.

    After one run to warm up, the work runs seven times, or until it has used up `budget_s`.
    """
    if ON_GPU:
        work()
    times: list[float] = []
    while not times or (ON_GPU and len(times) < 7 and sum(times) < budget_s):
        if ON_GPU:
            torch.cuda.synchronize()
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times), result


def kernel_us(launches: list[Callable[[], None]]) -> float:
    """For one of these, when they are replayed from a graph, one after another."""

    def all_of_them() -> None:
        for launch in launches:
            launch()

    if not ON_GPU:
        return 1000 * timed(launches[0])[0]
    replay, times = record_cuda_graph(all_of_them, DEVICE), []
    for _ in range(7):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        replay()  # keeps the GPU busy while the timed one is queued
        start.record()
        replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return 1000 * float(statistics.median(times)) / len(launches)


def profile(work: Callable[[], object]) -> tuple[float, dict[str, float]]:
    """The share of the work's time in which the GPU runs a kernel or a copy, and the ms by name.

    Where kernels overlap, the later one is only waiting, so the time counts for the earlier.
    """
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        work()
        torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        began = time.perf_counter()
        work()
        torch.cuda.synchronize()
        elapsed_ms = 1000 * (time.perf_counter() - began)
    events = (e for e in profiler.events() if e.device_type.name == "CUDA")
    busy: Counter[str] = Counter()
    reached = 0
    for start, end, name in sorted((e.time_range.start, e.time_range.end, e.name) for e in events):
        busy[name[:32]] += max(0, end - max(start, reached))
        reached = max(reached, end)
    return busy.total() / 1000 / elapsed_ms, {name: us / 1000 for name, us in busy.most_common()}
