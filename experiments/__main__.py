"""Runs the papers' experiments, and rewrites their tables in docs/experiments.md.

python -m experiments NAME ... --data FOLDER --work FOLDER
"""

import argparse
from pathlib import Path

from benchmarks.pages import rewrite
from experiments import cogs, depth_adaptive, logic, random_transformer, simplified
from experiments.runs import ROOT, Bench
from sut_runtime.engine.options import available_cpus

EXPERIMENTS = {
    "logic": logic.run,
    "depth-adaptive": depth_adaptive.run,
    "simplified": simplified.run,
    "cogs": cogs.run,
    "random-transformer": random_transformer.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--data", type=Path, required=True, help="see docs/experiments.md")
    parser.add_argument("--work", type=Path, required=True, help="for models; a run resumes there")
    parser.add_argument("--threads", type=int, default=available_cpus())
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies each run's updates")
    parser.add_argument("--no-write", action="store_true", help="print tables; plots go to --work")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    plots = given.work if given.no_write else ROOT / "docs"
    bench = Bench(given.data, given.work, given.threads, given.scale, given.seed, plots)
    for name in given.names:
        for block, table in EXPERIMENTS[name](bench).items():
            print(f"{table}\n", flush=True)
            if not given.no_write:
                rewrite(block, table)


if __name__ == "__main__":
    main()
