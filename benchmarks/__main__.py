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
    base_shape,
    bundled,
    cascade,
    chat,
    checks,
    curves,
    documents,
    drafts,
    experts,
    four_bits,
    glossary,
    knob,
    latency_goal,
    looped,
    opus_shape,
    overload,
    pretrained,
    preview,
    priority,
    project,
    structured,
    training,
)
from benchmarks.pages import ROOT, rewrite
from benchmarks.timing import machine
from sut_kernels.placement import choose_placement

# The compiler's options for each instruction set, as in kernels/native/CMakeLists.txt.
_AVX2 = ["-DSUT_AVX2", "-mavx2", "-mfma", "-mf16c", "-mprfchw"]
_AVX512 = [*_AVX2, "-DSUT_AVX512", "-mavx512f", "-mavx512bw", "-mavx512vl"]
X86_OPTIONS = {
    "avx2": _AVX2,
    "avx512": _AVX512,
    "avx_vnni": [*_AVX2, "-DSUT_VNNI", "-mavxvnni"],
    "avx512_vnni": [*_AVX512, "-DSUT_VNNI", "-mavx512vnni"],
}


def time_kernels(scratch: Path) -> dict[str, str]:
    native, program = ROOT / "kernels" / "native", scratch / "kernels"
    name = choose_placement("native", "cpu", "int8").instruction_set
    if name not in X86_OPTIONS:
        raise SystemExit(f"the kernels part knows the limits of x86 only, and not of {name}")
    flags = ["-std=c++17", "-O3", "-ffp-contract=off", f"-I{native}"]
    flags += [f"-DSUT_OPS={name}", *X86_OPTIONS[name]]
    sources = [ROOT / "benchmarks" / "kernels.cpp"]
    sources += [native / source for source in ("ops.cpp", "matrix.cpp", "pool.cpp")]
    subprocess.run(["c++", *flags, *sources, "-o", program], check=True)
    return {"kernels": f"{subprocess.check_output([program], text=True)}\n{machine()}"}


# Each part's function, and the arguments that it takes. "scratch" is an empty folder, and the
# others are options of this command. A function returns its tables by their blocks' names.
PARTS: dict[str, tuple[Callable[..., dict[str, str]], list[str]]] = {
    "pretrained": (pretrained.run, ["scratch", "flores"]),
    "preview": (preview.run, ["flores"]),
    "opus": (opus_shape.run, ["scratch"]),
    "base": (base_shape.run, ["scratch"]),
    "bundled": (bundled.run, ["scratch", "data"]),
    "knob": (knob.run, ["data"]),
    "sut-curve": (curves.of_the_sut, ["data", "no_write"]),
    "cascade-curve": (curves.of_the_cascade, ["flores", "data", "no_write"]),
    "draft-curve": (curves.of_the_drafted_model, ["no_write"]),
    "cascade": (cascade.run, ["flores", "data"]),
    "project": (project.run, ["scratch"]),
    "drafts": (drafts.run, ["flores"]),
    "chat": (chat.run, ["scratch", "llama_cpp", "news"]),
    "structured": (structured.run, []),
    "experts": (experts.run, ["scratch", "llama_cpp", "news"]),
    "int4": (four_bits.run, ["scratch", "llama_cpp", "news"]),
    "looped": (looped.run, ["scratch"]),
    "kernels": (time_kernels, ["scratch"]),
    "training": (training.run, []),
    "documents": (documents.run, ["data"]),
    "checks": (checks.run, ["flores"]),
    "glossary": (glossary.run, ["flores"]),
    "overload": (overload.run, ["scratch"]),
    "priority": (priority.run, ["data"]),
    "goal": (latency_goal.run, ["scratch", "data"]),
}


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
    for part in parts:
        if part not in PARTS:
            parser.error(f"the parts are {', '.join(PARTS)}")
        for name in PARTS[part][1]:
            if name != "scratch" and getattr(arguments, name) is None:
                parser.error(f"{part} needs --{name.replace('_', '-')}")
    for part in parts:
        run, names = PARTS[part]
        with tempfile.TemporaryDirectory() as scratch:
            values = vars(arguments) | {"scratch": Path(scratch)}
            for block, table in run(*(values[name] for name in names)).items():
                print(f"{table}\n", flush=True)
                if not arguments.no_write:
                    rewrite(block, table)


if __name__ == "__main__":
    main()
