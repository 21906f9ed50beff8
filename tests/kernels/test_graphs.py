"""The ladder of CUDA graphs, with plain calls standing in for the graphs."""

import random

import pytest

from sut_kernels.ladder import ladder
from sut_kernels.placement import Placement
from sut_kernels.triton_backend.graphs import GraphedBackend
from tests.models import (
    assert_matches_reference,
    make_engine,
    random_reference,
    random_sequence,
    small_spec,
)


@pytest.mark.parametrize(
    ("capacity", "rungs"), [(2, [2]), (4, [4]), (16, [4, 8, 16]), (21, [4, 8, 16, 21])]
)
def test_the_ladder_ends_at_the_capacity(capacity, rungs):
    assert ladder(capacity) == rungs


@pytest.mark.parametrize(("backend", "count", "longest"), [("native", 30, 12), ("triton", 2, 2)])
def test_replaying_recorded_calls_gives_the_right_results(monkeypatch, backend, count, longest):
    replayed, create = set(), Placement.create

    def record(launch):
        def replay():
            replayed.add(launch.args)
            launch()

        launch()
        return replay

    def create_graphed(self, spec, read, state, *args, **kwargs):
        return GraphedBackend(create(self, spec, read, state, *args, **kwargs), state, record)

    monkeypatch.setattr(Placement, "create", create_graphed)
    reference, rng = random_reference(small_spec(steps=2, max_positions=13)), random.Random(0)
    sequences = [random_sequence(reference.spec, rng, i, longest=longest) for i in range(count)]
    updates = make_engine(reference, backend, max_batch=9, input_budget=16).run(sequences)
    for sequence, update in zip(sequences, updates, strict=True):
        assert_matches_reference(reference, sequence, update)
    assert ("decoder", 4) in replayed
    assert {arguments[-1] for arguments in replayed} <= {4, 8, 16, 25}
