"""The checks that a model must pass before it serves on a GPU, and how long they take."""

import functools
import time
from collections.abc import Callable, Iterator

from benchmarks.gpu_parts import bundled
from benchmarks.gpu_parts.accuracy import checked
from benchmarks.gpu_parts.cases import Mode, Model, Row
from benchmarks.gpu_parts.engines import options_for, random_weights, start
from benchmarks.gpu_parts.loads import spec_of
from sut_runtime.engine.engine import place
from sut_runtime.engine.self_check import check_kernels, check_replays


def check(mode: Mode, *models: Model) -> Iterator[Row]:
    for shape, dtype in models[-1:] if mode == "tiny" else models:
        for row in _both_checks(mode, shape, dtype):
            yield {"measure": "start-up", "model": shape, "dtype": dtype} | row


def _both_checks(mode: Mode, shape: str, dtype: str) -> Iterator[Row]:
    spec, options = spec_of(shape, mode), options_for(dtype=dtype)
    weights = bundled.read_weights() if shape == "en-de" else random_weights(spec)
    read, placement = weights.__getitem__, place(options, spec)
    yield _timed("kernels", functools.partial(check_kernels, spec, read, options, placement))
    yield _timed("replays", functools.partial(check_replays, start(spec, weights, dtype=dtype)))


def _timed(name: str, run_check: Callable[[], None]) -> Row:
    began = time.perf_counter()
    return {"check": name} | checked(run_check) | {"ms": 1000 * (time.perf_counter() - began)}
