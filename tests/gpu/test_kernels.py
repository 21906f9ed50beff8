"""The Triton backend on a real GPU. Needs only torch, triton, numpy and pytest.

The tests in tests/kernels also run compiled instead of interpreted, where there is a GPU.
"""

import random

import pytest
import torch

from sut_runtime.engine.messages import Beam, Sequence
from sut_runtime.engine.self_check import check_against_reference
from tests.models import (
    assert_matches_reference,
    layered_spec,
    make_engine,
    random_reference,
    random_sequence,
    small_spec,
)

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]

SPECS = [
    small_spec(),
    small_spec(translator=False, width=80, pre_norm=True, final_norm=True, router_width=0),
    layered_spec(),
]


@pytest.mark.parametrize("spec", SPECS, ids=["translator", "pre-norm lm", "layered"])
def test_graphs_give_what_plain_launches_give_and_both_match_the_reference(spec):
    reference, rng = random_reference(spec), random.Random(0)
    sequences = [random_sequence(spec, rng, i, longest=40) for i in range(12)]
    sequences += [random_sequence(spec, rng, 12, search=Beam(3))] if spec.encoder else []
    plain, graphed = (
        make_engine(reference, "triton", cuda_graphs=g).run(sequences) for g in (False, True)
    )
    for sequence, one, other in zip(sequences, plain, graphed, strict=True):
        assert_matches_reference(reference, sequence, one, tolerance=1e-3)
        assert_matches_reference(reference, sequence, other, tolerance=1e-3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("spec", [small_spec(), layered_spec()], ids=["looped", "layered"])
def test_half_precision_passes_the_start_up_check(dtype, spec):
    reference = random_reference(spec)
    engine = make_engine(reference, "triton", dtype, cuda_graphs=True)
    check_against_reference(engine.run, reference, dtype, engine.pages)
    assert not engine.scheduler.busy


def test_a_large_batch_is_right_and_repeatable():
    reference = random_reference(small_spec())
    sequences = [
        random_sequence(reference.spec, random.Random(i), i, longest=80) for i in range(200)
    ]
    engine = make_engine(reference, "triton", max_batch=256, cache_tokens=32768, input_budget=4096)
    first, second = engine.run(sequences), engine.run(sequences)
    assert [update.output for update in first] == [update.output for update in second]
    for sequence, update in zip(sequences[:20], first, strict=False):
        assert_matches_reference(reference, sequence, update, tolerance=1e-3)


def test_a_tick_never_waits_for_the_device():
    engine = make_engine(random_reference(small_spec()), "triton")
    engine.run([Sequence(id=0, source_ids=[5, 2], max_tokens=2)])
    torch.cuda.set_sync_debug_mode("error")
    try:
        engine.backend.tick("encoder", 8)
        engine.backend.tick("decoder", 8)
        engine.backend.emit(8)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not engine.buffers.state.stacks["decoder"].rows.status.any()
