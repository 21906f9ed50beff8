"""Finds and opens a model folder without importing torch. `weights` reads the tensors."""

import contextlib
import copy
import dataclasses
import functools
import hashlib
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sut_kernels.spec import ModelSpec
from sut_runtime.checkpoints.hub import fetch_model
from sut_runtime.checkpoints.layout import (
    CALIBRATION_FILE,
    CONFIG_FILE,
    DRAFT_CALIBRATION_FILE,
    PICKLE_FILE,
    WEIGHTS_FILE,
    Find,
    find_weights,
    local_files,
)
from sut_runtime.errors import ModelError
from sut_runtime.families import read_family
from sut_runtime.families.base import Family
from sut_runtime.families.sut import TOKENIZER_FILES, VOCABULARY_FILE, Sut
from sut_runtime.families.sut_config import ModelConfig
from sut_runtime.files import blaming, create_folder
from sut_runtime.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

BUNDLED_MODELS = ("en-de", "stories")
BUNDLED_CASCADES = ("en-de-cascade",)  # their later stages are downloaded
BUNDLED_TASKS = ("logic",)  # served only when they are named

_BUNDLED = BUNDLED_MODELS + BUNDLED_CASCADES + BUNDLED_TASKS
_BUNDLED_ROOT = Path(__file__).parent.parent / "bundled"
_HUB_ID = re.compile(r"(\w[\w.-]*/(\w[\w.-]*))(?:@(\w[\w./-]*))?")

Stamp = list[tuple[int, int, int]]  # each file's inode, size and time of change


@dataclass(frozen=True)
class ModelFolder:
    name: str
    path: Path
    family: Family
    weights_paths: tuple[Path, ...]  # one file, or shards
    stamp: Stamp  # of those files, when the folder was opened
    hub_id: str | None = None
    draft: "ModelFolder | None" = None  # a smaller model that is loaded with it, to propose tokens

    @property
    def spec(self) -> ModelSpec:
        return self.family.spec

    @property
    def is_demonstration(self) -> bool:
        """Whether this is one of the bundled SUTs, which are too small for real work."""
        return self.path.resolve().parent == _BUNDLED_ROOT.resolve()

    @property
    def config(self) -> ModelConfig:
        """The folder's config.json. Only a folder in sut-serve's format has one of this type."""
        assert isinstance(self.family, Sut)
        return self.family.config

    @functools.cached_property
    def digest(self) -> str:
        """The SHA-256 of the weights' file, or of the shards' digests in order of name."""
        digests = [_sha256(path) for path in self.weights_paths]
        self._require_stamp(self.stamp)
        if len(digests) > 1:
            digests = [hashlib.sha256(b"".join(digests)).digest()]
        return f"sha256:{digests[0].hex()}"

    def drafted_by(self, draft: "ModelFolder") -> "ModelFolder":
        """Unlike `dataclasses.replace`, this keeps a digest that has already been computed."""
        folder = copy.copy(self)
        object.__setattr__(folder, "draft", draft)
        return folder

    @contextlib.contextmanager
    def same_weights(self) -> Iterator[None]:
        """Raises if the weights have changed since the folder was opened, or do so meanwhile."""
        now = dataclasses.replace(self, stamp=_stamp(self.weights_paths))
        if now.stamp != self.stamp and now.digest != self.digest:
            self._require_stamp(self.stamp)
        yield
        self._require_stamp(now.stamp)

    def _require_stamp(self, stamp: Stamp) -> None:
        if _stamp(self.weights_paths) != stamp:
            raise ModelError(
                f"the weights in {self.path} have changed since '{self.name}' was opened; "
                "put the old ones back, or start again to serve the new ones"
            )

    def load_tokenizer(self) -> Tokenizer:
        return self.family.read_text(self.path)[0]


def open_folder(
    model: str | Path, name: str | None = None, *, to_train: bool = False
) -> ModelFolder:
    """Opens a bundled model by name, a folder, or a hub id: org/name or org/name@revision."""

    def gather(find: Find) -> Path:
        # The config comes first, so that a model is refused before its weights are downloaded.
        if (config := find(CONFIG_FILE)) is None:
            raise ModelError(f"'{model}' has no {CONFIG_FILE}, so it is not a model")
        family = _read_family(config, to_train)
        for choices in (*family.text_files, [CALIBRATION_FILE], [DRAFT_CALIBRATION_FILE]):
            next(filter(None, map(find, choices)), None)
        find_weights(config.parent, find)
        return config.parent

    path, hub_id = local_folder(model), None
    if path is not None and is_cascade(path):
        raise ModelError(
            f"'{model}' is a cascade, and this needs one model; give one of its stages"
        )
    if path is None:
        found = _HUB_ID.fullmatch(str(model))
        assert found is not None
        path, hub_id, name = fetch_model(found[1], found[3], gather), found[1], name or found[2]
    family = _read_family(path / CONFIG_FILE, to_train)
    try:
        family.read_settings(path)
    except ValueError as error:  # from the spec's validation
        raise ModelError(f"{path}: {error}") from None
    weights = find_weights(path, local_files(path))
    return ModelFolder(
        name or Path(model).resolve().name, path, family, weights, _stamp(weights), hub_id
    )


def write_folder(
    path: Path,
    config: ModelConfig,
    tokenizer: Tokenizer,
    weights: bytes,
    extra: dict[str, bytes] | None = None,
) -> None:
    symbols = {"target": tokenizer.vocabularies["target"].symbols}
    if tokenizer.vocabularies["source"].symbols != symbols["target"]:
        symbols["source"] = tokenizer.vocabularies["source"].symbols
    files = {
        CONFIG_FILE: config.to_json(),
        WEIGHTS_FILE: weights,
        VOCABULARY_FILE: json.dumps(symbols, ensure_ascii=False).encode(),
    }
    if config.tokenizer in TOKENIZER_FILES:
        files[TOKENIZER_FILES[config.tokenizer]] = tokenizer.content
    create_folder(path, files | (extra or {}))


def model_files(folder: ModelFolder) -> dict[str, Path]:
    """Returns the files that a copy of the model needs, by name."""
    names = [CONFIG_FILE, *(name for group in folder.family.text_files for name in group)]
    names += [f"{name}.index.json" for name in (WEIGHTS_FILE, PICKLE_FILE)]
    paths = [*filter(None, map(local_files(folder.path), names)), *folder.weights_paths]
    return {path.name: path for path in paths}


def is_cascade(path: Path) -> bool:
    with blaming(path / CONFIG_FILE) as config:
        data = json.loads(config.read_bytes())
    return isinstance(data, dict) and data.get("architecture") == "cascade"


def _sha256(path: Path) -> bytes:
    """Hashing would take a quarter of a start's work, but the hub's cache names a file by its hash.

    That name holds unless the file was written after the link to it was made.
    """
    with blaming(path):
        blob = path.resolve()
        is_cached = path.parent.parent.name == "snapshots" and blob.parent.name == "blobs"
        is_unchanged = is_cached and blob.stat().st_ctime_ns <= path.lstat().st_ctime_ns
        if is_unchanged and re.fullmatch("[0-9a-f]{64}", blob.name):
            return bytes.fromhex(blob.name)
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()


def _stamp(paths: Iterable[Path]) -> Stamp:
    """Returns a value that changes whenever one of the files is replaced or written to."""
    stamp = []
    for path in paths:
        with blaming(path):
            status = path.stat()
        stamp.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return stamp


def _read_family(config: Path, to_train: bool) -> Family:
    with blaming(config):
        family = read_family(config.read_bytes())
    if to_train and not isinstance(family, Sut):
        advice = ". To teach one what this model knows, use sut distill"
        raise ModelError(
            f"a {family.name} model can be served but not trained; sut train takes only a SUT"
            f"{advice if family.task == 'translate' else ''}"
        )
    return family


def locate_model(model: str, base: Path) -> str:
    """Resolves a model named in a config file: a relative path starts at the folder `base`."""
    is_hub_id = _HUB_ID.fullmatch(model) and not (base / model.partition("/")[0]).is_dir()
    if is_hub_id or model in _BUNDLED:
        return model
    return str(base / os.path.expanduser(model))  # noqa: PTH111 (Path's raises for ~nobody)


def local_folder(model: str | Path) -> Path | None:
    """Returns the folder of a bundled name or a path, or None for a Hugging Face id."""
    if model in _BUNDLED:
        if (Path(model) / CONFIG_FILE).exists():
            logger.warning("'%s' is the bundled model; for the folder, write ./%s", model, model)
        return _BUNDLED_ROOT / model
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise ModelError(
            f"{path} is a file, not a model folder; give its folder, "
            "or convert a SUT's checkpoint with sut import-fairseq"
        )
    if isinstance(model, str) and _HUB_ID.fullmatch(model) and not Path(path.parts[0]).is_dir():
        return None
    raise ModelError(
        f"no model '{model}': give a model folder, a Hugging Face id such as google-t5/t5-base, "
        f"or one of {', '.join(_BUNDLED)}"
    )
