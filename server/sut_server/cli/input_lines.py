"""A file or a pipe as batches of lines. A batch is what has arrived, so no line waits for more."""

import contextlib
import os
import queue
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from sut_runtime.errors import SutError
from sut_runtime.text.lines import EncodingError, decode_lines

MAX_BATCH_LINES = 1024


class _Line(NamedTuple):
    text: str
    share_read: float | None  # of the file; None for a pipe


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
    arrivals: queue.Queue[_Line | Exception | None] = queue.Queue(MAX_BATCH_LINES)
    threading.Thread(target=_read, args=(path, encoding, arrivals), daemon=True).start()
    with progress_bar(show_progress) as progress:
        while True:
            arrived = [arrivals.get(), *(arrivals.get() for _ in range(arrivals.qsize()))]
            if lines := [item for item in arrived if isinstance(item, _Line)]:
                yield [line.text for line in lines]
                if lines[-1].share_read is not None:
                    progress(lines[-1].share_read)
            if isinstance(arrived[-1], Exception):
                raise arrived[-1]
            if arrived[-1] is None:
                return


def _read(
    path: Path | None, encoding: str | None, arrivals: queue.Queue[_Line | Exception | None]
) -> None:
    """Puts each line, and then None or the error that ended the reading."""
    piped = path is None or path == Path("-")
    name = "standard input" if piped else str(path)
    try:
        with open(sys.stdin.fileno() if piped else name, "rb", closefd=not piped) as file:
            size = os.fstat(file.fileno()).st_size if file.seekable() else 0
            for text in decode_lines(file, name, encoding):
                arrivals.put(_Line(text, file.tell() / size if size else None))
    except EncodingError as error:
        arrivals.put(SutError(f"{error}. Name its encoding, as in --encoding {error.guess}"))
    except Exception as error:
        arrivals.put(error)
    else:
        arrivals.put(None)
