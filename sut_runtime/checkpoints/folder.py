"""Finding and opening a model folder. Never imports torch: the tensors are in `weights`."""

import contextlib
import functools
import hashlib
import json
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sut_runtime.checkpoints.config import ModelConfig
from sut_runtime.errors import ModelError, SutError, first_line
from sut_runtime.files import create_folder
from sut_runtime.text.moses import MosesTokenizer
from sut_runtime.text.sentencepiece import SentencePieceTokenizer
from sut_runtime.text.tokenizer import Tokenizer
from sut_runtime.text.vocabulary import SPECIAL_SYMBOLS, Vocabulary

logger = logging.getLogger(__name__)

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
VOCABULARY_FILE = "vocabulary.json"
CALIBRATION_FILE = "calibration.json"
BUNDLED_MODELS = ("en-de", "stories")

_BUNDLED_ROOT = Path(__file__).parent.parent / "bundled"
_REPOSITORY_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_TOKENIZER_FILES = {t.kind: t.file_name for t in (SentencePieceTokenizer, MosesTokenizer)}


@dataclass(frozen=True)
class ModelFolder:
    name: str
    path: Path
    config: ModelConfig

    @property
    def weights_path(self) -> Path:
        return self.path / WEIGHTS_FILE

    @functools.cached_property
    def digest(self) -> str:
        with blaming(self.weights_path), self.weights_path.open("rb") as file:
            return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()

    def load_tokenizer(self) -> Tokenizer:
        shape = self.config.shape
        with blaming(self.path / VOCABULARY_FILE) as path:
            symbols = json.loads(path.read_bytes())
            source = _vocabulary(symbols, "source", (shape.encoder or shape.decoder).vocab_size)
            target = _vocabulary(symbols, "target", shape.decoder.vocab_size)
        with blaming(self.path / _TOKENIZER_FILES[self.config.tokenizer]) as path:
            return make_tokenizer(self.config, path.read_bytes(), source, target)


def open_folder(model: str | Path, name: str | None = None) -> ModelFolder:
    """`model` is a bundled model's name, a folder, or a Hugging Face repository id."""
    path = _locate(model)
    with blaming(path / CONFIG_FILE) as config_path:
        config = ModelConfig.from_json(config_path.read_bytes())
    return ModelFolder(name or Path(model).resolve().name, path, config)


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
        tokenizer.file_name: tokenizer.content,
    }
    create_folder(path, files | (extra or {}))


def copy_folder(folder: ModelFolder, path: Path) -> ModelFolder:
    write_folder(path, folder.config, folder.load_tokenizer(), folder.weights_path.read_bytes())
    return open_folder(path)


def make_tokenizer(
    config: ModelConfig, content: bytes, source: Vocabulary, target: Vocabulary
) -> Tokenizer:
    if config.tokenizer == SentencePieceTokenizer.kind:
        return SentencePieceTokenizer(content, source, target)
    direction = config.directions[0]
    return MosesTokenizer(content, source, target, (direction.source, direction.target))


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[Path]:
    """Turn a failure to read `path` into one line that names it."""
    try:
        yield path
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror or first_line(error)}") from None
    except SutError as error:
        raise ModelError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path}: damaged ({first_line(error)})") from None


def _vocabulary(data: object, language: str, size: int) -> Vocabulary:
    symbols = data.get(language, data.get("target")) if isinstance(data, dict) else None
    if not isinstance(symbols, list) or not all(isinstance(symbol, str) for symbol in symbols):
        raise ModelError(f"no list of {language} symbols")
    if len(symbols) != size:
        raise ModelError(f"{len(symbols)} {language} symbols, but the model has {size}")
    if tuple(symbols[: len(SPECIAL_SYMBOLS)]) != SPECIAL_SYMBOLS:
        raise ModelError(f"the {language} symbols must start with {', '.join(SPECIAL_SYMBOLS)}")
    return Vocabulary(symbols)


def _locate(model: str | Path) -> Path:
    if model in BUNDLED_MODELS:
        if (Path(model) / CONFIG_FILE).exists():
            logger.warning("'%s' is the bundled model; for the folder, write ./%s", model, model)
        return _BUNDLED_ROOT / model
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise ModelError(
            f"{path} is a file, not a model folder; convert a checkpoint with sut import-fairseq"
        )
    if isinstance(model, str) and _REPOSITORY_ID.fullmatch(model) and not path.parent.is_dir():
        return _download(model)
    raise ModelError(
        f"no model '{model}': give a model folder, a Hugging Face repository id, "
        f"or one of {', '.join(BUNDLED_MODELS)}"
    )


def _download(repository: str) -> Path:
    import huggingface_hub

    def fetch(name: str) -> Path:
        try:
            return Path(huggingface_hub.hf_hub_download(repository, name))
        except Exception as error:  # the hub's errors have no common base across its releases
            raise ModelError(
                f"no folder '{repository}', and its {name} could not be fetched from "
                f"Hugging Face: {first_line(error)}"
            ) from None

    # The config comes first, so that another kind of model is refused before its weights download.
    path = fetch(CONFIG_FILE).parent
    tokenizer = open_folder(path).config.tokenizer
    for name in (WEIGHTS_FILE, VOCABULARY_FILE, _TOKENIZER_FILES[tokenizer]):
        fetch(name)
    with contextlib.suppress(ModelError):  # a model need not have one
        fetch(CALIBRATION_FILE)
    return path
