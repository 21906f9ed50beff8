"""llama.cpp, through its own programs for measuring speed and perplexity."""

import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.timing import THREADS
from sut_runtime.checkpoints.folder import ModelFolder

Load = tuple[int, int]  # prompt tokens, and requests at once

OUTPUT_TOKENS = 64  # after the first, which comes from reading the prompt


class LlamaCpp:
    """A model in one of its formats. `source` is its source tree, with a build in `build`."""

    def __init__(
        self, source: Path, folder: ModelFolder, scratch: Path, quantisation: str = "Q8_0"
    ) -> None:
        self._programs, self._weights = source / "build/bin", scratch / f"{quantisation}.gguf"
        whole = scratch / "whole.gguf"
        _output([sys.executable, source / "convert_hf_to_gguf.py", folder.path, "--outfile", whole])
        _output([self._programs / "llama-quantize", whole, self._weights, quantisation])
        whole.unlink()

    def times(self, load: Load, setting: list[str]) -> tuple[float, float]:
        """Give the seconds that it takes to read the prompts, and then to write."""
        flags = {"-npp": load[0], "-npl": load[1], "-ntg": OUTPUT_TOKENS, "-c": 4096}
        lines = self._run("llama-batched-bench", flags | {"--output-format": "jsonl"}, setting)
        (result,) = (json.loads(line) for line in lines.splitlines() if line.startswith("{"))
        return result["t_pp"], result["t_tg"]

    def perplexity(self, text: Path, chunks: int, chunk_tokens: int) -> float:
        """It cuts the text's tokens into chunks, and scores the second half of each."""
        flags = {"-f": text, "--chunks": chunks, "-c": chunk_tokens}
        return float(re.findall(r"PPL = ([\d.]+)", self._run("llama-perplexity", flags, []))[-1])

    def _run(self, program: str, flags: dict[str, object], more: list[str]) -> str:
        flags = flags | {"-m": self._weights, "-t": THREADS, "-tb": THREADS}
        return _output([self._programs / program, *itertools.chain(*flags.items()), *more])


def _output(command: list[object]) -> str:
    done = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)
    return done.stdout + done.stderr
