"""On a real GPU. The rest of tests/kernels also runs there, compiled instead of interpreted."""

import random

import pytest
import torch

import sut_runtime
from sut_runtime.engine.messages import Sequence
from sut_runtime.training.recipe import read_recipe
from sut_runtime.training.trainer import train
from tests.conformance import RUNS
from tests.models import (
    assert_matches_reference,
    make_engine,
    random_reference,
    random_sequence,
    small_shape,
)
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


def test_a_large_batch_is_right_and_repeatable():
    reference = random_reference(small_shape())
    sequences = [
        random_sequence(reference.shape, random.Random(i), i, longest=80) for i in range(200)
    ]
    engine = make_engine(reference, "triton", max_batch=256, cache_tokens=32768, input_budget=4096)
    first, second = engine.run(sequences), engine.run(sequences)
    assert [update.output for update in first] == [update.output for update in second]
    for sequence, update in zip(sequences[:20], first, strict=False):
        assert_matches_reference(reference, sequence, update, tolerance=1e-3)


def test_a_tick_never_waits_for_the_device():
    engine = make_engine(random_reference(small_shape()), "triton")
    engine.run([Sequence(id=0, source_ids=[5, 2], max_tokens=2)])
    torch.cuda.set_sync_debug_mode("error")
    try:
        engine.backend.tick("encoder", 8)
        engine.backend.tick("decoder", 8)
        engine.backend.emit(8)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not engine.buffers.state.sides["decoder"].rows.status.any()


def test_training_in_mixed_precision_learns(tmp_path):
    settings = TOY_SETTINGS | {"data.train": [str(write_pairs(tmp_path))], "schedule.updates": 200}
    train(read_recipe(None, settings), tmp_path / "run", "cuda")
    assert (
        sut_runtime.load(tmp_path / "run").translate("red dog")["results"][0]["text"] == "rot Hund"
    )
