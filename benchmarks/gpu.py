"""The GPU tests and benchmarks. Needs only torch, triton, numpy and pytest, and no install.

python benchmarks/gpu.py [--json FILE]
TRITON_INTERPRET=1 python benchmarks/gpu.py --tiny     # the same logic on a CPU; times mean nothing
"""

import argparse
import dataclasses
import functools
import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT), str(ROOT / "kernels")]

from sut_kernels.spec import ModelSpec
from sut_kernels.triton_backend.product import Matrices
from sut_kernels.triton_backend.routing import Plan
from sut_kernels.triton_backend.selection import Selection
from sut_runtime.engine.engine import Engine
from sut_runtime.engine.messages import Sequence
from sut_runtime.engine.options import EngineOptions
from sut_runtime.model.random_weights import named_spec, random_tensor, routed_spec

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Sizes:
    spec: ModelSpec
    device: str
    rows: int  # for the expert kernel
    tokens: int  # in and out
    batches: tuple[int, ...]
    repeats: int


def tiny_sizes() -> Sizes:
    sizes = {"width": 16, "heads": 1, "head_width": 16, "vocab_size": 32, "max_positions": 8}
    return Sizes(routed_spec(experts=4, top_k=1, loops=2, **sizes), "cpu", 64, 1, (2,), 1)


def median_ms(work: Callable[[], object], sizes: Sizes, inner: int = 1) -> float:
    times = []
    for _ in range(sizes.repeats + 1):  # the first warms up
        began = time.perf_counter()
        for _ in range(inner):
            work()
        if sizes.device == "cuda":
            torch.cuda.synchronize()
        times.append((time.perf_counter() - began) / inner)
    return 1000 * statistics.median(times[1:])


def expert_kernel(sizes: Sizes, halted_share: float) -> Row:
    """The grouped product of one feed-forward matrix, against a loop over experts."""
    stack, device = sizes.spec.decoder, torch.device(sizes.device)
    routing = stack.block.routers["feed_forward"]
    top_k, experts = routing.top_k, routing.experts
    weight = random_tensor(sizes.spec, "decoder.layers.0.feed_forward.up.weight").to(
        device, torch.float16
    )
    x = torch.randn(sizes.rows, stack.width, device=device)
    rows = torch.randperm(sizes.rows, device=device)[: round(sizes.rows * (1 - halted_share))]
    live = Selection.of(rows.sort().values.int())
    live.bound = sizes.rows  # as in a tick, the host does not know how many have halted
    plan, router = (
        Plan(sizes.rows, experts, top_k, device),
        torch.randn(experts, stack.width, device=device),
    )
    plan.route(x, router, live, counts := torch.zeros(experts, dtype=torch.int64, device=device))
    ours, theirs = torch.zeros(
        2, sizes.rows * top_k, weight.shape[2], dtype=weight.dtype, device=device
    )
    buckets = [plan.buckets[e, :count].long() for e, count in enumerate(counts.tolist())]
    sources, half = [pairs // top_k for pairs in buckets], x.half()

    def loop() -> None:
        for expert, pairs in enumerate(buckets):
            theirs[pairs] = half[sources[expert]] @ weight[expert]

    inner = 20 if sizes.device == "cuda" else 1
    kernel_ms = median_ms(lambda: Matrices(weight).expand(x, plan, ours), sizes, inner)
    loop_ms = median_ms(loop, sizes, inner)
    torch.testing.assert_close(ours, theirs, atol=2e-2, rtol=2e-2)
    return {
        "halted": halted_share,
        "tiles": int(plan.tile_count),
        "kernel_ms": kernel_ms,
        "loop_ms": loop_ms,
    }


def engines(sizes: Sizes) -> list[Row]:
    """Latency against threshold, for each way of running the engine."""
    rng, vocabulary = random.Random(0), range(4, sizes.spec.decoder.vocab_size)
    end = sizes.spec.special_tokens.end
    read = functools.cache(functools.partial(random_tensor, sizes.spec))

    def run(engine: Engine, batch: int, threshold: float) -> None:
        length = sizes.tokens
        sources = ([*rng.choices(vocabulary, k=length - 1), end] for _ in range(batch))
        bounds: dict[str, Any] = {
            "max_tokens": length,
            "min_tokens": length,
            "threshold": threshold,
        }
        engine.run([Sequence(id=i, source_ids=ids, **bounds) for i, ids in enumerate(sources)])

    common = EngineOptions(
        device=sizes.device, dtype="float16", backend="triton", input_budget=1024, threads=1
    )
    variants = {
        "triton, graphs": common,
        "triton": dataclasses.replace(common, cuda_graphs=False),
        "torch": dataclasses.replace(common, backend="torch"),
    }
    results = []
    for name, options in variants.items():
        engine = Engine(sizes.spec, read, options)
        for batch in sizes.batches:
            for threshold in (0.0, 0.6, 0.8, 1.0) if name == "triton, graphs" else (1.0,):
                ms = median_ms(functools.partial(run, engine, batch, threshold), sizes)
                row = {"engine": name, "sentences": batch, "threshold": threshold, "ms": ms}
                results.append(show(row | {"tokens_per_s": 1000 * batch * sizes.tokens / ms}))
    return results


def show(row: Row) -> Row:
    print(
        "  ".join(f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in row.items()),
        flush=True,
    )
    return row


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    if not (arguments.tiny or torch.cuda.is_available()):
        parser.error("there is no GPU; see --help for a run on the CPU")
    sizes = (
        tiny_sizes() if arguments.tiny else Sizes(named_spec("base"), "cuda", 16384, 25, (1, 32), 3)
    )

    tests = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-o", "pythonpath=. kernels"]
    status = subprocess.run([*tests, "tests/gpu/test_kernels.py"], cwd=ROOT, check=False).returncode
    kernel = [show(expert_kernel(sizes, share)) for share in (0.0, 0.25, 0.5, 0.75)]
    engine = engines(sizes)
    full = {row["engine"]: row["ms"] for row in engine if row["threshold"] == 1}  # the last batch's
    ratios = {
        "device": "cpu" if arguments.tiny else torch.cuda.get_device_name(),
        "kernel_at_75_halted_over_none": kernel[-1]["kernel_ms"] / kernel[0]["kernel_ms"],
        "speed_over_torch": full["torch"] / full["triton, graphs"],
        "speed_over_no_graphs": full["triton"] / full["triton, graphs"],
    }
    show(ratios)
    if arguments.json:
        arguments.json.write_text(
            json.dumps(ratios | {"kernel": kernel, "engine": engine}, indent=1)
        )
    return status


if __name__ == "__main__":
    sys.exit(main())
