"""Real models, on a real GPU."""

import pytest
import torch

import sut_runtime
from sut_runtime.training.recipe import read_recipe
from sut_runtime.training.trainer import train
from tests.conformance import RUNS
from tests.training.toy import TOY_SETTINGS, write_pairs

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


@pytest.mark.parametrize("backend", ["triton", "torch"])
def test_float32_gives_every_conformance_run(conformance_model, backend):
    model = sut_runtime.load(conformance_model, device="cuda", backend=backend, dtype="float32")
    for sentence, threshold, expected in RUNS:
        reply = model.translate(sentence["source"], halting_threshold=threshold, raw=True)
        assert reply["results"][0]["text"] == expected["greedy_text"]
        assert reply["usage"]["macs"] == expected["macs"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_passes_start_up_and_translates(conformance_model, dtype):
    model = sut_runtime.load(conformance_model, device="cuda", backend="triton", dtype=dtype)
    runs = [(s["source"], run["greedy_text"]) for s, t, run in RUNS if t == 1 and s["index"] < 16]
    results = model.translate([source for source, _ in runs], halting_threshold=1, raw=True)[
        "results"
    ]
    assert sum(r["text"] == text for r, (_, text) in zip(results, runs, strict=True)) >= 14


def test_training_in_mixed_precision_learns(tmp_path):
    settings = TOY_SETTINGS | {"data.train": [str(write_pairs(tmp_path))], "schedule.updates": 200}
    train(read_recipe(None, settings), tmp_path / "run", "cuda")
    assert (
        sut_runtime.load(tmp_path / "run").translate("red dog")["results"][0]["text"] == "rot Hund"
    )
