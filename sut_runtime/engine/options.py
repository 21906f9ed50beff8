"""How an engine is placed and sized."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sut_kernels.shapes import ModelShape
from sut_runtime.engine.messages import Sequence

PAGE_TOKENS = 8  # positions per cache page

BackendName = Literal["auto", "triton", "native", "torch"]
DtypeName = Literal["auto", "float32", "float16", "bfloat16", "int8"]


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    device: str = "auto"
    backend: BackendName = "auto"
    dtype: DtypeName = "auto"
    threads: int | None = field(default=None, metadata={"ge": 1, "le": 1024})
    max_batch: int = field(
        default=128, metadata={"ge": 1, "le": 4096}
    )  # sequences at once; a beam counts its size
    cache_tokens: int = field(default=32768, metadata={"ge": PAGE_TOKENS, "le": 1 << 23})
    input_budget: int = field(
        default=512, metadata={"ge": 1, "le": 65536}
    )  # source and prompt tokens in one tick
    cuda_graphs: bool = True

    @property
    def pages(self) -> int:
        return math.ceil(self.cache_tokens / PAGE_TOKENS)


def pages_needed(sequence: Sequence, shape: ModelShape) -> int:
    """The most that a sequence can use. A KV slot holds the keys of `steps` source tokens."""
    source_kv_slots = math.ceil(len(sequence.source_ids) / shape.decoder.steps)
    return math.ceil((sequence.seq_slots * sequence.positions + source_kv_slots) / PAGE_TOKENS)


def available_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The affinity mask's CPUs, or the container's quota if that is less."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, then v1
        try:
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
        except (OSError, ValueError):  # no such controller, or a quota of "max"
            continue
        if quota > 0:
            return max(1, min(cpus, quota // period))
    return cpus
