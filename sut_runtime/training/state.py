"""The file that lets a killed run go on exactly where it was saved, and its migrations.

A state from an earlier release gets the defaults of any fields and recipe settings that it lacks.
"""

import contextlib
import hashlib
import io
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from sut_runtime.errors import ModelError, SutError, first_line
from sut_runtime.families.base import Task
from sut_runtime.files import replace_file
from sut_runtime.records import build
from sut_runtime.text.corpus import Line
from sut_runtime.training.examples import read_train_and_dev
from sut_runtime.training.recipe import DataRecipe, Recipe

logger = logging.getLogger(__name__)

STATE_FILE = "training-state.pt"
STATE_VERSION = 1

# A resumed run may change these. The data is compared by its digest, so its files may move.
_FREE_SETTINGS = {
    *("schedule.updates", "schedule.validate_every", "schedule.save_every"),
    *("data.train", "data.train_target", "data.dev", "data.dev_target", "init"),
}


@dataclass
class TrainingState:
    recipe: dict[str, Any]
    data_digest: str
    update: int = 0
    data_position: tuple[int, int] = (0, 0)
    best_loss: float = float("inf")
    model: dict[str, torch.Tensor] | None = None  # None until the first save
    optimiser: dict[str, Any] | None = None
    start_loss: float = float("inf")  # the dev loss of the weights that a fine-tune began with

    def to_bytes(self) -> bytes:
        written = io.BytesIO()
        torch.save({"format_version": STATE_VERSION, **vars(self)}, written)
        return written.getvalue()

    def save(self, folder: Path) -> None:
        replace_file(folder / STATE_FILE, self.to_bytes())

    @classmethod
    def load(cls, folder: Path) -> "TrainingState":
        path = folder / STATE_FILE
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            version = saved.pop("format_version")
            if version <= STATE_VERSION:
                return cls(**saved)
        except Exception as error:  # an unpickler can raise nearly anything
            raise ModelError(f"{path}: truncated or damaged ({first_line(error)})") from None
        raise ModelError(f"{path}: format {version} is newer than this release; upgrade sut-serve")

    def check_resumable(self, recipe: Recipe, data_digest: str, folder: Path) -> None:
        saved, wanted = _flatten(build(Recipe, self.recipe)), _flatten(recipe)
        advice = "use the same to resume, or another --out (with --init to keep the weights)"
        for key in sorted((saved.keys() | wanted.keys()) - _FREE_SETTINGS):
            if saved.get(key) != wanted.get(key):
                raise SutError(f"the run in {folder} has {key} = {saved.get(key)!r}; {advice}")
        if data_digest != self.data_digest:
            raise SutError(f"the run in {folder} read other data; {advice}")

    def migrate_quoting(self, task: Task, data: DataRecipe) -> tuple[list[Line], list[Line]] | None:
        """Reads the data as an earlier release did, with a spreadsheet's quoting kept as text.

        Returns the training and dev lines if the digest shows that the run began that way.
        """
        with contextlib.suppress(SutError):
            train, dev = read_train_and_dev(task, data, literal_quotes=True)
            if digest_of(train + dev) == self.data_digest:
                logger.warning("this run began with quoting read as text, and goes on so")
                return train, dev
        return None


def digest_of(lines: list[Line]) -> str:
    digest = hashlib.sha256()
    for line in lines:
        digest.update(f"{line.source}\t{line.target}\n".encode())
    return digest.hexdigest()


def _flatten(recipe: Recipe) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in recipe.model_dump().items():
        is_section = isinstance(value, dict)
        flat |= {f"{key}.{k}": v for k, v in value.items()} if is_section else {key: value}
    return flat
