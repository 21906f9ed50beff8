"""Runs the CPU benchmarks beside the peers, and rewrites the tables in docs/.

python -m benchmarks [PART ...] --data tatoeba.test.en-de.tsv --flores FOLDER
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import awkward, base_shape, bundled, documents, knob, overload, pretrained, soak

ROOT = Path(__file__).resolve().parent.parent
PAGES = (ROOT / "docs" / "performance.md", ROOT / "docs" / "knob.md")
PARTS = (
    "pretrained",
    "base",
    "bundled",
    "knob",
    "kernels",
    "documents",
    "awkward",
    "overload",
    "soak",
)
NEED_DATA = {"bundled", "knob", "documents"}


def time_kernels(scratch: Path) -> dict[str, str]:
    native, program = ROOT / "kernels" / "native", scratch / "kernels"
    flags = [
        "-std=c++17",
        "-O3",
        "-ffp-contract=off",
        "-mavx2",
        "-mfma",
        "-mf16c",
        "-DSUT_AVX2",
        f"-I{native}",
    ]
    sources = [ROOT / "benchmarks" / "kernels.cpp", native / "ops.cpp", native / "matrix.cpp"]
    sources.append(native / "pool.cpp")
    subprocess.run(["c++", *flags, *sources, "-o", program], check=True)
    return {"kernels": subprocess.check_output([program], text=True).strip()}


def rewrite(name: str, table: str) -> None:
    block = re.compile(rf"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)
    for path in PAGES:
        page, count = block.subn(
            lambda match: f"{match[1]}{table}\n{match[2]}", path.read_text("utf-8")
        )
        if count == 1:
            path.write_text(page, "utf-8")
            return
    raise SystemExit(f"no page has exactly one block called {name}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"{', '.join(PARTS)}; default: all")
    parser.add_argument("--data", type=Path, help="English TAB German")
    parser.add_argument("--flores", type=Path, help="has flores200-devtest.en-de.tsv and en-fr.tsv")
    parser.add_argument("--no-write", action="store_true", help="only print the tables")
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    if not set(parts) <= set(PARTS) or (NEED_DATA & set(parts) and not arguments.data):
        parser.error(f"the parts are {', '.join(PARTS)}; bundled, knob and documents need --data")
    if "pretrained" in parts and not arguments.flores:
        parser.error("pretrained needs --flores")
    runners: dict[str, Callable[[Path], dict[str, str]]] = {
        "pretrained": lambda scratch: pretrained.run(scratch, arguments.flores),
        "base": base_shape.run,
        "bundled": lambda scratch: bundled.run(scratch, arguments.data),
        "knob": lambda _: knob.run(arguments.data),
        "kernels": time_kernels,
        "documents": lambda _: documents.run(arguments.data),
        "awkward": lambda _: awkward.run(),
        "overload": overload.run,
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
