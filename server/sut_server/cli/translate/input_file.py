"""Reading the input of `sut translate`, whole or as batches of lines. No path means standard input.

A batch holds the lines that have arrived so far, so that a pipe gets its answers soon.
"""

import contextlib
import io
import os
import queue
import re
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from sut_runtime.errors import InvalidValueError, SutError, TooLargeError
from sut_runtime.projects.task import MAX_FILE_BYTES
from sut_runtime.segmentation.wrapping import may_run_on
from sut_runtime.text.decoding import NAME_THE_ENCODING, decode_lines, unpacked

MAX_BATCH_LINES = 1024
_PAUSE_S = 0.005  # a pause of this length in a pipe ends the batch
# Inside a wrapped sentence or a script, a batch may grow longer and waits longer. It cannot wait
# for ever, because the pipe's writer may be waiting for the answer.
_MOST_LINES_HELD = 20_000
_PATIENCE_S = 0.2
_CODE_TAG = re.compile(r"<(/?)(?:script|style)\b", re.IGNORECASE)


class _Line(NamedTuple):
    text: str
    share_read: float | None  # how much of the file has been read; None for a pipe


_Arrival = _Line | Exception | None  # None marks the end of the input


@contextlib.contextmanager
def progress_bar(shown: bool) -> Iterator[Callable[[float], None]]:
    """Show a bar on standard error, and yield a function that sets it to a share from 0 to 1."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False, disable=not shown) as bar:
        task = bar.add_task("Translating", total=None)
        yield lambda share: bar.update(task, total=1, completed=share)


def input_name(path: Path | None) -> str:
    return str(path or "standard input")


def read_whole(path: Path | None) -> bytes:
    """Its errors leave it to the caller to name the file."""
    try:
        with _open(path) as opened, unpacked(opened, "") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except SutError as error:
        raise InvalidValueError(str(error).removeprefix(": ")) from None
    if len(content) > MAX_FILE_BYTES:
        raise TooLargeError(f"it has over {MAX_FILE_BYTES} bytes, the limit")
    return content


def read_batches(
    path: Path | None, encoding: str | None, show_progress: bool
) -> Generator[list[str], None, None]:
    arrivals: queue.Queue[_Arrival] = queue.Queue(MAX_BATCH_LINES)
    threading.Thread(target=_read, args=(path, encoding, arrivals), daemon=True).start()
    with progress_bar(show_progress) as progress:
        while True:
            arrived = _next_arrivals(arrivals)
            if lines := [item for item in arrived if isinstance(item, _Line)]:
                yield [line.text for line in lines]
                if lines[-1].share_read is not None:
                    progress(lines[-1].share_read)
            if isinstance(arrived[-1], Exception):
                raise arrived[-1]
            if arrived[-1] is None:
                return


def _next_arrivals(arrivals: queue.Queue[_Arrival]) -> list[_Arrival]:
    """Take the lines that come without a pause, and the rest of an open sentence or script."""
    arrived, in_code = [arrivals.get()], False
    while isinstance(last := arrived[-1], _Line) and len(arrived) < _MOST_LINES_HELD:
        for slash in _CODE_TAG.findall(last.text):
            in_code = not slash
        is_unfinished = in_code or may_run_on(last.text)
        if len(arrived) >= MAX_BATCH_LINES and not is_unfinished:
            break
        wait_s = _PATIENCE_S if is_unfinished else _PAUSE_S
        try:
            arrived.append(arrivals.get(timeout=wait_s if last.share_read is None else None))
        except queue.Empty:
            break
    return arrived


def _read(path: Path | None, encoding: str | None, arrivals: queue.Queue[_Arrival]) -> None:
    """Queue each line, and then None or the error that ended the reading."""
    try:
        with _open(path) as file:
            size = os.fstat(file.fileno()).st_size if file.seekable() else 0
            for text in decode_lines(file, input_name(path), encoding, NAME_THE_ENCODING):
                arrivals.put(_Line(text, file.tell() / size if size else None))
    except Exception as error:
        arrivals.put(error)
    else:
        arrivals.put(None)


def _open(path: Path | None) -> io.BufferedReader:
    return open(path or sys.stdin.fileno(), "rb", closefd=path is not None)
