import dataclasses

import pytest

from sut_kernels.ladder import ladder
from sut_kernels.triton_backend import tiles
from sut_kernels.triton_backend.product import Matrices
from sut_runtime.engine.self_check import check_against_reference
from sut_runtime.errors import EngineError
from tests.models import (
    dense_language_model,
    layered_spec,
    make_engine,
    random_reference,
    small_spec,
)

SPECS = {"translator": small_spec(), "lm": small_spec(translator=False), "layered": layered_spec()}


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_sound_backend_passes_and_wrong_weights_do_not(spec, dtype):
    reference, faulty = random_reference(spec), random_reference(spec)
    engine = make_engine(reference, "torch", dtype, separate=True)
    check_against_reference(engine, reference)
    assert engine.runner.backend is engine.backend
    weight = faulty.decoder.layers[0].feed_forward.down.weight
    weight.copy_(weight.roll(1, 0) * 3)
    with pytest.raises(EngineError, match="start-up check failed"):
        check_against_reference(make_engine(faulty, "torch", dtype), reference)


@pytest.mark.parametrize("sizes", [{"cache_tokens": 8}, {"max_batch": 1, "input_budget": 1}])
@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_the_smallest_engines_can_be_checked(spec, sizes):
    reference = random_reference(spec)
    engine = make_engine(reference, "native", separate=True, **sizes)
    check_against_reference(engine, reference)
    assert not engine.scheduler.busy


def spoil_after(engine, call, spoil):
    original = getattr(engine.backend, call)
    setattr(engine.backend, call, lambda *arguments: (original(*arguments), spoil(*arguments)))


def test_a_fault_only_in_sampling_is_found():
    reference = random_reference(small_spec())
    engine = make_engine(reference, "native")
    spoil_after(engine, "project_source", lambda _: engine.buffers.state.searches.top_p.fill_(1))
    with pytest.raises(EngineError, match="when sampling"):
        check_against_reference(engine, reference)


def test_a_fault_only_past_the_first_block_of_keys_is_found():
    reference = random_reference(small_spec())
    engine = make_engine(reference, "native")
    entries = engine.buffers.state.source_entries
    spoil_after(engine, "project_source", lambda _: entries[:, 32:].copy_(entries[:, :1]))
    with pytest.raises(EngineError, match="in a long sequence"):
        check_against_reference(engine, reference)


@pytest.mark.slow
def test_a_kernel_that_is_wrong_only_in_its_largest_tile_is_found(monkeypatch):
    reference = random_reference(dense_language_model())
    engine = make_engine(reference, "triton", input_budget=1024)
    launch, largest = Matrices._launch, tiles.choose_tile(1024, 1, 16)

    def faulty(self, x, work, out, **keywords):
        if tiles.choose_tile(work.bound, *self.weight.shape[:2]) == largest:
            self = dataclasses.replace(self, weight=self.weight.roll(1, 2))
        launch(self, x, work, out, **keywords)

    monkeypatch.setattr(Matrices, "_launch", faulty)
    first = next(rung for rung in ladder(1024) if tiles.choose_tile(rung, 1, 16) == largest)
    assert first > 128  # more rows than the check's own sequences have
    with pytest.raises(EngineError, match=f"at {first} rows"):
        check_against_reference(engine, reference)
