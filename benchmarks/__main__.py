"""Runs the CPU benchmarks beside the peers, and rewrites the tables in docs/.

python -m benchmarks [PART ...] --data tatoeba.test.en-de.tsv --flores FOLDER
                     --llama-cpp FOLDER --news news.txt
"""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import (
    awkward,
    base_shape,
    bundled,
    cascade,
    chat,
    checks,
    documents,
    glossary,
    knob,
    latency_goal,
    looped,
    model_changes,
    opus_shape,
    overload,
    pretrained,
    priority,
    quota,
    soak,
)
from benchmarks.pages import ROOT, rewrite
from benchmarks.timing import machine
from sut_kernels.placement import choose_placement

PARTS = (
    "pretrained",
    "opus",
    "base",
    "bundled",
    "knob",
    "cascade",
    "chat",
    "looped",
    "kernels",
    "documents",
    "checks",
    "glossary",
    "awkward",
    "overload",
    "priority",
    "goal",
    "reloads",
    "on-demand",
    "quota",
    "soak",
)
X86_LAYERS = {
    "avx2": ["AVX2"],
    "avx512": ["AVX2", "AVX512"],
    "avx_vnni": ["AVX2", "VNNI"],
    "avx512_vnni": ["AVX2", "AVX512", "VNNI"],
}
NEED_DATA = {"bundled", "knob", "cascade", "documents", "priority", "goal"}


def time_kernels(scratch: Path) -> dict[str, str]:
    native, program = ROOT / "kernels" / "native", scratch / "kernels"
    name = choose_placement("native", "cpu", "int8").instruction_set
    if name not in X86_LAYERS:
        raise SystemExit(f"the kernels part knows the limits of x86 only, and not of {name}")
    flags = ["-std=c++17", "-O3", "-ffp-contract=off", "-march=native", f"-I{native}"]
    flags += [f"-DSUT_OPS={name}", *(f"-DSUT_{layer}" for layer in X86_LAYERS[name])]
    sources = [ROOT / "benchmarks" / "kernels.cpp"]
    sources += [native / source for source in ("ops.cpp", "matrix.cpp", "pool.cpp")]
    subprocess.run(["c++", *flags, *sources, "-o", program], check=True)
    return {"kernels": f"{subprocess.check_output([program], text=True)}\n{machine()}"}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"{', '.join(PARTS)}; default: all")
    parser.add_argument("--data", type=Path, help="English TAB German")
    parser.add_argument("--flores", type=Path, help="has FLORES-200 and NTREX, as TSV files")
    parser.add_argument("--llama-cpp", type=Path, help="its source, with a build in build/")
    parser.add_argument("--news", type=Path, help="English text, a paragraph a line")
    parser.add_argument("--no-write", action="store_true", help="only print the tables")
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    if not set(parts) <= set(PARTS) or (NEED_DATA & set(parts) and not arguments.data):
        needy = ", ".join(sorted(NEED_DATA))
        parser.error(f"the parts are {', '.join(PARTS)}; {needy} need --data")
    if {"pretrained", "cascade", "checks", "glossary"} & set(parts) and not arguments.flores:
        parser.error("pretrained, cascade, checks and glossary need --flores")
    if "chat" in parts and not (arguments.llama_cpp and arguments.news):
        parser.error("chat needs --llama-cpp and --news")
    runners: dict[str, Callable[[Path], dict[str, str]]] = {
        "pretrained": lambda scratch: pretrained.run(scratch, arguments.flores),
        "opus": opus_shape.run,
        "base": base_shape.run,
        "bundled": lambda scratch: bundled.run(scratch, arguments.data),
        "knob": lambda _: knob.run(arguments.data),
        "cascade": lambda _: cascade.run(arguments.flores, arguments.data),
        "chat": lambda scratch: chat.run(scratch, arguments.llama_cpp, arguments.news),
        "looped": looped.run,
        "kernels": time_kernels,
        "documents": lambda _: documents.run(arguments.data),
        "checks": lambda _: checks.run(arguments.flores),
        "glossary": lambda _: glossary.run(arguments.flores / "ntrex.en-de.tsv"),
        "awkward": lambda _: awkward.run(),
        "overload": overload.run,
        "priority": lambda _: priority.run(arguments.data),
        "goal": lambda scratch: latency_goal.run(scratch, arguments.data),
        "reloads": model_changes.reloads,
        "on-demand": model_changes.on_demand,
        "quota": quota.run,
        "soak": lambda _: soak.run(),
    }
    for part in parts:
        with tempfile.TemporaryDirectory() as scratch:
            for name, table in runners[part](Path(scratch)).items():
                print(f"{table}\n", flush=True)
                if not arguments.no_write:
                    rewrite(name, table)


if __name__ == "__main__":
    main()
