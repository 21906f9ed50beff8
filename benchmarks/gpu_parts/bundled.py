"""The bundled `en-de` on stored token ids, against the tokens that it gives on a CPU.

`python -m benchmarks.gpu_parts.bundled` stores them again, after the model has changed.
"""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.gpu_parts.accuracy import expected_log_probs, reference_of
from benchmarks.gpu_parts.cases import Mode, Row
from benchmarks.gpu_parts.engines import start
from benchmarks.gpu_parts.shapes import SHAPES
from benchmarks.gpu_parts.timing import timed
from benchmarks.pages import ROOT
from sut_kernels.tensors import tensor_shapes
from sut_runtime.engine.messages import Sequence
from sut_runtime.model.reference import ReferenceModel

STORED = Path(__file__).with_name("en-de.json")
_THRESHOLDS = ("1", "0.7")  # full depth, and the model's default
_MAX_TOKENS = 48
_NEAR_TIE = {"float32": 0.002, "float16": 0.1}  # nats between two tokens


def compare(
    mode: Mode, shape: str, dtype: str, choices: dict[str, Any] | None = None
) -> Iterator[Row]:
    spec, weights = SHAPES[shape], read_weights()
    stored = json.loads(STORED.read_text("utf-8"))
    if mode == "tiny":  # A CPU's float16 is slow.
        stored, dtype = stored[:1], "float32"
    engine = start(spec, weights, dtype=dtype, **choices or {})
    reference = functools.cache(lambda: reference_of(spec, weights))
    for threshold in _THRESHOLDS:
        sequences = _sequences(stored, threshold)
        ms, updates = timed(functools.partial(engine.run, sequences))
        margins = [
            _margin(reference(), sequence, sentence[threshold], update.output.ids)
            for sequence, sentence, update in zip(sequences, stored, updates, strict=True)
            if update.output.ids != sentence[threshold]
        ]
        near_ties = sum(margin <= _NEAR_TIE[dtype] for margin in margins)
        yield {
            "measure": "translation",
            "threshold": float(threshold),
            "ms": ms,
            "same": len(stored) - len(margins),
            "near_ties": near_ties,
            "others": len(margins) - near_ties,
            "accurate": near_ties == len(margins),
            "margins": [round(margin, 4) for margin in margins],
        }


def _sequences(stored: list[Row], threshold: str) -> list[Sequence]:
    return [
        Sequence(id=n, source_ids=s["ids"], threshold=float(threshold), max_tokens=_MAX_TOKENS)
        for n, s in enumerate(stored)
    ]


def _margin(
    reference: ReferenceModel, sequence: Sequence, stored: list[int], found: list[int]
) -> float:
    """Says by how much the reference prefers the stored token, where two outputs first differ."""
    for index, (ours, theirs) in enumerate(zip(stored, found, strict=False)):
        if ours != theirs and 0 <= theirs < reference.spec.decoder.vocab_size:
            log_probs = expected_log_probs(reference, sequence, stored)[index]
            return float(log_probs[ours] - log_probs[theirs])
    return torch.inf  # The output was cut short, or is not made of tokens.


def read_weights() -> dict[str, Tensor]:
    """Reads the file without the safetensors package. It is a JSON header, and then raw float16."""
    content = bytearray((ROOT / "sut_runtime/bundled/en-de/model.safetensors").read_bytes())
    end = 8 + int.from_bytes(content[:8], "little")
    header, values = json.loads(content[8:end]), torch.frombuffer(content[end:], dtype=torch.half)
    weights = {}
    for name, size in tensor_shapes(SHAPES["en-de"]).items():
        first, last = header[name.replace(".layers.0.", ".")]["data_offsets"]
        weights[name] = values[first // 2 : last // 2].view(size).float()
    return weights


def translated_on_a_cpu(texts: list[str]) -> list[Row]:
    """Tokenizes and translates as the product does, so this needs a full install."""
    from sut_runtime.checkpoints.folder import open_folder
    from sut_runtime.engine.options import EngineOptions
    from sut_runtime.startup import open_engine

    folder = open_folder("en-de")
    tokenizer, end = folder.family.read_text(folder.path)[0], folder.spec.special_tokens.end
    stored: list[Row] = [
        {"text": t, "ids": [*tokenizer.encode(t, "source").ids, end]} for t in texts
    ]
    engine = open_engine(folder, EngineOptions(device="cpu", dtype="float32", threads=1), [])
    for threshold in _THRESHOLDS:
        for sentence, update in zip(stored, engine.run(_sequences(stored, threshold)), strict=True):
            sentence[threshold] = update.output.ids
    return stored


if __name__ == "__main__":
    sentences = translated_on_a_cpu([s["text"] for s in json.loads(STORED.read_text("utf-8"))])
    STORED.write_text("[\n" + ",\n".join(map(json.dumps, sentences)) + "\n]\n", "utf-8")
