"""The kernels' tests. They spend their time compiling, so each core runs one at a time."""

import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed

from benchmarks.gpu_parts.cases import Mode, Row
from benchmarks.pages import ROOT
from sut_runtime.engine.options import available_cpus

_FILES = (
    "tests/gpu/test_kernels.py",
    "tests/kernels/test_sampling.py",
    "tests/kernels/test_triton_tiles.py",
)


def run_tests(mode: Mode) -> Iterator[Row]:
    """Each test has its own process and its own row, so a fault or a timeout loses no other."""
    chosen = "test_kernels or triton" if mode == "gpu" else "triton and 53-equal"
    listed = _pytest("--collect-only", "-k", chosen, *_FILES)
    if listed.returncode:
        raise RuntimeError(f"the tests cannot be listed:\n{listed.stdout}")
    names = [line for line in listed.stdout.splitlines() if "::" in line]
    with ThreadPoolExecutor(available_cpus()) as pool:
        running = {pool.submit(_pytest, "--tb=short", name): name for name in names}
        for future in as_completed(running):
            done = future.result()
            row = {"measure": "test", "name": running[future], "accurate": not done.returncode}
            yield row | ({"traceback": done.stdout[-6000:]} if done.returncode else {})


def _pytest(*arguments: str) -> subprocess.CompletedProcess[str]:
    """Runs pytest without conftest.py, which imports the whole server, and without plugins."""
    options = ("-q", "--noconftest", "-p", "no:cacheprovider", "-o", "pythonpath=. kernels")
    return subprocess.run(
        [sys.executable, "-m", "pytest", *options, *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
