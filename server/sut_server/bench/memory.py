"""The memory of a process and its children."""

import contextlib
import threading
from collections.abc import Iterator

import psutil


def memory_mb(pid: int, *, children_only: bool = False) -> float:
    """Sum the processes' PSS, which counts shared pages once, or their USS if there is no PSS."""
    total = 0
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in root.children(recursive=True) + ([] if children_only else [root]):
            info = process.memory_full_info()
            total += getattr(info, "pss", info.uss)
    return total / 1e6


@contextlib.contextmanager
def sampling_memory(
    pid: int, interval_s: float = 1.0, *, children_only: bool = False
) -> Iterator[list[float]]:
    """Fill a list with samples during a block and at its end. They cost milliseconds each."""
    samples, done = list[float](), threading.Event()

    def watch() -> None:
        while not done.wait(interval_s):
            samples.append(memory_mb(pid, children_only=children_only))

    threading.Thread(target=watch).start()
    try:
        yield samples
    finally:
        done.set()
    samples.append(memory_mb(pid, children_only=children_only))
