"""How an engine is placed and sized."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sut_kernels.cache_format import entry_bytes
from sut_kernels.spec import ModelSpec
from sut_runtime.engine.messages import Sequence
from sut_runtime.errors import InvalidValueError

PAGE_TOKENS = 8  # positions per cache page
DEFAULT_CACHE_TOKENS = 32768
DEFAULT_CACHE_BYTES = 2 << 30
CPU_BATCH, CPU_INPUT_BUDGET = 128, 512
# A GPU's tick takes little longer with more rows, so it reads a whole batch of sentences at once.
GPU_BATCH, GPU_INPUT_BUDGET = 256, 4096
_MAX_TOKENS = 1 << 23

BackendName = Literal["auto", "triton", "native", "torch"]
DtypeName = Literal["auto", "float32", "float16", "bfloat16", "int8", "int4"]


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    device: str = "auto"
    backend: BackendName = "auto"
    dtype: DtypeName = "auto"
    threads: int | None = field(default=None, metadata={"ge": 1, "le": 1024})
    # The most sequences that run at once. A beam counts as many as its size.
    max_batch: int | None = field(default=None, metadata={"ge": 1, "le": 4096})
    cache_tokens: int | None = field(default=None, metadata={"ge": PAGE_TOKENS, "le": _MAX_TOKENS})
    cache_bytes: int | None = field(default=None, metadata={"ge": 1})
    # The most source and prompt tokens that are read at once.
    input_budget: int | None = field(default=None, metadata={"ge": 1, "le": 65536})
    cuda_graphs: bool = True

    def batch(self, *, on_gpu: bool) -> int:
        """Give `max_batch`, or else the device's default."""
        return self.max_batch or (GPU_BATCH if on_gpu else CPU_BATCH)

    def pages(self, spec: ModelSpec, dtype: str, draft: ModelSpec | None = None) -> int:
        """Size the cache to fit each limit that is given, or both defaults if neither is."""
        tokens, size = self.cache_tokens, self.cache_bytes
        if tokens is None and size is None:
            tokens, size = DEFAULT_CACHE_TOKENS, DEFAULT_CACHE_BYTES
        pages = math.ceil((tokens or _MAX_TOKENS) / PAGE_TOKENS)
        page = page_bytes(spec, dtype) + (page_bytes(draft, dtype) if draft else 0)
        if self.cache_bytes is not None and self.cache_bytes < page:
            message = f"cache_bytes must be at least {page} for this model, which is one page"
            raise InvalidValueError(message, "cache_bytes")
        return pages if size is None else max(1, min(pages, size // page))

    def most_cache_tokens(self, spec: ModelSpec) -> int:
        """Count the tokens that a GPU's full batch of the longest sequences could reserve."""
        source = [0] * (spec.encoder.max_positions if spec.encoder else 0)
        longest = Sequence(id=0, source_ids=source, max_tokens=spec.decoder.max_positions)
        return min(self.batch(on_gpu=True) * pages_needed(longest, spec) * PAGE_TOKENS, _MAX_TOKENS)


def can_verify(spec: ModelSpec) -> bool:
    """Drafts need a model whose every token takes one tick. One that halts has its own knob."""
    return not spec.halts and all(stack.loops == 1 for stack in spec.stacks.values())


def page_bytes(spec: ModelSpec, dtype: str) -> int:
    return PAGE_TOKENS * spec.decoder.layers * spec.decoder.loops * entry_bytes(spec, dtype)


def pages_needed(sequence: Sequence, spec: ModelSpec) -> int:
    """Count the most pages that a sequence can use. A KV slot holds `loops` source tokens."""
    loops = spec.decoder.loops
    entries = sequence.seq_slots * sequence.positions * loops + len(sequence.source_ids)
    return math.ceil(entries / (PAGE_TOKENS * loops))


def available_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Count the CPUs that this process may run on, within its container's quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, then v1
        try:
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
        except (OSError, ValueError):  # no such controller, or a quota of "max"
            continue
        if quota > 0:
            return max(1, min(cpus, quota // period))
    return cpus
