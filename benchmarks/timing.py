"""Timing rivals in turns, so that a noisy machine treats them alike."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from sut_server.bench.memory import memory_mb

Key = TypeVar("Key")

THREADS = 2


def settle() -> None:
    """Wait for the last rival's threads to stop spinning."""
    time.sleep(0.05)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def in_turns(
    rivals: Mapping[Key, Callable[[], object]], rounds: int, repeats: int = 1
) -> dict[Key, float]:
    """Each rival's median time, after a round of warm-up."""
    times: dict[Key, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds + 1):
        for name, work in rivals.items():
            settle()
            times[name] += [seconds(work) for _ in range(repeats)]
    return {name: statistics.median(values[repeats:]) for name, values in times.items()}


def bare_torch_mb() -> float:
    command = [sys.executable, "-c", "import torch; print(flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        process.stdout.readline()
        used_mb = memory_mb(process.pid)
        process.communicate(b"\n")
    return used_mb


def markdown(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
