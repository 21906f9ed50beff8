"""What the threshold saves on a random model of Ouro's layout, through HTTP."""

import functools
import json
import shutil
from pathlib import Path

import safetensors.torch
import torch

from benchmarks.chat import MODEL
from benchmarks.timing import THREADS, in_turns, machine, markdown
from sut_kernels.tensors import tensor_shapes
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.families.ouro import Ouro
from sut_runtime.model.random_weights import random_tensor
from sut_server.bench.targets import started_server
from sut_server.bench.workload import Workload

# Half of Ouro-1.4B's width and layers.
_CONFIG = {
    "model_type": "ouro",
    "vocab_size": 49152,
    "hidden_size": 1024,
    "intermediate_size": 2816,
    "num_hidden_layers": 12,
    "num_attention_heads": 8,
    "total_ut_steps": 4,
    "eos_token_id": 0,
}
_THRESHOLDS = {4: 1.0, 2: 0.6}  # by loops, since the gate is zero


def run(scratch: Path) -> dict[str, str]:
    folder, rows = write_model(scratch / "ouro"), []
    workload = Workload(open_folder(folder), input_tokens=8, output_tokens=32)
    with started_server(
        str(folder), {"dtype": "int8", "device": "cpu", "threads": THREADS}
    ) as server:
        for count in (1, 16):
            macs: dict[int, int] = {}

            def send(loops: int, count: int = count, macs: dict[int, int] = macs) -> None:
                fields = {"halting_threshold": _THRESHOLDS[loops], "ignore_eos": True}
                reply = server.send("generate", workload.request(count, **fields)).reply
                macs[loops] = reply["usage"]["macs"]

            times = in_turns({n: functools.partial(send, n) for n in _THRESHOLDS}, rounds=3)
            saved = [1 - amounts[2] / amounts[4] for amounts in (macs, times)]
            rates = (f"{32 * count / times[loops]:.0f}" for loops in _THRESHOLDS)
            rows.append([str(count), *rates, *(f"{s:.2f}" for s in (*saved, saved[1] / saved[0]))])
    headings = ["At once", "Four loops, tokens/s", "Two", "MACs saved", "Time saved", "Ratio"]
    return {"looped": f"{markdown(headings, rows)}\n\n{machine()}"}


def write_model(folder: Path) -> Path:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(_CONFIG))
    shutil.copyfile(open_folder(MODEL).path / "tokenizer.json", folder / "tokenizer.json")
    family = Ouro(_CONFIG)
    tensors: dict[str, torch.Tensor] = {}
    for name in tensor_shapes(family.spec):
        parts, whole = family.stored(name).parts, random_tensor(family.spec, name)
        tensors |= zip(parts, (t.to(torch.bfloat16) for t in whole.chunk(len(parts))), strict=True)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    return folder
