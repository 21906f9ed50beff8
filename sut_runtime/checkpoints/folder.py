"""Finding and opening a model folder. Never imports torch: the tensors are in `weights`."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sut_kernels.spec import ModelSpec
from sut_runtime.checkpoints.hub import fetch_model
from sut_runtime.checkpoints.layout import (
    CALIBRATION_FILE,
    CONFIG_FILE,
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

_BUNDLED_ROOT = Path(__file__).parent.parent / "bundled"
_HUB_ID = re.compile(r"(\w[\w.-]*/(\w[\w.-]*))(?:@(\w[\w./-]*))?")


Stamp = list[tuple[int, int, int]]


@dataclass(frozen=True)
class ModelFolder:
    name: str
    path: Path
    family: Family
    weights_paths: tuple[Path, ...]  # one file, or shards
    stamp: Stamp  # of those files, when the folder was opened
    hub_id: str | None = None

    @property
    def spec(self) -> ModelSpec:
        return self.family.spec

    @property
    def config(self) -> ModelConfig:
        """Of a SUT."""
        assert isinstance(self.family, Sut)
        return self.family.config

    @functools.cached_property
    def digest(self) -> str:
        """Of the weights' file; for shards, of their digests in the order of their names."""
        digests = []
        for path in self.weights_paths:
            with blaming(path), path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256"))
        self._require_stamp(self.stamp)
        if len(digests) > 1:
            digests = [hashlib.sha256(b"".join(digest.digest() for digest in digests))]
        return f"sha256:{digests[0].hexdigest()}"

    @contextlib.contextmanager
    def same_weights(self) -> Iterator[None]:
        """Fails unless what is read inside are the weights that the folder was opened with."""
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
    """`model` is a bundled model's name, a folder, or a hub id: org/name or org/name@revision."""

    def gather(find: Find) -> Path:
        # The config comes first, so that a model is refused before its weights are downloaded.
        if (config := find(CONFIG_FILE)) is None:
            raise ModelError(f"'{model}' has no {CONFIG_FILE}, so it is not a model")
        family = _read_family(config, to_train)
        for choices in (*family.text_files, *([[CALIBRATION_FILE]] if family.spec.halts else [])):
            next(filter(None, map(find, choices)), None)
        find_weights(config.parent, find)
        return config.parent

    path, hub_id = _local_folder(model), None
    if path is None:
        found = _HUB_ID.fullmatch(str(model))
        assert found is not None
        path, hub_id, name = fetch_model(found[1], found[3], gather), found[1], name or found[2]
    family = _read_family(path / CONFIG_FILE, to_train)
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
    """A SUT's."""
    symbols = {"target": tokenizer.vocabularies["target"].symbols}
    if tokenizer.vocabularies["source"].symbols != symbols["target"]:
        symbols["source"] = tokenizer.vocabularies["source"].symbols
    files = {
        CONFIG_FILE: config.to_json(),
        WEIGHTS_FILE: weights,
        VOCABULARY_FILE: json.dumps(symbols, ensure_ascii=False).encode(),
        TOKENIZER_FILES[config.tokenizer]: tokenizer.content,
    }
    create_folder(path, files | (extra or {}))


def copy_folder(folder: ModelFolder, path: Path) -> ModelFolder:
    weights = (folder.path / WEIGHTS_FILE).read_bytes()
    write_folder(path, folder.config, folder.load_tokenizer(), weights)
    return open_folder(path)


def _stamp(paths: Iterable[Path]) -> Stamp:
    """It changes when a file is replaced or written to."""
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
        raise ModelError(
            f"a {family.name} model can be served but not trained; sut train takes only a SUT. "
            "To teach one what this model knows, use sut distill"
        )
    return family


def _local_folder(model: str | Path) -> Path | None:
    """None for a Hugging Face id."""
    if model in BUNDLED_MODELS:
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
        f"or one of {', '.join(BUNDLED_MODELS)}"
    )
