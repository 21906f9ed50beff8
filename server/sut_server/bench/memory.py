"""The memory of a process and its children."""

import contextlib
import threading
from types import TracebackType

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


class PeakMemory:
    """Finds the peak memory during a `with` block. Samples cost milliseconds, so they are few."""

    def __init__(self, pid: int, interval_s: float = 1.0, *, children_only: bool = False) -> None:
        self._pid, self._interval_s, self._children_only = pid, interval_s, children_only
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self.peak_mb = 0.0

    def __enter__(self) -> "PeakMemory":
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        done = False
        while not done:
            done = self._done.wait(self._interval_s)
            self.peak_mb = max(
                self.peak_mb, memory_mb(self._pid, children_only=self._children_only)
            )
