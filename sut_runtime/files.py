"""Reads and writes files with errors that name them. A file is written whole or not at all."""

import contextlib
import errno
import os
import shutil
import stat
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


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Make a failure to write name `path`, where it would name a staging file or nothing."""
    try:
        yield path
    except OSError as error:
        cause = f"cannot be written ({error.strerror or first_line(error)})"
        raise OSError(error.errno, cause, str(path)) from None


def replace_file(path: Path, content: bytes) -> None:
    """Write a file atomically. An existing one keeps its mode and, where allowed, its owner."""
    staged = _staging_path(path.parent)
    with writing(path):
        try:
            old = path.stat() if path.is_file() else None
            if old is not None:
                staged.touch(0o600, exist_ok=False)  # so that others never see a private file
            _write_synced(staged, content)
            if old is not None:
                _copy_permissions(old, staged)
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)


def create_folder(folder: Path, files: Mapping[str, bytes | Path]) -> None:
    """Create a folder of files atomically. A file that is given as a path is copied."""
    require_new_folder(folder)
    with writing(folder):
        place = folder.resolve()
        staged = _staging_path(place.parent)
        try:
            staged.mkdir(parents=True)
            for name, content in files.items():
                _write_synced(staged / name, content)
            staged.replace(place)
        finally:
            shutil.rmtree(staged, ignore_errors=True)


# Call the checks below before long work whose result must be saved. They leave nothing behind.


def require_new_folder(folder: Path) -> None:
    """Raise unless `create_folder` could make this folder."""
    with writing(folder):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise SutError(f"{folder} already exists; choose another --out or remove it")
        place = Path(os.path.realpath(folder))
        if place.is_symlink():  # Only a loop of links is left unresolved.
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        if place.is_mount():
            raise SutError(f"{folder} is a mount point; give --out a new folder inside it")
        _try_creating(_staging_path(next(filter(os.path.lexists, place.parents))))


def require_writable_folder(folder: Path) -> None:
    """Raise unless `replace_file` could write in this folder."""
    with writing(folder):
        _try_creating(_staging_path(folder))


def require_writable_file(path: Path) -> None:
    """Raise unless this file could be opened for writing."""
    with writing(path):
        if not path.exists():
            _try_creating(Path(os.path.realpath(path)))
        elif path.is_file() or path.is_dir():  # Opening a pipe would wait for its reader.
            os.close(os.open(path, os.O_WRONLY))


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    """Copy the mode, group and owner. The group is set apart, as only root may set an owner."""
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.chown(path, owner, group)
    if (mode := stat.S_IMODE(old.st_mode)) != stat.S_IMODE(path.stat().st_mode):
        path.chmod(mode)  # A file system without modes may refuse even an unchanged one.


def _try_creating(path: Path) -> None:
    path.touch(exist_ok=False)
    path.unlink()


def _staging_path(folder: Path) -> Path:
    return folder / f".sut-{uuid.uuid4().hex[:12]}.partial"


def _write_synced(path: Path, content: bytes | Path) -> None:
    with path.open("wb") as file:
        if isinstance(content, Path):
            with content.open("rb") as original:
                shutil.copyfileobj(original, file)
        else:
            file.write(content)
        file.flush()
        os.fsync(file.fileno())
