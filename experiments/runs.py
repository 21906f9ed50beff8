"""What the experiments share: their folders, and running `sut`."""

import math
import statistics
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import sut_runtime
from sut_kernels.spec import RELATIVE_POSITIONS, Relative
from sut_kernels.tensors import tensor_shapes
from sut_runtime.checkpoints.calibration import Calibration, load_calibration
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.errors import ModelError
from sut_runtime.files import replace_file
from sut_runtime.schema.replies import Reply
from sut_runtime.text.corpus import Line

ROOT = Path(__file__).resolve().parent.parent
RECIPES = ROOT / "recipes"


_TEXTS_PER_REQUEST = 512


class Answers(NamedTuple):
    right: list[bool]
    input_steps: float  # the mean, over source tokens

    @property
    def accuracy(self) -> str:
        return f"{100 * statistics.fmean(self.right):.1f}"


@dataclass(frozen=True)
class Bench:
    data: Path  # laid out as docs/experiments.md says
    work: Path  # for generated data and models; an experiment resumes from what it finds there
    threads: int
    scale: float = 1.0  # multiplies every run's updates
    seed: int = 1
    plots: Path = ROOT / "docs"

    def train(self, name: str, recipe: str, *arguments: str | Path, **settings: object) -> Path:
        """`settings` are a recipe's, with __ for the dot."""
        out, path = self.work / name, RECIPES / f"{recipe}.toml"
        updates = max(1, round(self.scale * planned_updates(path)))
        flags = [f"--set={key.replace('__', '.')}={value}" for key, value in settings.items()]
        flags += [f"--updates={updates}", f"--seed={self.seed}"]
        self.sut("train", path, "--out", out, *arguments, *flags, log=self.work / f"{name}.log")
        return out

    def calibrate(self, model: Path, data: Path, *arguments: str) -> Calibration:
        """Unless the model has a calibration on that file."""
        if (found := _calibration(model)) is None or found.data.name != data.name:
            self.sut("calibrate", model, "--data", data, *arguments)
            found = _calibration(model)
        assert found is not None
        return found

    def sut(self, *arguments: str | Path, log: Path | None = None) -> None:
        """What it logs is shown, and added to `log`."""
        command = [sys.executable, "-m", "sut_server", *arguments, f"--threads={self.threads}"]
        with (
            subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process,
            (log or self.work / "other.log").open("a", buffering=1, encoding="utf-8") as file,
        ):
            for line in process.stderr or ():
                sys.stderr.write(line)
                file.write(line)
        if process.returncode:
            raise SystemExit(process.returncode)

    def answers(self, model: str | Path, lines: Sequence[Line]) -> Answers:
        """Of a task's model, in this process."""
        loaded = sut_runtime.load(model, threads=self.threads)
        return answers(loaded.translate, lines)

    def written(self, name: str, rows: Iterable[Sequence[object]]) -> Path:
        """A TSV file in `work`. The rows are not made again if it is there."""
        if not (path := self.work / name).exists():
            replace_file(path, "".join("\t".join(map(str, row)) + "\n" for row in rows).encode())
        return path


def answers(translate: Callable[[list[str]], Reply], lines: Sequence[Line]) -> Answers:
    """The steps are counted only if the replies have `details`."""
    right, steps = [], []
    for start in range(0, len(lines), _TEXTS_PER_REQUEST):
        own = lines[start : start + _TEXTS_PER_REQUEST]
        for line, result in zip(
            own, translate([line.source for line in own])["results"], strict=True
        ):
            right.append(result["text"].split() == line.target.split())
            steps += [token["steps"] for token in result.get("input_tokens", [])]
    return Answers(right, statistics.fmean(steps or [math.nan]))


def planned_updates(recipe: Path) -> int:
    updates: int = tomllib.loads(recipe.read_text("utf-8"))["schedule"]["updates"]
    return updates


def parameters(model: str | Path) -> int:
    """Without the relative positions past a clamp, which are stored but never used."""
    spec = open_folder(model).spec
    count = sum(map(math.prod, tensor_shapes(spec).values()))
    for stack in spec.stacks.values():
        attention = stack.block.self_attention
        assert isinstance(attention.positions, Relative)
        unused = RELATIVE_POSITIONS - (2 * attention.positions.max_distance + 1)
        count -= stack.layers * attention.width * unused
    return count


def _calibration(model: Path) -> Calibration | None:
    try:
        return load_calibration(open_folder(model))
    except ModelError:  # it is for earlier weights
        return None
