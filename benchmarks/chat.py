"""SmolLM2 through HTTP, beside llama.cpp's Q8_0 in its own process. `experts` shares the race."""

import functools
import itertools
import math
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import sut_runtime
from benchmarks.llama_cpp import OUTPUT_TOKENS, LlamaCpp, Load
from benchmarks.timing import THREADS, machine, markdown, settle
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.text.decoding import read_lines
from sut_server.bench.targets import Answer, OverHttp, started_server
from sut_server.bench.workload import Workload

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_LOADS = ((128, 1), (128, 16), (2000, 1))
OPTIONS = {"dtype": "int8", "device": "cpu", "threads": THREADS}
RACE_HEADINGS = ["Tokens in", "At once", "In, tokens/s", "Ratio", "Out, tokens/s", "Ratio"]
RACE_HEADINGS += ["Whole ratio", "Its flash attention"]
# The flags of each setting of llama.cpp that is tried. Several requests may also share one cache.
_SETTINGS = {"on": ["-fa", "on"], "off": ["-fa", "off"]}
_SHARED_CACHE = {f"{name}, `-kvu`": [*flags, "-kvu"] for name, flags in _SETTINGS.items()}
_ROUNDS = 5
_SCORED_PARAGRAPHS = 150
# A greedy reply to random words soon repeats itself, so drafts from the prompt would flatter us.
GREEDY = {"temperature": 0, "ignore_eos": True, "draft": False}


def run(scratch: Path, llama_cpp: Path, news: Path) -> dict[str, str]:
    """`llama_cpp` is its source tree, with its programs built in `build`."""
    folder = open_folder(MODEL)
    peer = LlamaCpp(llama_cpp, folder, scratch)
    workloads = {tokens: Workload(folder, tokens, OUTPUT_TOKENS + 1) for tokens in (16, 128, 2000)}
    with started_server(MODEL, OPTIONS) as server:
        rows = [race(server, peer, workloads[load[0]], load, _ROUNDS, GREEDY) for load in _LOADS]
        gaps = [_stream_gap(server, workloads[16], workloads[2000]) for _ in range(3)]
    other = [
        [
            "p99 gap in a stream while a 2,000-token prompt enters, over its usual gap",
            f"{statistics.median(gaps):.1f}",
        ],
        perplexity(MODEL, news),
    ]
    return {
        "chat": f"{markdown(RACE_HEADINGS, rows)}\n\n{machine()}",
        "chat-other": markdown(["Measure", "Result"], other),
    }


def our_times(
    server: OverHttp, workload: Workload, load: Load, fields: dict[str, Any]
) -> tuple[float, float]:
    """Give the seconds until every request has its first token, and from then on."""
    tokens, count = load
    requests = [workload.request(1, **fields) for _ in range(count)]
    with ThreadPoolExecutor(count) as pool:
        began = time.perf_counter()
        answers = list(pool.map(lambda request: server.send("generate", request), requests))
        whole_s = time.perf_counter() - began
    for usage in (answer.reply["usage"] for answer in answers):
        counts = (usage["input_tokens"], usage["cached_tokens"], usage["output_tokens"])
        assert counts == (tokens, 0, OUTPUT_TOKENS + 1), counts
    first_s = max(answer.reply["timing"]["first_token_ms"] for answer in answers) / 1000
    return first_s, whole_s - first_s


def race(
    server: OverHttp,
    peer: LlamaCpp,
    workload: Workload,
    load: Load,
    rounds: int,
    fields: dict[str, Any],
) -> list[str]:
    """Time both sides in turns, and give a row under `RACE_HEADINGS`."""
    ours = functools.partial(our_times, server, workload, load, fields)
    ours()
    tokens, count = load
    settings = _SETTINGS | _SHARED_CACHE if count > 1 else _SETTINGS
    taken: dict[str, list[tuple[float, float]]] = {name: [] for name in ("ours", *settings)}
    for _ in range(rounds):
        for name, times in taken.items():
            settle()
            times.append(ours() if name == "ours" else peer.times(load, settings[name]))
    setting = min(settings, key=lambda name: statistics.median(map(sum, taken[name])))
    (our_in, our_out), (their_in, their_out) = (np.array(taken[n]).T for n in ("ours", setting))
    rates = [
        (f"{count * amount / np.median(own):.0f}", f"{np.median(peers / own):.2f}")
        for amount, own, peers in ((tokens, our_in, their_in), (OUTPUT_TOKENS, our_out, their_out))
    ]
    whole = np.median((their_in + their_out) / (our_in + our_out))
    return [str(tokens), str(count), *rates[0], *rates[1], f"{whole:.2f}", setting]


def _stream_gap(server: OverHttp, short: Workload, long: Workload) -> float:
    def stream() -> Answer:
        lengths = {"min_tokens": 0, "max_tokens": 600}
        return server.send("generate", short.request(1, stream=True, **GREEDY | lengths))

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(stream)
        time.sleep(0.8)
        sent = time.perf_counter()
        server.send("generate", long.request(1, min_tokens=0, max_tokens=1))
        answered = time.perf_counter()
        times = np.array(running.result().delta_times)
    assert times[-1] > answered, "the stream ended before the prompt had entered"
    gaps, during = np.diff(times), (times[1:] > sent) & (times[:-1] < answered)
    return float(np.percentile(gaps[during], 99) / np.median(gaps[times[1:] < sent]))


def perplexity(model_name: str, news: Path) -> list[str]:
    texts = list(itertools.islice(filter(str.strip, read_lines(news)), _SCORED_PARAGRAPHS))
    values = []
    for dtype in ("int8", "float32"):
        model = sut_runtime.load(model_name, dtype=dtype, device="cpu", threads=THREADS)
        reply = model.score(prompt=["\n"] * len(texts), output=texts, details=False)
        tokens = reply["usage"]["output_tokens"]
        values.append(math.exp(-sum(result["logprob"] for result in reply["results"]) / tokens))
    name = f"Perplexity on {tokens:,} tokens of news, int8 over float32's {values[1]:.2f}"
    return [name, f"{values[0] / values[1]:.4f}"]
