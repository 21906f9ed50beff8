"""`sut distill`, which turns plain text into training pairs, and can be resumed.

Beside the output lies a progress file that says how many sentences are done and how many bytes
they made. It is replaced after the pairs are on disk, so a resumed run drops any half-written end.
"""

import hashlib
import itertools
import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from sut_runtime.errors import SutError
from sut_runtime.files import (
    blaming,
    replace_file,
    require_writable_file,
    require_writable_folder,
    writing,
)
from sut_runtime.records import Record, build
from sut_runtime.text.decoding import read_lines
from sut_runtime.text.sentences import sentence_spans

logger = logging.getLogger(__name__)

Translate = Callable[[list[str]], list[str | None]]


class Progress(Record):
    format_version: int = 1
    digest: str  # of the input's sentences and the teacher's settings
    sentences: int = 0
    pairs: int = 0
    written_bytes: int = 0


def distill(
    inputs: list[Path],
    out: Path,
    *,
    language: str,
    settings: Mapping[str, object],
    open_teacher: Callable[[], Translate],
    chunk_size: int,
) -> Progress:
    if not out.is_file():  # one that exists may be finished, and need no writing
        require_writable_file(out)
    digest, total = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()), 0
    for sentence in _sentences(inputs, language):  # also finds a bad line before translating
        digest.update(f"{sentence}\n".encode())
        total += 1
    if total == 0:
        raise SutError(f"{', '.join(map(str, inputs))}: no text")
    progress_path = out.with_name(f"{out.name}.progress")
    progress = _resume(out, progress_path, digest.hexdigest())
    if progress.sentences == total:
        return progress
    require_writable_file(out)
    require_writable_folder(out.parent)
    translate = open_teacher()
    _save(progress, progress_path)
    left = itertools.islice(_sentences(inputs, language), progress.sentences, None)
    while chunk := list(itertools.islice(left, chunk_size)):
        targets = (" ".join((target or "").split()) for target in translate(chunk))
        pairs = [f"{s}\t{t}\n" for s, t in zip(chunk, targets, strict=True) if t]
        with writing(out), out.open("ab") as file:
            file.truncate(progress.written_bytes)
            written = file.write("".join(pairs).encode())
            file.flush()
            os.fsync(file.fileno())
        progress = Progress(
            digest=progress.digest,
            sentences=progress.sentences + len(chunk),
            pairs=progress.pairs + len(pairs),
            written_bytes=progress.written_bytes + written,
        )
        _save(progress, progress_path)
        logger.info("%d of %d sentences", progress.sentences, total)
    return progress


def _sentences(inputs: list[Path], language: str) -> Iterator[str]:
    for line in itertools.chain.from_iterable(map(read_lines, inputs)):
        for start, end in sentence_spans(line, language):
            yield " ".join(line[start:end].split())


def _resume(out: Path, progress_path: Path, digest: str) -> Progress:
    if not out.exists():
        return Progress(digest=digest)
    if not progress_path.exists():
        raise SutError(f"{out} already exists; choose another --out or remove it")
    with blaming(progress_path):
        progress = build(Progress, json.loads(progress_path.read_bytes()))
    if progress.digest != digest:
        raise SutError(f"{out} was made from other text or settings; choose another --out")
    if out.stat().st_size < progress.written_bytes:
        raise SutError(f"{out} has been shortened since it was written; remove it to start again")
    return progress


def _save(progress: Progress, path: Path) -> None:
    replace_file(path, json.dumps(progress.model_dump()).encode())
