"""Sending a list of requests under a given load, and summing up how it went."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from sut_server.bench.memory import sampling_memory
from sut_server.bench.targets import InProcess, OverHttp

_MAX_OPEN_REQUESTS = 512

Target = InProcess | OverHttp


@dataclass(frozen=True)
class Measurement:
    halting_threshold: float | None
    requests: int
    output_tokens_per_s: float
    p50_ms: float
    p99_ms: float
    first_token_ms: float  # the median, timed by the client if streamed and else by the server
    mean_steps: float
    macs_per_token: float
    gmacs_per_s: float
    peak_memory_mb: float


def measure(
    target: Target, route: str, requests: list[dict[str, Any]], concurrency: int, rate: float | None
) -> Measurement:
    """With a `rate`, requests arrive at random whether or not earlier ones are done, and latency
    counts from the moment each was due. Otherwise `concurrency` clients each send one at a time."""
    rng = random.Random(0)
    gaps = (rng.expovariate(rate) if rate else 0.0 for _ in requests)
    with (
        sampling_memory(target.pid) as samples_mb,
        ThreadPoolExecutor(_MAX_OPEN_REQUESTS if rate else concurrency) as pool,
    ):

        def send(fields: dict[str, Any], due: float | None) -> tuple[float, float, Any]:
            sent = due or time.perf_counter()
            answer = target.send(route, fields)
            first_s = answer.reply["timing"]["first_token_ms"] / 1000
            if answer.delta_times:
                first_s = answer.delta_times[0] - sent
            return time.perf_counter() - sent, first_s, answer.reply

        began, futures = time.perf_counter(), []
        for fields, offset in zip(requests, itertools.accumulate(gaps), strict=True):
            if rate:
                time.sleep(max(0.0, began + offset - time.perf_counter()))
            futures.append(pool.submit(send, fields, began + offset if rate else None))
        try:
            latencies, firsts, replies = zip(*(future.result() for future in futures), strict=True)
        finally:
            pool.shutdown(cancel_futures=True)
        elapsed_s = time.perf_counter() - began

    usages = [reply["usage"] for reply in replies]
    tokens = [usage["input_tokens"] + usage["output_tokens"] for usage in usages]
    macs = sum(usage["macs"] for usage in usages)
    return Measurement(
        halting_threshold=replies[0]["halting_threshold"],
        requests=len(requests),
        output_tokens_per_s=sum(usage["output_tokens"] for usage in usages) / elapsed_s,
        p50_ms=1000 * float(np.percentile(latencies, 50)),
        p99_ms=1000 * float(np.percentile(latencies, 99)),
        first_token_ms=1000 * float(np.median(firsts)),
        mean_steps=float(np.dot([usage["mean_steps"] for usage in usages], tokens))
        / max(sum(tokens), 1),
        macs_per_token=macs / max(sum(tokens), 1),
        gmacs_per_s=macs / elapsed_s / 1e9,
        peak_memory_mb=max(samples_mb),
    )
