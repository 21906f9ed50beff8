"""The files that any model folder has, and the forms that its weights may take."""

import json
from collections.abc import Callable
from pathlib import Path

from sut_runtime.errors import ModelError
from sut_runtime.files import blaming

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
PICKLE_FILE = "pytorch_model.bin"
CALIBRATION_FILE = "calibration.json"
PLOT_FILE = "calibration.svg"
# Those of the model together with a draft.
DRAFT_CALIBRATION_FILE = "draft-calibration.json"
DRAFT_PLOT_FILE = "draft-calibration.svg"

# Finds a model's file by name, downloading it if need be. Returns None if there is no such file.
Find = Callable[[str], Path | None]


def local_files(folder: Path) -> Find:
    return lambda name: folder / name if (folder / name).exists() else None


def find_weights(folder: Path, find: Find) -> tuple[Path, ...]:
    """Finds the weights' file or shards, preferring safetensors to pickles."""
    for name in (WEIGHTS_FILE, PICKLE_FILE):
        if (whole := find(name)) is not None:
            return (whole,)
        if (index := find(f"{name}.index.json")) is not None:
            return tuple(_shard(index, shard, find) for shard in _shard_names(index))
    raise ModelError(f"{folder} has no weights: {WEIGHTS_FILE}, {PICKLE_FILE} or shards of either")


def _shard_names(index: Path) -> list[str]:
    with blaming(index):
        data = json.loads(index.read_bytes())
        by_tensor = data.get("weight_map") if isinstance(data, dict) else None
        if not isinstance(by_tensor, dict) or not by_tensor:
            raise ModelError("it has no weight_map")
        for name in by_tensor.values():
            if not isinstance(name, str) or Path(name).name != name:
                raise ModelError(f"{name!r:.80} is not the name of a file beside it")
        return sorted(set(by_tensor.values()))


def _shard(index: Path, name: str, find: Find) -> Path:
    if (path := find(name)) is None:
        raise ModelError(f"{index.with_name(name)} is missing, though {index.name} lists it")
    return path
