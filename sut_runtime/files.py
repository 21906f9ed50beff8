"""Reading files with errors that name them, and writing files whole or not at all."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from sut_runtime.errors import ModelError, SutError, first_line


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


def replace_file(path: Path, content: bytes) -> None:
    staged = _staging_name(path)
    try:
        _write_synced(staged, content)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SutError(f"{folder} already exists; choose another --out or remove it")


def create_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    require_unused(folder)
    folder = folder.resolve()
    staged = _staging_name(folder)
    try:
        staged.mkdir(parents=True)
        for name, content in files.items():
            _write_synced(staged / name, content)
        staged.replace(folder)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _staging_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def _write_synced(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
