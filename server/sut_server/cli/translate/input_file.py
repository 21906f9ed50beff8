"""A file or a pipe as batches of lines. A batch is what has arrived, so answers come soon."""

import contextlib
import os
import queue
import re
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from sut_runtime.segmentation.wrapping import may_run_on
from sut_runtime.text.decoding import NAME_THE_ENCODING, decode_lines

MAX_BATCH_LINES = 1024
_MOST_LINES_HELD = 20_000  # while waiting for the end of a sentence or a script
_PATIENCE_S = 0.2  # for that end to come down a pipe, whose writer may be waiting for our answer
_PAUSE_S = 0.005  # in a pipe, which ends any other batch
_CODE_TAG = re.compile(r"<(/?)(?:script|style)\b", re.IGNORECASE)


class _Line(NamedTuple):
    text: str
    share_read: float | None  # of the file; None for a pipe


_Arrival = _Line | Exception | None


@contextlib.contextmanager
def progress_bar(shown: bool) -> Iterator[Callable[[float], None]]:
    """On standard error. Gives a function that takes the share that is done."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False, disable=not shown) as bar:
        task = bar.add_task("Translating", total=None)
        yield lambda share: bar.update(task, total=1, completed=share)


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
    """Those that come in one go, and the rest of a wrapped sentence or a script that is open."""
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
    """Puts each line, and then None or the error that ended the reading."""
    piped = path is None or path == Path("-")
    name = "standard input" if piped else str(path)
    try:
        with open(sys.stdin.fileno() if piped else name, "rb", closefd=not piped) as file:
            size = os.fstat(file.fileno()).st_size if file.seekable() else 0
            for text in decode_lines(file, name, encoding, NAME_THE_ENCODING):
                arrivals.put(_Line(text, file.tell() / size if size else None))
    except Exception as error:
        arrivals.put(error)
    else:
        arrivals.put(None)
