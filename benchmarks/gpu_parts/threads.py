"""Times the `native` backend on 1 to 16 threads, since a GPU's host has many cores."""

import functools
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import sut_kernels
from benchmarks.gpu_parts.cases import Mode, Row
from benchmarks.gpu_parts.engines import random_weights
from benchmarks.gpu_parts.loads import Load, spec_of
from benchmarks.gpu_parts.timing import timed
from benchmarks.pages import ROOT
from sut_runtime.engine.engine import Engine
from sut_runtime.engine.options import EngineOptions, available_cpus

_THREADS = (1, 2, 4, 8, 16)
_SHAPES = ("t5-base", "sut-base", "smollm2-135m")


def measure(mode: Mode) -> Iterator[Row]:
    if importlib.util.find_spec("sut_kernels._native") is None:
        if not (importlib.util.find_spec("nanobind") and shutil.which("cmake")):
            yield {"skipped": "Building `native` needs CMake and nanobind."}
            return
        _build()
    loads = [Load(1, 25, 25), Load(32, 25, 25)] if mode == "gpu" else [Load(2, 2, 2)]
    for shape in _SHAPES:
        yield from _by_threads(shape, mode, loads)


def _by_threads(shape: str, mode: Mode, loads: list[Load]) -> Iterator[Row]:
    """The check is that every number of threads gives the same bits as one thread."""
    spec, on_one_thread = spec_of(shape, mode), dict[Load, object]()
    weights = random_weights(spec)
    for threads in (count for count in _THREADS if count <= available_cpus()):
        options = EngineOptions(backend="native", dtype="int8", threads=threads)
        engine = Engine(spec, weights.__getitem__, options)
        for load in loads:
            ms, updates = timed(functools.partial(engine.run, load.for_engine(spec)), budget_s=0.5)
            outputs = [update.output for update in updates]
            on_one_thread[load] = on_one_thread.get(load, outputs)
            yield {
                "measure": "threads",
                "model": shape,
                "instruction_set": engine.placement.instruction_set,
                "threads": threads,
                "sequences": load.sequences,
                "tokens_per_s": 1000 * sum(len(output.ids) for output in outputs) / ms,
                "accurate": outputs == on_one_thread[load],
            }


def _build() -> None:
    """Compiles the extension outside the checkout, and imports it from there."""
    nanobind = importlib.import_module("nanobind").cmake_dir()
    run = functools.partial(subprocess.run, stdout=sys.stderr, check=True)
    with tempfile.TemporaryDirectory() as folder:
        paths = (f"-DPython_EXECUTABLE={sys.executable}", f"-Dnanobind_DIR={nanobind}")
        source = ROOT / "kernels" / "native"
        run(["cmake", "-S", source, "-B", folder, "-DCMAKE_BUILD_TYPE=Release", *paths])
        run(["cmake", "--build", folder, "--parallel", str(available_cpus())])
        sut_kernels.__path__.append(folder)
        importlib.import_module("sut_kernels._native")
