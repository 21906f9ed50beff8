"""Lets runs take turns to write in a folder, and clears up after a run that was killed."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

_STAGED = f".sut-{'[0-9a-f]' * 12}.partial"  # as `replace_file` names a file while it writes it


@contextlib.contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Wait until no other run is writing in this folder."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Some network file systems cannot lock a folder.
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def remove_leftovers(folder: Path) -> None:
    """Delete half-written files. A run writes only while it is alone, so theirs have ended."""
    with alone_in(folder):
        for path in folder.glob(_STAGED):
            with contextlib.suppress(OSError):  # such as a folder that another command is filling
                path.unlink()
