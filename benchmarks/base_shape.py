"""The paper's base shape with random weights, through HTTP, beside a Transformer base."""

import contextlib
import functools
import os
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import sut_runtime
from benchmarks.peers import TransformerBase, at_its_best
from benchmarks.timing import THREADS, bare_torch_mb, in_turns, machine, markdown, seconds
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.checkpoints.random_model import write_random_model
from sut_server.bench.memory import memory_mb, sampling_memory
from sut_server.bench.targets import Answer, OverHttp, started_server
from sut_server.bench.workload import Workload

TOKENS = 25
THRESHOLDS = {6: 1.0, 3: 0.8, 2: 0.6}  # by steps


class Client:
    def __init__(self, server: OverHttp, model: Path) -> None:
        self._server, self._workload = server, Workload(open_folder(model), TOKENS, TOKENS)
        self._lock = threading.Lock()

    def send(self, sentences: int, steps: int = 6, tokens: int = TOKENS, **fields: Any) -> Answer:
        fields |= {
            "halting_threshold": THRESHOLDS[steps],
            "min_tokens": tokens,
            "max_tokens": tokens,
        }
        with self._lock:
            request = self._workload.request(sentences, **fields)
        answer = self._server.send("translate", request)
        usage = answer.reply["usage"]
        assert (usage["mean_steps"], usage["output_tokens"]) == (steps, sentences * tokens)
        return answer


def run(scratch: Path) -> dict[str, str]:
    model = scratch / "base"
    write_random_model("base", model)
    peer, baseline_mb = TransformerBase(scratch / "transformer"), bare_torch_mb()
    options = {"backend": "native", "dtype": "int8", "threads": THREADS}
    # This process has no other children, so their memory is the server's, from its start.
    with sampling_memory(os.getpid(), 0.05, children_only=True) as starting:
        stack = contextlib.ExitStack()
        server = stack.enter_context(started_server(str(model), options))
    with stack:
        client = Client(server, model)
        speed, others = _speed(client, peer)
        others.append(_mixed_clients(client))
        client.send(200)
        peaks_mb = {"25 tokens out": max(*starting, memory_mb(server.pid))}
        others += [_stream_gap(client), *_scaling(client)]
        peaks_mb["up to 330 out"] = memory_mb(server.pid)  # cache pages are never given back
    label = "Peak memory of both processes above a bare `import torch`, {}"
    others += [[label.format(name), f"{mb - baseline_mb:.0f} MB"] for name, mb in peaks_mb.items()]
    others += _backends(model)
    headings = [
        "Sentences",
        "Steps",
        "sut-serve, tokens/s",
        "CTranslate2, tokens/s",
        "Ratio",
        "Its setting",
    ]
    return {
        "base-speed": f"{markdown(headings, speed)}\n\n{machine()}",
        "base-other": markdown(["Measure", "Result"], others),
    }


def _speed(client: Client, peer: TransformerBase) -> tuple[list[list[str]], list[list[str]]]:
    speed, savings = [], []
    for sentences, rounds, repeats in ((1, 7, 4), (32, 45, 1)):
        rivals: dict[int, Any] = {
            n: functools.partial(client.send, sentences, n) for n in THRESHOLDS
        }
        theirs = functools.partial(peer.translate, sentences, TOKENS)
        setting = at_its_best(theirs, {sentences, max(sentences // 2, 1)}, rounds=3)
        rivals[0] = functools.partial(theirs, setting)
        times = in_turns(rivals, rounds, repeats)
        for steps in THRESHOLDS:
            rates = (f"{sentences * TOKENS / times[n]:.0f}" for n in (steps, 0))
            speed.append(
                [str(sentences), str(steps), *rates, f"{times[0] / times[steps]:.2f}", str(setting)]
            )
        few, full = (client.send(sentences, steps).reply["usage"]["macs"] for steps in (2, 6))
        share = (1 - times[2] / times[6]) / (1 - few / full)
        savings.append(
            [
                f"Share of time saved over share of MACs saved, 6 steps to 2, batch of {sentences}",
                f"{share:.2f}",
            ]
        )
    return speed, savings


def _mixed_clients(client: Client) -> list[str]:
    deadline = time.perf_counter() + 6

    def keep_asking(steps: int) -> list[float]:
        latencies = []
        while time.perf_counter() < deadline:
            latencies.append(seconds(lambda: client.send(1, steps)))
        return latencies[1:-1]  # only those sent and answered under the full load

    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(keep_asking, [2, 6] * 8))
    cheap, dear = (statistics.median(t for times in results[i::2] for t in times) for i in (0, 1))
    return [
        "16 clients, half at 2 steps and half at 6: median latency of the first over the second",
        f"{cheap / dear:.2f}",
    ]


def _stream_gap(client: Client) -> list[str]:
    """A large request is being admitted until its last sentence has its first token."""
    with ThreadPoolExecutor(2) as pool:
        stream = pool.submit(client.send, 1, tokens=330, stream=True)
        time.sleep(0.1)
        sent = time.perf_counter()
        large = pool.submit(client.send, 200, tokens=100, stream=True)
        times, large_answer = np.array(stream.result().delta_times), large.result()
    starts = sorted(large_answer.first_delta_times.values())
    ends, gaps = times[1:], np.diff(times)
    # Large requests may fill 112 lanes, so the rest are admitted when the first ones end.
    admitting = (ends > sent) & (times[:-1] < starts[110])
    running = (times[:-1] >= starts[110]) & (ends < starts[111] - 1)
    ratio = np.percentile(gaps[admitting], 99) / np.percentile(gaps[running], 99)
    return [
        "p99 gap in a stream while a 200-sentence request is admitted, over the gap once it runs",
        f"{ratio:.2f}",
    ]


def _scaling(client: Client) -> list[list[str]]:
    sizes = [(1, TOKENS), (1, 10 * TOKENS), (32, TOKENS), (320, TOKENS), (32, 10 * TOKENS)]
    times = in_turns(
        {size: functools.partial(client.send, size[0], tokens=size[1]) for size in sizes}, rounds=1
    )
    pairs = {
        "320 sentences over 32": (sizes[3], sizes[2]),
        "250 tokens out over 25, one sentence": (sizes[1], sizes[0]),
        "250 tokens out over 25, 32 sentences": (sizes[4], sizes[2]),
    }
    return [
        [f"Time per output token: {name}", f"{times[a] / times[b] / 10:.2f}"]
        for name, (a, b) in pairs.items()
    ]


def _backends(model: Path) -> list[list[str]]:
    workload = Workload(open_folder(model), TOKENS, TOKENS)

    def rival(backend: str, dtype: str) -> Any:
        loaded = sut_runtime.load(
            model, backend=backend, dtype=dtype, device="cpu", threads=THREADS
        )
        return lambda: loaded.translate(**workload.request(1, halting_threshold=1))

    rivals = {dtype: rival("native", dtype) for dtype in ("int8", "float32")}
    times = in_turns(rivals | {"torch": rival("torch", "float32")}, rounds=3)
    label = "One sentence, in process: speed of `native` {} over the `torch` backend"
    return [[label.format(dtype), f"{times['torch'] / times[dtype]:.1f}"] for dtype in rivals]
