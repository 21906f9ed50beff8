"""Timing rivals in turns, so that a noisy machine treats them alike."""

import re
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from sut_kernels.placement import choose_placement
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
    rivals: Mapping[Key, Callable[[], object]],
    rounds: int,
    repeats: int = 1,
    *,
    warm_up: bool = True,
) -> dict[Key, float]:
    """Each rival's median time, after a round of warm-up."""
    times: dict[Key, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds + warm_up):
        for name, work in rivals.items():
            settle()
            times[name] += [seconds(work) for _ in range(repeats)]
    return {name: statistics.median(values[repeats * warm_up :]) for name, values in times.items()}


def bare_torch_mb() -> float:
    command = [sys.executable, "-c", "import torch; print(flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        process.stdout.readline()
        used_mb = memory_mb(process.pid)
        process.communicate(b"\n")
    return used_mb


def machine() -> str:
    """For the foot of a table."""
    info = dict(re.findall(r"(?m)^(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    name = "{model name}, family {cpu family}, model {model}".format_map(defaultdict(str, info))
    instruction_set = choose_placement("native", "cpu", "int8").instruction_set
    return f"CPU: {name}. Instruction set: `{instruction_set}`."


def markdown(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
