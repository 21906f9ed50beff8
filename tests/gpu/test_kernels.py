"""The Triton backend on a real GPU. Needs only torch, triton, numpy and pytest.

With no GPU the same tests run with the host's and the backend's buffers apart, on a backend that is
quick there. The tests in tests/kernels also run compiled instead of interpreted on a GPU.
"""

import dataclasses
import random

import pytest
import torch

from sut_kernels.state import FREE, STOPPED
from sut_runtime.engine.messages import Beam, Forced, Sampling, Sequence
from sut_runtime.engine.self_check import check_against_reference
from tests.models import (
    assert_matches_reference,
    depth_adaptive_spec,
    drain,
    layered_spec,
    make_engine,
    random_reference,
    random_sequence,
    reference_run,
    rotary_spec,
    simplified_spec,
    small_spec,
)

ON_GPU = torch.cuda.is_available()
SPECS = {
    "translator": small_spec(),
    "pre-norm lm": small_spec(
        translator=False, width=80, pre_norm=True, final_norm=True, router_width=0
    ),
    "layered": layered_spec(),
    "rotary": rotary_spec(max_positions=2048),  # whose keys are split
    "exits": rotary_spec(exits=True),
    "depth-adaptive": depth_adaptive_spec(),
    "simplified": simplified_spec(),
}
# Wide enough for whole tiles, and for several passes of a pipelined loop.
WIDE = {"width": 256, "head_width": 64, "ff_width": 512, "vocab_size": 5003}
WIDE_SPECS = {"looped": small_spec(**WIDE, router_width=256), "layered": layered_spec(**WIDE)}
LARGE = {"max_batch": 256, "cache_tokens": 32768, "input_budget": 4096}


def gpu_engine(reference, dtype="float32", **options):
    backend = "triton" if ON_GPU else "native" if dtype == "float32" else "torch"
    return make_engine(reference, backend, dtype, separate=True, **{"cuda_graphs": True} | options)


def mixed_sequences(spec, count, longest):
    kinds = [{}, {"search": Sampling(0.9, top_k=20, top_p=0.9, frequency_penalty=0.4)}]
    kinds += [{"top_logprobs": 3}, {"search": Forced([8, 7, 6, 5]), "max_tokens": 4}]
    kinds += [{"search": Beam(3)}] if spec.encoder else []
    return [
        random_sequence(spec, random.Random(i), i, longest=longest, **kinds[i % len(kinds)])
        for i in range(count)
    ]


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_graphs_give_what_plain_launches_give_and_both_match_the_reference(spec):
    reference, sequences = random_reference(spec), mixed_sequences(spec, 15, 40)
    plain, graphed = (gpu_engine(reference, cuda_graphs=g).run(sequences) for g in (False, True))
    assert [update.output for update in plain] == [update.output for update in graphed]
    for sequence, update in zip(sequences, graphed, strict=True):
        assert_matches_reference(reference, sequence, update, tolerance=1e-3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_half_precision_passes_the_start_up_check(dtype, spec):
    reference = random_reference(spec)
    engine = gpu_engine(reference, dtype)
    check_against_reference(engine, reference)
    assert not engine.scheduler.busy


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-4), ("float16", 0.01), ("bfloat16", 0.1)]
)
@pytest.mark.parametrize("spec", WIDE_SPECS.values(), ids=WIDE_SPECS)
def test_a_large_batch_is_right_and_gives_the_same_bits_again(spec, dtype, tolerance):
    if not ON_GPU and dtype != "float32":
        spec = SPECS["translator" if spec.halts else "layered"]  # half precision is slow on a CPU
    reference = random_reference(spec)
    sequences = mixed_sequences(spec, 200 if ON_GPU else 40, 80 if ON_GPU else 20)
    engine = gpu_engine(reference, dtype, **LARGE)
    together, errors = engine.run(sequences), []
    for sequence, update in list(zip(sequences, together, strict=True))[::7]:
        output = update.output
        log_probs = reference_run(reference, sequence, output.ids)[2]
        expected = log_probs[list(range(len(output.ids))), output.ids]
        errors += (expected - torch.tensor(output.logprobs)).abs().tolist()
    assert torch.tensor(errors).quantile(0.75) < tolerance
    # Sums are split by the size of the batch, so only the same batch must give the same bits.
    again = gpu_engine(reference, dtype, **LARGE).run(sequences)
    assert [update.output for update in again] == [update.output for update in together]


def test_aborts_while_the_device_runs_ahead_harm_nobody():
    reference = random_reference(SPECS["translator"])
    engine, sequences = gpu_engine(reference), mixed_sequences(reference.spec, 60, 30)
    sequences = [dataclasses.replace(sequence, stream=False) for sequence in sequences]
    expected = engine.run(sequences)
    for steps in range(1, 12):
        engine.scheduler.add(sequences)
        updates = [update for _ in range(steps) for update in engine.step()]
        aborted = set(random.Random(steps).sample(range(60), 20))
        engine.abort(aborted)
        updates += drain(engine)
        assert {update.sequence_id for update in updates} | aborted == set(range(60))
        for update in updates:
            found, wanted = update.output, expected[update.sequence_id].output
            assert (found.ids, found.steps) == (wanted.ids, wanted.steps)
            assert found.logprobs == pytest.approx(wanted.logprobs, abs=1e-4)


def test_a_step_is_launched_without_waiting_for_the_device():
    engine = gpu_engine(random_reference(SPECS["translator"]))
    engine.scheduler.add(mixed_sequences(engine.spec, 5, 4))
    if ON_GPU:
        torch.cuda.set_sync_debug_mode("error")
    try:
        assert engine.step() == []
    finally:
        if ON_GPU:
            torch.cuda.set_sync_debug_mode("default")
    assert engine.runner.results is None
    assert len(drain(engine)) == 5
    engine.run([Sequence(id=0, source_ids=[5, 2], max_tokens=2)])
    status = engine.buffers.state.stacks["decoder"].rows.status
    assert set(status.tolist()) <= {FREE, STOPPED}
