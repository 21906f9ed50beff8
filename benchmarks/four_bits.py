"""SmolLM2-1.7B in int4, beside llama.cpp's Q4_0: speed, perplexity, and what loading takes."""

import math
import os
import statistics
from pathlib import Path

import transformers

from benchmarks import chat
from benchmarks.llama_cpp import OUTPUT_TOKENS, LlamaCpp
from benchmarks.timing import THREADS, bare_torch_mb, machine, markdown
from sut_runtime.checkpoints.folder import ModelFolder, open_folder
from sut_runtime.engine.messages import Forced, Sequence
from sut_runtime.engine.options import EngineOptions
from sut_runtime.startup import open_engine
from sut_runtime.text.decoding import read_lines
from sut_server.bench.memory import memory_mb, sampling_memory
from sut_server.bench.targets import started_server
from sut_server.bench.workload import Workload

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_LOADS = ((128, 1), (128, 4))
_ROUNDS = 3
_CHUNKS, _CHUNK_TOKENS = 12, 512


def run(scratch: Path, llama_cpp: Path, news: Path) -> dict[str, str]:
    folder = open_folder(MODEL)
    peer = LlamaCpp(llama_cpp, folder, scratch, "Q4_0")
    return {
        "int4": speeds(folder, peer),
        "int4-perplexity": perplexities(folder, peer, news, scratch),
        "loading": loading(folder),
    }


def speeds(folder: ModelFolder, peer: LlamaCpp) -> str:
    workload = Workload(folder, _LOADS[0][0], OUTPUT_TOKENS + 1)
    with started_server(MODEL, chat.OPTIONS | {"dtype": "int4"}) as server:
        rows = [chat.race(server, peer, workload, load, _ROUNDS, chat.GREEDY) for load in _LOADS]
    return f"{markdown(chat.RACE_HEADINGS, rows)}\n\n{machine()}"


def perplexities(folder: ModelFolder, peer: LlamaCpp, news: Path, scratch: Path) -> str:
    """Score the very tokens that llama.cpp does, with the same tokens before them."""
    text, path = "\n".join(filter(str.strip, read_lines(news)))[:100_000], scratch / "news.txt"
    path.write_text(text, encoding="utf-8")
    ids = transformers.AutoTokenizer.from_pretrained(folder.path)(text).input_ids
    unscored = _CHUNK_TOKENS // 2 + 1
    sequences = [
        Sequence(
            id=first,
            start_id=ids[first],
            prompt_ids=ids[first + 1 : first + unscored],
            search=Forced(ids[first + unscored : first + _CHUNK_TOKENS]),
            max_tokens=_CHUNK_TOKENS - unscored,
        )
        for first in range(0, _CHUNKS * _CHUNK_TOKENS, _CHUNK_TOKENS)
    ]
    values = {}
    for dtype in ("int8", "int4"):
        engine = open_engine(folder, EngineOptions(dtype=dtype, threads=THREADS), [])
        log_probs = [value for update in engine.run(sequences) for value in update.output.logprobs]
        values[dtype] = math.exp(-statistics.fmean(log_probs))
    values["llama.cpp's Q4_0"] = peer.perplexity(path, _CHUNKS, _CHUNK_TOKENS)
    rows = [[name, f"{x:.2f}", f"{x / values['int8']:.3f}"] for name, x in values.items()]
    return markdown(["Weights", f"Perplexity on {len(log_probs):,} tokens", "Over int8's"], rows)


def loading(folder: ModelFolder) -> str:
    """Sampling the memory slows a start, so the time is from another."""
    baseline_mb, rows = bare_torch_mb(), []
    for dtype in ("int8", "int4"):
        options = chat.OPTIONS | {"dtype": dtype}
        sampling = sampling_memory(os.getpid(), 0.02, children_only=True)
        with sampling as samples, started_server(MODEL, options) as server:
            ready_mb = memory_mb(server.pid)
        sizes = [f"{(mb - baseline_mb) / 1000:.2f} GB" for mb in (ready_mb, max(samples))]
        for path in folder.weights_paths:  # Bring the weights into the system's file cache.
            path.read_bytes()
        with started_server(MODEL, options) as server:
            rows.append([dtype, f"{server.start_up_s:.1f} s", *sizes])
    return markdown(["Dtype", "Ready in", "Memory once ready", "At its peak"], rows)
