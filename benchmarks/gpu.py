"""Tests and times the GPU path, within one deadline. docs/gpu.md describes the cases.

It needs only torch, triton, numpy and pytest, with no install and no network.

python benchmarks/gpu.py [CASE ...]              # by default, every case that has not yet succeeded
python benchmarks/gpu.py --record gpu.jsonl      # keeps the results, and rewrites the docs' tables
python benchmarks/gpu.py --tiny                  # rehearses on a CPU; the times mean nothing
python benchmarks/gpu.py --accuracy              # runs the accuracy checks at full shape on a CPU
python benchmarks/gpu.py --compile-only sm_90    # inspects the kernels' machine code, with no GPU
"""

import argparse
import os
import signal
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:1] = [str(ROOT), str(ROOT / "kernels")]

# None of these imports torch, so whatever goes wrong with it happens in the process of a case.
from benchmarks.gpu_parts import cases, results, running, tables

_DEADLINE_S = {"gpu": 540, "tiny": 540, "accuracy": 3600}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=", ".join(cases.for_mode("gpu")))
    add("--out", type=Path, metavar="FOLDER", help="where gpu.jsonl goes; by default, here")
    add("--deadline", type=float, metavar="SECONDS", help="for the whole call; by default, 540")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--tiny", dest="mode", action="store_const", const="tiny", default="gpu")
    instead("--accuracy", dest="mode", action="store_const", const="accuracy")
    instead("--record", type=Path, metavar="FILE")
    instead("--compile-only", choices=["sm_80", "sm_89", "sm_90"])
    add("--shape", action="append", help="with --compile-only: only this shape")
    add("--dtype", action="append", choices=["float16", "bfloat16"], help="likewise")
    return parser


def main() -> int:
    parser = make_parser()
    given = parser.parse_args()
    known = cases.for_mode(given.mode)
    if unknown := set(given.cases) - set(known):
        parser.error(f"there is no case {min(unknown)}; choose from {', '.join(known)}")
    for_a_run = given.cases or given.out or given.deadline is not None
    if (given.record or given.compile_only) and for_a_run:
        parser.error("--record and --compile-only go with no case, --out or --deadline")
    if (given.shape or given.dtype) and not given.compile_only:
        parser.error("--shape and --dtype are for --compile-only")
    if given.deadline is not None and not given.deadline > 0:
        parser.error("--deadline must be more than 0")
    if given.record:
        tables.rewrite_docs(results.record(given.record))
        return 0

    os.environ.pop("TRITON_INTERPRET", None)
    if given.compile_only:
        from benchmarks.gpu_parts import precompiling

        return not precompiling.inspect(int(given.compile_only[3:]), given.shape, given.dtype)
    if given.mode != "gpu":
        os.environ |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so the running case is ended too
    log = (given.out or Path()).resolve() / "gpu.jsonl"
    run = running.run_cases(given.mode, given.cases, log, given.deadline or _DEADLINE_S[given.mode])
    print(f"\n{tables.report(run)}")
    faulty = [name for name in given.cases or known if run.fault(name)]
    return any(name not in cases.DRILLS for name in faulty)


if __name__ == "__main__":
    sys.exit(main())
