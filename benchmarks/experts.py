"""Granite's mixture of experts through HTTP, beside llama.cpp's Q8_0 and two dense models."""

from pathlib import Path

import numpy as np

from benchmarks import chat
from benchmarks.llama_cpp import OUTPUT_TOKENS, LlamaCpp
from benchmarks.timing import machine, markdown, settle
from sut_runtime.checkpoints.folder import open_folder
from sut_server.bench.targets import OverHttp, started_server
from sut_server.bench.workload import Workload

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
_DENSE = ("HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")
_LOADS = ((128, 1), (128, 4))
_ROUNDS = 3
# llama.cpp's benchmark feeds random tokens. Greedy replies would be alike, and share their experts.
_SAMPLED = chat.GREEDY | {"temperature": 1}


def run(scratch: Path, llama_cpp: Path, news: Path) -> dict[str, str]:
    tables = speeds(LlamaCpp(llama_cpp, open_folder(MODEL), scratch))
    tables["experts-int8"] = markdown(["Measure", "Result"], [chat.perplexity(MODEL, news)])
    return tables


def speeds(peer: LlamaCpp) -> dict[str, str]:
    folder, fields = open_folder(MODEL), _SAMPLED | {"model": MODEL}
    workloads = {tokens: Workload(folder, tokens, OUTPUT_TOKENS + 1) for tokens, _ in _LOADS}
    with started_server([MODEL, *_DENSE], chat.OPTIONS) as server:
        rows = [chat.race(server, peer, workloads[n], (n, at), _ROUNDS, fields) for n, at in _LOADS]
        dense = _beside_dense(server, workloads[128])
    return {
        "experts": f"{markdown(chat.RACE_HEADINGS, rows)}\n\n{machine()}",
        "experts-dense": markdown(["One request to", "Granite reads", "Granite writes"], dense),
    }


def _beside_dense(server: OverHttp, granite: Workload) -> list[list[str]]:
    """Give Granite's speed over each dense model's, for a prompt of 128 tokens."""
    workloads = {MODEL: granite}
    workloads |= {name: Workload(open_folder(name), 128, OUTPUT_TOKENS + 1) for name in _DENSE}
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in workloads}
    for _ in range(_ROUNDS):
        for name, taken in times.items():
            settle()
            fields = _SAMPLED | {"model": name}
            taken.append(chat.our_times(server, workloads[name], (128, 1), fields))
    ratios = {name: np.median(np.divide(times[name], times[MODEL]), axis=0) for name in _DENSE}
    return [
        [f"`{name.partition('/')[2]}`", *(f"{ratio:.2f} times as fast" for ratio in ratios[name])]
        for name in _DENSE
    ]
