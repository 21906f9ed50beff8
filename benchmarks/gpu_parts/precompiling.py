"""Compiles the models' kernels on all cores, where an engine would compile them one by one."""

import functools
import itertools
import os
from collections.abc import Iterator

import triton

from benchmarks.gpu_parts import compiling, products
from benchmarks.gpu_parts.cases import Mode, Model, Row
from benchmarks.gpu_parts.shapes import SHAPES


def precompile(mode: Mode, models: list[Model]) -> Iterator[Row]:
    """Fills Triton's cache for each (shape, dtype). A rehearsal compiles just one kernel."""
    os.environ.pop("TRITON_INTERPRET", None)  # for the processes that compile
    launch = functools.partial(_launch, models if mode == "gpu" else [])
    architecture = compiling.this_architecture() if mode == "gpu" else 90
    compiling.compile_launches(launch, architecture, inspect=False)
    yield {"architecture": f"sm_{architecture}", "models": list(map(" ".join, models))}


def _launch(models: list[Model]) -> None:
    products.launch_experts()
    compiling.climb_ladders(models)


def inspect(architecture: int, shapes: list[str] | None, dtypes: list[str] | None) -> bool:
    """Prints the most that any variant of each kernel uses, and says whether all are sound."""
    if unknown := set(shapes or ()) - set(SHAPES):
        raise SystemExit(f"there is no shape {min(unknown)}; choose from {', '.join(SHAPES)}")
    models = list(itertools.product(shapes or SHAPES, dtypes or ("float16", "bfloat16")))
    ladders = functools.partial(compiling.climb_ladders, models)
    kernels = sorted(compiling.compile_launches(ladders, architecture, inspect=True))
    for name, group in itertools.groupby(kernels, lambda kernel: kernel.name):
        variants = [kernel._asdict() for kernel in group]
        most = (f"{key}={max(v[key] for v in variants)}" for key in compiling.Kernel._fields[1:])
        print(f"{name}: variants={len(variants)}", *most)
    unsound = sum(not kernel.sound for kernel in kernels)
    print(
        f"sm_{architecture}, Triton {triton.__version__}: {unsound} of {len(kernels)} are unsound"
    )
    return bool(kernels) and not unsound
