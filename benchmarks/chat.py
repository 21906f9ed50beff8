"""SmolLM2 through HTTP, beside llama.cpp's Q8_0 in its own process."""

import itertools
import json
import math
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import sut_runtime
from benchmarks.timing import THREADS, machine, markdown, settle
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.text.decoding import read_lines
from sut_server.bench.targets import Answer, OverHttp, started_server
from sut_server.bench.workload import Workload

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_LOADS = ((128, 1), (128, 16), (2000, 1))  # prompt tokens, and requests at once
_OUTPUT_TOKENS = 64
_ROUNDS = 5
_SCORED_PARAGRAPHS = 150
_GREEDY = {"temperature": 0, "ignore_eos": True}


def run(scratch: Path, llama_cpp: Path, news: Path) -> dict[str, str]:
    """`llama_cpp` is its source tree, with llama-batched-bench built in `build`."""
    folder, weights = open_folder(MODEL), scratch / "q8_0.gguf"
    convert: list[str | Path] = [
        sys.executable,
        llama_cpp / "convert_hf_to_gguf.py",
        folder.path,
        "--outfile",
        weights,
    ]
    subprocess.run([*convert, "--outtype", "q8_0"], check=True, capture_output=True)
    peer: list[str | Path] = [
        llama_cpp / "build/bin/llama-batched-bench",
        "-m",
        weights,
        "--output-format",
        "jsonl",
    ]
    workloads = {tokens: Workload(folder, tokens, _OUTPUT_TOKENS) for tokens in (16, 128, 2000)}
    with started_server(MODEL, {"dtype": "int8", "device": "cpu", "threads": THREADS}) as server:
        rows = [_race(server, peer, workloads[tokens], tokens, count) for tokens, count in _LOADS]
        gaps = [_stream_gap(server, workloads[16], workloads[2000]) for _ in range(3)]
    headings = ["Tokens in", "At once", "In, tokens/s", "Ratio", "Out, tokens/s", "Ratio"]
    headings += ["Whole ratio", "Its flash attention"]
    other = [
        [
            "p99 gap in a stream while a 2,000-token prompt enters, over its usual gap",
            f"{statistics.median(gaps):.1f}",
        ],
        _perplexity(news),
    ]
    return {
        "chat": f"{markdown(headings, rows)}\n\n{machine()}",
        "chat-other": markdown(["Measure", "Result"], other),
    }


def _race(
    server: OverHttp, peer: list[str | Path], workload: Workload, tokens: int, count: int
) -> list[str]:
    def theirs(flash_attention: str) -> tuple[float, float]:
        sizes = {"-npp": tokens, "-ntg": _OUTPUT_TOKENS, "-npl": count, "-c": 4096}
        flags = sizes | {"-t": THREADS, "-tb": THREADS, "-fa": flash_attention}
        command = [*peer, *map(str, itertools.chain.from_iterable(flags.items()))]
        lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        (result,) = (json.loads(line) for line in lines.splitlines() if line.startswith("{"))
        return result["t_pp"], result["t_tg"]

    def ours() -> tuple[float, float]:
        """Until every request has its first token, and from then on."""
        requests = [workload.request(1, **_GREEDY) for _ in range(count)]
        with ThreadPoolExecutor(count) as pool:
            began = time.perf_counter()
            answers = list(pool.map(lambda request: server.send("generate", request), requests))
            whole_s = time.perf_counter() - began
        usages = {
            (a.reply["usage"]["input_tokens"], a.reply["usage"]["cached_tokens"]) for a in answers
        }
        assert usages == {(tokens, 0)}, usages
        first_s = max(answer.reply["timing"]["first_token_ms"] for answer in answers) / 1000
        return first_s, whole_s - first_s

    ours()
    rounds: dict[str, list[tuple[float, float]]] = {"ours": [], "on": [], "off": []}
    for _ in range(_ROUNDS):
        for name, times in rounds.items():
            settle()
            times.append(ours() if name == "ours" else theirs(name))
    setting = min(("on", "off"), key=lambda name: statistics.median(map(sum, rounds[name])))
    (our_in, our_out), (their_in, their_out) = (np.array(rounds[n]).T for n in ("ours", setting))
    rates = [
        (f"{count * amount / np.median(own):.0f}", f"{np.median(peers / own):.2f}")
        for amount, own, peers in ((tokens, our_in, their_in), (_OUTPUT_TOKENS, our_out, their_out))
    ]
    whole = np.median((their_in + their_out) / (our_in + our_out))
    return [str(tokens), str(count), *rates[0], *rates[1], f"{whole:.2f}", setting]


def _stream_gap(server: OverHttp, short: Workload, long: Workload) -> float:
    def stream() -> Answer:
        lengths = {"min_tokens": 0, "max_tokens": 600}
        return server.send("generate", short.request(1, stream=True, **_GREEDY | lengths))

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


def _perplexity(news: Path) -> list[str]:
    texts = list(itertools.islice(filter(str.strip, read_lines(news)), _SCORED_PARAGRAPHS))
    values = []
    for dtype in ("int8", "float32"):
        model = sut_runtime.load(MODEL, dtype=dtype, device="cpu", threads=THREADS)
        reply = model.score(prompt=["\n"] * len(texts), output=texts, details=False)
        tokens = reply["usage"]["output_tokens"]
        values.append(math.exp(-sum(result["logprob"] for result in reply["results"]) / tokens))
    name = f"Perplexity on {tokens:,} tokens of news, int8 over float32's {values[1]:.2f}"
    return [name, f"{values[0] / values[1]:.4f}"]
