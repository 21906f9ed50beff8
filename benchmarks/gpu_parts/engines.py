"""Times the engine on the shape of a published model, with random weights."""

import functools
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from torch import Tensor

from benchmarks.gpu_parts.accuracy import checked, judge, reference_of
from benchmarks.gpu_parts.cases import Mode, Row
from benchmarks.gpu_parts.loads import Load, compared_loads, other_loads, spec_of
from benchmarks.gpu_parts.timing import DEVICE, ON_GPU, profile, timed
from sut_kernels.spec import ModelSpec
from sut_kernels.tensors import tensor_shapes
from sut_runtime.engine.engine import Engine
from sut_runtime.engine.options import EngineOptions, available_cpus
from sut_runtime.engine.policy import gpu_policy
from sut_runtime.model.random_weights import random_tensor


def measure(mode: Mode, shape: str, dtype: str) -> Iterator[Row]:
    spec = spec_of(shape, mode)
    weights = random_weights(spec)
    engine = start(spec, weights, dtype=dtype)
    reference = functools.cache(lambda: reference_of(spec, weights))

    def speed(load: Load) -> Row:
        sequences = load.for_engine(spec)
        ms, updates = timed(lambda: engine.run(sequences))
        row = {"measure": "speed", "model": shape, "dtype": dtype, **load._asdict(), "ms": ms}
        return row | checked(lambda: judge(reference(), sequences, updates))

    stream, *batches = compared_loads(spec, mode)
    yield (whole := speed(stream))
    # A looped model reads its weights again from the L2 cache, so its bandwidth would mean nothing.
    if spec.decoder.loops == 1 and mode != "accuracy":
        first_ms = timed(functools.partial(engine.run, stream._replace(outputs=1).for_engine(spec)))
        token_ms = (whole["ms"] - first_ms[0]) / (stream.outputs - 1)
        row = {"measure": "stream", "model": shape, "accurate": whole["accurate"]}
        yield row | {"token_ms": token_ms, "gb_per_s": bytes_per_token(spec) / token_ms / 1e6}
    yield from map(speed, batches + other_loads(spec, mode))
    if ON_GPU:  # This is last, since a process is slower once it has started the profiler.
        for load in (stream, *batches):
            busy, by_kernel = profile(functools.partial(engine.run, load.for_engine(spec)))
            yield {"measure": "profile", **load._asdict(), "busy": busy, "details": by_kernel}


def random_weights(spec: ModelSpec) -> dict[str, Tensor]:
    names = list(tensor_shapes(spec))
    with ThreadPoolExecutor(available_cpus()) as pool:
        return dict(
            zip(names, pool.map(functools.partial(random_tensor, spec), names), strict=True)
        )


def options_for(**choices: Any) -> EngineOptions:
    """Gives a GPU its default sizes. A CPU stands in with the `torch` backend and small ones."""
    on_gpu: dict[str, Any] = {"backend": "triton"}
    on_cpu = {"backend": "torch", "threads": 1, "max_batch": 4, "input_budget": 32}
    return EngineOptions(device=str(DEVICE), **(on_gpu if ON_GPU else on_cpu) | choices)


def start(spec: ModelSpec, weights: dict[str, Tensor], **choices: Any) -> Engine:
    """Starts an engine that has a GPU's policy, even on a CPU."""
    options = options_for(**choices)
    return Engine(spec, weights.__getitem__, options, policy=gpu_policy(spec, options))


def bytes_per_token(spec: ModelSpec) -> int:
    """Counts the bytes of the 16-bit matrices that decoding one token must read."""
    routing, count = spec.decoder.block.feed_forward.routing, 0
    for name, size in tensor_shapes(spec).items():
        in_decoder = name.startswith("decoder.") and "cross_attention.key_value" not in name
        if len(size) > 1 and (in_decoder or name == spec.embedding_name("output")):
            count += math.prod((routing.top_k, *size[1:]) if routing and len(size) == 3 else size)
    return 2 * count
