"""The GPU tests and benchmarks. Needs only torch, triton, numpy and pytest, and no install.

python benchmarks/gpu.py [PART ...] [--json FILE]
python benchmarks/gpu.py --compile-only sm_90          # needs no GPU; fills TRITON_CACHE_DIR
TRITON_INTERPRET=1 python benchmarks/gpu.py --tiny     # the same logic on a CPU; times mean nothing

Each part runs in a process of its own, checks its output, and is written to FILE as it goes.
"""

import argparse
import functools
import itertools
import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import triton

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT), str(ROOT / "kernels")]

from benchmarks.gpu_parts import compiling, engines, products
from benchmarks.gpu_parts.shapes import SHAPES
from benchmarks.gpu_parts.timing import ON_GPU, Row
from sut_runtime.engine.options import available_cpus

_PART_LIMIT_S = 240
_HALF_DTYPES = ("float16", "bfloat16")


def tests() -> Iterator[Row]:
    """They spend their time compiling, so each core takes some."""
    pytest = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-o", "pythonpath=. kernels"]
    run = functools.partial(
        subprocess.run, cwd=ROOT, capture_output=True, text=True, timeout=_PART_LIMIT_S - 10
    )
    chosen = ["tests/gpu/test_kernels.py", "tests/kernels/test_sampling.py"]
    chosen += ["-k", "test_kernels or triton" if ON_GPU else "triton and 53-tied"]
    listed = run([*pytest, "--collect-only", *chosen], check=True).stdout
    names = [line for line in listed.splitlines() if "::" in line]
    shares = min(available_cpus(), len(names))
    with ThreadPoolExecutor(shares) as pool:
        done = list(
            pool.map(run, ([*pytest, "--tb=short", *names[n::shares]] for n in range(shares)))
        )
    if failed := [share.stdout + share.stderr for share in done if share.returncode]:
        raise AssertionError("\n".join(failed))
    yield {"passed": len(names)}


PARTS: dict[str, Callable[[], Iterator[Row]]] = {
    "tests": tests,
    "experts": products.experts,
    "sut": functools.partial(engines.translate, "sut-base"),
    "t5": functools.partial(engines.translate, "t5-base"),
    "tiles": products.sweep,
}


def report(part: str, row: Row, file: Path | None) -> None:
    """A row's `all` is for the file alone."""
    shown = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in row.items())
    print(f"{part}:", *(text for text in shown if not text.startswith("all=")), flush=True)
    if file is not None:
        with file.open("a") as lines:
            print(json.dumps({"part": part} | row), file=lines)


def run_part(part: str, file: Path | None) -> None:
    for row in PARTS[part]():
        report(part, row, file)


def run_parts(parts: list[str], file: Path | None) -> bool:
    device = torch.cuda.get_device_name() if ON_GPU else "cpu"
    report("on", {"device": device, "torch": torch.__version__, "triton": triton.__version__}, file)
    passed = True
    for part in parts:
        began = time.monotonic()
        process = multiprocessing.get_context("spawn").Process(target=run_part, args=(part, file))
        process.start()
        process.join(_PART_LIMIT_S)
        process.kill()
        process.join()
        report(part, {"ok": process.exitcode == 0, "s": time.monotonic() - began}, file)
        passed &= process.exitcode == 0
    return passed


def compile_only(
    architecture: int, shapes: list[str], dtypes: list[str], file: Path | None
) -> bool:
    """A line for each kernel, with the most that any of its variants uses."""
    began, models = time.monotonic(), list(itertools.product(shapes, dtypes))
    ladders = functools.partial(compiling.climb_ladders, models)
    kernels = sorted(compiling.compile_launches(ladders, architecture, inspect=True))
    for name, group in itertools.groupby(kernels, lambda kernel: kernel.name):
        columns = list(zip(*group, strict=True))
        most = dict(zip(compiling.Kernel._fields, map(max, columns), strict=True))
        report(name, {"variants": len(columns[0])} | dict(list(most.items())[1:]), file)
    unsound = sum(not kernel.sound for kernel in kernels)
    totals = {"triton": triton.__version__, "variants": len(kernels), "unsound": unsound}
    report(f"sm_{architecture}", totals | {"s": time.monotonic() - began}, file)
    return bool(kernels) and not unsound


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--json", type=Path, metavar="FILE", help="gets one object a line")
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--compile-only", choices=["sm_80", "sm_89", "sm_90"])
    parser.add_argument("--shape", action="append", choices=SHAPES, help="compile only this")
    parser.add_argument("--dtype", action="append", choices=_HALF_DTYPES, help="compile only this")
    given = parser.parse_args()
    interpreting = os.environ.get("TRITON_INTERPRET") == "1"
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    if given.compile_only and (given.parts or given.tiny or interpreting):
        parser.error("--compile-only goes with no part, --tiny or TRITON_INTERPRET")
    if not given.compile_only and (given.shape or given.dtype):
        parser.error("--shape and --dtype are for --compile-only")
    if given.tiny and (ON_GPU or not interpreting):
        parser.error("--tiny needs TRITON_INTERPRET=1, and any GPU hidden by CUDA_VISIBLE_DEVICES=")
    if not (given.compile_only or given.tiny or ON_GPU):
        parser.error("there is no GPU; see --help for what runs without one")
    if given.json:
        given.json.write_text("")
    if not given.compile_only:
        return not run_parts(given.parts or list(PARTS), given.json)
    shapes, dtypes = given.shape or list(SHAPES), given.dtype or list(_HALF_DTYPES)
    return not compile_only(int(given.compile_only[3:]), shapes, dtypes, given.json)


if __name__ == "__main__":
    sys.exit(main())
